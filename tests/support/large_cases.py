"""The node cases that are large enough for the vector kernels and the thread pool."""

import functools

from node_cases import CASES

import pympsnn as mps


def large_cases():
    """The node cases that fill whole SIMD vectors and are split among threads."""
    cases = [case for case in CASES if not case.varied and next(iter(case.arrays().values())).size > 1000]
    assert len(cases) > 50
    return cases


@functools.cache
def outcomes_of_large_cases():
    """The result and the gradients of each large case, by name."""
    device, found = mps.MTLCreateSystemDefaultDevice(), {}
    for index, case in enumerate(large_cases()):
        arrays = case.arrays()
        found[f"{index} {case}"] = case.result(device, arrays)
        if case.has_gradient:
            for name, values in case.gradients(device, arrays, case.incoming(arrays)).items():
                found[f"{index} {case} {name}"] = values
    return found
