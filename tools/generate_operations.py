"""The class tables and the dispatch of each layer, as text, from spec/operations.toml."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

NOTICE = "Generated from spec/operations.toml by tools/generate.py. Do not edit."
# What stands for a kind that names no class, in the messages about it.
FALLBACK_CLASSES = {"optimizer": '"MPSNNOptimizer"', "random": '"MPSMatrixRandom"', "matrix_kernel": '"MPSKernel"'}

Table = dict[str, Any]


class Row(NamedTuple):
    """The node classes or the kernel classes of one kind."""

    family: str
    kind: str | None  # None if the classes serve every kind of the family
    classes: list[str]  # the forward class, then any gradient class
    state: str


def rows(table: Table, key: str) -> Iterator[Row]:
    for name, family in table["families"].items():
        for kind, classes in by_kind(family.get(key)).items():
            states = by_kind(family.get("state"))
            yield Row(name, kind, classes, states.get(kind, states.get(None, "MPSNNGradientStateNode")))


def by_kind(value: Any) -> dict[str | None, Any]:
    return {} if value is None else value if isinstance(value, dict) else {None: value}


def served_by(table: Table, back_end: str, key: str | None = None) -> list[str]:
    """The families for which the back end has a function, and which have `key` if one is given."""
    families = {name: each for name, each in table["families"].items() if not key or key in each}
    return [name for name, each in families.items() if back_end in each.get("back_ends", [back_end])]


def kind_constant(kind: str | None, prefix: str = "") -> str:
    return " + ".join(f"{prefix}MPSNN_{term}" for term in kind.split(" + ")) if kind else "0"


def family_constant(name: str, prefix: str = "") -> str:
    return f"{prefix}MPSNN_FAMILY_{name.upper()}"


def native_file(purpose: str, lines: list[str]) -> str:
    return "\n".join([f"// {NOTICE}", f"// {purpose}", "// clang-format off", "#pragma once", "", *lines, ""])


def switch(signature: str, value: str, cases: dict[str, str], default: str) -> list[str]:
    body = [f"    case {label}: return {result};" for label, result in cases.items()]
    return ["", signature + " {", f"    switch ({value}) {{", *body, f"    default: {default};", "    }", "}"]


def class_names(table: Table) -> str:
    lines = ['#include "mpsnn.h"']
    for group, names in table["classes"].items():
        cases = {kind_constant(kind): f'"{name}"' for kind, name in names.items()}
        signature = f"static inline const char *mpsnn_{group}_class(uint32_t kind)"
        lines += switch(signature, "kind", cases, "return " + FALLBACK_CLASSES.get(group, "NULL"))
    return native_file("Apple's names for the classes outside the families of operations.", lines)


def core_classes(table: Table) -> str:
    lines = ['#include "ops/family.h"', "", "#include <algorithm>", "", "namespace core {"]
    for key in ("nodes", "kernels"):
        lines += ["", f"inline constexpr Classes {key[:-1]}_class_table[] = {{"]
        for row in rows(table, key):
            forward, gradient = [*(f'"{name}"' for name in row.classes), "nullptr"][:2]
            state = f'"{row.state}"' if key == "nodes" else "nullptr"
            fields = [family_constant(row.family), kind_constant(row.kind), forward, gradient, state]
            lines += ["    {" + ", ".join(fields) + "},"]
        lines += ["};"]
    sizes = {
        family_constant(name): ", ".join(f"sizeof(mpsnn_node_parameters::{each})" for each in members.values())
        for name, family in table["families"].items()
        if (members := by_kind(family.get("parameters")))
    }
    cases = {label: f"std::max({{{size}}})" if "," in size else size for label, size in sizes.items()}
    lines += switch("constexpr size_t parameter_bytes_of(mpsnn_family family)", "family", cases, "return 0")
    return native_file("Apple's classes for each family and kind.", [*lines, "", "} // namespace core"])


def engine_dispatch(table: Table, device: str, result: str, verb: str) -> str:
    names = served_by(table, "engine")
    lines = [f'#include "{device}/kernels.h"', "", "#include <stdexcept>", "", f"namespace engine::{device} {{", ""]
    lines += [f"{result} {verb}_{name}(const OpContext &context);" for name in names]
    lines += switch(
        f"inline {result} {verb}_op(const OpContext &context)",
        "context.op.family",
        {family_constant(name): f"{verb}_{name}(context)" for name in names},
        'throw std::invalid_argument("the engine does not know the family of an operation")',
    )
    purpose = "One function for each family. It handles the forward pass or the gradient, and rounds its result."
    return native_file(purpose, [*lines, "", f"}} // namespace engine::{device}"])


def metal_dispatch(table: Table, key: str) -> str:
    """The families' functions, and the classes as symbols, so that the linker checks each against Apple's SDK."""
    names = {family_constant(name): "PMN" + name.title().replace("_", "") for name in served_by(table, "metal", key)}
    if key == "nodes":
        lines = [f"MPSNNFilterNode *{name}Node(PMNInputs in);" for name in names.values()]
        cases = {label: f"{name}Node(in)" for label, name in names.items()}
        signature = "static inline MPSNNFilterNode *PMNFamilyNode(PMNInputs in)"
        lines += switch(signature, "in.op->family", cases, "return nil")
    else:
        lines = [f"extern const PMNKernelFamily {name}Kernels;" for name in names.values()]
        cases = {label: f"&{name}Kernels" for label, name in names.items()}
        signature = "static inline const PMNKernelFamily *PMNKernelFamilyOf(mpsnn_family family)"
        lines += switch(signature, "family", cases, "return NULL")
    lines += ["", f"static inline Class PMN{key[:-1].title()}Class(const mpsnn_op *op) {{"]
    for row in rows(table, key):
        if family_constant(row.family) in names:
            kind = f" && op->kind == {kind_constant(row.kind)}" if row.kind else ""
            forward, gradient = [*(f"[{name} class]" for name in row.classes), "Nil"][:2]
            lines += [f"    if (op->family == {family_constant(row.family)}{kind})"]
            lines += [f"        return op->is_gradient ? {gradient} : {forward};"]
    return native_file(f"The code and Apple's class for each family of {key}.", [*lines, "    return Nil;", "}"])


def python_operations(table: Table) -> str:
    kinds: dict[str, str] = {}
    for row in [*rows(table, "nodes"), *rows(table, "kernels")]:
        for name in row.classes:
            kinds.setdefault(name, f"{family_constant(row.family, 'lib.')}, {kind_constant(row.kind, 'lib.')}")
    for group, names in table["classes"].items():
        family = family_constant("neuron", "lib.") if group == "deprecated_neuron" else None
        kinds |= {name: f"{family}, {kind_constant(kind, 'lib.')}" for kind, name in names.items()}
    lines = [f"# {NOTICE}", "# fmt: off", "# ruff: noqa: E501", '"""The table of operations."""', ""]
    lines += ["from .library import lib", "", "# A class that serves several kinds has the first of them."]
    lines += ["FAMILY_AND_KIND: dict[str, tuple[int | None, int]] = {"]
    lines += [f'    "{name}": ({pair}),' for name, pair in kinds.items()]
    lines += ["}", "", "# The member of mpsnn_node_parameters, by family and kind. A kind of None stands for all."]
    lines += ["PARAMETERS_MEMBER: dict[tuple[int, int | None], str] = {"]
    lines += [
        f'    ({family_constant(name, "lib.")}, {kind and kind_constant(kind, "lib.")}): "{member}",'
        for name, family in table["families"].items()
        for kind, member in by_kind(family.get("parameters")).items()
    ]
    return "\n".join([*lines, "}", ""])


def generated_files(root: Path) -> dict[str, str]:
    table = tomllib.loads((root / "spec/operations.toml").read_text())
    return {
        "shim/backend/class_names.h": class_names(table),
        "shim/core/ops/class_tables.h": core_classes(table),
        "engine/cpu/dispatch.h": engine_dispatch(table, "cpu", "Kernel", "build"),
        "engine/cuda/dispatch.h": engine_dispatch(table, "cuda", "void", "run"),
        "shim/metal/nodes/dispatch.h": metal_dispatch(table, "nodes"),
        "shim/metal/image_kernels/dispatch.h": metal_dispatch(table, "kernels"),
        "pympsnn/_ffi/operations.py": python_operations(table),
    }
