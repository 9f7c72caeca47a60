"""Time histories in universal files: datasets 58 and 58b."""

import contextlib
from dataclasses import replace
from datetime import datetime

import numpy as np

from modalcore._core.names import format_names, normalize_label
from modalcore.io.modes.raw import COMPONENTS
from modalcore.io.records.channels import SeriesSet, assemble_records
from modalcore.io.records.raw import RawRecords, ReadOptions, make_default_labels
from modalcore.io.records.sampling import Clock, build_clock, convert_step_to_rate
from modalcore.io.source import Source
from modalcore.io.tables.time_names import get_seconds_per_unit
from modalcore.io.uff import Dataset, read_datasets

_FUNCTION_TYPES = (0, 1)  # general, time response
_ABSCISSA_TYPES = (0, 1, 17)  # unknown, general, time
_NON_TIME_UNITS = ("hz", "khz", "rad/s", "rpm", "1/min", "order", "orders", "rev", "deg", "m", "mm")
_DATE_FORMATS = ("%d-%b-%y %H:%M:%S", "%d-%b-%Y %H:%M:%S", "%Y-%m-%d %H:%M:%S")
_DIRECTIONS = {number: f"+{name.upper()}" for number, name in enumerate(COMPONENTS, 1)}
_DIRECTIONS |= {-number: f"-{name.upper()}" for number, name in enumerate(COMPONENTS, 1)}


def read_universal_records(source: Source, options: ReadOptions) -> RawRecords:
    """Read each time history as a channel. Other functions, such as spectra, are skipped."""
    datasets = read_datasets(source, 58)
    functions = list(filter(_is_time_history, datasets))
    if not functions:
        units = dict.fromkeys(dataset["abscissa_axis_units_lab"] for dataset in datasets)
        details = f"; its functions have abscissas in {format_names(units)}" if datasets else ""
        raise source.make_error(f"the file holds no time history (dataset 58 of function type 1){details}")
    series = SeriesSet(
        _choose_labels(functions),
        [_get_text(function["ordinate_axis_units_lab"]) for function in functions],
        [_get_values(source, function) for function in functions],
        [_build_function_clock(source, function) for function in functions],
    )
    return assemble_records(source, series, options)


def _is_time_history(function: Dataset) -> bool:
    return (
        function["func_type"] in _FUNCTION_TYPES
        and function["abscissa_spec_data_type"] in _ABSCISSA_TYPES
        and normalize_label(function["abscissa_axis_units_lab"]).strip("[]()") not in _NON_TIME_UNITS
    )


def _get_values(source: Source, function: Dataset) -> np.ndarray:
    """Return the stated number of values. Writers may fill the last line, of up to six, with zeros."""
    values = function["data"]
    count = function["num_pts"]
    if not 0 <= len(values) - count < 6 or values[count:].any():
        raise source.make_error(f"{function['id1']!r} is damaged: it has {len(values):,} of {count:,} points")
    return values[:count]


def _get_text(field: str) -> str:
    return "" if field.upper() == "NONE" else field


def _choose_labels(functions: list[Dataset]) -> list[str]:
    """Return the first labels that are all distinct: node and direction, name, title, number."""
    degrees_of_freedom = [
        f"{function['rsp_node']}{_DIRECTIONS.get(function['rsp_dir'], '')}" if function["rsp_node"] else ""
        for function in functions
    ]
    candidates = (
        degrees_of_freedom,
        [_get_text(function["rsp_ent_name"]) for function in functions],
        [_get_text(function["id1"]) for function in functions],
        make_default_labels(len(functions)),
    )
    return next(labels for labels in candidates if all(labels) and len(set(labels)) == len(labels))


def _build_function_clock(source: Source, function: Dataset) -> Clock:
    start = None
    for date_format in _DATE_FORMATS:
        with contextlib.suppress(ValueError):
            start = np.datetime64(datetime.strptime(function["id3"], date_format), "us")
    unit = function["abscissa_axis_units_lab"].strip("[]()")
    scale = get_seconds_per_unit(unit)
    if not function["abscissa_spacing"]:
        clock = build_clock(source, "time", unit if scale else "s", function["x"][: function["num_pts"]])
        return replace(clock, start=start)
    step = function["abscissa_inc"] * (scale or 1)
    offset = function["abscissa_min"] * (scale or 1)
    # The date is that of writing, in whole seconds, so it may advance by one from channel to channel.
    return Clock(convert_step_to_rate(step) if step > 0 else None, start, offset=offset, resolution=1.0)
