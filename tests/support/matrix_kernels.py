"""The matrix kernels of a classifier head, as a table of their operands and their formulas in float64."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from reference import derivative, log_soft_max, neuron
from support import assign

import pympsnn as mps

ALPHA, FUSED = -0.75, ("TANH", 1.25, 0.75)


class Form(NamedTuple):
    """One encode method. Each operand maps a keyword to its axes: n rows, i input channels and o output channels."""

    kind: str
    method: str
    sources: dict[str, str]
    results: dict[str, str]
    formula: Callable  # takes the neuron and the sources, and gives the list of results
    in_place: bool = True

    @property
    def operands(self):
        return self.sources | self.results

    def origins(self):
        """Maps each matrix operand to the name of its origin property."""
        names = [name for name, axes in self.operands.items() if len(axes) == 2]
        sides = ["source", "result"] if len(names) == 2 else ["primary_source", "secondary_source", "result"]
        return {name: f"{side}_matrix_origin" for name, side in zip(names, sides, strict=True)}

    def limits(self):
        """The property that limits each axis."""
        if "SoftMax" in self.kind:
            return {"n": "source_rows", "i": "source_columns"}
        limits = {"n": "source_number_of_feature_vectors", "i": "source_input_feature_channels"}
        return limits if "Neuron" in self.kind else limits | {"o": "source_output_feature_channels"}

    def make(self, device, fused=FUSED):
        kernel = getattr(mps, self.kind)(device)
        if fused[0] == "PRELU":
            kernel.set_neuron_to_prelu(fused[1])
        elif hasattr(kernel, "set_neuron_type"):
            kernel.set_neuron_type(mps.MPSCNNNeuronType[fused[0]], *fused[1:])
        return assign(kernel, alpha=ALPHA) if hasattr(kernel, "alpha") else kernel

    def encode(self, kernel, commands, **operands):
        getattr(kernel, self.method)(commands, **operands)

    def expected(self, sources, fused=FUSED):
        return dict(zip(self.results, self.formula(lambda x: neuron(x, *fused), *sources), strict=True))


def _neuron_gradient(f, dy, x, b):
    inner = dy * derivative(f, ALPHA * x + b)
    return [ALPHA * inner, inner.sum(0)]


_X, _Y, _DY = {"input_matrix": "ni"}, {"result_matrix": "ni"}, {"gradient_matrix": "ni"}
_DY_AND_Y, _DX = _DY | {"forward_output_matrix": "ni"}, {"result_gradient_for_data_matrix": "ni"}
FORMS = {
    "soft_max": Form("MPSMatrixSoftMax", "encode", _X, _Y, lambda _, x: [np.exp(log_soft_max(x))]),
    "log_soft_max": Form("MPSMatrixLogSoftMax", "encode", _X, _Y, lambda _, x: [log_soft_max(x)]),
    "soft_max_gradient": Form(
        "MPSMatrixSoftMaxGradient", "encode", _DY_AND_Y, _Y, lambda _, dy, y: [y * (dy - (dy * y).sum(1)[:, None])]
    ),
    "log_soft_max_gradient": Form(
        "MPSMatrixLogSoftMaxGradient", "encode", _DY_AND_Y, _Y, lambda _, dy, y: [dy - np.exp(y) * dy.sum(1)[:, None]]
    ),
    "neuron": Form("MPSMatrixNeuron", "encode", _X | {"bias_vector": "i"}, _Y, lambda f, x, b: [f(ALPHA * x + b)]),
    "neuron_gradient": Form(
        "MPSMatrixNeuronGradient",
        "encode",
        _DY | _X | {"bias_vector": "i"},
        _DX | {"result_gradient_for_bias_vector": "i"},
        _neuron_gradient,
    ),
    "dense": Form(
        "MPSMatrixFullyConnected",
        "encode",
        _X | {"weight_matrix": "io", "bias_vector": "o"},
        {"result_matrix": "no"},
        lambda f, x, w, b: [f(ALPHA * x @ w + b)],
        in_place=False,
    ),
    "dense_data_gradient": Form(
        "MPSMatrixFullyConnectedGradient",
        "encode_gradient_for_data",
        {"gradient_matrix": "no", "weight_matrix": "io"},
        _DX,
        lambda _, dy, w: [ALPHA * dy @ w.T],
        in_place=False,
    ),
    "dense_weight_gradient": Form(
        "MPSMatrixFullyConnectedGradient",
        "encode_gradient_for_weights_and_bias",
        {"gradient_matrix": "no"} | _X,
        {"result_gradient_for_weight_matrix": "io", "result_gradient_for_bias_vector": "o"},
        lambda _, dy, x: [ALPHA * x.T @ dy, dy.sum(0)],
        in_place=False,
    ),
}
