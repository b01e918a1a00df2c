import numpy as np
import pytest
from networks import normal
from reference import log_soft_max, numeric_gradient
from support import assert_close, graph_of, run_graph

import pympsnn as mps

Loss, Reduction, Layout = mps.MPSCNNLossType, mps.MPSCNNReductionType, mps.MPSDataLayout
SHAPE, SIZE = (3, 2, 4, 5), (4, 2, 5)


def huber(r, delta):
    return np.where(np.abs(r) <= delta, r**2 / 2, delta * (np.abs(r) - delta / 2))


def sigmoid_cross_entropy(y, t):
    return np.maximum(y, 0) - y * t + np.log1p(np.exp(-np.abs(y)))


def log_loss(y, t, epsilon):
    return -t * np.log(y + epsilon) - (1 - t) * np.log(1 - y + epsilon)


CASES = [
    ("MEAN_ABSOLUTE_ERROR", {}, lambda y, t: np.abs(y - t)),
    ("MEAN_SQUARED_ERROR", {}, lambda y, t: (y - t) ** 2),
    ("SOFT_MAX_CROSS_ENTROPY", {}, lambda y, t: -t * log_soft_max(y)),
    (
        "SOFT_MAX_CROSS_ENTROPY",
        {"label_smoothing": 0.2, "number_of_classes": 5},
        lambda y, t: -(0.8 * t + 0.04) * log_soft_max(y),
    ),
    ("SIGMOID_CROSS_ENTROPY", {}, sigmoid_cross_entropy),
    ("SIGMOID_CROSS_ENTROPY", {"label_smoothing": 0.2}, lambda y, t: sigmoid_cross_entropy(y, 0.8 * t + 0.1)),
    ("CATEGORICAL_CROSS_ENTROPY", {}, lambda y, t: -t * np.log(y)),
    ("HINGE", {}, lambda y, t: np.maximum(0, 1 - (2 * t - 1) * y)),
    ("HUBER", {}, lambda y, t: huber(y - t, 1)),
    ("HUBER", {"delta": 0.3}, lambda y, t: huber(y - t, 0.3)),
    ("LOG", {}, lambda y, t: log_loss(y, t, 1e-7)),
    ("LOG", {"epsilon": 0.1}, lambda y, t: log_loss(y, t, 0.1)),
    ("KULLBACK_LEIBLER_DIVERGENCE", {}, lambda y, t: t * (np.log(t) - y)),
]


def run_loss(device, y, labels, kind, reduction, **settings):
    """The losses and the gradient."""
    descriptor = mps.MPSCNNLossDescriptor(kind, reduction)
    for name, value in settings.items():
        setattr(descriptor, name, value)
    gradient = run_graph(graph_of(device, mps.MPSCNNLossNode(mps.MPSNNImageNode(), descriptor)), y, labels=labels)
    return np.stack([each.loss_image().numpy() for each in labels]), gradient


@pytest.mark.parametrize(("name", "settings", "term"), CASES, ids=[f"{n}-{len(s)}" for n, s, _ in CASES])
@pytest.mark.parametrize("reduction", [Reduction.NONE, Reduction.SUM, Reduction.MEAN], ids=lambda r: r.name)
def test_each_loss(device, rng, name, settings, term, reduction):
    y = (
        rng.uniform(0.05, 0.95, SHAPE).astype("f")
        if name in ("CATEGORICAL_CROSS_ENTROPY", "LOG")
        else 2 * normal(rng, *SHAPE)
    )
    t = (rng.integers(2, size=SHAPE) if name == "HINGE" else rng.dirichlet(np.ones(5), SHAPE[:3])).astype("f")
    labels = mps.MPSCNNLossLabelsBatch.from_numpy(
        device, t, loss_image_size=SIZE if reduction == Reduction.NONE else None
    )
    losses, gradient = run_loss(device, y, labels, Loss[name], reduction, weight=0.7, **settings)

    expected = 0.7 * term(y.astype(np.float64), t.astype(np.float64))
    if reduction != Reduction.NONE:
        divisor = 1 if reduction == Reduction.SUM else 8 if name == "SOFT_MAX_CROSS_ENTROPY" else 40
        expected = expected.sum((1, 2, 3), keepdims=True) / divisor
    assert_close(losses, expected)
    # Whatever the reduction, the gradient is that of the sum.
    assert_close(gradient, numeric_gradient(lambda values: 0.7 * term(values, t.astype(np.float64)), y))


