"""Imports point downward without cycles, and every public name is documented."""

import ast
import graphlib
import inspect
import re
from pathlib import Path

import pytest

import modalcore as mc
import modalcore_kernels

LAYERS = [
    {"cli"},
    {"workflows"},
    {"demos"},
    {"io", "report", "loading"},
    {"database"},
    {"reconstruction", "condition", "risk", "identification"},
    {"structures"},
    {"modal", "signals", "spectra", "forest", "linalg"},
    {"_core"},
    {"errors"},
]
LAYER_INDICES = {name: index for index, layer in enumerate(LAYERS) for name in layer}
PACKAGE = Path(mc.__file__).parent
KERNELS = Path(modalcore_kernels.__file__).parent
SUBPACKAGES = sorted(stub.parent.name for stub in PACKAGE.glob("*/__init__.pyi"))
MODULE_PATHS = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def iter_imports(path):
    """Yield the dotted name of everything that a file imports, in functions and type-only blocks too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def resolve_module(name):
    """Return the module that defines `name`, following the lazy packages."""
    if name in MODULE_PATHS:
        return name
    module, _, attribute = name.rpartition(".")
    if MODULE_PATHS[module].with_suffix(".pyi").exists():
        package = __import__(module, fromlist=[attribute])
        return getattr(getattr(package, attribute), "__module__", module)
    return module


@pytest.fixture(scope="module")
def import_graph():
    return {
        module: {resolve_module(name) for name in iter_imports(path) if name.startswith("modalcore.")}
        - {"modalcore", module}
        for module, path in MODULE_PATHS.items()
        if module != "modalcore"
    }


def test_no_module_imports_from_a_higher_layer(import_graph):
    upward_imports = [
        (module, imported)
        for module, imports in import_graph.items()
        for imported in imports
        if LAYER_INDICES[imported.split(".")[1]] < LAYER_INDICES[module.split(".")[1]]
    ]
    assert upward_imports == []


def test_imports_have_no_cycle(import_graph):
    assert set(graphlib.TopologicalSorter(import_graph).static_order()) >= set(import_graph)


def test_architecture_page_names_every_package():
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")
    packages = {module.split(".")[1] for module in MODULE_PATHS if module != "modalcore"}
    assert packages == set(LAYER_INDICES)
    assert [name for name in packages if f"`{name}`" not in page] == []


def test_kernels_import_each_other_in_the_form_that_the_cache_hashes():
    for path in KERNELS.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        hashed_modules = re.findall(r"^from (modalcore_kernels\.[\w.]+) import", source, re.MULTILINE)
        modules = {name.rpartition(".")[0] for name in iter_imports(path) if name.startswith("modalcore")}
        assert modules <= set(hashed_modules), path


def test_private_numba_names_are_confined_to_one_module():
    documented = ("numba.core.event",)
    users = {
        path.name
        for path in [*KERNELS.rglob("*.py"), *MODULE_PATHS.values()]
        for name in iter_imports(path)
        if re.match(r"numba\.(core|np|cpython|_)", name) and not name.startswith(documented)
    }
    assert users == {"numba_internals.py"}


def test_only_the_command_imports_typer():
    for module, path in MODULE_PATHS.items():
        if not module.startswith("modalcore.cli"):
            assert not any(name.startswith("typer") for name in iter_imports(path)), module


def iter_public_callables(package):
    for name in package.__all__:
        value = getattr(package, name)
        if inspect.isfunction(value):
            yield name, value
        elif inspect.isclass(value):
            yield name, value
            for member_name, member in vars(value).items():
                if not member_name.startswith("_") and (callable(member) or isinstance(member, property)):
                    yield f"{name}.{member_name}", getattr(value, member_name)


@pytest.mark.parametrize("package_name", SUBPACKAGES)
def test_every_public_call_documents_its_parameters(package_name):
    undocumented = []
    for name, value in iter_public_callables(getattr(mc, package_name)):
        docstring = inspect.getdoc(value) or ""
        parameters = inspect.signature(value).parameters if inspect.isfunction(value) else ()
        missing = [
            entry for entry in parameters if entry != "self" and not re.search(rf"\b{entry}\b", docstring)
        ]
        if not docstring or missing:
            undocumented.append((name, missing))
    assert undocumented == []
