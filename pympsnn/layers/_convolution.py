"""The layers that have weights and biases: convolutions and the fully connected layer."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .._core.matrix import MPSVector
from .._ffi.arguments import boolean, instance, integer, sizes, wrong_type
from .._metal.commands import MTLCommandBuffer
from .._nn.convolution import (
    MPSCNNConvolutionDescriptor,
    MPSCNNConvolutionGradientState,
    MPSCNNConvolutionWeightsAndBiasesState,
    MPSCNNDepthWiseConvolutionDescriptor,
)
from .._nn.data_source import MPSCNNConvolutionDataSource
from .._nn.neuron import MPSNNNeuronDescriptor
from .._nn.padding import MPSNNPadding
from ..enums import MPSDataType
from ..errors import MPSMemoryError
from ..optimizer_base import MPSNNOptimizer
from ._base import Floats, as_floats, only_if
from ._data_source import DataSourceLayer

Pair = int | Sequence[int]
Seed = int | np.random.Generator | None

# Layers without a seed draw from this generator in turn. They differ from each other, and every run is reproducible.
_shared_generator = np.random.default_rng(0)


def generator_of(where: str, seed: Seed) -> np.random.Generator:
    if seed is None or isinstance(seed, np.random.Generator):
        return _shared_generator if seed is None else seed
    if not hasattr(seed, "__index__"):
        raise wrong_type(where, "seed", seed, "an integer, a NumPy Generator or None")
    return np.random.default_rng(integer(where, "seed", seed))


def _he_uniform(where: str, rng: np.random.Generator, shape: tuple[int, ...], fan_in: float) -> Floats:
    """Draw uniform weights with a variance of 2 / fan_in, which suits ReLUs (He and others, 2015)."""
    try:
        values = rng.random(shape, np.float32)
    except (MemoryError, ValueError):
        raise MPSMemoryError(f"{where}: its weights have shape {shape}; they must fit in memory") from None
    values -= 0.5
    values *= 2 * math.sqrt(6 / fan_in)
    return values


class _WeightedLayer(DataSourceLayer, MPSCNNConvolutionDataSource):
    __getattr__: ClassVar[None]  # type: ignore[assignment, misc]
    _getters = ("weights", "bias_terms")
    _updates = ("update",)

    def _init_descriptor(
        self,
        kind: type[MPSCNNConvolutionDescriptor],
        inputs: int,
        outputs: int,
        kernel_size: Pair,
        stride: Pair = 1,
        dilation: Pair = 1,
        padding: MPSNNPadding | None = None,
    ) -> tuple[int, ...]:
        """Create the convolution descriptor, and return the kernel's height and width."""
        where = type(self).__name__
        height, width = sizes(where, "kernel_size", kernel_size)
        channels = integer(where, "inputs", inputs, 1), integer(where, "outputs", outputs, 1)
        self._descriptor = descriptor = kind(width, height, *channels)
        descriptor.stride_in_pixels_y, descriptor.stride_in_pixels_x = sizes(where, "stride", stride)
        descriptor.dilation_rate_y, descriptor.dilation_rate_x = sizes(where, "dilation", dilation)
        if padding is not None:
            if not isinstance(padding, MPSNNPadding):
                raise wrong_type(where, "padding", padding, "an MPSNNPadding, such as pytorch.padding(1), or None")
            self._default_padding = padding
        return height, width

    def _fan_in(self, shape: tuple[int, ...]) -> float:
        return math.prod(shape[1:])

    def _init_arrays(
        self,
        shape: tuple[int, ...],
        weights: ArrayLike | None,
        biases: ArrayLike | bool | None,
        neuron: MPSNNNeuronDescriptor | None,
        optimizer: MPSNNOptimizer | None,
        seed: Seed,
        half_precision: bool,
        label: str | None,
    ) -> None:
        where = type(self).__name__
        self._is_half, rng = boolean(where, "half_precision", half_precision), generator_of(where, seed)
        if neuron is not None:
            self._descriptor.fused_neuron_descriptor = instance(where, "neuron", neuron, MPSNNNeuronDescriptor)
        if weights is None:
            arrays = {"weights": _he_uniform(where, rng, shape, self._fan_in(shape))}
        else:
            arrays = {"weights": as_floats(where, "weights", weights, shape)}
        if isinstance(biases, (bool, np.bool_)):
            biases = np.zeros(shape[0]) if biases else None
        if biases is not None:
            arrays["biases"] = as_floats(where, "biases", biases, shape[:1])
        self._init_layer(arrays, tuple(arrays), optimizer, label)

    def _make_states(self, vectors: dict[str, MPSVector]) -> tuple[MPSCNNConvolutionWeightsAndBiasesState]:
        return (MPSCNNConvolutionWeightsAndBiasesState(*(vector.data for vector in vectors.values())),)

    def data_type(self) -> MPSDataType:
        return MPSDataType.FLOAT32

    def kernel_weights_data_type(self) -> MPSDataType:
        return MPSDataType.FLOAT16 if self._is_half else MPSDataType.FLOAT32

    def descriptor(self) -> MPSCNNConvolutionDescriptor:
        return self._descriptor

    def weights(self) -> Floats:
        return self._read("weights")

    def bias_terms(self) -> Floats | None:
        return self._read("biases") if "biases" in self._shapes else None

    @only_if("_trained")
    def update(
        self,
        command_buffer: MTLCommandBuffer,
        gradient_state: MPSCNNConvolutionGradientState,
        source_state: MPSCNNConvolutionWeightsAndBiasesState | None = None,
    ) -> MPSCNNConvolutionWeightsAndBiasesState:
        """Encode an optimizer step, and return the state that will hold the new values.

        A graph does this by itself. With stand-alone kernels, call it yourself.
        """
        where = f"{type(self).__name__}.update"
        found = instance(where, "gradient_state", gradient_state, MPSCNNConvolutionGradientState)
        # The step starts from the layer's float32 weights. `source_state` may be float16, which loses small steps.
        state: MPSCNNConvolutionWeightsAndBiasesState = self._update("update", command_buffer, [found])
        return state


