"""Modes in tables: a column for each mode, a row for each mode, or a row for each mode and node."""

import re

import numpy as np

from modalcore._core.names import format_names, normalize_label
from modalcore.io.modes.abaqus import is_field_report, read_report_modes
from modalcore.io.modes.columns import (
    COMPONENT_NAMES,
    FREQUENCY_NAMES,
    MASS_NAMES,
    MODE_NAMES,
    NODE_NAMES,
    PERIOD_NAMES,
    find_axis_columns,
    find_frequency_column,
    get_default_unit,
    is_property_column,
    read_omega_column,
    split_words,
)
from modalcore.io.modes.frequencies import convert_to_omega
from modalcore.io.modes.nodal_tables import find_component_columns, read_nodal_table
from modalcore.io.modes.raw import ModeRequest, RawModes, normalize_component
from modalcore.io.source import TEXT_SUFFIXES, Source
from modalcore.io.tables.reading import load_table
from modalcore.io.tables.table import Table

_MODE_COLUMN = re.compile(r"(?:mode|phi|shape|modeshape)\D?(\d+)")
_FREQUENCY_WITH_UNIT = re.compile(
    r"(?<![\d.,])(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)[ _]*(hz|khz|rad/s|(?<=[\d ])s(?:ec)?)\b", re.IGNORECASE
)
_UNSIGNED_RESULT = re.compile(r"total.?deformation|magnitude|mises|equivalent|intensity|usum", re.IGNORECASE)
_PROPERTY_ROW = re.compile(
    rf"({'|'.join(map(normalize_label, (*FREQUENCY_NAMES, *PERIOD_NAMES, *MASS_NAMES)))}|damping[a-z]*)"
    r"(?:[\[(](.*)[\])])?"
)
_COMPLEX_PART = re.compile(r"(.*\w)[ _.]+(?:(real|re)|(imag|imaginary|im))", re.IGNORECASE)


def read_table_modes(source: Source, request: ModeRequest) -> RawModes:
    """Read modes in whichever of the three layouts the column names indicate."""
    if source.suffix in TEXT_SUFFIXES and is_field_report(source):
        return read_report_modes(source, request)
    table = load_table(source)
    frequency_column = find_frequency_column(table)
    node_column = table.find(*NODE_NAMES)
    mode_column = table.find(*MODE_NAMES)
    has_components = bool(find_component_columns(table))
    if node_column is None and has_components and mode_column:
        node_column = table.find("point", "label")
    # Where no frequency repeats, a column "id" numbers the modes.
    if node_column == table.find("id") and frequency_column and not has_components:
        is_per_mode = len(np.unique(table.numbers(frequency_column))) == len(table)
        node_column = None if is_per_mode else node_column
    if node_column and (frequency_column or mode_column or _names_one_mode(table)):
        return read_nodal_table(table, node_column, request)
    if table.find("element label"):
        raise source.make_error("the table has values on elements: report them at the position Unique Nodal")
    if frequency_column or mode_column:
        return _read_row_per_mode(table, frequency_column)
    return _read_column_per_mode(table, node_column)


def _names_one_mode(table: Table) -> bool:
    """Return whether the columns are the components of one mode, and not a mode each."""
    columns = list(find_component_columns(table).values())
    has_mode_columns = any(_MODE_COLUMN.match(normalize_label(name)) for name in table.names)
    if not columns or has_mode_columns or table.find(*COMPONENT_NAMES):
        return False
    if table.find("frame", "output case", "node label", "joint"):
        return True
    numbered = [re.fullmatch(r"([a-z]+)(\d+)", normalize_label(name)) for name in columns]
    prefixes = {match[1] if match else "" for match in numbered}
    if "" in prefixes or len(prefixes) > 1:
        return True
    (prefix,) = prefixes
    if len(columns) > 1 and not table.find(f"{prefix}4", f"{prefix}10"):
        raise table.source.make_error(
            f"the columns {format_names(columns)} could be components or modes: "
            "add a column 'mode', or name them 'mode 1', 'mode 2', ..."
        )
    return False


