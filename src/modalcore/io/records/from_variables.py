"""Recordings in NPY, NPZ, MAT, HDF5 and netCDF files, including the layout of the KW51 bridge."""

import re
from dataclasses import replace

import numpy as np

from modalcore._core.names import format_names, normalize_label
from modalcore.io.records.channels import SeriesSet, assemble_records
from modalcore.io.records.clocks import merge_clocks
from modalcore.io.records.raw import RawRecords, ReadOptions
from modalcore.io.records.sampling import (
    Clock,
    build_clock,
    convert_step_to_rate,
    is_time_axis,
)
from modalcore.io.source import Source
from modalcore.io.tables.dates import (
    SECONDS_PER_DAY,
    convert_date_numbers,
    convert_day_numbers,
    parse_iso_time,
)
from modalcore.io.tables.time_names import TIME_NAMES, get_seconds_per_unit
from modalcore.io.variables import (
    Variables,
    convert_to_labels,
    get_positive_scalar,
    is_numeric,
    read_variables,
)

_KW51_SIGNALS = "predat_a/tdata"
_SIGNAL_NAMES = (_KW51_SIGNALS, "tdata", "signals", "signal", "acceleration", "acc", "data")
_RATE_WORDS = ("fs", "sample_rate", "sampling_rate", "sampling_frequency", "sample_frequency")
_RATE_NAMES = tuple(f"{word}{unit}" for unit in ("", "_hz", "_khz") for word in _RATE_WORDS)
_STEP_WORDS = ("dt", "delta_t", "time_step", "sample_interval", "sampling_interval")
_STEP_NAMES = tuple(f"{word}{unit}" for unit in ("", "_s", "_ms", "_us") for word in _STEP_WORDS)
_LABEL_NAMES = ("channels", "labels", "channel_names", "channel_labels", "names", "columns")
_COORDINATE_NAMES = ("channel", "sensor")
_START_NAMES = ("start", "start_time", "t0")
_AXIS_NAMES = (*TIME_NAMES, "seconds", "sdn")
_METADATA_NAMES = set(map(normalize_label, _RATE_NAMES + _STEP_NAMES + _LABEL_NAMES + _START_NAMES))
_SETTINGS_GROUPS = ("meta", "info", "header", "param", "config")
_HERTZ_PER_UNIT = {
    **dict.fromkeys(("", "hz", "hertz", "1/s", "s1", "s^-1", "s/s", "sps", "samples/s"), 1.0),
    **dict.fromkeys(("khz", "ks/s", "ksps"), 1e3),
}
_CATMAN_DATA = re.compile(r"(Channel_\d+)_Data")


def read_variable_records(source: Source, options: ReadOptions) -> RawRecords:
    """Read one matrix of signals, or a vector for each channel."""
    variables = read_variables(source, strict=options.variable is None)
    axis_paths = _find_time_axis_paths(variables)
    if options.variable:
        paths = [variables.resolve_path(options.variable)]
    else:
        paths = _find_signal_paths(variables, axis_paths)
    if len(paths) == 1 and not (_CATMAN_DATA.fullmatch(paths[0]) or _is_vector(variables, paths[0])):
        series = _read_matrix(variables, paths[0], axis_paths, options)
    else:
        series = _read_vectors(variables, paths, axis_paths)
    return replace(assemble_records(source, series, options), environment=_read_environment(variables))


def _get_name(path: str) -> str:
    return path.rpartition("/")[2]


def _get_scope(path: str) -> str:
    return path.rpartition("/")[0]


def _is_vector(variables: Variables, path: str) -> bool:
    """Return whether a variable is one channel that only its own name labels."""
    has_labels = variables.find_path(*_LABEL_NAMES, near=path) is not None
    is_plain = (
        (variables.source.suffix != ".npy" or path != "data") and not has_labels and path != _KW51_SIGNALS
    )
    return is_plain and variables.arrays[path].squeeze().ndim == 1


