"""Running a reader in a worker process, for libraries that can crash or that print."""

import warnings
from collections.abc import Callable

from modalcore.io.isolation import call_in_subprocess
from modalcore.io.modes.raw import ModeRequest, RawModes
from modalcore.io.source import Source

Reader = Callable[[Source, ModeRequest], RawModes]


def call_isolated_reader(reader: Reader, source: Source, request: ModeRequest) -> RawModes:
    """Return `reader(source, request)` from a worker process, and repeat its warnings about the file."""
    modes, messages = call_in_subprocess(_record_warnings, (reader, source, request))
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return modes


def _record_warnings(call: tuple[Reader, Source, ModeRequest]) -> tuple[RawModes, list[str]]:
    reader, source, request = call
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        modes = reader(source, request)
    messages = [str(record.message) for record in records]
    return modes, [message for message in messages if message.startswith(source.name)]
