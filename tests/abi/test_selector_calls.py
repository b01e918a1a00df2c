"""Every row of docs/selectors.md can be called as printed: in Apple's order, and by keyword.

The rows come from spec/apple-api.json. A plain signature shows how a call binds. An overloaded method binds its
arguments by hand, so it is called, and the result of its bind() is recorded. Its arguments have the right classes
and no native objects, so the call ends soon after.
"""

import contextlib
import inspect
import json
import re
import sys
import typing

import pytest
from support import ROOT

import pympsnn as mps

TABLE = json.loads((ROOT / "spec/apple-api.json").read_text())
CLASSES = TABLE["classes"]


def concrete(kind, method):
    """The class, or else its last subclass that inherits the method, since a base class may refuse every call."""
    heirs = [each for each in kind.__subclasses__() if each.__name__ in CLASSES and method not in vars(each)]
    return concrete(heirs[-1], method) if heirs else kind


def rows():
    """Yield a title and (class, function, parameters) for each method's row."""
    for name in filter(vars(mps).__contains__, CLASSES):
        for method in (each for each in CLASSES[name]["methods"] if "excluded" not in each):
            function = getattr(getattr(mps, name), method["python"])
            function = getattr(function, "__func__", function)
            # An object that Apple passes out through a pointer is returned.
            parameters = [each for each in method["parameters"] if "* _Nullable *" not in each[1]]
            yield f"{name} {method['selector']}", (concrete(getattr(mps, name), method["python"]), function, parameters)


ROWS = dict(rows())
OVERLOADED = {title: row for title, row in ROWS.items() if row[1].__code__.co_flags & inspect.CO_VARKEYWORDS}


def empty(kind):
    if inspect.isabstract(kind) or kind is mps.MTLCommandQueue:  # a queue of the exact class would skip the binding
        kind = type("Mine", (kind,), dict.fromkeys(getattr(kind, "__abstractmethods__", ())))
    return object.__new__(kind)


def sample(apple_type, number):
    """A value of one of Apple's types. `number` tells it from the call's other values."""
    bare = re.sub(r"\b(const|_Nullable)\b|\s", "", apple_type)
    name = re.sub(r"^id<(.*)>\*?$|\*", r"\1", bare)
    if "^" in TABLE["aliases"].get(name, bare):
        return lambda *arguments: None
    if match := re.fullmatch(r"NS(?:Mutable)?Array<(.*)>\*?", TABLE["aliases"].get(name, bare).replace(" ", "")):
        return [sample(match[1], number)]
    if name in CLASSES:
        return empty(getattr(mps, name))
    if name in ("void", "float", "NSData") and "*" in bare:
        return bytes(4 * number)
    if "*" in bare:
        return [sample(name, number)]
    if name in TABLE["enums"]:
        return next(iter(getattr(mps, name).__members__.values()))
    if name in TABLE["structs"]:
        return getattr(mps, name)(*(sample(kind, number) for _, _, kind in TABLE["structs"][name]))
    return {"BOOL": number % 2 == 0, "float": number / 64, "double": number / 64}.get(name, number)


def bound_by_hand(kind, function, args, kwargs):
    """Call an overloaded method. Returns what it bound each parameter to, and the error that ended the call."""
    bound, error = {}, None

    def record(frame, event, result):
        name = frame.f_code.co_name
        if event == "call" and name == function.__name__ and frame.f_locals.get("self") is target:
            bound.update(frame.f_locals)
        elif event == "return" and name == "bind" and isinstance(result, dict | tuple):
            bound.update(result if isinstance(result, dict) else result[1])

    target = empty(kind)
    vars(target)["_padding_hook"] = True  # a kernel's fast path would skip the binding
    method = getattr(target, function.__name__)
    previous = sys.getprofile()
    sys.setprofile(record)
    try:
        method(*args, **kwargs)
    except Exception as raised:
        error = f"{type(raised).__name__}: {raised}"
    finally:
        sys.setprofile(previous)
    return bound, error


def keywords_of(function):
    return set(inspect.signature(function).parameters) - {"self", "cls"}


def calls(function, parameters):
    """Yield (what each parameter must get, args, kwargs) for each way to write a row's call."""
    full = {name: sample(kind, number) for number, (name, kind) in enumerate(parameters, 1)}
    nullable = [name for name, kind in parameters if kind.endswith("_Nullable")]
    for nils in ([], nullable, *([name] for name in nullable)):
        values = full | dict.fromkeys(nils)
        # A call that fits a method's own signature is bound by Python, even if it mixes in another form's keywords.
        for count in (0, len(values)) if hasattr(function, "__wrapped__") else range(len(values) + 1):
            yield values, [*values.values()][:count], dict([*values.items()][count:])
    yield full, [], dict.fromkeys(keywords_of(function)) | full  # None is the same as leaving an argument out


def test_the_rows_include_every_kind_of_method():
    titles = ["MPSCNNKernel -encodeToCommandBuffer:sourceImage:", "MPSNNGraph +graphWithDevice:resultImage:"]
    assert set(titles) < set(OVERLOADED) < set(ROWS)


def test_a_declared_form_takes_each_row_in_apples_order():
    def fits(form, keywords):
        names = [name for name in inspect.signature(form).parameters if name in ("self", "cls")] + keywords
        with contextlib.suppress(TypeError):
            by_keyword = inspect.signature(form).bind(**dict(zip(names, names, strict=True)))
            return inspect.signature(form).bind(*names).arguments == by_keyword.arguments
        return False

    wrong = [
        title
        for title, (_, function, parameters) in ROWS.items()
        if not any(
            fits(form, [name for name, _ in parameters]) for form in typing.get_overloads(function) or [function]
        )
    ]
    assert not wrong, "\n".join(wrong)


def test_an_overloaded_method_binds_each_row_however_it_is_written():
    wrong = {}
    for title, (kind, function, parameters) in OVERLOADED.items():
        for values, args, kwargs in calls(function, parameters):
            bound, error = bound_by_hand(kind, function, args, kwargs)
            lost = [name for name, value in values.items() if bound.get(name) is not value]
            # Two rows may differ only in their first keyword, as `rows` and `dimensions` do. By position they are one.
            is_synonym = args and lost == [*values][:1] and error is None
            if lost and not is_synonym:
                wrong.setdefault(title, f"{len(args)} positional and {[*kwargs]} misplace {lost}: {error}")
    assert not wrong, "\n".join(map(": ".join, wrong.items()))


@pytest.mark.parametrize("value", [None, 1])
def test_an_overloaded_method_refuses_an_unknown_keyword(value):
    wrong = []
    for title, (kind, function, parameters) in OVERLOADED.items():
        _, args, kwargs = next(calls(function, parameters))
        _, error = bound_by_hand(kind, function, args, kwargs | {"mistyped": value})
        if not re.match("MPSTypeError: .*mistyped", str(error)):
            wrong.append(title)
    assert not wrong, "\n".join(wrong)
