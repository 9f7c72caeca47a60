"""A copy of a study file with updated factors, which keeps the original's layout and comments."""

from __future__ import annotations

import os
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit

from modalcore._core.names import find_label
from modalcore.io.study_file import StudyFile
from modalcore.io.study_schema import FILE_KEYS


def format_updated_study(
    file: StudyFile, factors: Mapping[str, float], comments: Mapping[str, str], directory: Path
) -> str:
    """Return the text of `file` with `factors` in place of its own, for a file in `directory`."""
    document = tomlkit.parse(file.files[0].read_text(encoding="utf-8-sig"))

    def relocate(file_name: Any) -> Any:
        if not isinstance(file_name, str):
            return file_name
        path = (file.files[0].parent / file_name).absolute()
        try:  # the file itself is not resolved, since its suffix selects its format
            return Path(os.path.relpath(path.parent.resolve() / path.name, directory.resolve())).as_posix()
        except ValueError:  # on another Windows drive
            return path.as_posix()

    for section_name, keys in FILE_KEYS.items():
        section: Any = document.get(_find_key(document, section_name), {})
        for key in (_find_key(section, key) for key in keys):
            if isinstance(section.get(key), str):
                section[key] = relocate(section[key])
            elif isinstance(section.get(key), list):
                section[key] = [relocate(entry) for entry in section[key]]

    table = tomlkit.table()
    for name, factor in factors.items():
        table[name] = float(f"{factor:.9g}")
        if name in comments:
            table[name].comment(" ".join(comments[name].split()))
    table.add(tomlkit.nl())
    structure: Any = document[_find_key(document, "structure")]
    structure.pop(_find_key(structure, "factors"), None)
    structure["factors"] = table.unwrap() if isinstance(structure, tomlkit.items.InlineTable) else table
    return tomlkit.dumps(document)


def _find_key(table: MutableMapping[str, Any], key: str) -> str:
    """Return `key` as the file spells it."""
    index = find_label(key, table)
    return key if index is None else list(table)[index]
