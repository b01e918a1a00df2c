"""The functions that mpsnn.h declares, and checks that a call fails or succeeds cleanly."""

import re

from c_abi_calls import out

from pympsnn import capi
from pympsnn.capi import check, ffi, lib

HEADER = re.sub(r"/\*.*?\*/", "", (capi.include_dir / "mpsnn.h").read_text(), flags=re.DOTALL)
HANDLES = {"mpsnn_handle", *re.findall(r"\w+", re.search(r"typedef mpsnn_handle ([^;]+);", HEADER)[1])}
# The name of each function, with the type and name of each parameter.
FUNCTIONS = {
    name: [re.fullmatch(r"\s*(.*?)\s*(\w+)", each, re.DOTALL).groups() for each in parameters.split(",")]
    for name, parameters in re.findall(r"^mpsnn_status mpsnn_(\w+)\(([^)]*)\);", HEADER, re.MULTILINE)
}
TOP = 2**64 - 1
VALUE, TYPE, HANDLE = lib.MPSNN_ERROR_VALUE, lib.MPSNN_ERROR_TYPE, lib.MPSNN_ERROR_HANDLE


def message():
    return ffi.string(lib.mpsnn_last_error()).decode()


def assert_refuses(name, arguments, statuses, /, **changes):
    """The call fails with these parameters replaced, says why, and leaves nothing behind."""
    given = dict(zip((parameter for _, parameter in FUNCTIONS[name]), arguments, strict=True))
    assert changes.keys() <= given.keys()
    lib.mpsnn_live_objects(99, out())  # so that the last message is not mistaken for this call's
    old, before = message(), capi.live_objects()
    status = getattr(lib, f"mpsnn_{name}")(*(given | changes).values())
    assert status in statuses, (name, changes, status, message())
    assert message() != old
    assert re.fullmatch(r".+: .+; .+", message()), (name, changes, message())
    assert capi.live_objects() <= before


def assert_succeeds(name, arguments):
    check(getattr(lib, f"mpsnn_{name}")(*arguments))
    for (kind, _), argument in zip(FUNCTIONS[name], arguments, strict=True):
        if kind.removesuffix(" *") in HANDLES and kind.endswith("*"):
            check(lib.mpsnn_release_all(argument, len(argument)))
            argument[0 : len(argument)] = [0] * len(argument)


def assert_fields_are_checked(name, arguments, struct, **bad_values):
    """Each bad value of each field is refused. The struct is one of the arguments, or part of one."""
    for field, values in bad_values.items():
        good = getattr(struct, field)
        for value in values:
            setattr(struct, field, value)
            assert_refuses(name, arguments, [VALUE, TYPE, HANDLE])
        setattr(struct, field, good)
