"""The optimizers' vector and matrix forms, against their formulas in float64."""

import math

import numpy as np
import pytest
from optimizer_rules import CLIPPED, RULES, SGD, Adam, Regularization, RMSProp, each_rule, make, step
from refusals import refused
from support import Guarded, assert_close

import pympsnn as mps


def train(queue, rng, rule, shape, descriptor, *, in_place=True, layout=lambda: (0, 0), between=lambda same, _: same):
    """Four steps in one command buffer. `between` may replace the optimizer, and change the descriptor to match."""
    device, names, form = queue.device, RULES[rule][2], "vector" if len(shape) == 1 else "matrix"
    optimizer = make(device, rule, descriptor)
    w = rng.normal(size=shape).astype("f").astype(float)
    w.flat[-1] = 0  # where L1 has no sign
    moments = [np.zeros(shape) for _ in names]
    values, *their_moments = (Guarded(device, np.float32(each), *layout()) for each in (w, *moments))
    expectations = list(zip(their_moments, moments, strict=True))
    with queue.command_buffer() as commands:
        for t, scale in enumerate([1, 3, 0.1, 0.5], 1):  # the shrinking gradient tells AMSGrad from Adam
            g = (scale * rng.normal(size=shape)).astype("f").astype(float)
            gradient = Guarded(device, np.float32(g), *layout())
            result = values if in_place else Guarded(device, np.zeros(shape, "f"), *layout())
            expectations += [(gradient, g)] if in_place else [(gradient, g), (values, w)]
            operands = [each.view for each in (gradient, values, *their_moments, result)]
            if t % 2:
                optimizer.encode(commands, *operands)
            else:
                keywords = [f"{name}_{form}" for name in ("input_gradient", "input_values", *names, "result_values")]
                optimizer.encode(commands, **dict(zip(keywords, operands, strict=True)))
            w, values = step(rule, descriptor, t, g, w, moments), result
            optimizer = between(optimizer, t)
    for operand, expected in [*expectations, (values, w)]:
        operand.check(expected)
    return optimizer


@each_rule
@pytest.mark.parametrize("shape", [(37,), (5, 19)], ids=["vector", "matrix"])
@pytest.mark.parametrize(
    "settings",
    [
        {"regularization_scale": 9, "gradient_clip_max": 0},  # neither is switched on
        {"gradient_rescale": 2.5, "regularization_type": Regularization.L1, "regularization_scale": 0.3} | CLIPPED,
        {"gradient_rescale": -0.5, "regularization_type": Regularization.L2, "regularization_scale": 0.3},
    ],
    ids=["bare", "clip-l1", "l2"],
)
def test_steps_follow_the_formulas(queue, rng, rule, shape, settings):
    train(queue, rng, rule, shape, mps.MPSNNOptimizerDescriptor(0.05, **settings), in_place=len(settings) == 3)


@each_rule
def test_offsets_are_honoured_and_padding_survives(queue, rng, rule):
    descriptor = mps.MPSNNOptimizerDescriptor(0.05)
    for shape, layout in [
        ((1,), lambda: (3, 0)),
        ((8,), lambda: (int(rng.integers(6)), 0)),
        ((3, 5), lambda: (4, 3)),  # rows of 32 bytes, for which Apple's kernels process four values at a time
        ((3, 8), lambda: (1, 4)),
        ((4, 1), lambda: (0, 3)),
        ((3, 21), lambda: map(int, rng.integers(6, size=2))),
    ]:
        train(queue, rng, rule, shape, descriptor, in_place=bool(rng.integers(2)), layout=layout)


def test_a_matrix_large_enough_for_several_threads(queue, rng):
    train(queue, rng, "ams_grad", (67, 1031), mps.MPSNNOptimizerDescriptor(0.05), layout=lambda: (1, 2))


