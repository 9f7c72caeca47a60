"""miniSEED 2 and 3 files, through pymseed."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from modalcore._core.extras import import_extra
from modalcore._core.names import find_labels, format_names
from modalcore.io.records.channels import SeriesSet, assemble_records
from modalcore.io.records.grid import MAX_GROWTH
from modalcore.io.records.raw import RawRecords, ReadOptions
from modalcore.io.records.sampling import Clock, convert_step_to_rate
from modalcore.io.source import Source

_RATE_TOLERANCE = 1e-4  # within which libmseed joins records


@dataclass(frozen=True)
class _Segment:
    start_ns: int
    fs: float
    samples: np.ndarray


def read_miniseed(source: Source, options: ReadOptions) -> RawRecords:
    """Read each channel, labelled NETWORK.STATION.LOCATION.CHANNEL, in counts.

    Records of different channels end at different times, so the channels are aligned and padded with NaN.
    """
    traces = _read_traces(source)
    indices = find_labels(options.requested_names, traces)
    if any(index is not None for index in indices):
        labels = list(traces)
        traces = {labels[index]: traces[labels[index]] for index in indices if index is not None}
    segments = [segment for trace in traces.values() for segment in trace]
    if not segments:
        raise source.make_error("the file holds no samples")
    rates = sorted({segment.fs for segment in segments})
    if rates[-1] / rates[0] - 1 > _RATE_TOLERANCE:
        descriptions = [f"{label} at {trace[0].fs:g} Hz" for label, trace in traces.items()]
        raise source.make_error(
            f"the sample rates range from {rates[0]:g} to {rates[-1]:g} Hz, in {format_names(descriptions)}: "
            "select some with channels="
        )
    fs = convert_step_to_rate(1 / segments[0].fs, 1e-7)
    start_ns = min(segment.start_ns for segment in segments)
    signals = _align_traces(source, traces, start_ns, fs)
    clocks = [Clock(fs, np.datetime64(start_ns // 1000, "us"))] * len(traces)
    return assemble_records(source, SeriesSet(list(traces), [""] * len(traces), signals, clocks), options)


def _read_traces(source: Source) -> dict[str, list[_Segment]]:
    """Return the contiguous segments of each channel that holds numbers."""
    pymseed = import_extra("pymseed", "io")
    data = source.read()
    for _ in pymseed.MS3Record.from_buffer(data):
        pass  # raises on an incomplete last record, which the trace list would ignore

    def copy_segment(segment: Any) -> _Segment:
        return _Segment(segment.starttime, segment.samprate, segment.np_datasamples.copy())

    trace_list = pymseed.MS3TraceList(buffer=data, unpack_data=True)
    traces = {
        ".".join(pymseed.sourceid2nslc(trace.sourceid)): [
            copy_segment(segment) for segment in trace if segment.samprate > 0 and segment.sampletype != "t"
        ]
        for trace in trace_list
    }
    return {label: segments for label, segments in traces.items() if segments}


def _align_traces(source: Source, traces: dict[str, list[_Segment]], start_ns: int, fs: float) -> np.ndarray:
    def get_slice(segment: _Segment) -> slice:
        start = round((segment.start_ns - start_ns) * fs / 1e9)
        return slice(start, start + len(segment.samples))

    starts = {label: min(get_slice(segment).start for segment in trace) for label, trace in traces.items()}
    stops = {label: max(get_slice(segment).stop for segment in trace) for label, trace in traces.items()}
    last_to_start = max(starts, key=starts.__getitem__)
    first_to_stop = min(stops, key=stops.__getitem__)
    if starts[last_to_start] >= stops[first_to_stop]:
        raise source.make_error(
            f"channel {last_to_start!r} starts after {first_to_stop!r} ends: select some with channels="
        )
    shape = (len(traces), max(stops.values()))
    sample_count = sum(len(segment.samples) for trace in traces.values() for segment in trace)
    if shape[0] * shape[1] > MAX_GROWTH * sample_count:
        raise source.make_error("its records are mostly gaps, as in triggered recording: split the file")

    signals = np.full(shape, np.nan)
    for signal, trace in zip(signals, traces.values(), strict=True):
        for segment in reversed(trace):  # the earlier of two overlapping segments is kept
            signal[get_slice(segment)] = segment.samples
    missing_count = np.count_nonzero(np.isnan(signals))
    repeated_count = max(sample_count - (signals.size - missing_count), 0)
    if missing_count or repeated_count:
        warnings.warn(
            f"{source.name}: the channels are aligned on a grid of {fs:g} Hz, with {missing_count:,} missing "
            f"samples as NaN and {repeated_count:,} overlapping samples dropped",
            stacklevel=2,
        )
    return signals
