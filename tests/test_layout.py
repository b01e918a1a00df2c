"""The folders stay small, and each one includes or imports only those below it. docs/architecture.md has the order."""

import ast
import math
import re
from collections import Counter

from support import ROOT

NATIVE = (".h", ".c", ".cpp", ".m", ".cu", ".cuh", ".inc")
CONTRACT = ["shim/include", "shim/backend"]
CORE = [f"shim/core/{name}" for name in "base runtime resources ops nodes kernels training graph matrix rnn".split()]  # noqa: SIM905
ENGINE = [f"engine/{name}" for name in "formulas base ops plan runtime api".split()]  # noqa: SIM905
# Each list is in order: a folder may use those before it.
NATIVE_ORDERS = [
    CONTRACT + CORE,
    CONTRACT + ENGINE,
    [*CONTRACT, *ENGINE[:-1], "engine/cpu"],
    [*CONTRACT, *ENGINE[:-1], "engine/cuda"],
    [*CONTRACT, "shim/metal"],
    ["shim/include", "shim/trial"],
    ["shim/probe"],
]
INCLUDE_PATHS = [*CONTRACT, "shim/core", "shim/metal", "engine", "engine/cuda/native"]
PYTHON_ORDER = [
    *("errors", "enums", "structs", "_mpsnn", "_ffi", "_io", "_metal", "_core", "_nn", "optimizer_base", "optimizers"),
    *("_matrix", "_nodes", "_kernels", "_graph", "_rnn", "_moved_modules", "capi", "profiling", "_exports"),
    *(
        "checkpoint",
        "layers",
        "pytorch",
        "debug",
        "_notebook",
        "__init__",
        "models",
        "diagnostics",
        "examples",
        "__main__",
    ),
]


def files_in(*folders, suffixes):
    found = [path for folder in folders for path in sorted((ROOT / folder).rglob("*")) if path.suffix in suffixes]
    assert found
    return found


def included_by(path):
    own_first = sorted(INCLUDE_PATHS, key=lambda folder: not path.is_relative_to(ROOT / folder))
    for name in re.findall(r'^#\s*(?:include|import) "(.*)"', path.read_text(), re.MULTILINE):
        candidates = [folder / name for folder in [path.parent, *(ROOT / folder for folder in own_first)]]
        yield next(candidate.resolve() for candidate in candidates if candidate.exists())


def may_include(path, header):
    def rank(order, file):
        return next((index for index, folder in enumerate(order) if file.is_relative_to(ROOT / folder)), math.nan)

    return any(rank(order, header) <= rank(order, path) for order in NATIVE_ORDERS)


def statements_that_run(node):
    """Every node of a module, but for those that only a type checker reads."""
    yield node
    for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if for_types else ast.iter_child_nodes(node):
        yield from statements_that_run(child)


def imported_by(path):
    """The dotted name of each thing that a module imports, as a list of parts."""
    package = list(path.relative_to(ROOT).parent.parts)
    for node in statements_that_run(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            yield from (base + (node.module.split(".") if node.module else []) + [alias.name] for alias in node.names)


def test_no_folder_has_over_40_files():
    folders = ("shim", "engine", "pympsnn", "tests", "benchmarks", "tools")
    counts = Counter(path.parent for path in files_in(*folders, suffixes=(*NATIVE, ".py", ".pyi", ".sh", ".txt")))
    assert {str(folder): count for folder, count in counts.items() if count > 40} == {}


def test_native_code_includes_only_the_folders_below_it():
    wrong = [
        f"{path.relative_to(ROOT)} includes {header.relative_to(ROOT)}"
        for path in files_in("shim", "engine", suffixes=NATIVE)
        for header in included_by(path)
        if not may_include(path, header)
    ]
    assert wrong == []


def test_python_imports_only_the_packages_below_it():
    def rank(name):
        return PYTHON_ORDER.index(name if name in PYTHON_ORDER else "__init__")

    wrong = [
        f"{path.relative_to(ROOT)} imports {'.'.join(parts)}"
        for path in files_in("pympsnn", suffixes=(".py",))
        for parts in imported_by(path)
        if parts[0] == "pympsnn"
        and rank([*parts, ""][1]) > PYTHON_ORDER.index(path.relative_to(ROOT).with_suffix("").parts[1])
    ]
    assert wrong == []


def test_models_use_no_private_name_of_the_other_packages():
    paths = files_in("pympsnn/models", suffixes=(".py",))
    trees = [ast.parse(path.read_text()) for path in paths]
    imports = [parts for path in paths for parts in imported_by(path) if parts[0] == "pympsnn"]
    assert [parts for parts in imports if parts[1:2] != ["models"] and any(part[0] == "_" for part in parts)] == []
    attributes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    own = {node.attr for node in attributes if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"}
    own |= {getattr(node, "name", None) or getattr(node, "id", None) for tree in trees for node in ast.walk(tree)}
    others = {"_replace", "_schema"}  # of named tuples, and of PyTorch's operators
    assert {node.attr for node in attributes if re.match("_[a-z]", node.attr)} - own - others == set()


def test_examples_and_benchmarks_use_public_names_only():
    wrong = [
        f"{path.relative_to(ROOT)} imports {'.'.join(parts)}"
        for path in files_in("pympsnn/examples", "examples", "benchmarks", suffixes=(".py",))
        for parts in imported_by(path)
        if parts[0] == "pympsnn" and parts[1:2] != ["examples"] and any(re.match("_[a-z]", part) for part in parts)
    ]
    assert wrong == []


def test_no_test_imports_a_test():
    # A pattern also finds the imports in the scripts that tests give to child processes.
    pattern = re.compile(r"^\s*(?:from|import) test_\w+", re.MULTILINE)
    assert [path.name for path in files_in("tests", suffixes=(".py",)) if pattern.search(path.read_text())] == []
