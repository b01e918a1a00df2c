"""Makes help() and inspect.signature() show the real parameters of an overloaded method.

Such a method takes `*args, **kwargs`, and only type checkers read its `@overload` declarations. This module copies
them into the function's `__signature__` and docstring. It does not wrap the function, so calls cost nothing more.
"""

import inspect
import re
import textwrap
import typing
from collections.abc import Sequence
from inspect import Parameter, Signature
from typing import Any

# Module paths, the quotes of forward references, and the brackets and value of an enum member's repr.
_CLUTTER = re.compile(r"\b(?:[a-z_]+\.)+(?=[A-Z])|'|<|: \d+>")


class _Omitted:
    def __repr__(self) -> str:
        return "..."


def _merged(overloads: Sequence[Signature]) -> Signature:
    """Return one signature that has every parameter of every overload.

    The positional parameters are those of the first overload, or of a later overload that only adds parameters to
    it. The other parameters are shown as keyword-only. A parameter that only some overloads need defaults to `...`.
    """
    primary = overloads[0].parameters
    for overload in overloads:
        if overload.parameters.keys() > primary.keys():
            primary = overload.parameters
    merged: dict[str, Parameter] = {}
    is_required = True
    for parameters in (primary, *(overload.parameters for overload in overloads)):
        for name, parameter in parameters.items():
            is_required &= all(name in each.parameters for each in overloads) and parameter.default is Parameter.empty
            is_omitted = parameter.default is ... or (parameter.default is Parameter.empty and not is_required)
            kind = parameter.kind if name in primary else Parameter.KEYWORD_ONLY
            merged.setdefault(name, Parameter(name, kind, default=_Omitted() if is_omitted else parameter.default))
    return Signature(list(merged.values()))


def _listing(name: str, overload: Signature) -> str:
    text = _CLUTTER.sub("", str(overload)).replace("(self, ", "(").replace("Ellipsis", "...")
    text = re.sub("(?<!,) ", "~", text)  # so that lines break only after a comma
    lines = textwrap.wrap(name + text, 96, subsequent_indent="    ", break_long_words=False)
    return textwrap.indent("\n".join(lines), "    ").replace("~", " ")


def publish_overloads(function: Any) -> None:
    """Copy a method's overloads, if it has any, into its signature and its docstring."""
    if overloads := [inspect.signature(overload) for overload in typing.get_overloads(function)]:
        listings = [_listing(function.__name__, overload) for overload in overloads]
        function.__signature__ = _merged(overloads)
        function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", "Overloads:", *listings])
