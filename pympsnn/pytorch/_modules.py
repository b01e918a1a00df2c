"""Creating ready-made layers from PyTorch's modules, and exchanging state dicts with them."""

from collections.abc import Mapping, Sequence
from typing import Any

from .. import layers
from .._ffi.arguments import wrong_type
from ..errors import MPSUnsupportedError, MPSValueError
from ..layers._base import Floats
from ..optimizer_base import MPSNNOptimizer
from . import _layouts
from ._padding import default_padding_of
from ._torch import floats_of, is_module, no_gru

_TORCH_NAMES = {
    "weights": "weight",
    "biases": "bias",
    "gamma": "weight",
    "beta": "bias",
    "mean": "running_mean",
    "variance": "running_var",
}
_SUPPORTED = (
    "a Conv2d, ConvTranspose2d, Linear, BatchNorm1d, BatchNorm2d, InstanceNorm2d or GroupNorm. For an RNN or an LSTM, "
    "call recurrent_from_torch(). A module without weights needs only a node, and a pooling's node needs padding_of()"
)


def _to_torch(layer: layers.Layer, weights: Floats) -> Floats:
    if isinstance(layer, layers.ConvolutionTranspose):
        return _layouts.transposed_to_torch(weights, layer.descriptor().groups)
    is_dense = isinstance(layer, layers.FullyConnected)
    return (_layouts.linear_to_torch if is_dense else _layouts.convolution_to_torch)(weights)


def _from_torch(layer: layers.Layer, weight: Floats, shape: tuple[int, ...]) -> Floats:
    if isinstance(layer, layers.ConvolutionTranspose):
        return _layouts.transposed_from_torch(weight, layer.descriptor().groups)
    if isinstance(layer, layers.FullyConnected):
        return _layouts.linear_from_torch(weight, shape[1:] if len(shape) == 4 else None)
    return _layouts.convolution_from_torch(weight).reshape(shape)


def _by_prefix(where: str, network: object) -> dict[str, layers.Layer]:
    if isinstance(network, layers.Layer):
        network = {"": network}
    if not isinstance(network, Mapping):
        raise wrong_type(where, "network", network, "a layer, or a dict of layers by the names of PyTorch's modules")
    for name, layer in network.items():
        if not isinstance(layer, layers.Layer) or isinstance(layer, layers.Recurrent):
            wanted = "one of pympsnn.layers, and a recurrent one has recurrent_from_torch() and recurrent_to_torch()"
            raise wrong_type(where, f"network[{name!r}]", layer, wanted)
    return {"" if name == "" else f"{name}.": layer for name, layer in network.items()}


def _arrays_of(layer: layers.Layer) -> dict[str, Floats]:
    """The layer's arrays that its PyTorch module has too."""
    absent = () if getattr(layer, "_is_affine", True) else ("gamma", "beta")
    return {name: values for name, values in layer.numpy().items() if name not in absent}


def state_dict(network: layers.Layer | Mapping[str, layers.Layer]) -> dict[str, Floats]:
    """Return the arrays of a layer, or of a dict of layers by module name, with PyTorch's keys and layouts."""
    return {
        prefix + _TORCH_NAMES[name]: _to_torch(layer, values) if name == "weights" else values
        for prefix, layer in _by_prefix("pytorch.state_dict", network).items()
        for name, values in _arrays_of(layer).items()
    }


def _arrays_for(where: str, prefix: str, layer: layers.Layer, state: Mapping[str, Any]) -> dict[str, Floats]:
    arrays, own = {}, _arrays_of(layer)
    for key in sorted(set(_TORCH_NAMES.values()) - {_TORCH_NAMES[name] for name in own}):
        if prefix + key in state:
            raise MPSValueError(f"{where}: state has {prefix + key}; {layer!r} has no place for it")
    for name, now in own.items():
        if (key := prefix + _TORCH_NAMES[name]) not in state:
            raise MPSValueError(f"{where}: state has no {key}; {layer!r} needs it")
        torch_values, shape = (
            floats_of(where, key, state[key]),
            (_to_torch(layer, now) if name == "weights" else now).shape,
        )
        if torch_values.shape != shape:
            raise MPSValueError(f"{where}: {key} has shape {torch_values.shape}; for {layer!r} it must be {shape}")
        arrays[name] = _from_torch(layer, torch_values, now.shape) if name == "weights" else torch_values
    return arrays