def _list_series_paths(variables: Variables) -> list[str]:
    """Return the paths of the arrays that could be signals or times, which attributes and settings cannot."""
    return [
        path
        for path, array in variables.arrays.items()
        if array.size > 1 and (is_numeric(array) or array.dtype.kind == "M")
        if not path.startswith("predat_env/") and _get_scope(path) not in variables.arrays
        if normalize_label(_get_name(path)) not in _METADATA_NAMES
    ]


def _find_time_axis_paths(variables: Variables) -> list[str]:
    return [
        path
        for path in _list_series_paths(variables)
        if (array := variables.arrays[path].squeeze()).ndim == 1 and array.dtype.kind != "c"
        if is_time_axis(_get_name(path), variables.get_unit(path), array)
    ]


def _find_signal_paths(variables: Variables, axis_paths: list[str]) -> list[str]:
    """Return the array with a conventional name, or else the only matrix, or else all long vectors."""
    arrays = {
        path: variables.arrays[path].squeeze()
        for path in _list_series_paths(variables)
        if path not in axis_paths
    }
    if not arrays:
        raise variables.source.make_error(
            f"the file holds no signals; its variables are {format_names(variables.arrays)}"
        )
    # A file may also hold short arrays, such as the sensors' positions or gains.
    max_length = max(max(array.shape) for array in arrays.values())
    paths = [path for path, array in arrays.items() if max(array.shape) > max_length / 10]
    if all(arrays[path].ndim == 1 for path in paths) and not variables.find_all_paths(_KW51_SIGNALS):
        return paths
    paths = Variables(variables.source, arrays).find_all_paths(*_SIGNAL_NAMES) or paths
    if len(paths) > 1:
        raise variables.source.make_error(
            f"the signals could be in any of {format_names(paths)}: choose one with variable="
        )
    return paths


def _read_vectors(variables: Variables, signal_paths: list[str], axis_paths: list[str]) -> SeriesSet:
    paths = [path for path in variables.arrays if path in signal_paths or path in axis_paths]
    if any(map(_CATMAN_DATA.fullmatch, paths)):  # its time channels are named only in their headers
        paths = [path for path in variables.arrays if path in paths or _is_catman_time(variables, path)]
    names = list(map(_get_name, paths))
    labels = []
    units = []
    clocks = []
    for path, name in zip(paths, names, strict=True):
        label, unit = _read_catman_header(variables, path)
        labels.append(label or (name if names.count(name) == 1 else path))
        if path in axis_paths:
            units.append(_get_axis_unit(variables, path))
        else:
            units.append(unit or _read_units(variables, path, 1)[0])
        clocks.append(_read_stated_clock(variables, path))
    values = [variables.arrays[path].ravel() for path in paths]
    lengths = {len(vector) for path, vector in zip(paths, values, strict=True) if path in axis_paths}
    for path, vector, clock in zip(paths, values, clocks, strict=True):
        if lengths and len(vector) not in lengths and not clock.fs and len(signal_paths) == 1:
            raise _make_axis_length_error(variables, axis_paths[0], len(variables.arrays[path].ravel()))
    return SeriesSet(labels, units, values, clocks, scopes=list(map(_get_scope, paths)))


def _read_catman_header(variables: Variables, path: str) -> tuple[str, str]:
    """Return the name and unit in the struct Channel_N_Header of a vector Channel_N_Data, or two ""."""
    match = _CATMAN_DATA.fullmatch(path)
    fields = [
        variables.arrays.get(f"{match[1]}_Header/{name}") if match else None
        for name in ("SignalName", "Unit")
    ]
    name, unit = ("" if field is None or not field.size else convert_to_labels(field)[0] for field in fields)
    return name, unit


def _is_catman_time(variables: Variables, path: str) -> bool:
    name, unit = _read_catman_header(variables, path)
    return bool(name) and is_time_axis(name, unit, variables.arrays[path].ravel())


