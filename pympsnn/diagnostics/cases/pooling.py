"""The four poolings. The inputs have no ties, because the gradient at a tie depends on the device."""

from typing import Any

import numpy as np

import pympsnn as mps

from ..graph_helpers import Format, configured
from .table import HALF, PADDINGS, SHAPE, Outputs, Rng, add, both_ways

WINDOW = {"kernel_width": 3, "kernel_height": 2, "stride_in_pixels_x": 2, "stride_in_pixels_y": 1}
DILATED = WINDOW | {"dilation_rate_x": 2, "dilation_rate_y": 3}
POOLS = {
    "max": (mps.MPSCNNPoolingMaxNode, mps.MPSCNNPoolingMaxGradientNode, WINDOW),
    "average": (mps.MPSCNNPoolingAverageNode, mps.MPSCNNPoolingAverageGradientNode, WINDOW),
    "l2": (mps.MPSCNNPoolingL2NormNode, mps.MPSCNNPoolingL2NormGradientNode, WINDOW),
    "dilated-max": (mps.MPSCNNDilatedPoolingMaxNode, mps.MPSCNNDilatedPoolingMaxGradientNode, DILATED),
}


def pooling(rng: Rng, name: str, padding: str = "same", *, is_by_hand: bool = False, **options: Any) -> Outputs:
    forward, gradient, window = POOLS[name]
    return both_ways(
        rng,
        lambda x: configured(forward(x, **window), padding_policy=PADDINGS[padding]),
        rng.permutation(np.linspace(-2, 2, np.prod(SHAPE))).reshape(SHAPE),
        by_hand=(lambda g, x, node: gradient(g, x, node.result_state, **window)) if is_by_hand else None,
        **options,
    )


for pool in POOLS:
    for policy in ("same", "valid", "full", "same-remainder-bottom-right", "tensorflow-same", "tensorflow-valid"):
        add(f"pooling/{pool}-{policy}", pooling, pool, policy)
    add(f"pooling/{pool}-gradient-by-hand", pooling, pool, is_by_hand=True)
add("half/pooling", pooling, "average", format=Format.FLOAT16, tolerance=HALF)
