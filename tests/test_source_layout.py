"""The rules of docs/architecture.md for the source tree."""

import ast
import graphlib
import tomllib
from collections import Counter, defaultdict

import pytest

from helpers.processes import ROOT

ALLOWED_IMPORTS = {
    "realtime": set(),
    "models": {"realtime"},
    "daemon": {"realtime", "models"},
    "training": {"realtime", "models"},
    "tools": {"realtime", "models", "daemon", "training"},
}
MAX_MODULES_PER_DIRECTORY = 20
SOURCE_PATHS = [path for package in ALLOWED_IMPORTS for path in sorted((ROOT / package).rglob("*.py"))]


def get_module_name(path):
    return ".".join(["thigmo", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__")


@pytest.fixture(scope="module")
def trees():
    return {get_module_name(path): ast.parse(path.read_text()) for path in SOURCE_PATHS}


def list_imported_modules(nodes, own_modules):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports must be absolute"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in own_modules else node.module


@pytest.fixture(scope="module")
def imports(trees):
    """Each module's imports, including those inside functions."""
    return {module: set(list_imported_modules(ast.walk(tree), trees)) for module, tree in trees.items()}


def test_packages_import_only_lower_layers(imports):
    for module, imported_modules in imports.items():
        package = module.split(".")[1]
        for imported in imported_modules:
            parts = imported.split(".")
            assert parts[0] != "torch" or package == "training", module
            if parts[0] == "thigmo":
                assert parts[1] in ALLOWED_IMPORTS[package] | {package}, f"{module} imports {imported}"


def test_tools_import_training_only_on_demand(trees):
    for module, tree in trees.items():
        if module.startswith("thigmo.tools"):
            eager_imports = list_imported_modules(tree.body, trees)
            assert not [name for name in eager_imports if name.startswith("thigmo.training")], module


def test_libraries_do_not_import_the_command_line(imports):
    command_line = ("thigmo.tools.cli", "thigmo.tools.commands")
    for module, imported_modules in imports.items():
        if not module.startswith(command_line):
            assert not [name for name in imported_modules if name.startswith(command_line)], module


def test_imports_have_no_cycle(imports):
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert set(imports) <= set(order)


def test_no_directory_exceeds_module_limit():
    counts = Counter(path.parent for path in [*SOURCE_PATHS, *ROOT.glob("tests/**/*.py")] if path.stem != "__init__")
    assert {directory: count for directory, count in counts.items() if count > MAX_MODULES_PER_DIRECTORY} == {}


def test_class_names_are_unique(trees):
    modules_by_name = defaultdict(list)
    for module, tree in trees.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                modules_by_name[node.name.lstrip("_")].append(module)
    assert {name: modules for name, modules in modules_by_name.items() if len(modules) > 1} == {}


def test_pyproject_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    packages = {get_module_name(path.with_name("__init__.py")) for path in SOURCE_PATHS}
    assert set(listed) == packages | {"thigmo.systemd"}
