"""Objects on which an assignment raises an error instead of being ignored."""

from typing import Any

import numpy as np


def make_read_only(value: Any) -> Any:
    """Return a read-only view of an array, and any other value unchanged."""
    if not isinstance(value, np.ndarray):
        return value
    view = value.view()
    view.flags.writeable = False
    return view


class Immutable:
    """A base class whose public attributes are set only through `_set_attributes`.

    Private attributes, such as caches, are assigned as usual. Numba compiles a separate
    specialization for read-only arrays, so pass kernels the private, writable originals.
    """

    def _set_attributes(self, **attributes: Any) -> None:
        """Set attributes. Public arrays become read-only views."""
        for name, value in attributes.items():
            vars(self)[name] = value if name.startswith("_") else make_read_only(value)

    def _check_assignable(self, name: str) -> None:
        if not name.startswith("_"):
            class_name = type(self).__name__
            raise AttributeError(f"{class_name}.{name} is read-only: create a new {class_name} to change it")

    def __setattr__(self, name: str, value: Any) -> None:
        self._check_assignable(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._check_assignable(name)
        super().__delattr__(name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set_attributes(**state)  # pickling and copying drop the read-only flag