def _read_column_per_mode(table: Table, node_column: str | None) -> RawModes:
    axes = find_axis_columns(table)
    component = table.find(*COMPONENT_NAMES)
    names = _select_mode_columns(
        table, [name for name in table.names if name not in (node_column, component, *axes)]
    )
    table, omega, modal_masses = _extract_property_rows(table, names)
    frequency_matches = list(filter(None, (_match_frequency(name, table.unit(name)) for name in names)))
    if omega is None and frequency_matches:
        if len(frequency_matches) < len(names):
            raise table.source.make_error(
                f"only {len(frequency_matches)} of the {len(names)} modes have a frequency"
            )
        omega = np.concatenate(
            [
                convert_to_omega(
                    table.source, match[0], np.array([float(match[1].replace(",", "."))]), match[2]
                )
                for match in frequency_matches
            ]
        )
    if omega is None and re.search(r"^\W*(freq|omega|period).*\d", table.title, re.IGNORECASE | re.MULTILINE):
        raise table.source.make_error("put the row of frequencies below the header, each under its mode")
    shapes = table.filled(names)
    first_shape = shapes[:, 0]
    if (
        len(first_shape) > 3
        and (np.diff(first_shape) >= 1).all()
        and not (first_shape % 1).any()
        and (shapes % 1).any()
    ):
        raise table.source.make_error(
            f"column {names[0]!r} counts up like node numbers: name it 'node', or delete it"
        )
    components = (
        np.array([normalize_component(name) for name in table.text(component)]) if component else None
    )
    node_ids = table.filled([node_column])[:, 0] if node_column else None
    return RawModes(
        shapes, omega, node_ids, components, table.filled(axes) if axes else None, modal_masses=modal_masses
    )


def _select_mode_columns(table: Table, candidates: list[str]) -> list[str]:
    """Return the columns named as modes, sorted by mode number, or else every numeric column."""
    names = [name for name in candidates if table.kind(name) == "number"]
    numbers = {name: int(match[1]) for name in names if (match := _MODE_COLUMN.match(normalize_label(name)))}
    mode_names = [name for name in names if name in numbers or _match_frequency(name, table.unit(name))]
    mode_names = [name for name in mode_names if not _is_statistic_of_mode(name)]
    numbers = {name: numbers[name] for name in mode_names if name in numbers}
    names = mode_names or [name for name in names if not is_property_column(table, name)]
    if not mode_names:
        _check_unnamed_modes(table, candidates, names)
    if unsigned_names := list(filter(_UNSIGNED_RESULT.search, names)):
        raise table.source.make_error(
            f"column {unsigned_names[0]!r} is a magnitude, which has no sign: export a directional result"
        )
    if not names:
        raise table.source.make_error(f"there is no column of mode shapes among {format_names(table.names)}")
    if len(set(numbers.values())) < len(numbers) or any(
        re.fullmatch(r"[udt]?[xyz]\d*", normalize_label(name)) for name in names
    ):
        raise table.source.make_error(
            f"the columns {format_names(names, 4)} look like components: give each mode one column, "
            "with a column 'component', or give a row for each mode and node"
        )
    if any(re.fullmatch(r"\d+[.,]\d+", name) and not table.unit(name) for name in names):
        raise table.source.make_error(
            f"give the unit of the frequencies that name the modes: '{names[0]} Hz'"
        )
    return sorted(names, key=numbers.__getitem__) if len(numbers) == len(names) else names


def _check_unnamed_modes(table: Table, candidates: list[str], names: list[str]) -> None:
    """Refuse columns `names` that are taken as modes by default, if the header suggests another layout."""
    for name in candidates:
        if split_words(name) & {"freq", "frequency", "period"} or table.unit(name).lower() == "hz":
            raise table.source.make_error(
                f"column {name!r} suggests a row for each mode: name the frequencies 'frequency [Hz]'"
            )
    x_names, y_names = ([name for name in names if axis in split_words(name)] for axis in "xy")
    if any(split_words(x) - {"x"} == split_words(y) - {"y"} for x in x_names for y in y_names):
        raise table.source.make_error(
            f"the columns {format_names(x_names + y_names, 4)} look like coordinates or components: "
            "name them x, y, z or ux, uy, uz, or name the modes 'mode 1', 'mode 2', ..."
        )