def test_cosine_distance(device, rng):
    y, t = normal(rng, 3, 1, 1, 7), normal(rng, 3, 1, 1, 7)
    labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, t)
    losses, gradient = run_loss(device, y, labels, Loss.COSINE_DISTANCE, Reduction.SUM, weight=2)
    assert_close(losses, 2 * (1 - (y * t).sum(3, keepdims=True)))
    assert_close(gradient, -2 * t)


@pytest.mark.parametrize(
    "reduction", [Reduction.SUM, Reduction.MEAN, Reduction.SUM_BY_NON_ZERO_WEIGHTS], ids=lambda r: r.name
)
@pytest.mark.parametrize("across", [False, True])
def test_element_weights_and_reductions(device, rng, reduction, across):
    y, t, weights = normal(rng, *SHAPE), normal(rng, *SHAPE), rng.choice([0, 0.5, 3], SHAPE).astype("f")
    labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, t, weights)
    losses, gradient = run_loss(
        device, y, labels, Loss.MEAN_SQUARED_ERROR, reduction, weight=9, reduce_across_batch=across
    )
    axes = None if across else (1, 2, 3)
    counted = {Reduction.MEAN: np.ones(SHAPE), Reduction.SUM_BY_NON_ZERO_WEIGHTS: weights != 0}.get(reduction)
    expected = (weights * (y - t) ** 2).sum(axes) / (1 if counted is None else counted.sum(axes))
    assert_close(losses.ravel(), [expected, 0, 0] if across else expected)
    assert_close(gradient, 2 * weights * (y - t))


@pytest.mark.parametrize("form", ["channels last", "channels first", "images"])
def test_labels_in_each_form_with_spare_channels(device, rng, form):
    y, t, weights = normal(rng, 2, 2, 3, 5), normal(rng, 2, 2, 3, 8), normal(rng, 2, 2, 3, 8)

    def describe(values):
        if form == "images":
            return mps.MPSImage.from_numpy(device, values)
        if form == "channels last":
            return mps.MPSCNNLossDataDescriptor(values.tobytes(), Layout.HEIGHT_X_WIDTH_X_FEATURE_CHANNELS, (3, 2, 8))
        return mps.MPSCNNLossDataDescriptor(
            values.transpose(2, 0, 1), Layout.FEATURE_CHANNELS_X_HEIGHT_X_WIDTH, (3, 2, 8)
        )

    labels = [mps.MPSCNNLossLabels(device, (1, 1, 1), describe(t[i]), describe(weights[i])) for i in range(2)]
    np.testing.assert_array_equal(labels[1].labels_image().numpy(), t[1])
    np.testing.assert_array_equal(labels[0].weights_image().numpy(), weights[0])
    losses, _ = run_loss(device, y, labels, Loss.MEAN_SQUARED_ERROR, Reduction.SUM)
    assert_close(losses.ravel(), (weights[..., :5] * (y - t[..., :5]) ** 2).sum((1, 2, 3)))


def test_confident_logits_give_a_finite_loss(device):
    y = np.array([[1e4, -1e4, 0]], "f").reshape(1, 1, 1, 3)
    labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, np.array([[0, 1, 0]], "f"))
    losses, gradient = run_loss(device, y, labels, Loss.SOFT_MAX_CROSS_ENTROPY, Reduction.SUM)
    assert (losses.item(), gradient.ravel().tolist()) == (2e4, [1, -1, 0])


