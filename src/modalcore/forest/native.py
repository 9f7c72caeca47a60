"""Forests built into a native library by TL2cgen, Treelite's compiler."""

import contextlib
import io
import mmap
import shutil
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from modalcore._core.extras import import_extra
from modalcore._core.files import PathLike, reserve_temporary_path, write_atomically
from modalcore._core.threads import get_thread_count, run_ranges
from modalcore.errors import InputError, MissingExtraError
from modalcore.forest.compiled import CompiledForest
from modalcore.forest.conversion import count_leaf_values

# TL2cgen writes a line of C for each split and each leaf value. This many take a few minutes to build.
MAX_NATIVE_LINES = 2_000_000
# These strings identify our own outputs.
_LIBRARY_MARKER = "Forest library made by modalcore"
_HEADER_MARKER = "Forest header made by modalcore"
_LOW_WORD = np.uint64(0xFFFFFFFF)


def check_native_size(n_nodes: int, n_values: int) -> None:
    """Refuse a forest whose C source would take too long, or too much memory, to build."""
    n_lines = n_nodes * (1 + n_values) // 2
    if n_lines > MAX_NATIVE_LINES:
        raise InputError(
            f"the forest is too large for backend='tl2cgen': {n_nodes:,} nodes with {n_values} values at "
            f"each leaf make {n_lines:,} lines of C, over the limit of {MAX_NATIVE_LINES:,}. "
            "Use backend='numba'"
        )


def check_library_outputs(library: PathLike, *, force: bool) -> None:
    """Refuse to replace anything but an earlier library and header of modalcore, unless `force` is set."""
    library_path = Path(library)
    if library_path.suffix.lower() == ".h" or not library_path.name:
        raise InputError(
            f"library must be a file name such as forest.so, and not its header's, got {library}"
        )
    for path, marker in ((library_path, _LIBRARY_MARKER), (library_path.with_suffix(".h"), _HEADER_MARKER)):
        if not path.exists():
            continue
        if not path.is_file():
            raise InputError(f"{path} is not a regular file: choose another library name")
        if not force and path.stat().st_size and not _contains_text(path, marker):
            raise InputError(
                f"{path} exists and is not a forest library or header that modalcore wrote: "
                "choose another library name, or pass force=True to replace it"
            )


def _contains_text(path: Path, text: str) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text.encode()) >= 0


def _import_tl2cgen() -> ModuleType:
    import treelite

    tl2cgen = import_extra("tl2cgen", "tl2cgen")
    if tl2cgen.__version__.startswith("1.0.") and int(treelite.__version__.partition(".")[0]) >= 5:
        raise MissingExtraError(
            f"backend='tl2cgen' needs Treelite 4, because TL2cgen {tl2cgen.__version__} cannot read "
            f'the models of Treelite {treelite.__version__}: run pip install "treelite<5", '
            "or use backend='numba'"
        )
    return tl2cgen


def _find_compiler() -> str:
    if sys.platform == "win32":
        return "msvc"
    for compiler in ("gcc", "clang"):
        if shutil.which(compiler):
            return compiler
    raise InputError("backend='tl2cgen' needs gcc or clang, and neither is installed: use backend='numba'")


def _pad_class_counts(model: Any) -> Any:
    """Return a copy with equal class counts: Treelite pads the leaves, and TL2cgen reads them unpadded."""
    padded = model.concatenate([model])
    header = padded.get_header_accessor()
    class_counts = header.get_field("num_class")
    header.set_field("num_class", np.full_like(class_counts, class_counts.max()))
    header.set_field("base_scores", np.zeros(count_leaf_values(model)))
    return padded


def build_predictor(model: Any, library: PathLike | None, *, force: bool) -> Any:
    """Compile and load a Treelite model. The library and its C header are copied to `library` if given."""
    tl2cgen = _import_tl2cgen()
    compiler = _find_compiler()
    n_source_files = min(model.num_tree, 4 * get_thread_count())
    # Each build has its own path, since the loader would return an older library of the same name.
    with reserve_temporary_path(Path(tempfile.gettempdir())) as build_directory:
        build_directory.mkdir(mode=0o700)
        with contextlib.redirect_stdout(io.StringIO()):  # TL2cgen prints its log
            tl2cgen.generate_c_code(
                _pad_class_counts(model), build_directory, {"parallel_comp": n_source_files}
            )
        with (build_directory / "main.c").open("a") as source:
            source.write(f'\nconst char modalcore_marker[] = "{_LIBRARY_MARKER}";\n')
        with (build_directory / "header.h").open("a") as header:
            header.write(f"\n/* {_HEADER_MARKER} */\n")
        built_library = tl2cgen.create_shared(compiler, build_directory, nthread=get_thread_count())
        if library is not None:
            check_library_outputs(library, force=force)  # again, since a build can take minutes
            with (
                write_atomically(library) as temporary_library,
                write_atomically(Path(library).with_suffix(".h")) as temporary_header,
            ):
                shutil.copy(built_library, temporary_library)
                shutil.copy(build_directory / "header.h", temporary_header)
        # Serial, because TL2cgen's OpenMP pool hangs after a fork. It keeps no state between calls.
        return tl2cgen.Predictor(built_library, nthread=1)


class NativeForest(CompiledForest):
    """A forest that predicts through its native library. Saved or pickled, it reopens on Numba."""

    def __init__(self, forest: CompiledForest, predictor: Any) -> None:
        super().__init__(
            forest._table, forest.n_features, forest.classes, forest.feature_names, forest._thresholds
        )
        self._predictor = predictor
        self._matrix_type = _import_tl2cgen().DMatrix

    def _fill_scores(self, rows: np.ndarray, scores: np.ndarray) -> None:
        run_ranges(self._predict_range, len(rows), rows, scores, item_ns=5 * self._row_ns)

    def _predict_range(self, start: int, stop: int, rows: np.ndarray, scores: np.ndarray) -> None:
        block = rows[start:stop]
        if self._thresholds is None:
            with np.errstate(over="ignore"):
                block = block.astype(np.float32)
        if np.isinf(block).any():
            raise OverflowError
        block = block.astype(np.float64, order="C")
        # TL2cgen takes a double whose low word is all ones, such as 1 - 2^-53, for a missing value.
        if self._thresholds is not None and (block.view(np.uint64) & _LOW_WORD == _LOW_WORD).any():
            super()._fill_scores(block, scores[start:stop])
        else:
            scores[start:stop] = self._predictor.predict(self._matrix_type(block)).reshape(stop - start, -1)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledForest, (
            self._table,
            self.n_features,
            self._classes,
            self.feature_names,
            self._thresholds,
        )
