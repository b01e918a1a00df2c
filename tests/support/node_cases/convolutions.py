"""Every kind of convolution."""

import numpy as np
import reference
from reference import SAME, Custom, to_half
from support import Layer

import pympsnn as mps

from .api import construct, parameters, policy, writable
from .case import Case, pair


def neuron_descriptor(kind, channels):
    kind, *values = reference.some_neuron(kind, channels)
    if kind == "PRELU":
        return mps.MPSNNNeuronDescriptor.cnn_neuron_prelu_descriptor(*values)
    return mps.MPSNNNeuronDescriptor(mps.MPSCNNNeuronType[kind], *values)


class Weights(mps.MPSCNNConvolutionDataSource):
    def __init__(self, descriptor, values, biases, settings, table=None):
        self.sizes, self.values, self.biases, self.settings, self.table = descriptor, values, biases, settings, table

    def data_type(self):
        return mps.MPSDataType[self.values.dtype.name.upper()]

    def kernel_weights_data_type(self):
        default = "FLOAT32" if self.values.dtype == np.float32 else "FLOAT16"
        return mps.MPSDataType[self.settings.get("kernel_weights_data_type", default)]

    def descriptor(self):
        return self.sizes

    def weights(self):
        return self.values

    def bias_terms(self):
        return self.biases

    def weights_quantization_type(self):
        return mps.MPSCNNWeightsQuantizationType[self.settings.get("weights_quantization_type", "NONE")]

    def ranges_for_uint8_kernel(self):
        return self.table

    lookup_table_for_uint8_kernel = ranges_for_uint8_kernel