def load_state_dict(network: layers.Layer | Mapping[str, layers.Layer], state: Mapping[str, Any]) -> None:
    """Load a PyTorch state dict of tensors or arrays into a layer, or into a dict of layers by module name.

    Either all the layers change or none does. The keys of other modules are ignored.
    """
    where = "pytorch.load_state_dict"
    if not isinstance(state, Mapping):
        raise wrong_type(where, "state", state, "a dict, as from a module's state_dict()")
    changes = [
        (layer, _arrays_for(where, prefix, layer, state)) for prefix, layer in _by_prefix(where, network).items()
    ]
    for layer, arrays in changes:
        layer.assign(**arrays)


def _convolution(module: Any, **common: Any) -> layers.Layer:
    common |= {"stride": module.stride, "dilation": module.dilation, "padding": default_padding_of(module)}
    if not module.transposed and module.groups == module.in_channels == module.out_channels > 1:
        return layers.DepthwiseConvolution(module.groups, module.kernel_size, **common)
    kind = layers.ConvolutionTranspose if module.transposed else layers.Convolution
    return kind(module.in_channels, module.out_channels, module.kernel_size, groups=module.groups, **common)


def _normalization(where: str, module: Any, optimizer: MPSNNOptimizer | None, **common: Any) -> layers.Layer:
    is_batch = is_module(module, "BatchNorm1d", "BatchNorm2d")
    if getattr(module, "track_running_stats", False) != is_batch:
        raise MPSUnsupportedError(f"{where}: the module's track_running_stats is {not is_batch}; it must be {is_batch}")
    if is_batch and optimizer is not None and module.momentum is None:
        raise MPSUnsupportedError(f"{where}: the module's momentum is None; give it one, or leave out the optimizer")
    common |= {
        "epsilon": module.eps,
        "affine": module.affine,
        "optimizer": optimizer if module.affine or is_batch else None,
    }
    if is_batch:
        momentum = module.momentum or 0
        return layers.BatchNormalization(module.num_features, momentum=momentum, unbiased_variance=True, **common)
    if is_module(module, "GroupNorm"):
        return layers.GroupNormalization(module.num_channels, groups=module.num_groups, **common)
    return layers.InstanceNormalization(module.num_features, **common)


def _is_frozen(where: str, module: Any) -> bool:
    flags = {name: parameter.requires_grad for name, parameter in module.named_parameters()}
    if any(flags.values()) and not all(flags.values()):
        frozen = next(name for name, is_trained in flags.items() if not is_trained)
        raise MPSUnsupportedError(
            f"{where}: the module's {frozen} has requires_grad False and another parameter has True; "
            "a layer trains all its arrays or none, so give them one value"
        )
    return bool(flags) and not any(flags.values())


def layer_of(
    module: Any,
    *,
    source_shape: Sequence[int] | None = None,
    optimizer: MPSNNOptimizer | None = None,
    label: str | None = None,
) -> Any:
    """Return the layer from pympsnn.layers that has a module's settings, its padding and a copy of its values.

    For a Linear after a flatten, `source_shape` is the flattened image's (height, width, channels). A module whose
    parameters have requires_grad False gives a frozen layer, even if an optimizer is passed.
    """
    where = "pytorch.layer_of"
    if is_module(module, "GRU", "GRUCell"):
        raise no_gru(where)
    if source_shape is not None and not is_module(module, "Linear"):
        raise wrong_type(where, "module", module, "a Linear, since source_shape is given")
    if optimizer is not None and is_module(module, "Module") and _is_frozen(where, module):
        optimizer = None
    if is_module(module, "BatchNorm1d", "BatchNorm2d", "InstanceNorm2d", "GroupNorm"):
        layer = _normalization(where, module, optimizer, label=label)
    elif is_module(module, "Conv2d", "ConvTranspose2d", "Linear"):
        # The random weights are replaced below. With a seed, they leave the shared generator untouched.
        common: dict[str, Any] = {"biases": module.bias is not None, "optimizer": optimizer, "label": label, "seed": 0}
        if is_module(module, "Linear"):
            outputs, *inputs = _layouts.linear_from_torch(module.weight, source_shape).shape
            layer = layers.FullyConnected(inputs if inputs[1:] else inputs[0], outputs, **common)
        else:
            layer = _convolution(module, **common)
    else:
        raise wrong_type(where, "module", module, _SUPPORTED)
    # Under a parametrization such as weight_norm, the attributes have the real weights and state_dict() does not.
    found = {key: value for key in _TORCH_NAMES.values() if (value := getattr(module, key, None)) is not None}
    layer.assign(**_arrays_for(where, "", layer, state_dict(layer) | found))
    return layer
