"""A sequence model as an ONNX program, and as a folder of raw weights."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from pympsnn import layers

from .._exports.manifest import Entry, _key, layer_entry
from .._exports.raw_weights import RawWeights
from .._lowering.program import Array, Op, Port, Program
from .architecture import EMBEDDING, GATES, HEAD, HEAD_BIAS, Architecture
from .cells import descriptor_with

# ONNX's operator, and the positions in PyTorch's order of the gates in its own.
_OPERATORS = {"lstm": ("LSTM", [0, 3, 1, 2]), "gru": ("GRU", [1, 0, 2]), "tanh": ("RNN", [0]), "relu": ("RNN", [0])}


def program_of(architecture: Architecture, arrays: Mapping[str, Array]) -> tuple[Program, dict[str, Array]]:
    """The inputs are the padded `x` and its `lengths`. Also returns the arrays that the program names."""
    axes = ["batch", "steps"] if architecture.batch_first else ["steps", "batch"]
    port = Port("x", axes, np.dtype(np.int64)) if architecture.vocabulary else Port("x", [*axes, architecture.features])
    program, stored = Program([port, Port("lengths", ["batch"], np.dtype(np.int64))]), dict(arrays)
    add, (operator, order) = program.add, _OPERATORS[architecture.cell]

    def integers(values: Any) -> str:
        return program.constant(values, np.int64)

    def swapped(value: str) -> str:
        return add("Transpose", value, perm=[1, 0, 2]) if architecture.batch_first else value

    def reordered(name: str) -> Array:
        blocks = np.split(arrays[name], len(order))
        return np.concatenate([blocks[i] for i in order])

    x = swapped(add("Gather", EMBEDDING, "x") if architecture.vocabulary else "x")
    lengths, last = add("Cast", "lengths", to=6), ""  # to int32
    options: dict[str, Any] = {"direction": "bidirectional" if architecture.bidirectional else "forward"}
    if architecture.cell == "relu":
        options["activations"] = ["Relu"] * architecture.directions
    for layer in range(architecture.num_layers):
        names = [architecture.names_of(layer, direction) for direction in range(architecture.directions)]
        w, r, *biases = (np.stack([*map(reordered, each)]) for each in zip(*names, strict=True))
        stored |= {f"W{layer}": w, f"R{layer}": r} | ({f"B{layer}": np.hstack(biases)} if biases else {})
        inputs = x, f"W{layer}", f"R{layer}", f"B{layer}" if biases else "", lengths
        add(operator, *inputs, results=2, hidden_size=architecture.hidden, **options)
        steps, last = program.ops[-1].outputs
        x = add("Reshape", add("Transpose", steps, perm=[0, 2, 1, 3]), integers([0, 0, -1]))
    y = x if architecture.per_step else add("Flatten", add("Transpose", last, perm=[1, 0, 2]))
    if architecture.outputs:
        y = add("MatMul", y, add("Transpose", HEAD))
        y = add("Add", y, HEAD_BIAS) if HEAD_BIAS in arrays else y
    if architecture.per_step:  # the padding gets zeros, and not the head's bias
        times = add("Range", integers(0), add("Gather", add("Shape", y), integers(0)), integers(1))
        counts = add("Less", add("Unsqueeze", times, integers([1, 2])), add("Unsqueeze", "lengths", integers([1])))
        y = swapped(add("Where", counts, y, program.constant(0)))
    program.ops.append(Op("Identity", [y], ["y"], {}, ""))
    sample = axes if architecture.per_step else ["batch"]
    program.outputs.append(Port("y", [*sample, architecture.outputs or architecture.width]))
    return program, stored


def write_raw_weights(
    where: str, folder: str | os.PathLike[str], architecture: Architecture, arrays: Mapping[str, Array]
) -> None:
    """A cell lists its data sources under the names of the properties that take them in Apple's descriptor."""
    files = RawWeights()

    def cell(layer: int, direction: int) -> Entry:
        name, own = f"rnn_l{layer}{'_reverse' * direction}", architecture.names_of(layer, direction)
        descriptor = descriptor_with(architecture.cell, [arrays[each] for each in own])
        keys = [f"{gate}{part}_weights" for gate in GATES[architecture.cell] for part in ("input", "recurrent")]
        sources = {_key(key): layer_entry(f"{name}.{key}", getattr(descriptor, key), files.store) for key in keys}
        return {"class": type(descriptor).__name__, "dataSources": sources}

    stack = [[cell(layer, side) for side in range(architecture.directions)] for layer in range(architecture.num_layers)]
    entries: Entry = {"recurrentLayers": stack, "perStep": architecture.per_step}
    if architecture.vocabulary:
        entries["embedding"] = files.store("embedding", arrays[EMBEDDING])
    if architecture.outputs:
        head = layers.FullyConnected(
            architecture.width, architecture.outputs, weights=arrays[HEAD], biases=arrays.get(HEAD_BIAS)
        )
        entries["head"] = layer_entry("head", head, files.store)
    files.write(where, folder, entries)