class Convolution(Case):
    """In the settings, a number for `weights`, `bias_terms` or a quantization table is a seed for its values."""

    FUSED_NORMALIZATION = "set_batch_normalization_parameters_for_inference"
    EPSILON = 0.25

    def __init__(self, name="MPSCNNConvolutionNode", shape=(2, 4, 5, 3), *, is_depthwise=False, **settings):
        super().__init__(name, shape, **settings)
        self.is_depthwise, self.is_dense = is_depthwise, "FullyConnected" in name

    def __repr__(self):
        return "DepthWise" * self.is_depthwise + super().__repr__()

    def get(self, key, default=None):
        return self.settings.get(key, default)

    @property
    def has_gradient(self):
        return not self.settings.keys() & {"fused_neuron_descriptor", "sub_pixel_scale_factor"}

    @property
    def weight_gradients(self):
        if self.settings.keys() & {"weights_quantization_type", self.FUSED_NORMALIZATION}:
            return None
        return lambda states: {"w": states[0].gradient_for_weights.numpy(), "b": states[0].gradient_for_biases.numpy()}

    inputs = property(lambda self: self.get("input_feature_channels", self.shape[3]))
    outputs = property(lambda self: self.inputs if self.is_depthwise else self.get("output_feature_channels", 4))
    groups = property(lambda self: self.inputs if self.is_depthwise else self.get("groups", 1))
    stride = property(lambda self: pair(self.settings, "stride_in_pixels_y", "stride_in_pixels_x"))
    dilation = property(lambda self: pair(self.settings, "dilation_rate_y", "dilation_rate_x"))
    method = property(lambda self: self.get("padding_policy", 0 if self.is_dense else SAME))

    @property
    def kernel(self):
        return self.shape[1:3] if self.is_dense else (self.get("kernel_height", 3), self.get("kernel_width", 2))

    def drawn(self, key, *shape):
        return self.normal(f"{key} {self.get(key)}", shape)

    def arrays(self):
        arrays = {"x": self.normal("x", (*self.shape[:3], self.inputs))}
        arrays["w"] = self.drawn("weights", self.outputs, *self.kernel, self.inputs // self.groups)
        if self.get("bias_terms", 0) is not None:
            arrays["b"] = self.drawn("bias_terms", self.outputs)
        return arrays

    def quantized(self, w):
        """Returns the 8-bit codes, their table, and the weights that they stand for."""
        codes = self.rng("levels").integers(256, size=w.shape, dtype=np.uint8)
        if self.get("weights_quantization_type") == "LOOKUP_TABLE":
            table = self.drawn("lookup_table_for_uint8_kernel", 256)
            return codes, table, table[codes]
        table = np.sort(self.drawn("ranges_for_uint8_kernel", self.outputs, 2))
        low, high = table.astype(np.float64).T[:, :, None, None, None]
        return codes, table, low + codes / 255 * (high - low)

    def fused_normalization(self):
        """The arrays of the fused batch normalization (mean, variance, gamma, beta) that the setting names."""
        arrays = {name: self.normal(name, [self.outputs]) for name in self.get(self.FUSED_NORMALIZATION, ())}
        return {name: values**2 if name == "variance" else values for name, values in arrays.items()}

    def descriptor(self):
        kind = "DepthWise" if self.is_depthwise else "SubPixel" if self.get("sub_pixel_scale_factor") else ""
        name = f"MPSCNN{kind}ConvolutionDescriptor"
        given = {"kernel_height": self.kernel[0], "kernel_width": self.kernel[1]}
        given |= {"input_feature_channels": self.inputs, "output_feature_channels": self.outputs}
        given |= {key: value for key, value in self.settings.items() if key in writable(name)}
        if neuron := self.get("fused_neuron_descriptor"):
            given["fused_neuron_descriptor"] = neuron_descriptor(neuron, self.outputs)
        descriptor = construct(name, **given)
        if arrays := self.fused_normalization():
            absent = dict.fromkeys(["mean", "variance", "gamma", "beta"])
            descriptor.set_batch_normalization_parameters_for_inference(**absent | arrays, epsilon=self.EPSILON)
        return descriptor

    def data_source(self, arrays):
        values, table = arrays["w"].astype(self.get("data_type", "FLOAT32").lower()), None
        if self.get("weights_quantization_type"):
            values, table, _ = self.quantized(values)
        return Weights(self.descriptor(), values, arrays.get("b"), self.settings, table)

    def node(self, inputs, arrays, **more):
        own = {key: value for key, value in self.settings.items() if key in parameters(self.name) | writable(self.name)}
        return construct(self.name, **own | {"source": inputs["x"], "weights": self.data_source(arrays)} | more)

    def correlate(self, x, w):
        return reference.Convolution(x, w, self.stride, self.dilation, self.method, self.groups).result

    def activate(self, y):
        return reference.neuron(y, *reference.some_neuron(self.get("fused_neuron_descriptor", "NONE"), self.outputs))

    def objective(self, origin, x, w, b=0):
        if self.get("weights_quantization_type"):
            w = to_half(self.quantized(w)[2])
        elif "FLOAT16" in (self.get("data_type"), self.get("kernel_weights_data_type")):
            w = w + (to_half(origin["w"]) - origin["w"])  # the gradient is for the rounded weights
        y = self.correlate(x, w) + b
        if given := self.fused_normalization():
            scale = given.get("gamma", 1) / np.sqrt(given.get("variance", 1) + self.EPSILON)
            y = (y - given.get("mean", 0)) * scale + given.get("beta", 0)
        y, r = self.activate(y), self.get("sub_pixel_scale_factor", 1)
        count, height, width, _ = y.shape
        return y.reshape(count, height, width, r, r, -1).swapaxes(2, 3).reshape(count, height * r, width * r, -1)

    def formula(self, **arrays):
        return self.objective(arrays, **arrays)

    def gradient_constructors(self):
        return [
            (form, overrides) for form, _ in super().gradient_constructors() for overrides in ({}, {"weights": None})
        ]

    def gradient_arguments(self, node, inputs, arrays, operand):
        states = dict.fromkeys(
            ["convolution_gradient_state", "convolution_transpose_gradient_state"], node.result_state
        )
        return states | {"weights": self.data_source(arrays)}


class Transpose(Convolution):
    """`convolution_gradient_state` gives the source size and the padding method of the convolution that it undoes."""

    def __init__(self, shape=(2, 4, 3, 3), **settings):
        super().__init__("MPSCNNConvolutionTransposeNode", shape, **settings)

    def arrays(self):
        size, _ = self.get("convolution_gradient_state", [(1, 1), SAME])
        return super().arrays() | {"original": np.zeros((self.shape[0], *size, 1), "f")}

    def node(self, inputs, arrays):
        state = None
        if undone := self.get("convolution_gradient_state"):
            strides = {"stride_in_pixels_y": self.stride[0], "stride_in_pixels_x": self.stride[1]}
            first = mps.MPSCNNConvolutionNode(inputs["original"], Layer(np.ones((1, *self.kernel, 1)), **strides))
            first.padding_policy = policy(undone[1])
            state = first.convolution_gradient_state
        return super().node(inputs, arrays, convolution_gradient_state=state)

    def objective(self, origin, original, **arrays):
        return super().objective(origin, **arrays)

    def correlate(self, x, w):
        (down, across), method = self.stride, self.method
        stuffed = np.zeros((len(x), (x.shape[1] - 1) * down + 1, (x.shape[2] - 1) * across + 1, x.shape[3]))
        stuffed[:, ::down, ::across] = x
        if undone := self.get("convolution_gradient_state"):
            size, first_method = undone
            offsets = [
                reference.positions(size[axis], k, self.stride[axis], 1, first_method, axis)[0, k // 2]
                for axis, k in enumerate(self.kernel)
            ]
            method = Custom(size, [1 - k % 2 - offset for k, offset in zip(self.kernel, offsets, strict=True)])
        return reference.Convolution(stuffed, w, (1, 1), self.dilation, method, self.groups).result


class Binary(Convolution):
    """A binary convolution, whose bits are the signs of `w`.

    A number for a `_terms` setting is a seed for its values.
    """

    has_gradient = False

    def __init__(self, name, shape, **settings):
        super().__init__(name, shape, **{"type": "BINARY_WEIGHTS", "flags": "NONE"} | settings)

    def terms(self):
        keys = [key for key in self.settings if key in parameters(self.name) and key.endswith("_terms")]
        counts = {key: self.inputs if key.startswith("input") else self.outputs for key in keys}
        return {key: None if self.get(key) is None else self.drawn(key, count) for key, count in counts.items()}

    def data_source(self, arrays):
        bits = np.pad(arrays["w"] > 0, [(0, 0)] * 3 + [(0, -self.inputs % 32)])
        words = (bits.reshape(*bits.shape[:3], -1, 32) << np.arange(32)).sum(-1).astype(np.uint32)
        return Weights(self.descriptor(), words, arrays.get("b"), self.settings)

    def node(self, inputs, arrays):
        return super().node(inputs, arrays, **self.terms())

    def formula(self, x, w, b=0):
        terms = {key: values for key, values in self.terms().items() if values is not None}
        x = (x + terms.get("input_bias_terms", 0)) * terms.get("input_scale_terms", 1)
        signs = np.where(w > 0, 1, -1)
        factors = {"BINARY_WEIGHTS": (x, signs), "XNOR": (np.where(x < 0, -1, 1), signs), "AND": (x >= 0, w > 0)}
        y = self.correlate(*factors[self.get("type")])
        if self.get("flags") == "USE_BETA_SCALING":
            y = y * self.correlate(np.abs(x), np.full((1, *w.shape[1:]), 1 / w[0].size))
        if "scale_value" in self.settings:
            return self.activate(y * self.get("scale_value") + b)
        return self.activate(y * terms.get("output_scale_terms", 1) + terms.get("output_bias_terms", 0))