@each_rule
def test_each_encode_captures_the_settings_of_its_time(queue, rng, rule):
    descriptor = mps.MPSNNOptimizerDescriptor(0.05, **CLIPPED)

    def change(optimizer, t):
        descriptor.learning_rate = 0.02 * t
        optimizer.set_learning_rate(0.02 * t)
        optimizer.apply_gradient_clipping = descriptor.apply_gradient_clipping = t == 2
        return optimizer

    train(queue, rng, rule, (11,), descriptor, between=change)


@each_rule
def test_a_copy_and_an_archive_train_on(queue, rng, rule):
    def replace(optimizer, t):
        return optimizer.copy() if t % 2 else mps.MPSNNOptimizer.unarchive(optimizer.archive(), queue.device)

    descriptor = mps.MPSNNOptimizerDescriptor(0.05, 1.5, Regularization.L2, 0.2, **CLIPPED)
    assert type(train(queue, rng, rule, (3, 7), descriptor, between=replace)) is RULES[rule][0]


def test_defaults_are_apples(device):
    sgd, rms, adam = SGD(device), RMSProp(device, 0.25), Adam(device, learning_rate=0.5)
    assert [each.learning_rate for each in (sgd, rms, adam)] == [np.float32(0.001), 0.25, 0.5]
    for each in (sgd, rms, adam):
        assert (each.gradient_rescale, each.apply_gradient_clipping, each.regularization_type) == (1, False, 0)
    assert (sgd.momentum_scale, sgd.use_nesterov_momentum, rms.decay, rms.epsilon) == (0, False, 0.9, np.float32(1e-8))
    assert (adam.beta1, adam.beta2, adam.epsilon, adam.time_step) == (0.9, 0.999, np.float32(1e-8), 0)
    old = SGD(device, use_nestrov_momentum=True)
    assert old.use_nesterov_momentum is old.use_nestrov_momentum is True


def test_time_step_counts_encodes_and_can_be_set(device, queue, rng):
    descriptor, g = mps.MPSNNOptimizerDescriptor(0.05), rng.normal(size=6).astype("f")
    adam = Adam(device, time_step=3, optimizer_descriptor=descriptor, **RULES["adam"][1])
    other = adam.copy()
    for t in (4, 2):
        operands = [mps.MPSVector.from_numpy(device, each) for each in (g, *np.zeros((4, 6), "f"))]
        with queue.command_buffer() as commands:
            adam.encode(commands, *operands)
            assert adam.time_step == t
        assert_close(operands[-1].numpy(), step("adam", descriptor, t, g, np.zeros(6), list(np.zeros((2, 6)))))
        adam.time_step = 1
    assert other.time_step == 3


def test_operands_may_be_column_blocks_of_one_matrix(device, queue, rng):
    values = rng.normal(size=(4, 9)).astype("f")
    whole = mps.MPSMatrix.from_numpy(device, values)
    g, w, m = (mps.MPSMatrix(whole.data, 12 * i, mps.MPSMatrixDescriptor(4, 3, 36)) for i in range(3))
    descriptor, expected = mps.MPSNNOptimizerDescriptor(0.05), values.astype(float)
    with queue.command_buffer() as commands:
        make(device, "momentum", descriptor).encode(commands, g, w, m, w)
    expected[:, 3:6] = step("momentum", descriptor, 1, expected[:, :3], expected[:, 3:6], [expected[:, 6:]])
    assert_close(whole.numpy(), expected)


def test_the_vector_form_takes_the_first_vector_only(device, queue):
    g, w = (mps.MPSVector.from_numpy(device, np.full((2, 3), value, "f")) for value in (1, 5))
    with queue.command_buffer() as commands:
        SGD(device, 2).encode(commands, g, w, None, w)
    assert w.numpy().tolist() == [[3, 3, 3], [5, 5, 5]]


