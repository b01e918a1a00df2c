"""Times many single layers beside PyTorch, to find the shapes at which the engine is slow."""

import statistics
from typing import Any

import pympsnn as mps

from . import layers, recurrent
from .layers import LayerShape
from .recurrent import RecurrentShape
from .report import record
from .timing import compare
from .workload import PeerSteps

TURNS = 4
SHAPES: dict[str, LayerShape | RecurrentShape] = {
    # The batch, the side, the input and output channels, and the kernel
    "conv_3x3": LayerShape("convolution", 16, 28, 64, 64, 3),
    "conv_3x3_denormal": LayerShape("convolution", 16, 28, 64, 64, 3, has_denormals=True),
    "conv_3x3_deep": LayerShape("convolution", 8, 7, 512, 512, 3),
    "conv_5x5": LayerShape("convolution", 16, 27, 48, 64, 5),
    "conv_7x7": LayerShape("convolution", 8, 28, 32, 32, 7),
    "pointwise_expand": LayerShape("convolution", 8, 56, 24, 144, 1),
    "pointwise_reduce": LayerShape("convolution", 16, 14, 1024, 256, 1),
    "strided_1x1": LayerShape("convolution", 16, 28, 128, 256, 1, stride=2),
    "strided_3x3": LayerShape("convolution", 8, 56, 64, 128, 3, stride=2),
    "dilated_3x3": LayerShape("convolution", 4, 33, 128, 128, 3, dilation=2),
    "grouped_narrow": LayerShape("convolution", 8, 28, 128, 128, 3, groups=32),
    "grouped_wide": LayerShape("convolution", 16, 14, 256, 256, 3, groups=4),
    "depthwise_3x3": LayerShape("convolution", 8, 56, 96, 96, 3, groups=96),
    "depthwise_5x5_strided": LayerShape("convolution", 16, 28, 144, 144, 5, stride=2, groups=144),
    "depthwise_7x7": LayerShape("convolution", 16, 14, 384, 384, 7, groups=384),
    "transposed_2x2": LayerShape("transposed", 8, 28, 128, 64, 2, stride=2),
    "transposed_4x4": LayerShape("transposed", 16, 16, 128, 64, 4, stride=2),
    "first_1_channel": LayerShape("convolution", 64, 28, 1, 16, 3),
    "first_3_channels": LayerShape("convolution", 8, 96, 3, 32, 3),
    "first_7x7_strided": LayerShape("convolution", 4, 160, 3, 64, 7, stride=2),
    "last_3_channels": LayerShape("convolution", 8, 64, 64, 3, 3),
    "prime_small": LayerShape("convolution", 17, 31, 7, 13, 3),
    "prime_large": LayerShape("convolution", 7, 19, 67, 131, 3),
    "batch_1_3x3": LayerShape("convolution", 1, 56, 64, 64, 3),
    "batch_1_1x1": LayerShape("convolution", 1, 7, 512, 2048, 1),
    "batch_256_3x3": LayerShape("convolution", 256, 8, 32, 64, 3),
    "dense_batch_1": LayerShape("fully connected", 1, 1, 2048, 1000),
    "dense_batch_256": LayerShape("fully connected", 256, 1, 1024, 1024),
    "dense_prime": LayerShape("fully connected", 37, 5, 53, 509, 5),
    "max_pool_3x3": LayerShape("max pool", 8, 56, 64, 64, 3, stride=2),
    "average_pool_2x2": LayerShape("average pool", 16, 28, 128, 128, 2, stride=2),
    "spatial_mean": LayerShape("mean", 32, 7, 512, 512),
    "batch_norm": LayerShape("batch norm", 16, 28, 128, 128),
    "batch_norm_prime": LayerShape("batch norm", 32, 31, 19, 19),
    # The steps, the rows, and the input and output channels
    "lstm_long": RecurrentShape("lstm", 500, 8, 32, 64),
    "lstm_batch_1": RecurrentShape("lstm", 100, 1, 128, 256),
    "lstm_batch_256": RecurrentShape("lstm", 10, 256, 61, 127),
    "gru_long": RecurrentShape("gru", 300, 16, 40, 96),
}
CASES = [f"{name}/{mode}" for name in SHAPES for mode in ("forward", "training")]
Ours = layers.Inference | layers.Training | recurrent.Inference | recurrent.Training


def make_ours(device: mps.MTLDevice, case: str, *, with_numpy: bool = False) -> Ours:
    name, mode = case.split("/")
    shape, is_training = SHAPES[name], mode == "training"
    if isinstance(shape, LayerShape):
        return (layers.Training if is_training else layers.Inference)(device, shape, with_numpy=with_numpy)
    return (recurrent.Training if is_training else recurrent.Inference)(device, shape)


def peer_settings(ours: Ours, threads: int) -> PeerSteps:
    import torch

    from . import pytorch_layers, pytorch_recurrent

    torch.set_num_threads(threads)
    if isinstance(ours, layers.LayerBenchmark):
        return pytorch_layers.settings(ours)
    return pytorch_recurrent.settings(ours)


def run(
    device: mps.MTLDevice, cases: list[str], threads: int, seconds: float, *, with_numpy: bool = False
) -> dict[str, Any]:
    print(f"{'case':<31}{'pympsnn, ms':>22}{'PyTorch, ms':>22}{'speed-up':>22}  PyTorch's setting")
    rows, ratios = {}, {}
    for case in cases:
        ours = make_ours(device, case, with_numpy=with_numpy)
        result = compare(ours.step, peer_settings(ours, threads), seconds, TURNS)
        rows[case], ratios[case] = record(result), result.ratio.median
        print(f"{case:<31}{result.ours!s:>22}{result.theirs!s:>22}{result.ratio!s:>22}  {result.setting}", flush=True)
    slowest, mean = min(ratios, key=ratios.__getitem__), statistics.geometric_mean(ratios.values())
    print(f"The lowest speed-up is {ratios[slowest]:.2f}x, for {slowest}, and the geometric mean is {mean:.2f}x.")
    return {"sweep": rows, "with_numpy": with_numpy, "lowest": ratios[slowest], "geometric_mean": mean}