def _is_statistic_of_mode(name: str) -> bool:
    """Return whether a name such as "mode 1 std" belongs to the uncertainty of a mode."""
    return bool(
        re.search(r"(?<![a-z])(?:std|stdev|sd|var|variance|err|error|uncertainty)(?![a-z])", name.lower())
    )


def _match_frequency(name: str, unit: str) -> re.Match[str] | None:
    """Match the frequency in "mode 1 (12.5 Hz)" and "12.5 [Hz]", but not in "mode 1 [Hz]"."""
    return (
        _FREQUENCY_WITH_UNIT.search(name)
        or _FREQUENCY_WITH_UNIT.search(unit)
        or _FREQUENCY_WITH_UNIT.fullmatch(name + unit)
    )


def _extract_property_rows(
    table: Table, names: list[str]
) -> tuple[Table, np.ndarray | None, np.ndarray | None]:
    """Return the table without its first and last rows of frequencies, periods, masses and damping.

    Also returns omega and the modal masses, where those rows give them.
    """
    omega = None
    modal_masses = None
    for is_leading in (True, False):
        while len(table):
            row = 0 if is_leading else len(table) - 1
            match = _PROPERTY_ROW.fullmatch(normalize_label(str(table.columns[0][row])))
            if match is None:
                break
            values = table.rows(slice(row, row + 1)).filled(names)[0]
            if match[1].endswith("mass"):
                modal_masses = values
            elif omega is None and not match[1].startswith("damping"):
                omega = convert_to_omega(
                    table.source, match[1], values, match[2] or get_default_unit(match[1])
                )
            table = table.rows(slice(1, None) if is_leading else slice(0, row))
    return table, omega, modal_masses


def _read_row_per_mode(table: Table, frequency_column: str | None) -> RawModes:
    source = table.source
    known_columns = {frequency_column, *map(table.find, (*FREQUENCY_NAMES, *PERIOD_NAMES, *MODE_NAMES))}
    names = [
        name
        for name in table.names
        if name not in known_columns and table.kind(name) == "number" and not is_property_column(table, name)
    ]
    if not names:
        raise source.make_error(f"there is no column of mode shapes among {format_names(table.names)}")
    omega = read_omega_column(table, frequency_column) if frequency_column else None
    mode_column = table.find(*MODE_NAMES)
    is_repeated = mode_column is not None and len(set(table.text(mode_column))) < len(table)
    if is_repeated or (table.find("x") and find_component_columns(table)):
        raise source.make_error("several rows belong to one mode, so the table needs a column 'node'")
    if table.find("sum ux", "sum uy"):
        raise source.make_error("the table holds participating mass ratios: export the joint displacements")
    if polar_names := [name for name in names if re.search("phase|angle", name, re.IGNORECASE)]:
        raise source.make_error(
            f"column {polar_names[0]!r} is a phase: give each point as columns NAME and NAME_imag"
        )
    mass_column = table.find(*MASS_NAMES)
    modal_masses = table.filled([mass_column])[:, 0] if mass_column else None
    return RawModes(_read_point_columns(table, names), omega, modal_masses=modal_masses)


def _read_point_columns(table: Table, names: list[str]) -> np.ndarray:
    """Return `(n_points, n_modes)`, with a column NAME_imag as the imaginary part of NAME or NAME_real."""
    real_names = {}
    imaginary_names = {}
    for name in names:
        match = _COMPLEX_PART.fullmatch(name)
        if match and match[3]:
            imaginary_names[match[1]] = name
        else:
            real_names[match[1] if match else name] = name
    shapes = table.filled(list(real_names.values())).T
    if not imaginary_names:
        return shapes
    if unpaired := sorted(real_names.keys() ^ imaginary_names.keys()):
        raise table.source.make_error(
            f"points {format_names(unpaired)} need both a real and an imaginary part"
        )
    return shapes + 1j * table.filled([imaginary_names[point] for point in real_names]).T
