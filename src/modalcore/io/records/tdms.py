"""National Instruments TDMS files, through npTDMS."""

import struct
import warnings
from collections import defaultdict
from typing import Any

import numpy as np

from modalcore._core.extras import import_extra
from modalcore._core.names import find_labels, format_names, normalize_label
from modalcore.io.records.channels import SeriesSet, assemble_records
from modalcore.io.records.raw import RawRecords, ReadOptions
from modalcore.io.records.sampling import LABVIEW_EPOCH, Clock, convert_step_to_rate, join_waveform_clocks
from modalcore.io.source import Source
from modalcore.io.tables.dates import offset_times
from modalcore.io.tables.time_names import get_seconds_per_unit

Properties = dict[str, Any]
PropertyHistory = dict[int, Properties]
"""A channel's waveform properties, by the index of the first sample to which they apply."""

_LEAD_IN_BYTES = 28
_BIG_ENDIAN_FLAG = 1 << 6
_UNKNOWN_LENGTH = 2**64 - 1
_WAVEFORM_PROPERTIES = ("wf_start_time", "wf_start_offset", "wf_increment")


def read_tdms(source: Source, options: ReadOptions) -> RawRecords:
    """Read each numeric channel that is a time history."""
    nptdms = import_extra("nptdms", "io")
    is_closed, redefines_waveforms = _scan_segments(source)
    with source.open() as file:
        tdms = nptdms.TdmsFile.read(file)
    if not is_closed:
        _check_last_segment(source, tdms)
    histories = _read_property_histories(source) if redefines_waveforms else {}

    channels = [channel for group in tdms.groups() for channel in group.channels() if len(channel)]
    abscissas = [_find_other_abscissa(channel.properties) for channel in channels]
    if channels and all(abscissas):
        raise source.make_error(
            f"it is not a time history: it holds values against {format_names(dict.fromkeys(abscissas))}"
        )
    channels = [channel for channel, abscissa in zip(channels, abscissas, strict=True) if not abscissa]
    names = [channel.name for channel in channels]
    labels = [
        channel.name if names.count(channel.name) == 1 else f"{channel.group_name}/{channel.name}"
        for channel in channels
    ]
    selected = set(find_labels(options.channels, labels) if options.channels else range(len(labels)))
    clocks = []
    for index, channel in enumerate(channels):
        if index not in selected:
            clocks.append(Clock())
            continue
        _check_scaling(
            source, channel, [channel.properties, tdms[channel.group_name].properties, tdms.properties]
        )
        history = histories.get(channel.path) or {0: channel.properties}
        clocks.append(_build_channel_clock(source, channel, history, options))

    indices = [index for index, channel in enumerate(channels) if channel.dtype.kind in "biufM"]
    series = SeriesSet(
        [labels[index] for index in indices],
        [_get_unit(channels[index].properties) for index in indices],
        [channels[index][:] for index in indices],
        [clocks[index] for index in indices],
        scopes=[channels[index].group_name for index in indices],
    )
    return assemble_records(source, series, options)


def _scan_segments(source: Source) -> tuple[bool, bool]:
    """Return whether the last segment was closed, and whether a later segment sets waveform properties.

    Refuses a file whose segments do not end with it, since npTDMS reads a truncated file in part.
    """
    position = 0
    size = source.size
    redefines_waveforms = False
    with source.open() as file:
        while position < size:
            file.seek(position)
            lead_in = file.read(_LEAD_IN_BYTES)
            if not lead_in.startswith(b"TDSm") or len(lead_in) < _LEAD_IN_BYTES:
                break
            lengths_format = ">QQ" if lead_in[4] & _BIG_ENDIAN_FLAG else "<QQ"
            segment_length, metadata_length = struct.unpack_from(lengths_format, lead_in, 12)
            if position + _LEAD_IN_BYTES + metadata_length > size:
                break
            if position and not redefines_waveforms:
                redefines_waveforms = b"wf_" in file.read(metadata_length)
            if segment_length == _UNKNOWN_LENGTH:
                return False, redefines_waveforms
            position += _LEAD_IN_BYTES + segment_length
    if position != size:
        raise source.make_error(
            f"the file is cut off, damaged or not TDMS: its segments do not end with its {size:,} bytes"
        )
    return True, redefines_waveforms


def _check_last_segment(source: Source, tdms: Any) -> None:
    statuses = tdms.file_status.channel_statuses or {}
    if any(status.read_length < status.expected_length for status in statuses.values()):
        raise source.make_error(
            "the file is cut off: it was never closed, and ends within a block of samples"
        )
    warnings.warn(
        f"{source.name}: the file was never closed, so the recording may have been interrupted; "
        "all samples that it holds are read",
        stacklevel=2,
    )