def _read_matrix(variables: Variables, path: str, axis_paths: list[str], options: ReadOptions) -> SeriesSet:
    array = variables.arrays[path]
    label_array = variables.get_array(*_LABEL_NAMES, near=path)
    coordinate = variables.get_array(*_COORDINATE_NAMES, near=path)  # as xarray writes labels
    if label_array is None and coordinate is not None and coordinate.size == min(array.shape):
        label_array = coordinate
    is_count = label_array is not None and label_array.size == 1 and is_numeric(label_array)
    labels = [] if label_array is None or is_count else convert_to_labels(label_array)
    has_names = bool(labels)

    # The nearest scope first, and there the conventional names.
    axis_paths = [axis for axis in axis_paths if path.startswith(_get_scope(axis)) and axis != path]
    conventional_axis = variables.find_path(*_AXIS_NAMES, near=path)
    axis_paths.sort(key=lambda axis: (axis != conventional_axis, -len(_get_scope(axis))))
    axis_lengths = [variables.arrays[axis].size for axis in axis_paths]
    signals = np.atleast_2d(array.squeeze())
    channel_count = len(labels) or len(options.expected_names or ())
    time_dimension = _find_time_dimension(variables, path, signals.shape, channel_count, axis_lengths)
    signals = np.moveaxis(signals, time_dimension, -1)
    # In an array of points by frames by directions, channel "3_2" is point 3 in direction 2.
    labels = labels or ["_".join(str(i + 1) for i in index) for index in np.ndindex(signals.shape[:-1])]
    has_names = has_names or signals.ndim > 2
    signals = signals.reshape(-1, signals.shape[-1])
    if len(labels) != len(signals):
        raise variables.source.make_error(
            f"there are {len(labels)} labels for {path!r}, of shape {array.shape}"
        )

    clock = _read_stated_clock(variables, path)
    matching_paths = [axis for axis in axis_paths if variables.arrays[axis].size == signals.shape[1]]
    if matching_paths:
        clock = _merge_time_axis(variables, matching_paths[0], clock, options)
    elif axis_paths and not clock.fs:
        raise _make_axis_length_error(variables, axis_paths[0], signals.shape[1])
    elif conventional_axis and _get_name(conventional_axis) == "sdn" and clock.start is None:
        clock = replace(clock, start=_parse_start(variables.arrays[conventional_axis].ravel()[:1]))
    return SeriesSet(
        labels, _read_units(variables, path, len(labels)), signals, [clock] * len(labels), has_names
    )


def _make_axis_length_error(variables: Variables, axis_path: str, sample_count: int) -> Exception:
    return variables.source.make_error(
        f"{axis_path!r} must hold a time for each of {sample_count:,} samples, "
        f"got {variables.arrays[axis_path].size:,}"
    )


def _find_time_dimension(
    variables: Variables, path: str, shape: tuple[int, ...], channel_count: int, axis_lengths: list[int]
) -> int:
    """Return the dimension that the number of channels or of times leaves for time, or else the longest."""
    if len(shape) == 2 and channel_count in shape:
        return 0 if shape[1] == channel_count else 1
    length = next((length for length in axis_lengths if length in shape), max(shape))
    if shape.count(length) > 1:
        raise variables.source.make_error(f"{path!r} has shape {shape}, so more than one axis could be time")
    return shape.index(length)


def _read_units(variables: Variables, path: str, channel_count: int) -> list[str]:
    array = variables.get_array("units", "unit", "unit_string", near=path)
    units = [] if array is None else convert_to_labels(array)
    if len(units) == channel_count:
        return units
    return [units[0] if len(units) == 1 else ""] * channel_count


def _get_axis_unit(variables: Variables, path: str) -> str:
    """Return the unit of a time or rate: its attribute, or a variable such as time_unit beside it."""
    name = _get_name(path)
    sibling = variables.get_array(f"{name}_units", f"{name}_unit", near=path)
    return variables.get_unit(path) or ("" if sibling is None else "".join(convert_to_labels(sibling)))


