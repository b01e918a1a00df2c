"""The package against spec/apple-api.json."""

import enum
import inspect
import json
import re
import typing

import pytest
from support import ROOT, run_python

import pympsnn as mps

TABLE = json.loads((ROOT / "spec/apple-api.json").read_text())
CLASSES = TABLE["classes"]
EXPORTED = [name for name in CLASSES if hasattr(mps, name)]

# What the package has beyond Apple's API.
ADDED_NAMES = {"backend", "MPSFallbackWarning"}
NUMPY = {"from_numpy", "numpy", "from_dlpack", "shape", "dtype"}
ADDED_MEMBERS = {"MPSImage": NUMPY, "MPSMatrix": NUMPY, "MPSVector": NUMPY, "MPSKernel": {"archive"}}
ADDED_MEMBERS |= {name: {"from_native", "native_pointer"} for name in ("MTLDevice", "MTLCommandQueue", "MTLResource")}
ADDED_MEMBERS |= {"MPSCommandBuffer": {"allow_early_start"}, "MPSNNGraph": {"run"}}
ADDED_MEMBERS |= {"MTLBuffer": {"numpy"}, "MTLCommandBuffer": {"discard", "from_native", "native_pointer"}}


def members(name, kind):
    return [member for member in CLASSES[name][kind] if "excluded" not in member]


def title(member):
    return member.get("selector") or member["name"]


def pattern_of(quoted):
    return ".*".join(map(re.escape, quoted.split("…")))


def parents(name):
    return [other for other in (CLASSES[name].get("superclass"), *CLASSES[name]["conforms"]) if other in CLASSES]


def lineage(name):
    return [name, *(older for parent in parents(name) for older in lineage(parent))]


def forms(function):
    function = getattr(function, "__func__", function)
    return [inspect.signature(form).parameters for form in typing.get_overloads(function) or [function]]