class Convolution(_WeightedLayer):
    """A 2-D convolution with weights of shape (outputs, height, width, inputs // groups)."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel_size: Pair,
        *,
        stride: Pair = 1,
        dilation: Pair = 1,
        padding: MPSNNPadding | None = None,
        groups: int = 1,
        weights: ArrayLike | None = None,
        biases: ArrayLike | bool | None = True,
        neuron: MPSNNNeuronDescriptor | None = None,
        optimizer: MPSNNOptimizer | None = None,
        seed: Seed = None,
        half_precision: bool = False,
        label: str | None = None,
    ) -> None:
        """A pair of sizes is (height, width). The weights are random unless they are given.

        `biases` is an array, True for zeros, or False for no biases. `padding` is the policy that the layer's nodes and
        kernels start with, in place of Apple's default. With `half_precision`, graphs and kernels round their copy of
        the weights to float16, as Apple's do by default.
        """
        taps = self._init_descriptor(
            MPSCNNConvolutionDescriptor, inputs, outputs, kernel_size, stride, dilation, padding
        )
        self._descriptor.groups = integer(type(self).__name__, "groups", groups, 1)
        shape = (int(outputs), *taps, int(inputs // groups))
        self._init_arrays(shape, weights, biases, neuron, optimizer, seed, half_precision, label)


class ConvolutionTranspose(Convolution):
    """A transposed convolution. Its arguments and its weight layout are those of a Convolution."""

    def _fan_in(self, shape: tuple[int, ...]) -> float:
        """With a stride, most taps fall on the zeros that are inserted between the source's pixels."""
        strides = self._descriptor.stride_in_pixels_y, self._descriptor.stride_in_pixels_x
        return shape[3] * math.prod(max(1, taps / stride) for taps, stride in zip(shape[1:3], strides, strict=True))


class DepthwiseConvolution(_WeightedLayer):
    """A convolution that filters each channel separately. Its weights have shape (channels, height, width)."""

    def __init__(
        self,
        channels: int,
        kernel_size: Pair,
        *,
        stride: Pair = 1,
        dilation: Pair = 1,
        padding: MPSNNPadding | None = None,
        weights: ArrayLike | None = None,
        biases: ArrayLike | bool | None = True,
        neuron: MPSNNNeuronDescriptor | None = None,
        optimizer: MPSNNOptimizer | None = None,
        seed: Seed = None,
        half_precision: bool = False,
        label: str | None = None,
    ) -> None:
        """The keywords are those of a Convolution."""
        channels = integer(type(self).__name__, "channels", channels, 1)
        taps = self._init_descriptor(
            MPSCNNDepthWiseConvolutionDescriptor, channels, channels, kernel_size, stride, dilation, padding
        )
        self._init_arrays((channels, *taps), weights, biases, neuron, optimizer, seed, half_precision, label)


class FullyConnected(_WeightedLayer):
    """A linear layer, for the fully connected node or kernel, or for one matrix of a recurrent gate."""

    def __init__(
        self,
        inputs: int | Sequence[int],
        outputs: int,
        *,
        weights: ArrayLike | None = None,
        biases: ArrayLike | bool | None = True,
        neuron: MPSNNNeuronDescriptor | None = None,
        optimizer: MPSNNOptimizer | None = None,
        seed: Seed = None,
        half_precision: bool = False,
        label: str | None = None,
    ) -> None:
        """`inputs` is a number of features, or the source image's (height, width, channels).

        The weights have shape (outputs, *inputs). The keywords are those of a Convolution.
        """
        axes = sizes(type(self).__name__, "inputs", inputs, ("height", "width", "channels"))
        axes = axes if np.ndim(inputs) else axes[:1]
        self._init_descriptor(MPSCNNConvolutionDescriptor, axes[-1], outputs, axes[:-1] or 1)
        self._init_arrays((int(outputs), *axes), weights, biases, neuron, optimizer, seed, half_precision, label)
