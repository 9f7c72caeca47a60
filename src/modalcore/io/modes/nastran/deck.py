"""The geometry in a Nastran input deck: small, large and free fields, continuations and includes.

pyNastran reads decks too, but it needs NumPy 1, which an .f06 should not require.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from modalcore.io.modes.fortran import parse_fortran_numbers
from modalcore.io.modes.nastran.geometry import CELL_TYPES, SYSTEM_KINDS, Geometry
from modalcore.io.source import Source

_DECK_SUFFIXES = (".bdf", ".dat", ".nas", ".blk", ".bulk", ".fem")
_CARD_NAMES = {"GRID", "GRDSET", *CELL_TYPES, *(f"CORD{form}{kind}" for form in "12" for kind in "RCS")}
_SECTION_END = re.compile(r"\s*(?:ENDDATA|BEGIN\s+(?:BULK\s+)?(?:SUPER|AUXMODEL))")


def read_adjacent_deck(source: Source) -> Geometry | None:
    """Read the deck that has the result file's stem and defines grid points, if there is one."""
    path = Path(source.name.removesuffix(".gz"))
    decks = [
        deck
        for deck in sorted(path.parent.iterdir())
        if deck.stem.lower() == path.stem.lower() and deck.suffix.lower() in _DECK_SUFFIXES and deck.is_file()
    ]
    # Nastran writes the names of its results in lower case. An exact match takes precedence.
    for deck in sorted(decks, key=lambda deck: deck.stem != path.stem):
        geometry = _parse_deck(deck)
        if geometry.grids:
            return geometry
    return None


def _parse_deck(path: Path) -> Geometry:
    geometry = Geometry(Source.from_path(path))
    defaults = [""] * 8
    grid_cards = []
    for name, fields in _join_cards(_read_bulk_lines(geometry.source, (path.resolve(),))):
        if name == "GRDSET":
            defaults = fields
        elif name == "GRID":
            grid_cards.append(fields[:6])  # GRDSET may follow
        else:
            _add_card(geometry, name, fields, defaults)
    for fields in grid_cards:
        _add_card(geometry, "GRID", fields, defaults)
    return geometry


def _add_card(geometry: Geometry, name: str, fields: list[str], defaults: list[str]) -> None:
    fields = fields + [""] * (11 - len(fields))
    try:
        card_id = int(fields[0])
        if name == "GRID":
            x1, x2, x3 = map(_parse_real, fields[2:5])
            position_system = int(fields[1] or defaults[1] or 0)
            geometry.grids[card_id] = (position_system, x1, x2, x3, int(fields[5] or defaults[5] or 0))
        elif name in CELL_TYPES:
            cell_type, corner_count = CELL_TYPES[name]
            start = 1 if name == "CONROD" else 2
            geometry.elements[card_id] = (cell_type, list(map(int, fields[start : start + corner_count])))
        elif name.startswith("CORD2"):
            points = np.reshape(list(map(_parse_real, fields[2:11])), (3, 3))
            geometry.point_systems[card_id] = (SYSTEM_KINDS[name[-1]], int(fields[1] or 0), points)
        else:
            for system_id, *node_ids in (fields[:4], fields[4:8]):
                if system_id:
                    geometry.grid_systems[int(system_id)] = (SYSTEM_KINDS[name[-1]], list(map(int, node_ids)))
    except ValueError:
        raise geometry.source.make_error(
            f"the card {','.join([name, *fields]).rstrip(',')} has a field that is not a number "
            "(replication with = and * is not read)"
        ) from None


def _parse_real(text: str) -> float:
    try:
        return float(text or 0)
    except ValueError:
        (value,) = parse_fortran_numbers(text.encode())
        return value


def _read_bulk_lines(source: Source, include_stack: tuple[Path, ...]) -> Iterator[str]:
    """Yield the lines of the last file of `include_stack` and its includes, in upper case, uncommented."""
    # Only comments and file names are other than ASCII.
    with include_stack[-1].open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for raw_line in file:
            line = raw_line.partition("$")[0].rstrip().upper()
            if line.lstrip().startswith("INCLUDE"):
                name = raw_line.strip()[len("INCLUDE") :].strip()
                while name.count("'") == 1:  # a quoted name may continue on further lines
                    name += next(file, "'").strip()
                name = name.split("'")[1] if "'" in name else name.partition("$")[0].strip(' "')
                yield from _read_bulk_lines(
                    source, (*include_stack, _find_include(source, name, include_stack))
                )
            elif line:
                yield line


def _find_include(source: Source, name: str, include_stack: tuple[Path, ...]) -> Path:
    relative_path = Path(name.replace("\\", "/"))
    directories = (include_stack[0].parent, include_stack[-1].parent)
    # An absolute path is often that of the machine that ran the solver.
    paths = [directory / part for part in (relative_path, relative_path.name) for directory in directories]
    path = next((path.resolve() for path in paths if path.is_file()), None)
    if path is None or path in include_stack:
        problem = "is missing" if path is None else "includes itself"
        raise source.make_error(f"the included file {name!r} {problem}")
    return path


def _join_cards(lines: Iterator[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield the name and data fields of each geometry card, with its continuation lines."""
    name = ""
    fields: list[str] = []
    for line in lines:
        if _SECTION_END.match(line):
            break
        is_free_field = "," in line[:10]
        line = line if is_free_field else line.expandtabs(8)
        head = (line.partition(",")[0] if is_free_field else line[:8]).strip()
        if head and head[0] not in "+*":
            if name in _CARD_NAMES:
                yield name, fields
            name = head.rstrip("* ")
            fields = []
        if name not in _CARD_NAMES:
            continue
        width = 16 if "*" in head else 8
        if is_free_field:
            fields += _split_free_fields(line, 64 // width)
        else:
            fields += [line[start : start + width].replace(" ", "") for start in range(8, 72, width)]
    if name in _CARD_NAMES:
        yield name, fields


def _split_free_fields(line: str, field_count: int) -> list[str]:
    """Return a line's data fields, padded to `field_count`. An overlong line continues by itself."""
    cells = [cell.strip() for cell in line.split(",")[1:]]
    if len(cells) == field_count + 1 and not re.match(r"[-+]?\d*\.|\d+$", cells[-1]):
        cells.pop()  # the continuation label
    return cells + [""] * (-len(cells) % field_count)
