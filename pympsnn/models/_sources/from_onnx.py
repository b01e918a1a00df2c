"""The front end for ONNX files. Their operators are the builder's own, so this only reads and checks."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import pympsnn as mps

from .._arrays import as_batch, several, shown
from .._lowering.builder import refuse, unknown_operators
from .._lowering.context import LOWERINGS
from .._lowering.patterns import fused
from .._lowering.program import ANY_BATCH, GROUPED_INSTANCES, Array, Op, Port, Program, Shape
from .._lowering.views import VIEWS
from .._lowering.weights import Optimizers, Weights, optimizers_by_name
from .._model import Model
from .source import Imported

_WHERE = "models.from_onnx"
_OLDEST_OPSET = 7  # earlier ones broadcast otherwise
_LARGE = 1024  # elements
_NORMALIZATIONS = (
    *(f"{kind}Normalization" for kind in ("Batch", "Instance", "Group", "Layer", "RMS")),
    GROUPED_INSTANCES,
)
# A file does not say which arrays were trained. These inputs are a layer's own.
_LAYER_INPUTS = dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "PRelu", *_NORMALIZATIONS), (1, 2)) | {
    "MatMul": (0, 1, 2)
}


def _take_large_arrays(model: Any) -> dict[str, Array]:
    """Remove the values of the large initializers, which decide no shape. Inference would copy them four times."""
    import onnx

    arrays = {}
    for tensor in model.graph.initializer:
        is_inline = tensor.HasField("raw_data") and tensor.data_location == tensor.DEFAULT
        if math.prod(tensor.dims) >= _LARGE and tensor.data_type == tensor.FLOAT and is_inline:
            arrays[tensor.name] = onnx.numpy_helper.to_array(tensor)
            tensor.ClearField("raw_data")
    return arrays


def _read(path: Path) -> tuple[Any, dict[str, Array]]:
    """Return the checked model with its shapes, and the arrays whose values were taken out of it."""
    import onnx
    import onnx.inliner
    from onnx import external_data_helper as external

    data = path.read_bytes()
    try:
        model = onnx.load_model_from_string(data)
        attributes = (each.t for node in model.graph.node for each in node.attribute)
        for tensor in filter(external.uses_external_data, (*model.graph.initializer, *attributes)):
            location = external.ExternalDataInfo(tensor).location
            if not (path.parent / location).resolve().is_relative_to(path.parent.resolve()):
                raise mps.MPSValueError(
                    f"{_WHERE}: {path} has the data of {tensor.name} in {location!r}; "
                    "external data must lie inside the file's own folder"
                )
        onnx.checker.check_model(str(path))
        taken = _take_large_arrays(model)
        model = onnx.shape_inference.infer_shapes(
            onnx.inliner.inline_local_functions(model) if model.functions else model
        )
        onnx.load_external_data_for_model(model, str(path.parent))
    except mps.MPSError:
        raise
    except Exception as error:  # protobuf, the checker and NumPy each have their own classes
        raise _malformed(path, error) from error
    return model, taken


def _malformed(path: Path, error: Exception) -> mps.MPSValueError:
    cause = str(error).strip().partition("\n")[0]
    return mps.MPSValueError(f"{_WHERE}: {path} is cut short, malformed or no ONNX file ({cause}); export it again")


def _attribute(attribute: Any) -> Any:
    import onnx

    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value


def _port(info: Any) -> Port:
    import onnx

    tensor = info.type.tensor_type
    sizes = [each.dim_value if each.dim_value > 0 else each.dim_param or "?" for each in tensor.shape.dim]
    return Port(info.name, sizes, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or onnx.TensorProto.FLOAT))


def _program(model: Any, taken: dict[str, Array]) -> tuple[Program, dict[str, Array]]:
    """Return the program, and the arrays of its state dict."""
    import onnx

    graph = model.graph
    stored = {
        each.name: np.array(taken[each.name] if each.name in taken else onnx.numpy_helper.to_array(each))
        for each in graph.initializer
    }
    arrays = {name: values for name, values in stored.items() if values.dtype.kind == "f" and values.ndim}
    opset = next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    program = Program(
        [_port(each) for each in graph.input if each.name not in stored], [*map(_port, graph.output)], opset=opset
    )
    program.constants = {name: values for name, values in stored.items() if name not in arrays}
    for index, node in enumerate(graph.node):
        kind = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        attributes = {each.name: _attribute(each) for each in node.attribute}
        if kind == "Constant":
            ((key, value),) = attributes.items()
            program.constants[node.output[0]] = np.asarray(value, np.float32 if "float" in key else None)
        elif kind == "Identity" and node.input[0] in arrays:  # an exporter stores equal arrays only once
            arrays[node.output[0]] = arrays[node.input[0]].copy()
        else:
            place = f"{kind} {node.name or f'(node {index})'}"
            program.ops.append(Op(kind, list(node.input), list(node.output), attributes, place))
    firsts = [port.shape[0] if port.shape else None for port in program.inputs]
    fixed = {size for size in firsts if isinstance(size, int)}
    if None in firsts or len(fixed) > 1:
        shapes = ", ".join(f"{port.name} {tuple(port.shape)}" for port in program.inputs)
        raise refuse(_WHERE, [(f"the inputs {shapes}", "the first axis of each must be the batch")])
    if isinstance(firsts[0], int):
        program.batch = firsts[0]
    elif {"Shape", "Size"}.isdisjoint(op.kind for op in program.ops):  # then the same nodes serve every size
        program.batch = ANY_BATCH
    for port in map(_port, graph.value_info):
        if all(isinstance(size, int) for size in port.shape[1:]) and port.shape:
            program.shapes[port.name] = (program.batch or 2, *map(int, port.shape[1:]))
    _untie(program, arrays)
    _refuse_integer_arithmetic(program)
    return program, arrays


def _refuse_integer_arithmetic(program: Program) -> None:
    """An input of integers is uploaded as floats, which neither round nor wrap as it would before its Cast."""
    integers = {port.name for port in program.inputs if port.dtype.kind in "biu"}
    for op in (op for op in program.ops if op.kind in LOWERINGS and not integers.isdisjoint(op.inputs)):
        if op.kind not in (*VIEWS, "Concat", "Pad"):
            op.refusal = "it computes with integers, and Apple's images hold only floats"
        elif op.kind not in ("Cast", "CastLike", "Shape", "Size") and op.inputs[0] in integers:
            integers.update(op.outputs)


def _untie(program: Program, arrays: dict[str, Array]) -> None:
    """Give each layer its own copy of an array of one repeated value. Exporters merge fresh biases and statistics."""
    uniform = {name for name, values in arrays.items() if values.size and (values == values.flat[0]).all()}
    owners: dict[str, list[object]] = defaultdict(list)
    for op in program.ops:
        # The ops that have the same weights are one layer, which is used several times.
        layer = [name for name in op.inputs if name in arrays and name not in uniform] or op.outputs
        for i, name in enumerate(op.inputs):
            if name in uniform:
                owners[name].append(layer)
                if first := owners[name].index(layer):
                    op.inputs[i] = f"{name}.{first + 1}"
                    arrays[op.inputs[i]] = arrays[name].copy()


def _layer_arrays(program: Program, arrays: dict[str, Array]) -> list[str]:
    ops, bases = fused(program, arrays).ops, {name: name for name in arrays}
    for op in ops:
        if op.kind in ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Cast", "Identity") and op.inputs[0] in bases:
            bases[op.outputs[0]] = bases[op.inputs[0]]
    names = (name for op in ops for i, name in enumerate(op.inputs) if i in _LAYER_INPUTS.get(op.kind, ()))
    return list(dict.fromkeys(bases[name] for name in names if name in bases))


def _in_mode(op: Op, program: Program, training: bool) -> Op:
    if op.kind == "BatchNormalization":
        always = op.attributes.get("training_mode") and op.attributes.get("momentum") == 1  # it has no running averages
        read = {port.name for port in program.outputs}.union(*(each.inputs for each in program.ops)) - {""}
        outputs = op.outputs if always or read.intersection(op.outputs[1:]) else op.outputs[:1]
        mode = {"training_mode": int(training or bool(always))} if training or program.opset >= 14 else {}
        return replace(op, outputs=outputs, attributes=op.attributes | mode)
    if op.kind == "Dropout" and training:
        ratio = [*op.inputs, ""][1] or program.constant(op.attributes.get("ratio", 0.5))
        return replace(op, inputs=[op.inputs[0], ratio, program.constant(True, bool)], attributes={})
    return replace(op, inputs=op.inputs[:2]) if op.kind == "Dropout" else op


class _Tracer:
    def __init__(self, program: Program) -> None:
        self._program = program

    def __call__(self, where: str, samples: Sequence[Shape], training: bool) -> Program:
        for port, sample in zip(self._program.inputs, samples, strict=False):
            sizes = port.shape[1:]
            if len(sample) != len(sizes) or any(
                isinstance(a, int) and a != b for a, b in zip(sizes, sample, strict=True)
            ):
                wanted = ", ".join(map(str, ("batch", *sizes)))
                raise mps.MPSValueError(
                    f"{where}: the input {port.name} has samples of {sample}; its shape must be ({wanted})"
                )
        program = replace(self._program, constants=dict(self._program.constants))
        return replace(program, ops=[_in_mode(op, program, training) for op in program.ops])


def from_onnx(
    path: str | os.PathLike[str],
    example: Any = None,
    *,
    optimizer: Optimizers = None,
    half_precision: bool = False,
    device: mps.MTLDevice | None = None,
    seed: int = 0,
) -> Model:
    """Import an ONNX file. The keywords are those of from_torch(), with the names of the file's initializers.

    If the file leaves sizes open besides the batch's, an `example` lets the import check every operation at once.
    """
    if not isinstance(path, str | os.PathLike):
        raise mps.MPSTypeError(f"{_WHERE}: path is {shown(path)}; it must be the name of a file")
    model, taken = _read(Path(path))
    try:
        program, arrays = _program(model, taken)
        trained = _layer_arrays(program, arrays)
    except mps.MPSError:
        raise
    except (LookupError, ValueError, TypeError, StopIteration) as error:
        raise _malformed(Path(path), error) from error
    if program.opset < _OLDEST_OPSET:
        raise mps.MPSUnsupportedError(
            f"{_WHERE}: {path} has opset {program.opset}; it must be {_OLDEST_OPSET} or later"
        )
    is_unbiased = model.producer_name in ("pytorch", "pympsnn")  # ONNX's own running variance divides by N
    weights = Weights(arrays, optimizers_by_name(_WHERE, optimizer, trained), is_unbiased=is_unbiased)
    source = Imported(_Tracer(program), weights, (), len(program.inputs))
    result = Model(source, half_precision=half_precision, device=device, seed=seed)
    if example is not None:
        given = several(_WHERE, "example", example, len(program.inputs), "input")
        return result._built(_WHERE, [as_batch(_WHERE, "example", each).shape for each in given])
    if all(isinstance(size, int) for port in program.inputs for size in port.shape[1:]):
        return result._built(_WHERE, [(2, *map(int, port.shape[1:])) for port in program.inputs])
    if problems := unknown_operators(fused(program, arrays)):
        raise refuse(_WHERE, problems)
    return result
