"""Parsing of a study file, with errors that name the section and key."""

from __future__ import annotations

import difflib
import hashlib
import json
import re
import reprlib
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from modalcore._core.files import PathLike
from modalcore._core.names import find_label, format_names
from modalcore.errors import InputError
from modalcore.io.source import Source
from modalcore.io.study_schema import SECTIONS, StudySchema

_MAX_BYTES = 50_000_000


class StudyFile:
    """A validated study file, with a digest of its values and of each file that they name."""

    def __init__(self, path: PathLike) -> None:
        self.source = Source.from_path(path)
        self.files = [Path(path)]
        with self.source.wrap_format_errors():
            document = self._parse_toml()
        try:
            self.values = StudySchema.model_validate(document)
        except ValidationError as error:
            raise self.source.make_error(_describe_validation_error(error)) from None
        # Databases store this digest: its input must not change between releases.
        sections = {name: section.get_values() for name, section in self.values.get_values(SECTIONS).items()}
        self.digest = hashlib.sha256(json.dumps(sections, sort_keys=True).encode())

    def _parse_toml(self) -> dict[str, Any]:
        if self.source.size > _MAX_BYTES:
            raise InputError(
                f"a study file may hold {_MAX_BYTES // 10**6} MB: put large matrices in their own files"
            )
        try:
            text = self.files[0].read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError("this is not UTF-8 text: save it as UTF-8") from None
        try:
            return tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(_describe_syntax_error(error, text)) from None

    @contextmanager
    def wrap_section_errors(self, name: str) -> Iterator[None]:
        """Prefix any `InputError` with the file and the section `name`, unless an inner context has."""
        try:
            yield
        except InputError as error:
            if str(error).startswith(f"{self.source.name}: ["):
                raise
            raise self.source.make_error(f"[{name}] {error}") from error

    def register_file(self, key: str, file_name: str) -> Path:
        """Return the path that `key` names, relative to the study file, and add the file to the digest."""
        path = self.files[0].parent / file_name
        if not path.is_file():
            raise InputError(f"{key} must name a file, and there is none at {path}")
        self.files.append(path)
        with path.open("rb") as file:
            self.digest.update(hashlib.file_digest(file, "sha256").digest())
        return path


def _describe_syntax_error(error: Exception, text: str) -> str:
    message = f"this is not valid TOML: {error}"
    line_number = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(line_number[1]) - 1].strip()[:80] if line_number else ""
    if line:
        message += f" in {line!r}"
    if re.search(r"= *-?\d+[, ]\d", line):
        message += "; write numbers with a decimal point and no separators"
    return message


def _describe_validation_error(error: ValidationError) -> str:
    """Return the first problem in the terms of the file."""
    problems = error.errors()
    # A misspelled key also makes the intended key missing, so it is reported first.
    problem = next((problem for problem in problems if problem["type"] == "extra_forbidden"), problems[0])
    location = [str(part) for part in problem["loc"]]
    section_name = location.pop(0) if location and location[0] in SECTIONS else None
    prefix = "" if section_name is None else f"[{section_name}] "
    if problem["type"] == "value_error":
        return prefix + " ".join([*location[:1], str(problem["ctx"]["error"])])
    if not location:
        if problem["type"] == "missing":
            return f"the section [{section_name}] is missing"
        return f"{section_name} must be a section, under the line [{section_name}]"
    key = location[0]
    fields = (StudySchema if section_name is None else SECTIONS[section_name]).model_fields
    if problem["type"] == "extra_forbidden":
        table_name = prefix.strip() or "the top of the file"
        return f"{key!r} is not a key of {table_name}: {_suggest_key(key, list(fields))}"
    if problem["type"] == "missing":
        return f"{prefix}{key} is missing"
    return f"{prefix}{key} must {fields[key].description}, got {reprlib.repr(problem['input'])}"


def _suggest_key(unknown_key: str, valid_keys: list[str]) -> str:
    sections = [
        f"[{name}]"
        for name, section in SECTIONS.items()
        if find_label(unknown_key, section.model_fields) is not None
    ]
    if sections:
        return f"it belongs under {' or '.join(sections)}"
    if close_matches := difflib.get_close_matches(unknown_key.lower(), valid_keys, 1):
        return f"did you mean {close_matches[0]!r}?"
    return f"the keys there are {format_names(valid_keys, 20)}"
