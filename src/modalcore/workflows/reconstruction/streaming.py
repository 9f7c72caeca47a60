"""The workflow of ``modalcore reconstruct`` for a live stream."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from io import TextIOBase
from typing import BinaryIO, Unpack

import numpy as np

from modalcore._core.files import PathLike
from modalcore._core.validation import validate_float, validate_int
from modalcore.errors import InputError
from modalcore.io.source import Source, TextOptions
from modalcore.reconstruction import DynamicReconstructor
from modalcore.workflows.reconstruction.inputs import select_output_points
from modalcore.workflows.reconstruction.saved_fit import SavedFit
from modalcore.workflows.reconstruction.stream_checks import FaultWatcher, StreamClock

_MAX_LINE_BYTES = 1 << 20
_N_RANGE_CHECKED_FRAMES = 16


@dataclass(frozen=True)
class StreamResult:
    """The counts of a stream that `stream_field` read to its end.

    Attributes
    ----------
    n_frames : int
        The number of frames read.
    n_written : int
        The number of frames written.
    """

    n_frames: int
    n_written: int


def stream_field(
    model: PathLike,
    input_stream: BinaryIO,
    output_stream: BinaryIO,
    *,
    points: PathLike | None = None,
    std: bool = False,
    check: bool = False,
    every: int = 1,
    channels: Sequence[str] | None = None,
    fs: float | None = None,
    as_json: bool = False,
    on_ready: Callable[[Sequence[str]], None] | None = None,
    on_invalid_line: Callable[[int, str], None] | None = None,
    **text_options: Unpack[TextOptions],
) -> StreamResult:
    """Write one line of field values for each line of readings, like ``modalcore reconstruct MODEL -``.

    Each line is flushed before the next is read. An invalid line gives a row of NaN, so that input
    and output stay aligned, and an error when the input ends.

    Parameters
    ----------
    model : path-like
        A saved `modalcore.Reconstructor`, or a `modalcore.DynamicReconstructor`, which needs a line for
        every sample period unless a time column shows the gaps.
    input_stream : binary file
        Lines of readings in the sensors' order, or in any order below a header of names or nodes.
    output_stream : binary file
        Receives CSV with a header, or JSON lines.
    points : path-like, optional
        Only these points: a table for `modalcore.io.read_points`, or node numbers such as ``"12,40"``.
    std : bool
        Also write each value's standard error.
    check : bool
        Also write each frame's p-value. The dynamic method has none.
    every : int
        Write only every Nth frame.
    channels : sequence of str, optional
        The column of each sensor, in order. By default they are matched by name or node.
    fs : float, optional
        The sample rate in Hz, which is checked against that of a dynamic reconstructor.
    as_json : bool
        Write one JSON object for each frame.
    on_ready : callable, optional
        Called with the sensors' names once the kernels are loaded, before the first line is read.
    on_invalid_line : callable, optional
        Called with the number of each invalid line, counted from 1, and the cause.
    **text_options
        Parsing options such as ``decimal`` and ``encoding``, as for `modalcore.io.read_table`.

    Returns
    -------
    StreamResult
        The numbers of frames read and written.

    Raises
    ------
    InputError
        At once if the header does not match the sensors or their units, and after 16 time steps if they
        contradict the sample rate. At the end of the input, if it held an invalid line or no frame.

    Warns
    -----
    UserWarning
        Once for each sensor that is dropped or corrected.

    Examples
    --------
    >>> from io import BytesIO
    >>> from modalcore.workflows.reconstruction import stream_field
    >>> x = np.linspace(0, 1, 21)
    >>> beam = mc.ModalModel(np.sin(np.pi * np.outer(x, [1, 2])), [1.0, 4.0], x)
    >>> mc.Reconstructor(beam, [5, 15], noise_std=1e-3).fit().save("beam.mcz")
    >>> output = BytesIO()
    >>> stream_field("beam.mcz", BytesIO(b"0.7,0.7"), output, points="10,")
    StreamResult(n_frames=1, n_written=1)
    >>> header, value = output.getvalue().split()
    >>> header, round(float(value), 2)
    (b'z_10', 0.99)
    """
    from modalcore.io.lines import InvalidLineError, LineReader, make_line_writer

    if isinstance(input_stream, TextIOBase) or isinstance(output_stream, TextIOBase):
        raise InputError("input_stream and output_stream must be binary files, such as sys.stdin.buffer")
    every = validate_int("every", every)
    saved = SavedFit.load(model)
    reconstructor = saved.reconstructor
    columns = saved.build_columns(channels)
    clock = None
    if isinstance(reconstructor, DynamicReconstructor):
        if check:
            raise InputError("check=True needs a reconstructor of single frames, not a dynamic one")
        if fs is not None:
            saved.check_sample_rate("the input stream", validate_float("fs", fs, above=0))
        clock = StreamClock(reconstructor.fs)
    elif fs is not None:
        raise InputError("fs must be omitted for a stream, unless the reconstructor is dynamic")
    point_indices, point_names = select_output_points(reconstructor.model, points, text_options)
    reader = LineReader(Source("the input stream", b"", **text_options), columns)
    buffers = {"field": np.empty(len(point_indices))}
    header = list(point_names)
    if std:
        buffers["std"] = np.empty(len(point_indices))
        header += [f"{name}_std" for name in point_names]
    if check:
        buffers["p_value"] = np.empty(1)
        header.append("p_value")
    write_line = make_line_writer(output_stream, buffers, header, as_json=as_json)
    step = reconstructor.stream(point_indices)

    def update_buffers() -> None:
        step(reader.frame, buffers["field"], buffers.get("std"))
        if check and not isinstance(reconstructor, DynamicReconstructor):
            buffers["p_value"][:] = reconstructor.check(reader.frame).p_value

    update_buffers()  # loads the kernels, so that the first frame does not wait for them
    if clock:
        step = reconstructor.stream(point_indices)  # discards the filter state of that frame
    watcher = FaultWatcher(reconstructor, columns.names)
    lost_frame = np.full(len(columns.names), np.nan)
    factors = None
    if on_ready:
        on_ready(columns.names)
    n_frames = n_invalid = 0
    for line_number, line in enumerate(iter(partial(input_stream.readline, _MAX_LINE_BYTES), b""), 1):
        is_valid = True
        try:
            if not reader.read_line(line):
                continue
        except InvalidLineError as error:
            n_invalid += 1
            if on_invalid_line:
                on_invalid_line(line_number, str(error))
            is_valid = False
        if factors is None:
            factors = saved.compute_factors("the input stream", columns.names, reader.units)
        reader.frame *= factors
        if n_frames < _N_RANGE_CHECKED_FRAMES:
            saved.check_strain_range("the input stream", columns.names, reader.frame[None])
        for _ in range(clock.count_missing_frames(reader.parse_seconds()) if clock else 0):
            step(lost_frame, buffers["field"])
        if clock or n_frames % every == 0:
            update_buffers()
        if n_frames % every == 0:
            if not is_valid:
                for buffer in buffers.values():
                    buffer.fill(np.nan)
            write_line(reader.time)
        watcher.add_frame(reader.frame)
        n_frames += 1
    watcher.check_frames()
    if n_invalid:
        raise InputError(f"{n_invalid:,} of {n_frames:,} lines could not be read")
    if not n_frames:
        raise InputError(f"the input stream ended before any line of {len(columns.names)} readings")
    return StreamResult(n_frames, len(range(0, n_frames, every)))