@pytest.mark.parametrize(
    ("kind", "arguments", "error", "words"),
    [
        (SGD, {"learning_rate": math.nan}, ValueError, "learning_rate is nan"),
        (SGD, {"learning_rate": 10**400}, ValueError, "learning_rate is 1000"),
        (SGD, {"learning_rate": "0.1"}, TypeError, "learning_rate is '0.1'"),
        (SGD, {"momentum_scale": math.inf}, ValueError, "momentum_scale is inf"),
        (SGD, {"use_nesterov_momentum": np.ones(2)}, TypeError, "use_nesterov_momentum is array"),
        (SGD, {"use_nestrov_momentum": "no"}, TypeError, "use_nestrov_momentum is 'no'"),
        (RMSProp, {"decay": math.nan}, ValueError, "decay is nan"),
        (RMSProp, {"optimizer_descriptor": 0.1}, TypeError, "optimizer_descriptor is 0.1"),
        (Adam, {"beta1": 1}, ValueError, "beta1 is 1"),
        (Adam, {"beta2": -0.1}, ValueError, "beta2 -0.1"),
        (Adam, {"time_step": -1}, ValueError, "time_step is -1"),
        (Adam, {"time_step": 2**64 - 1}, ValueError, "time_step is"),
        (Adam, {"learning_rate": 1, "optimizer_descriptor": mps.MPSNNOptimizerDescriptor()}, TypeError, "both"),
    ],
)
def test_bad_settings_are_refused(device, kind, arguments, error, words):
    with refused(error, kind.__name__, words):
        kind(device, **arguments)


def test_a_refused_change_leaves_the_settings(device):
    adam = Adam(device, optimizer_descriptor=mps.MPSNNOptimizerDescriptor(0.5, gradient_clip_min=2))
    with refused(ValueError, "MPSNNOptimizerAdam", "gradient_clip_min is 2"):
        adam.apply_gradient_clipping = True
    with refused(ValueError, "MPSNNOptimizerAdam", "learning_rate is inf"):
        adam.set_learning_rate(1e300)
    assert (adam.learning_rate, adam.apply_gradient_clipping) == (0.5, False)


def test_bad_operands_are_refused_and_take_no_step(device):
    def ones(*shape, dtype="f"):
        return mps.MPSMatrix.from_numpy(device, np.ones(shape, dtype))

    queue, adam, good = device.new_command_queue(), Adam(device, 0.5), [ones(2, 3) for _ in range(6)]
    with queue.command_buffer() as commands:
        for position in range(6):
            for bad, error, words in [
                (ones(2, 3, dtype="f2"), TypeError, "FLOAT16"),
                (ones(3, 2), ValueError, "3x2"),
                (ones(2, 2, 3), ValueError, "holds 2 matrices"),
                (mps.MPSVector.from_numpy(device, np.ones(6, "f")), TypeError, "MPSVector"),
                (np.ones((2, 3), "f"), TypeError, "it must be an MPS"),
                *[(good[position - 1], ValueError, "overlaps")] * (position >= 2),
            ]:
                with refused(error, "MPSNNOptimizerAdam", words):
                    adam.encode(commands, *good[:position], bad, *good[position + 1 :])
        with refused(ValueError, "MPSNNOptimizerAdam", "momentum is missing"):
            adam.encode(commands, *good[:2], None, *good[3:])
        with refused(ValueError, "MPSNNOptimizerRMSProp", "sum of squares is missing"):
            RMSProp(device).encode(commands, *good[:2], None, good[2])
        with refused(TypeError, "MPSNNOptimizerAdam.encode", "result_values_matrix is None"):
            adam.encode(commands, *good[:4])
        with refused(TypeError, "MPSNNOptimizerAdam.encode", "momentum is unexpected"):
            adam.encode(commands, *good, momentum=good[0])
        with refused(TypeError, "MPSNNOptimizerAdam.encode", "command_buffer is"):
            adam.encode(queue, *good)
        buffer = ones(1, 7).data
        values, shifted = (mps.MPSMatrix(buffer, offset, mps.MPSMatrixDescriptor(2, 3)) for offset in (0, 4))
        with refused(ValueError, "the result overlaps the values"):
            adam.encode(commands, good[0], values, *good[2:5], shifted)
    assert adam.time_step == 0
    assert all((each.numpy() == 1).all() for each in good)