def test_a_loss_is_written_even_if_no_result_is_needed(device):
    labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, np.ones((1, 2), "f"))
    node = mps.MPSCNNLossNode(mps.MPSNNImageNode(), mps.MPSCNNLossDescriptor(Loss.MEAN_SQUARED_ERROR, Reduction.SUM))
    after = mps.MPSCNNNeuronReLUNode(node.result_image)
    for last, value in ((node, 3), (after, 4)):
        assert run_graph(graph_of(device, last, needed=False), np.full((1, 1, 1, 2), value, "f"), labels=labels) is None
        assert labels.loss_images().numpy().item() == 2 * (value - 1) ** 2


@pytest.mark.parametrize(
    ("kind", "name", "value", "message"),
    [
        ("MEAN_SQUARED_ERROR", "label_smoothing", 0, "only SOFT_MAX_CROSS_ENTROPY or SIGMOID"),
        ("SIGMOID_CROSS_ENTROPY", "number_of_classes", 1, "only SOFT_MAX_CROSS_ENTROPY"),
        ("HUBER", "epsilon", 1e-7, "only LOG"),
        ("LOG", "delta", 1, "only HUBER"),
        ("SOFT_MAX_CROSS_ENTROPY", "label_smoothing", 1.5, "is 1.5; it must be from 0 to 1"),
        ("SOFT_MAX_CROSS_ENTROPY", "number_of_classes", 0, "is 0; it must be from 1"),
        ("HINGE", "weight", float("nan"), "is nan; it must be a finite"),
    ],
)
def test_a_refused_setting_leaves_the_descriptor_usable(kind, name, value, message):
    descriptor = mps.MPSCNNLossDescriptor(Loss[kind], Reduction.SUM)
    before = repr(descriptor)
    with pytest.raises(mps.MPSValueError, match=f"MPSCNNLossDescriptor: {name} .*{message}"):
        setattr(descriptor, name, value)
    assert repr(descriptor) == before
    mps.MPSCNNLossNode(mps.MPSNNImageNode(), descriptor)


def test_changing_the_type_resets_the_settings_of_the_old_one():
    descriptor = mps.MPSCNNLossDescriptor(Loss.HUBER, Reduction.SUM)
    descriptor.delta = 3
    copy = descriptor.copy()
    descriptor.loss_type = Loss.HINGE
    assert (descriptor.delta, copy.delta, copy.loss_type) == (1, 3, Loss.HUBER)


def test_bad_labels(device):
    def data(count, size):
        return mps.MPSCNNLossDataDescriptor(np.zeros(count, "f"), size=size)

    for count in (5, 7):
        with pytest.raises(mps.MPSValueError, match=f"data has {count} float32 values; size 1x2x3 needs 6"):
            data(count, (1, 2, 3))
    with pytest.raises(mps.MPSTypeError, match="data holds float64; it must hold float32"):
        mps.MPSCNNLossDataDescriptor(np.zeros(6), size=(1, 2, 3))
    with pytest.raises(mps.MPSValueError, match="the weights are 2x1x3; they must have the labels' size, 1x2x3"):
        mps.MPSCNNLossLabels(device, (1, 1, 1), data(6, (1, 2, 3)), data(6, (2, 1, 3)))
    with pytest.raises(mps.MPSValueError, match="loss_image_size is 1x2x4; it must not exceed the labels' 1x2x3"):
        mps.MPSCNNLossLabels(device, (1, 2, 4), data(6, (1, 2, 3)))
    with pytest.raises(mps.MPSTypeError, match="labels holds int64"):
        mps.MPSCNNLossLabelsBatch.from_numpy(device, np.array([[1, 0]]))
    with pytest.raises(mps.MPSValueError, match=r"labels has shape \(3,\); it must be \(batch, classes\)"):
        mps.MPSCNNLossLabelsBatch.from_numpy(device, np.zeros(3, "f"))
    padded = data(6, (1, 2, 3))
    padded.bytes_per_row = 16
    with pytest.raises(
        mps.MPSValueError, match=r"bytes_per_row and bytes_per_image \(16, 24\); its data needs \(12, 24\)"
    ):
        mps.MPSCNNLossLabels(device, padded)
    with pytest.raises(mps.MPSStateError, match="never been written"):
        mps.MPSCNNLossLabels(device, data(6, (1, 2, 3))).loss_image().numpy()
