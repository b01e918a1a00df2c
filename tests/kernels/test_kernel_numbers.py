"""Every kernel of the table against its node, or against a formula where it has none."""

import numpy as np
import pytest
from kernel_cases import TWINS, layers
from kernel_cases.twin import RENAMED, batch, check_slopes, configure
from node_cases.api import writable
from node_cases.case import doubles
from support import assert_close

import pympsnn as mps


def each(twins):
    return pytest.mark.parametrize("twin", list(twins), ids=repr)


@each(TWINS)
def test_a_kernel_and_its_gradient_equal_their_nodes(device, rng, twin):
    case, arrays = twin.case, twin.arrays()
    result = twin.result(device, arrays)
    assert_close(result, twin.expected(device, arrays), 2e-6 if twin.has_node else 1e-5)
    if isinstance(twin, layers.Loss):
        assert_close(twin.losses(device, arrays), case.result(device, arrays), 2e-6)
    if not twin.has_gradient:
        return
    dy = case.normal("dy", result.shape)
    gradients = twin.gradients(device, arrays, dy)
    if twin.has_node:
        expected = case.gradients(device, arrays, dy)
        assert gradients.keys() == expected.keys()
        for name, gradient in gradients.items():
            assert_close(gradient, expected[name])
        return
    origin = doubles(arrays | twin.observed(result))
    for name, gradient in gradients.items():
        check_slopes(lambda x, name=name: case.objective(origin, **origin | {name: x}), origin[name], gradient, dy, rng)


def can_be_set(twin, name):
    """Whether properties turn the base case's kernel into this one, on the same data."""
    return bool(twin.case.varied) and {RENAMED.get(key, key) for key in twin.case.varied} <= writable(name).keys()


@each(twin for twin in TWINS if can_be_set(twin, twin.name))
def test_an_encode_keeps_the_settings_that_it_had(device, queue, twin):
    arrays, base = twin.arrays(), twin.base
    kernel, images = base.kernel(device, arrays), twin.images(device, arrays)
    with mps.MPSCommandBuffer(queue) as commands:
        first, _ = base.encode(commands, kernel, images, arrays)
        second, _ = twin.encode(commands, configure(kernel, twin.case.varied), images, arrays)
    assert_close(first.numpy(), base.result(device, arrays), 1e-6)
    assert_close(second.numpy(), twin.result(device, arrays), 1e-6)


@each(twin for twin in TWINS if twin.has_gradient and twin.base.has_gradient and can_be_set(twin, twin.name))
def test_one_gradient_kernel_serves_encodes_with_different_settings(device, queue, twin):
    """Both forward encodes come first, so each gradient has only its state to go by."""
    arrays, versions, operand = twin.arrays(), (twin.base, twin), twin.case.differentiated()[0]
    forward, backward = twin.base.kernel(device, arrays), twin.base.gradient_kernel(device, arrays, operand)
    own = {key: value for key, value in twin.case.varied.items() if key in writable(twin.gradient_name)}
    own = {key: value for key, value in own.items() if "stride" not in key}
    passes, made = [], []
    with mps.MPSCommandBuffer(queue) as commands:
        for version, change in zip(versions, ({}, twin.case.varied), strict=True):
            images = twin.images(device, arrays)
            images["y"], states = version.encode(commands, configure(forward, change), images, arrays, with_states=True)
            y = images["y"][0]
            passes.append(
                (images, states, twin.case.normal("dy", (len(images["y"]), y.height, y.width, y.feature_channels)))
            )
        for (images, states, dy), change in zip(passes, ({}, own), strict=True):
            configure(backward, change)
            made.append(twin.encode_gradient(commands, backward, batch(device, dy), images, states, operand))
    for version, (_, states, dy), gradient in zip(versions, passes, made, strict=True):
        expected = version.gradients(device, arrays, dy)
        for name, values in ({operand: gradient.numpy()} | twin.weight_gradients(states, arrays)).items():
            assert_close(values, expected[name], 1e-6)


@each(twin for twin in TWINS if not twin.case.varied and np.prod(twin.case.shape) < 1000)
def test_half_precision(device, twin):
    arrays = twin.arrays()
    halves = arrays | {name: arrays[name].astype(np.float16) for name in twin.sources}
    arrays |= {name: halves[name].astype("f") for name in twin.sources}
    result = twin.result(device, halves)
    assert result.dtype == np.float16
    assert_close(result, twin.result(device, arrays), 1e-3)
    if twin.has_gradient:
        dy = twin.case.normal("dy", result.shape).astype(np.float16)
        found = twin.gradients(device, halves, dy)
        for name, gradient in twin.gradients(device, arrays, dy.astype("f")).items():
            assert found[name].dtype == (np.float16 if name in twin.case.operands else np.float32)
            # The gradient of a softmax starts from the rounded result.
            assert_close(found[name], gradient, 4e-3 if "SoftMax" in twin.name else 1e-3)
