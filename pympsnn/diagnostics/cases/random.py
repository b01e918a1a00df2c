"""The random kernels and dropout. Only the start of Philox's stream is known; the rest is compared statistically."""

import numpy as np

import pympsnn as mps

from ..graph_helpers import device, draw, run
from .table import EXACT, STATISTICAL, Outputs, Rng, add

Distribution = mps.MPSMatrixRandomDistributionDescriptor
DISTRIBUTIONS = {
    "bits": None,
    "uniform": Distribution.uniform_distribution_descriptor(-2, 3),
    "normal": Distribution.normal_distribution_descriptor(1, 2),
    "truncated": Distribution.normal_distribution_descriptor(1, 2, -1, 2),
}


def kernel_of(rng: Rng, kind: type[mps.MPSMatrixRandom], name: str) -> mps.MPSMatrixRandom:
    data_type = mps.MPSDataType.UINT32 if name == "bits" else mps.MPSDataType.FLOAT32
    return kind(device(), data_type, int(rng.integers(2**31)), DISTRIBUTIONS[name])


def first_values(rng: Rng, name: str, *shape: int) -> Outputs:
    return {"values": draw(kernel_of(rng, mps.MPSMatrixRandomPhilox, name), *shape)}


def spread(rng: Rng, kind: type[mps.MPSMatrixRandom], name: str) -> Outputs:
    values = draw(kernel_of(rng, kind, name), 401, 403).ravel().astype(np.float64)
    return {
        "quantiles": np.quantile(values, np.linspace(0.02, 0.98, 13)),
        "share that rises": np.array(np.mean(np.diff(values) > 0)),
    }


def dropout(rng: Rng, stride: tuple[int, int, int], *, is_by_hand: bool = False) -> Outputs:
    """With ones for the source, the result is the mask times its scale."""
    x, incoming, keep, seed = mps.MPSNNImageNode("x"), mps.MPSNNImageNode("g"), 0.8, int(rng.integers(2**31))
    node = mps.MPSCNNDropoutNode(x, keep, seed, stride)
    assert isinstance(node.result_state, mps.MPSNNGradientStateNode)
    gradient = (
        mps.MPSCNNDropoutGradientNode(node.result_image, x, node.result_state, keep, seed, stride)
        if is_by_hand
        else node.gradient_filter(incoming)
    )
    ones = np.ones((12, 41, 43, 37))
    result, incoming_values = run(node, x=ones), rng.uniform(1, 2, ones.shape)
    # The by-hand node takes the result as its incoming gradient. A new mask would lower the fraction that is kept.
    passed = run(gradient, x=ones, g=incoming_values) / (1 if is_by_hand else incoming_values)
    return {
        "share kept": np.array([np.mean(result != 0), np.mean(passed != 0)]),
        "scales": np.array([each(values[values != 0]) for values in (result, passed) for each in (np.min, np.max)]),
        "shared axes": np.array([not np.diff(result, axis=axis).any() for axis in (2, 1, 3)]),
    }


add("philox/first-bits", first_values, "bits", 13, tolerance=EXACT)
add("philox/first-bits-of-matrix", first_values, "bits", 3, 4, tolerance=EXACT)
add("philox/first-uniform", first_values, "uniform", 13)
add("philox/first-normal", first_values, "normal", 13)
for distribution in DISTRIBUTIONS:
    add(f"philox/{distribution}", spread, mps.MPSMatrixRandomPhilox, distribution, tolerance=STATISTICAL)
    add(f"mtgp32/{distribution}", spread, mps.MPSMatrixRandomMTGP32, distribution, tolerance=STATISTICAL)

add("dropout/each-value", dropout, (1, 1, 1), tolerance=STATISTICAL)
add("dropout/shared-across", dropout, (0, 1, 1), tolerance=STATISTICAL)
add("dropout/shared-down", dropout, (1, 0, 1), tolerance=STATISTICAL)
add("dropout/shared-by-channels", dropout, (1, 1, 0), tolerance=STATISTICAL)
add("dropout/gradient-by-hand", dropout, (1, 1, 1), is_by_hand=True, tolerance=STATISTICAL)
