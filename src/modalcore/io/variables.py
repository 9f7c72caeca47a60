"""NPY, NPZ, MAT, HDF5 and netCDF files, each read as one flat mapping of paths to arrays."""

import functools
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from modalcore._core.extras import import_extra
from modalcore._core.names import format_names, normalize_label
from modalcore._core.validation import check_memory, validate_float
from modalcore.errors import InputError
from modalcore.io.mat_tags import check_tags
from modalcore.io.source import Source

Entries = Iterator[tuple[str, np.ndarray | None]]
"""Each variable's path, such as "predat_a/tdata", with its value, or None if it cannot be read."""

_MEMORY_MAP_BYTES = 1 << 28
_NETCDF_DEFAULT_FILL = 9.969209968386869e36
_MATLAB_ARRAY_CLASS = re.compile(r"|double|single|u?int\d+|logical|char|cell|struct|canonical empty")


@dataclass(frozen=True)
class Variables:
    """A file's arrays by path. Struct fields, group members and attributes follow a "/"."""

    source: Source
    arrays: dict[str, np.ndarray]

    @functools.cached_property
    def _paths_by_scope_and_name(self) -> dict[tuple[str, str], str]:
        paths = {}
        for path in self.arrays:
            scope, _, name = path.rpartition("/")
            paths[scope, normalize_label(name)] = path
        return paths

    def find_path(self, *names: str, near: str = "") -> str | None:
        """Return the path of the first of `names` in the scope nearest to the variable `near`."""
        scopes = [near]
        while scopes[-1]:
            scopes.append(scopes[-1].rpartition("/")[0])
        for scope in scopes:
            for name in names:
                path = self._paths_by_scope_and_name.get((scope, normalize_label(name)))
                if path is not None and path != near:
                    return path
        return None

    def get_array(self, *names: str, near: str = "") -> np.ndarray | None:
        """Return the array at `find_path`, if there is one."""
        path = self.find_path(*names, near=near)
        return None if path is None else self.arrays[path]

    def get_vector(self, *names: str, near: str = "") -> np.ndarray | None:
        """Return the flattened array at `find_path`, if there is one."""
        array = self.get_array(*names, near=near)
        return None if array is None else array.ravel()

    def get_unit(self, path: str) -> str:
        """Return the `units` or `unit` attribute of the variable at `path`, or ""."""
        for name in ("units", "unit", "unitstring"):
            unit_path = self._paths_by_scope_and_name.get((path, name))
            if unit_path is not None and self.arrays[unit_path].size == 1:
                return convert_to_labels(self.arrays[unit_path])[0]
        return ""

    def find_all_paths(self, *names: str) -> list[str]:
        """Return the paths, in any scope, that end in the first of `names` that has a match."""
        for name in names:
            ending = "/" + normalize_label(name.replace(".", "/").strip("/"))
            paths = [path for path in self.arrays if f"/{normalize_label(path)}".endswith(ending)]
            if paths:
                return [name] if name in paths else paths
        return []

    def resolve_path(self, variable: str) -> str:
        """Return the one path that the caller's `variable` argument names."""
        paths = self.find_all_paths(variable)
        if len(paths) != 1:
            raise self.source.make_error(
                f"variable must name one of {format_names(self.arrays)}, got {variable!r}"
            )
        return paths[0]


def read_variables(source: Source, *, strict: bool = True) -> Variables:
    """Read every array in the file. An unreadable one is an error, or a warning if not `strict`."""
    readers = {".npy": _read_npy, ".npz": _read_npz, ".mat": _read_mat, ".nc": _read_netcdf}
    reader = readers.get(source.suffix, _read_hdf5)
    entries = dict(_split_fields(reader(source)))
    unreadable_paths = [path for path, value in entries.items() if value is None]
    if unreadable_paths:
        error = source.make_error(
            f"{format_names(unreadable_paths)} cannot be read: save objects such as string, datetime or "
            "table as char, cell or numeric arrays"
        )
        if strict:
            raise error
        warnings.warn(str(error), stacklevel=2)
    return Variables(source, {path: value for path, value in entries.items() if value is not None})


def _split_fields(entries: Entries) -> Entries:
    """Yield each field of a structured array as its own variable."""
    for path, value in entries:
        if value is None or not value.dtype.names:
            yield path, value
        else:
            yield from ((f"{path}/{field}", _decode_strings(value[field])) for field in value.dtype.names)


