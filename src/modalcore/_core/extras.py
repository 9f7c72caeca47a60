"""Imports of optional dependencies."""

import importlib
from types import ModuleType

from modalcore.errors import MissingExtraError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an error with the command that installs its extra."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'{error.name} is not installed: run pip install ".[{extra}]" in a clone of modalcore'
        ) from error
