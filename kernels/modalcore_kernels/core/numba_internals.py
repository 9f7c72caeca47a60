"""Every use of Numba's private names, each with its reason. pyproject.toml caps Numba's version for them.

`cgutils` is re-exported for the intrinsics, which need its LLVM helpers.
"""

import contextlib
import functools
import hashlib
import re
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, cgutils, codegen, compiler
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.extending import overload

__all__ = ["cgutils", "compile_callee", "compile_entry_point", "overload_inline"]

_KERNEL_IMPORT = re.compile(rb"^from modalcore_kernels\.([\w.]+) import", re.MULTILINE)
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


@functools.cache
def _hash_sources(source_file: Path) -> bytes:
    """Hash a kernel module together with every kernel module that it imports."""
    source = source_file.read_bytes()
    digest = hashlib.sha256(source)
    for name in _KERNEL_IMPORT.findall(source):
        digest.update(
            _hash_sources(_PACKAGE_DIRECTORY.joinpath(*name.decode().split(".")).with_suffix(".py"))
        )
    return digest.digest()


class _KeyedCacheFile(caching.IndexDataCacheFile):
    """Stores each entry with its key: concurrent processes can pair one's index with another's data."""

    def save(self, key: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk must not fail the call
            super().save(key, (self._source_stamp, key, data))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        return entry[2] if entry and entry[:2] == (self._source_stamp, key) else None


class _KernelCache(caching.FunctionCache):
    """Numba's cache, made to notice edits to callees in other files, and bounds checking."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        name = self._impl.filename_base + ("-checked" if numba.config.BOUNDSCHECK else "")
        stamp = _hash_sources(Path(function.__code__.co_filename))
        self._cache_file = _KeyedCacheFile(self._cache_path, name, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Cached code needs only Numba's runtime. Loading its whole compiler would double the start-up."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


class _SelfContainedLibrary(codegen.JITCodeLibrary):
    """A kernel's machine code, which calls only its own copies of its callees.

    Otherwise it takes any copy that the process has. Those are optimised apart and round differently,
    so the run that compiles would not give the same last bits as the runs that load from the cache.
    """

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr" and function.name.startswith("_ZN"):
                function.linkage = "internal"
        super()._optimize_final_module()


class _KernelCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _SelfContainedLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _CalleeDispatcher(CPUDispatcher):
    """Code that is compiled once for all the kernels that call it. From Python, it runs as Python."""

    def __call__(self, *args: Any) -> Any:
        return self.py_func(*args)


def compile_callee(function: Any, **options: Any) -> Any:
    """Wrap a function that kernels call. It has no reference counting and no Python wrapper to compile."""
    return _CalleeDispatcher(function, targetoptions=options | {"_nrt": False, "no_cpython_wrapper": True})


def compile_entry_point(function: Any, *, refcounted: bool = True, **options: Any) -> Any:
    """Wrap a function that Python calls, with `_KernelCompiler` and `_KernelCache`."""
    if not refcounted:
        options["_nrt"] = False
    dispatcher = numba.jit(nogil=True, pipeline_class=_KernelCompiler, **options)(function)
    with contextlib.suppress(RuntimeError):  # no writable directory: compile in each process
        dispatcher._cache = _KernelCache(function)
    return dispatcher


def overload_inline(function: Any) -> Any:
    """Return Numba's `overload` decorator, for an inlined implementation without reference counting."""
    return overload(function, jit_options={"forceinline": True, "_nrt": False})
