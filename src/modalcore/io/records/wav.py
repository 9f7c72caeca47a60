"""WAV files, through SciPy."""

import struct

import numpy as np
from scipy.io import wavfile

from modalcore.io.records.channels import SeriesSet, assemble_records
from modalcore.io.records.raw import RawRecords, ReadOptions, make_default_labels
from modalcore.io.records.sampling import Clock
from modalcore.io.source import Source

# For each signature, the offset and format of the size of the rest of the file.
_SIZE_FIELDS = {b"RIFF": (4, "<I"), b"RIFX": (4, ">I"), b"RF64": (20, "<Q")}


def read_wav(source: Source, options: ReadOptions) -> RawRecords:
    """Read all channels. Integer samples are scaled so that full scale is 1."""
    with source.open() as file:
        _check_size(source, file.read(28))
        file.seek(0)
        fs, samples = wavfile.read(file)
    signals = np.atleast_2d(samples.T)
    if samples.dtype.kind in "iu":  # SciPy left-aligns each sample in its integer type
        full_scale = 2 ** (8 * samples.itemsize - 1)
        signals = signals.astype(np.float32 if samples.itemsize <= 2 else np.float64, order="C")
        if samples.dtype.kind == "u":
            signals -= full_scale
        signals /= full_scale
    count = len(signals)
    clocks = [Clock(float(fs) or None)] * count
    series = SeriesSet(make_default_labels(count), [""] * count, signals, clocks, has_names=False)
    return assemble_records(source, series, options)


def _check_size(source: Source, header: bytes) -> None:
    """Refuse a truncated file, since SciPy reads it in part."""
    if len(header) < 28 or header[:4] not in _SIZE_FIELDS:
        raise source.make_error("the file is cut off or not a WAV file: it has no RIFF header")
    offset, size_format = _SIZE_FIELDS[header[:4]]
    expected_size = 8 + struct.unpack_from(size_format, header, offset)[0]
    if source.size < expected_size - 1:  # the last pad byte may be missing
        raise source.make_error(f"the file is cut off: it has {source.size:,} of {expected_size:,} bytes")
