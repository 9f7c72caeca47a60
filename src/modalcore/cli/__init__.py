"""The `modalcore` command. Each module here adds its commands when it is imported."""

import atexit
import gc
import importlib
import pkgutil
import signal
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from typing import Any

from modalcore.cli.framework import run_command_line


class _PandasHidingFinder(PathFinder):
    """No command uses pandas, but PyArrow imports it if installed, which makes a short run 25% slower."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> Any:
        return None if name == "pandas" else super().find_spec(name, path, target)


def _exit_on_signal(signal_number: int, frame: object) -> None:
    raise SystemExit(128 + signal_number)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, by default from `sys.argv`, and return its exit status."""
    if arguments is None:  # the process is ours
        signal.signal(signal.SIGTERM, _exit_on_signal)  # unwinding removes the temporary files
        # Most of a short run is spent on imports, which the garbage collector slows down.
        sys.meta_path[:] = [_PandasHidingFinder if entry is PathFinder else entry for entry in sys.meta_path]
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{__name__}.{module.name}")
    return run_command_line(arguments)
