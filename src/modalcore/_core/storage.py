"""The saved-model container: a zip of .npy arrays and one JSON header, with no pickle."""

from __future__ import annotations

import json
import zipfile
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from modalcore._core.files import PathLike
from modalcore._core.output_kinds import MODEL_HEADER_NAME
from modalcore._core.outputs import stage_output_file
from modalcore.errors import FileFormatError

FORMAT_VERSION = 1
State = dict[str, Any]
"""Arrays and JSON values, in any nesting of dicts and lists."""


class Storable(ABC):
    """An object that `save` writes and `modalcore.load` reads."""

    kind: ClassVar[str]
    """Its name in saved files. `modalcore.loading` maps each kind to its class."""

    @abstractmethod
    def _get_state(self) -> State:
        """Return everything needed to rebuild the object, under literal keys: they are the file format."""

    @classmethod
    @abstractmethod
    def _from_state(cls, state: State) -> Self:
        """Rebuild from an untrusted state: every shape and index must be checked here."""

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the object to a file atomically. `modalcore.load` reads it back.

        Parameters
        ----------
        path : path-like
            The file, by convention with the suffix ``.mcz``. No suffix is added.
        force : bool
            Replace `path` even if it holds something other than a saved model.

        Raises
        ------
        InputError
            If `path` exists and is not a saved model, unless `force` is true.
        """
        arrays: dict[str, np.ndarray] = {}

        def encode_array(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            name = f"{len(arrays)}.npy"
            arrays[name] = value
            return {"$array": name}

        header = {"format_version": FORMAT_VERSION, "kind": self.kind, "state": self._get_state()}
        text = json.dumps(header, default=encode_array)
        with (
            stage_output_file(path, "model", force=force) as temporary_path,
            zipfile.ZipFile(temporary_path, "w") as archive,
        ):
            archive.writestr(MODEL_HEADER_NAME, text)
            for name, array in arrays.items():
                with archive.open(name, "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_state(path: PathLike) -> tuple[str, State]:
    """Return the kind and state in a saved file. The zip's checksums detect corrupt bytes."""

    def decode_array(entry: dict[str, Any]) -> Any:
        if "$array" not in entry:
            return entry
        with archive.open(entry["$array"]) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # the checksum is tested only at the member's end
                raise ValueError(f"{member.name} is longer than its header says")
        return array

    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                text = archive.read(MODEL_HEADER_NAME)
                version = json.loads(text)["format_version"]
                if version == FORMAT_VERSION:
                    header = json.loads(text, object_hook=decode_array)
                    return header["kind"], header["state"]
        except Exception as error:  # zipfile and NumPy raise a dozen types on damaged bytes
            raise FileFormatError(f"{path} is damaged or not a saved modalcore model: {error}") from error
    raise FileFormatError(
        f"{path} has format version {version!r} and this release reads version {FORMAT_VERSION}: "
        "upgrade modalcore"
    )