def _merge_time_axis(variables: Variables, path: str, stated_clock: Clock, options: ReadOptions) -> Clock:
    times = variables.arrays[path].ravel()
    name = _get_name(path)
    if name == "sdn" and (first_day := convert_day_numbers(times[:1])) is not None:
        # MATLAB date numbers resolve only 10 microseconds, so a stated rate is the better clock.
        seconds = None if stated_clock.fs else np.round((times - times[0]) * SECONDS_PER_DAY, 4)
        return Clock(stated_clock.fs, first_day[0], seconds)
    unit = _get_axis_unit(variables, path)
    clock = build_clock(variables.source, name, unit, times, stated_clock.fs or options.fs)
    merged_clock = merge_clocks([clock, stated_clock])
    return merged_clock if stated_clock.start is None else replace(merged_clock, start=stated_clock.start)


def _read_stated_clock(variables: Variables, path: str) -> Clock:
    """Return the sample rate and start in the scope nearest to the signals at `path`."""
    start = variables.get_array(*_START_NAMES, near=path)
    start_time = None if start is None or start.size != 1 else _parse_start(start.ravel())
    rate_path = variables.find_path(*_RATE_NAMES, near=path)
    step_path = variables.find_path(*_STEP_NAMES, near=path)
    if not (rate_path or step_path):
        settings = [path for path in variables.arrays if path.lower().startswith(_SETTINGS_GROUPS)]
        rate_paths = Variables(variables.source, {p: variables.arrays[p] for p in settings}).find_all_paths(
            *_RATE_NAMES
        )
        rate_path = rate_paths[0] if len(rate_paths) == 1 else None
    if rate_path:
        return Clock(_read_rate(variables, rate_path), start_time)
    if step_path:
        return Clock(convert_step_to_rate(_read_step(variables, step_path), 1e-7), start_time)
    return Clock(None, start_time)


def _read_rate(variables: Variables, path: str) -> float:
    unit = _get_axis_unit(variables, path) or ("khz" if path.lower().endswith("khz") else "")
    if normalize_label(unit) not in _HERTZ_PER_UNIT:
        raise variables.source.make_error(f"the unit of {path!r} must be Hz or kHz, got {unit!r}")
    return get_positive_scalar(variables, path) * _HERTZ_PER_UNIT[normalize_label(unit)]


def _read_step(variables: Variables, path: str) -> float:
    suffix = re.search(r"[mu]s$", path.lower())
    unit = _get_axis_unit(variables, path) or (suffix[0] if suffix else "s")
    scale = get_seconds_per_unit(unit)
    if scale is None:
        raise variables.source.make_error(
            f"the unit of {path!r} must be s, ms, us, ns, min, h or d, got {unit!r}"
        )
    return get_positive_scalar(variables, path) * scale


def _parse_start(value: np.ndarray) -> np.datetime64 | None:
    """Parse one time given as ISO text, a datetime, a MATLAB date number or a Unix time."""
    if not value.size:
        return None
    if value.dtype.kind == "M":
        return value.astype("M8[us]")[0]
    if not is_numeric(value):
        return parse_iso_time(convert_to_labels(value)[0])
    times = convert_date_numbers(value.astype(np.float64), allow_day_numbers=bool(value[0] > 7e5))
    return None if times is None else times[0]


def _read_environment(variables: Variables) -> dict[str, float]:
    """Return the mean of each channel of the KW51 struct predat_env."""
    labels = variables.arrays.get("predat_env/labels")
    values = variables.arrays.get("predat_env/data")
    if labels is None or values is None or not labels.size or not values.size:
        return {}
    if values.size > labels.size and values.shape[-1] != labels.size:
        values = values.T
    means = np.ma.masked_invalid(values.reshape(-1, labels.size).astype(np.float64)).mean(axis=0)
    return dict(zip(convert_to_labels(labels), means.filled(np.nan).tolist(), strict=True))
