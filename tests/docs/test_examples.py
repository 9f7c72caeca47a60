"""Runs every `python` and `sh` block of the README and docs, page by page and in order.

A block that follows the line `<!-- not run -->` is left out. The files that a page assumes the user
to have are made by `write(directory)` in files/<page>.py.
"""

import os
import re
import runpy
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LANGUAGES = {"python": "python", "sh": "sh", "bash": "sh", "shell": "sh"}


def extract_examples(text):
    return [
        (LANGUAGES[block[2]], text.count("\n", 0, block.start(3)), block[3])
        for block in BLOCK.finditer(text)
        if not block[1] and block[2] in LANGUAGES
    ]


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES_WITH_EXAMPLES = [page for page in PAGES if extract_examples(page.read_text(encoding="utf-8"))]


def get_page_name(page):
    return page.relative_to(ROOT).as_posix()


def test_examples_are_found_with_their_lines():
    text = "```sh\na\n```\n<!-- not run -->\n```sh\nb\n```\n```text\nc\n```\n```python\nd\n```\n"
    assert extract_examples(text) == [("sh", 1, "a\n"), ("python", 11, "d\n")]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=get_page_name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    files = Path(__file__).parent / "files" / f"{page.stem.lower().replace('-', '_')}.py"
    if files.exists() and page.parent.name != "methods":
        runpy.run_path(str(files))["write"](tmp_path)
    namespace = {"__name__": "__main__"}
    for language, line, code in extract_examples(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), namespace)
        else:
            shell = subprocess.run(["bash", "-euo", "pipefail", "-c", code], capture_output=True, text=True)
            assert shell.returncode == 0, f"{page.name}, line {line + 1}:\n{code}\n{shell.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_links_lead_to_files(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", re.sub(r"`[^`\n]*`", "", prose))
    assert [target for target in targets if not (page.parent / target).exists()] == []