def accepts(form, keywords):
    """Whether a call with just these keywords fits the form."""
    named = {name: each for name, each in form.items() if name not in ("self", "cls")}
    by_keyword = {name for name, each in named.items() if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    required = {name for name in by_keyword if named[name].default is inspect.Parameter.empty}
    return required <= set(keywords) <= by_keyword


def has(name, member):
    found = getattr(getattr(mps, name), member["python"], None)
    if found is None or "selector" not in member or not callable(found):
        return found is not None
    # An object that Apple passes out through a pointer is returned.
    keywords = [keyword for keyword, kind in member["parameters"] if "* _Nullable *" not in kind]
    return any(accepts(form, keywords) for form in forms(found))


def present(name, kind):
    return [member for member in members(name, kind) if has(name, member)]


def test_no_class_is_missing():
    assert list(CLASSES) == EXPORTED


def test_no_member_is_missing():
    missing = {
        f"{name} {title(member)}"
        for name in EXPORTED
        for member in members(name, "properties") + members(name, "methods")
        if not has(name, member)
    }
    assert missing == set()


def test_classes_have_apples_names_and_ancestors():
    for name in EXPORTED:
        kind = getattr(mps, name)
        assert kind.__name__ == name
        assert inspect.cleandoc(kind.__doc__ or ""), name
        assert {base.__name__ for base in kind.__mro__} & set(CLASSES) == set(lineage(name)), name


def test_properties_are_properties_and_writable_where_apples_are():
    wrong = []
    for name in EXPORTED:
        kind, selectors = getattr(mps, name), {method["selector"] for method in members(name, "methods")}
        for member in present(name, "properties"):
            found = inspect.getattr_static(kind, member["python"])
            # Objective-C lets a read-only property be assigned too, if the class has a method named like its setter.
            writable = member["writable"] or f"-set{member['name'][0].upper()}{member['name'][1:]}:" in selectors
            # The user's class supplies a protocol's property, so it may assign even a read-only one.
            writable |= name.endswith("DataSource")
            if not isinstance(found, property) or (found.fset is not None) != writable:
                wrong.append(f"{name}.{member['python']}")
    assert wrong == []


def test_methods_are_methods_of_the_instance_or_the_class():
    wrong = []
    for name in EXPORTED:
        for member in present(name, "methods"):
            found = inspect.getattr_static(getattr(mps, name), member["python"])
            on_class = member["python"] == "unarchive" or (
                member["selector"][0] == "+" and member["python"] != "__init__"
            )
            if not (isinstance(found, (staticmethod, classmethod)) if on_class else inspect.isfunction(found)):
                wrong.append(f"{name}.{member['python']}")
    assert wrong == []


def test_no_method_has_a_keyword_that_the_table_lacks():
    wrong = set()
    for name in EXPORTED:
        for python in {member["python"] for member in present(name, "methods")}:
            known = {
                keyword
                for older in lineage(name)
                for member in members(older, "methods")
                if member["python"] == python
                for keyword, _ in member["parameters"]
            }
            for form in forms(getattr(getattr(mps, name), python)):
                wrong |= {f"{name}.{python}({keyword})" for keyword in set(form) - known - {"self", "cls"}}
    assert wrong == set()


def test_docstrings_name_what_they_mirror():
    wrong = []
    for name in EXPORTED:
        both = present(name, "properties") + present(name, "methods")
        for python in {member["python"] for member in both}:
            apple = [title(member).lstrip("+-") for member in both if member["python"] == python]
            doc = getattr(getattr(mps, name), python).__doc__ or ""
            quoted = map(pattern_of, re.findall("``(.+?)``", doc))
            if not any(re.fullmatch(pattern, selector) for pattern in quoted for selector in apple):
                wrong.append(f"{name}.{python}: {apple}")
    assert wrong == []


def test_docstrings_quote_only_selectors_that_exist():
    known = {title(member).lstrip("+-") for entry in CLASSES.values() for member in entry["methods"]}
    known |= {"encodeWithCoder:"}  # of NSCoding, which the table leaves out
    wrong = set()
    for name in EXPORTED:
        for value in vars(getattr(mps, name)).values():
            for text in re.findall("``([^`]+:)``", getattr(value, "__doc__", None) or ""):
                if not any(map(re.compile(pattern_of(text)).search, known)):
                    wrong.add(f"{name}: {text}")
    assert wrong == set()


def test_classes_have_no_public_members_beyond_the_table():
    extra = set()
    for name in EXPORTED:
        known = {"copy"} if name.endswith("Descriptor") else set()
        known |= {member["python"] for member in TABLE["every_object"]}
        for older in lineage(name):
            known |= {member["python"] for member in members(older, "properties") + members(older, "methods")}
            known |= ADDED_MEMBERS.get(older, set())
        extra |= {f"{name}.{member}" for member in dir(getattr(mps, name)) if member[0] != "_" and member not in known}
    assert extra == set()


def test_the_package_has_no_public_names_beyond_the_table():
    public = {name for name, value in vars(mps).items() if name[0] != "_" and not inspect.ismodule(value)}
    assert public == set(mps.__all__) - {"__version__"}
    errors = {name for name in public if name.endswith("Error") and issubclass(getattr(mps, name), mps.MPSError)}
    table = {
        name for part in ("classes", "enums", "structs", "aliases", "constants", "functions") for name in TABLE[part]
    }
    assert public - table - errors == ADDED_NAMES


def test_enums_have_apples_values():
    for name, entry in TABLE["enums"].items():
        kind = getattr(mps, name)
        assert issubclass(kind, (enum.IntEnum, enum.IntFlag))
        assert dict(kind.__members__) == {python: value for _, python, value in entry["members"]}, name


def test_structs_are_named_tuples():
    for name, fields in TABLE["structs"].items():
        assert issubclass(getattr(mps, name), tuple)
        assert getattr(mps, name)._fields == tuple(python for _, python, _ in fields)


def test_functions_have_apples_parameters():
    for name, entry in TABLE["functions"].items():
        function = getattr(mps, name)
        assert list(inspect.signature(function).parameters) == [keyword for keyword, _ in entry["parameters"]]
        assert function.__doc__, name


def test_generated_files_are_fresh():
    child = run_python(ROOT / "tools/generate.py", "--check")
    assert child.returncode == 0, child.stderr


def test_a_misspelt_or_read_only_property_cannot_be_set(device):
    descriptor = mps.MPSMatrixDescriptor(2, 3)
    with pytest.raises(mps.MPSAttributeError, match="no property rowBytes; did you mean row_bytes"):
        descriptor.rowBytes = 16
    with pytest.raises(mps.MPSAttributeError, match="MTLDevice: name is read-only"):
        device.name = "mine"


@pytest.mark.parametrize(
    "name",
    [
        *("MTLDevice", "MTLCommandQueue", "MTLCommandBuffer", "MTLBuffer", "MPSMatrixRandom", "MPSNNOptimizer"),
        *("MPSMatrixUnaryKernel", "MPSMatrixBinaryKernel"),
        *("MPSRNNDescriptor", "MPSRNNRecurrentMatrixState", "MPSRNNMatrixTrainingState"),
        *("MPSCNNArithmetic", "MPSCNNArithmeticGradient", "MPSCNNUpsampling", "MPSCNNUpsamplingGradient"),
        *("MPSNNReduceUnary", "MPSNNReduceBinary", "MPSNNBinaryGradientState"),
        *("MPSNNUnaryReductionNode", "MPSCNNNormalizationNode", "MPSNNBinaryArithmeticNode"),
    ],
)
def test_abstract_classes_say_what_to_use(device, name):
    with pytest.raises(mps.MPSTypeError, match=f"{name} cannot be made directly; "):
        getattr(mps, name)(device)