def _read_npy(source: Source) -> Entries:
    if isinstance(source.content, Path) and source.size > _MEMORY_MAP_BYTES:
        yield "data", np.lib.format.open_memmap(source.content, mode="r")
    else:
        with source.open() as file:
            yield "data", np.lib.format.read_array(file, allow_pickle=False)


def _read_npz(source: Source) -> Entries:
    with source.open() as file, zipfile.ZipFile(file) as archive:
        check_memory(source.name, sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            if not name.endswith(".npy"):
                continue
            try:
                with archive.open(name) as member:
                    yield name.removesuffix(".npy"), np.lib.format.read_array(member, allow_pickle=False)
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                yield name.removesuffix(".npy"), None


def _read_mat(source: Source) -> Entries:
    from scipy.io import matlab

    with source.open() as file:
        version = {0: "4", 1: "5", 2: "7.3"}[matlab.matfile_version(file)[0]]
        if version == "7.3":
            yield from _read_hdf5(source)
            return
        if version == "5":
            check_tags(file, source.size)
        for name, value in matlab.loadmat(file, squeeze_me=True).items():
            if not name.startswith("__"):
                yield from _flatten_matlab_value(name, value)


def _flatten_matlab_value(path: str, value: Any) -> Entries:
    from scipy import sparse
    from scipy.io import matlab

    is_read_error = isinstance(value, str) and value.startswith("Read error:")  # SciPy's marker
    if is_read_error or isinstance(value, (matlab.MatlabOpaque, matlab.MatlabObject)):
        yield path, None
        return
    if value is None or sparse.issparse(value) or isinstance(value, matlab.MatlabFunction):
        return  # None is a struct with no fields
    array = np.asarray(value)
    if array.dtype.names:
        for number, record in enumerate(array.flat, 1):
            record_path = f"{path}_{number}" if array.size > 1 else path
            for field in array.dtype.names:
                yield from _flatten_matlab_value(f"{record_path}/{field}", record[field])
    elif array.dtype == object:
        yield from _flatten_cell_array(path, [dict(_flatten_matlab_value("", item)) for item in array.flat])
    else:
        yield path, array


def _flatten_cell_array(path: str, items: list[dict[str, Any]]) -> Entries:
    """Yield a cell array of strings or scalars as one array, and any other as numbered variables."""
    if all(list(item) == [""] and item[""] is not None and item[""].size <= 1 for item in items):
        yield path, np.array([item[""].item() if item[""].size else "" for item in items])
        return
    for number, item in enumerate(items, 1):
        for inner_path, value in item.items():
            yield f"{path}_{number}{inner_path}", value


def _read_netcdf(source: Source) -> Entries:
    """Read the classic formats through SciPy. netCDF-4 is HDF5."""
    from scipy.io import netcdf_file

    with source.open() as file:
        signature = file.read(4)
        if not signature.startswith(b"CDF"):
            yield from _read_hdf5(source)
            return
        if signature[3:] not in (b"\x01", b"\x02"):
            raise source.make_error("the CDF-5 format is not read: convert the file to netCDF-4")
        file.seek(0)
        dataset = netcdf_file(file, mmap=False)
        yield from ((name, _decode_strings(value)) for name, value in dataset._attributes.items())
        for name, variable in dataset.variables.items():
            attributes = {key: _decode_strings(value) for key, value in variable._attributes.items()}
            values = variable.data
            if values.dtype.kind == "S" and values.ndim:  # the last dimension holds the characters
                values = np.ascontiguousarray(values).view(f"S{values.shape[-1]}")[..., 0]
            yield name, _decode_strings(_unpack_values(values, attributes, is_netcdf=True))
            yield from ((f"{name}/{key}", value) for key, value in attributes.items())


def _unpack_values(
    values: np.ndarray, attributes: dict[str, np.ndarray], is_netcdf: bool = False
) -> np.ndarray:
    """Apply the CF conventions' scale_factor and add_offset, with NaN for _FillValue and missing_value."""
    if values.dtype.kind not in "iuf":
        return values
    fill_values = [attributes[name].ravel() for name in ("_FillValue", "missing_value") if name in attributes]
    if values.dtype.kind == "f" and (is_netcdf or "DIMENSION_LIST" in attributes):
        fill_values.append(np.array([_NETCDF_DEFAULT_FILL]))
    is_packed = "scale_factor" in attributes or "add_offset" in attributes
    if not (is_packed or fill_values):
        return values
    is_missing = np.zeros(values.shape, bool)
    for fill_value in filter(is_numeric, fill_values):
        is_missing |= np.isin(
            values, fill_value.astype(values.dtype) if values.dtype.kind == "f" else fill_value
        )
    if str(attributes.get("_Unsigned", "")).lower() == "true":
        values = values.view(values.dtype.str.replace("i", "u"))
    if is_packed:
        values = values.astype(np.float64)
        values *= attributes.get("scale_factor", np.ones(())).item()
        values += attributes.get("add_offset", np.zeros(())).item()
    return np.where(is_missing, np.nan, values) if is_missing.any() else values


def _read_hdf5(source: Source) -> Entries:
    h5py = import_extra("h5py", "io")

    def flatten_node(root: Any) -> Entries:
        nodes = [("", root)]
        if isinstance(root, h5py.Group):
            root.visititems(lambda name, node: nodes.append((f"/{name}", node)))
        for path, node in nodes:
            if path.startswith("/#"):  # MATLAB stores the targets of cell references here
                continue
            attributes = {name: _decode_strings(value) for name, value in node.attrs.items()}
            if str(attributes.get("NAME", "")).startswith("This is a netCDF dimension but not"):
                continue
            matlab_class = str(attributes.get("MATLAB_class", ""))
            has_values = isinstance(node, h5py.Dataset) and node.size is not None
            if not _MATLAB_ARRAY_CLASS.fullmatch(matlab_class):
                yield path, None
            elif has_values and "MATLAB_empty" not in attributes:
                check_memory(f"{source.name}, {path}", node.nbytes)
                yield from flatten_dataset(
                    path, _unpack_values(np.asarray(node[()]), attributes), matlab_class
                )
            if not matlab_class:
                yield from ((f"{path}/{name}", value) for name, value in attributes.items())

    def flatten_dataset(path: str, value: np.ndarray, matlab_class: str) -> Entries:
        if h5py.check_ref_dtype(value.dtype):
            items = [dict(flatten_node(file[reference])) or {"": np.empty(0)} for reference in value.flat]
            yield from _flatten_cell_array(path, items)
        elif matlab_class:
            yield path, _convert_matlab_73(value, matlab_class)
        else:
            yield path, _decode_strings(value)

    with h5py.File(source.content if isinstance(source.content, Path) else source.open(), "r") as file:
        yield from ((path.lstrip("/"), value) for path, value in flatten_node(file))


def _convert_matlab_73(value: np.ndarray, matlab_class: str) -> np.ndarray:
    """MATLAB stores its arrays transposed, complex numbers as pairs, and text as UTF-16 codes."""
    if matlab_class == "char":
        value = np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in np.atleast_2d(value.T)])
    elif value.dtype.names:
        value = value["real"] + 1j * value["imag"]
    return value.T.squeeze()


def _decode_strings(value: Any) -> np.ndarray:
    """Return an HDF5 value as an array, with its byte strings decoded."""
    array = np.asarray(value)
    if array.dtype.kind not in "SO":
        return array
    strings = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in array.flat]
    return np.array(strings, str).reshape(array.shape)


def convert_to_labels(array: np.ndarray) -> list[str]:
    """Return an array's items as strings. MATLAB pads the rows of a char matrix, and counts in floats."""
    items = _decode_strings(array).ravel().tolist()
    return [f"{item:.15g}" if isinstance(item, float) else str(item).strip() for item in items]


def is_numeric(array: np.ndarray) -> bool:
    """Return whether an array holds booleans, integers, floats or complex numbers."""
    return array.dtype.kind in "biufc"


def get_positive_scalar(variables: Variables, path: str) -> float:
    """Return the one positive number in a variable, which may repeat it for each channel."""
    array = variables.arrays[path]
    try:
        return validate_float(path, np.unique(array.astype(np.float64)), above=0)
    except (InputError, TypeError, ValueError):
        raise variables.source.make_error(
            f"{path} must be one positive number, got {format_names(convert_to_labels(array), 4)}"
        ) from None