def _read_property_histories(source: Source) -> dict[str, PropertyHistory]:
    """Return the history of each channel by its path. npTDMS keeps only the last value of a property."""
    histories: dict[str, PropertyHistory] = defaultdict(dict)
    sample_counts: dict[str, int] = {}

    class HistoryReader(import_extra("nptdms.reader", "io").TdmsReader):  # type: ignore[misc]
        def _update_object_properties(self, segment_properties: Any, *arguments: Any) -> None:
            super()._update_object_properties(segment_properties, *arguments)
            for path in segment_properties or ():
                properties = self.object_metadata[path].properties
                waveform = {name: properties[name] for name in _WAVEFORM_PROPERTIES if name in properties}
                if hasattr(waveform.get("wf_start_time"), "as_datetime64"):
                    waveform["wf_start_time"] = waveform["wf_start_time"].as_datetime64()
                history = histories[path]
                last_index = next(reversed(history), 0)
                previous = history.get(last_index, {})
                if any(waveform[name] != value for name, value in previous.items()):
                    last_index = sample_counts.get(path, 0)
                history[last_index] = waveform
            sample_counts.update({path: entry.num_values for path, entry in self.object_metadata.items()})

    with source.open() as file:
        HistoryReader(file).read_metadata()
    return histories


def _get_unit(properties: Properties) -> str:
    return str(properties.get("unit_string") or properties.get("NI_UnitDescription") or "")


def _find_other_abscissa(properties: Properties) -> str:
    """Return the unit or name of a waveform's x axis if that is not time, or else ""."""
    unit = str(properties.get("wf_xunit_string", ""))
    name = str(properties.get("wf_xname", ""))
    if unit:
        return "" if get_seconds_per_unit(unit) else unit
    return name if normalize_label(name).startswith(("freq", "order", "speed", "rpm", "angle")) else ""


def _check_scaling(source: Source, channel: Any, scopes: list[Properties]) -> None:
    """Refuse a scale that npTDMS does not know, since it then returns the raw counts."""
    for properties in scopes:
        if properties.get("NI_Scaling_Status") == "scaled" or properties.get("NI_Number_Of_Scales") == 0:
            continue
        scale_types = [value for name, value in properties.items() if name.endswith("]_Scale_Type")]
        if scale_types:
            if import_extra("nptdms.scaling", "io").get_scaling(properties, {}, {}) is None:
                raise source.make_error(
                    f"channel {channel.name!r} has a scale of an unsupported type, among "
                    f"{format_names(scale_types)}: save scaled values, or select others with channels="
                )
            return


def _build_waveform_clock(properties: Properties, scale: float) -> Clock:
    step = scale * float(properties.get("wf_increment", 0))
    offset = scale * float(properties.get("wf_start_offset", 0))
    # LabVIEW's default step is exactly 1, and stands for an unknown rate.
    fs = convert_step_to_rate(step, 1e-7) if 0 < step != 1 else None
    start = properties.get("wf_start_time")
    if isinstance(start, np.datetime64) and start > LABVIEW_EPOCH + np.timedelta64(2, "D"):
        return Clock(fs, offset_times(start.astype("M8[us]"), np.float64(offset)))
    if isinstance(start, np.datetime64):  # a relative time
        offset += (start - LABVIEW_EPOCH) / np.timedelta64(1, "s")
    return Clock(fs, offset=offset if fs else None)


def _build_channel_clock(
    source: Source, channel: Any, history: PropertyHistory, options: ReadOptions
) -> Clock:
    """Return the clock of a channel, to which blocks may have been appended after a pause."""
    scale = get_seconds_per_unit(str(channel.properties.get("wf_xunit_string", ""))) or 1.0
    first_indices = [index for index in history if index < len(channel)]
    clocks = [_build_waveform_clock(history[index], scale) for index in first_indices]
    first = clocks[0]
    for index, clock in zip(first_indices, clocks, strict=True):
        if clock.fs != first.fs:
            raise source.make_error(
                f"the sample rate of channel {channel.name!r} changes from {first.fs or 1:g} Hz to "
                f"{clock.fs or 1:g} Hz after sample {index:,}: save each run in its own file or group"
            )
    if len(clocks) == 1 or not (first.fs or options.fs):
        return first
    if all(clock.start is not None for clock in clocks):
        offsets = (np.array([clock.start for clock in clocks]) - first.start) / np.timedelta64(1, "s")
    else:
        offsets = np.array([(clock.offset or 0) - (first.offset or 0) for clock in clocks])
    return join_waveform_clocks(first, offsets, np.diff([*first_indices, len(channel)]), options.fs)
