"""The optimizers' descriptor and base class, which picks the overload of encode() that a call means."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self, overload

from ._core.batches import handles_of
from ._core.kernel import MPSKernel
from ._core.matrix import MPSMatrix
from ._core.state import MPSState
from ._ffi.arguments import bind, instance, real, with_explicit_zeros
from ._ffi.library import exception_of, ffi, lib
from ._ffi.members import Descriptor, Field
from ._ffi.object import NativeObject, Property, classes, commands_handle, device_handle
from ._ffi.signatures import any_overload_by_position
from ._metal.device import device_named
from ._nn.normalization import MPSCNNBatchNormalizationState
from .enums import MPSNNRegularizationType
from .errors import MPSTypeError, MPSValueError

DEFAULT_LEARNING_RATE = 0.001
_MOMENT_FIELDS = ("momentum", "velocity", "maximum_velocity")  # of mpsnn_moments
# A training loop makes the same few calls again and again. The key is their keywords and their arguments' classes.
_calls: "dict[tuple[object, ...], _Call]" = {}
_MAX_CALLS = 256


class MPSNNOptimizerDescriptor(Descriptor):
    """The settings of every optimizer. A gradient is clipped, then rescaled, then regularized."""

    learning_rate = Field(float, "The step size.")
    gradient_rescale = Field(float, "The factor by which the gradient is multiplied.")
    apply_gradient_clipping = Field(bool, "Whether each element of the gradient is clipped.")
    gradient_clip_max = Field(float, "The upper bound for clipping.")
    gradient_clip_min = Field(float, "The lower bound for clipping.")
    regularization_scale = Field(float, "The gradient gains this times w (L2), or this times sign(w) (L1).")
    regularization_type = Field(MPSNNRegularizationType, "None, L1 or L2.")

    @overload
    def __init__(
        self,
        learning_rate: float = DEFAULT_LEARNING_RATE,
        gradient_rescale: float = 1.0,
        regularization_type: MPSNNRegularizationType = MPSNNRegularizationType.NONE,
        regularization_scale: float = 0.0,
        *,
        apply_gradient_clipping: bool = False,
        gradient_clip_max: float = 1.0,
        gradient_clip_min: float = -1.0,
    ) -> None: ...
    @overload
    def __init__(
        self,
        learning_rate: float,
        gradient_rescale: float,
        apply_gradient_clipping: bool,
        gradient_clip_max: float,
        gradient_clip_min: float,
        regularization_type: MPSNNRegularizationType,
        regularization_scale: float,
    ) -> None: ...
    @any_overload_by_position  # type: ignore[misc]
    def __init__(
        self,
        learning_rate: float = DEFAULT_LEARNING_RATE,
        gradient_rescale: float = 1.0,
        regularization_type: MPSNNRegularizationType = MPSNNRegularizationType.NONE,
        regularization_scale: float = 0.0,
        *,
        apply_gradient_clipping: bool = False,
        gradient_clip_max: float = 1.0,
        gradient_clip_min: float = -1.0,
    ) -> None:
        """Mirrors ``initWithLearningRate:gradientRescale:regularizationType:regularizationScale:`` and the rest."""
        self._assign(
            learning_rate=learning_rate,
            gradient_rescale=gradient_rescale,
            apply_gradient_clipping=apply_gradient_clipping,
            gradient_clip_max=gradient_clip_max,
            gradient_clip_min=gradient_clip_min,
            regularization_scale=regularization_scale,
            regularization_type=regularization_type,
        )


def _operands(first: type, second: type, keywords: tuple[str, ...]) -> tuple[str, dict[str, str]]:
    """Identify the overload. Returns the suffix of its moments' keywords, and its other operands' classes."""
    if issubclass(first, MPSCNNBatchNormalizationState) or any(name.startswith("batch_") for name in keywords):
        pair = ("batch_normalization_gradient_state", "batch_normalization_source_state")
        has_two = issubclass(second, MPSCNNBatchNormalizationState) or any(name in pair for name in keywords)
        states = dict.fromkeys(pair if has_two else ["batch_normalization_state"], "MPSCNNBatchNormalizationState")
        return "vectors", states | {"result_state": "MPSCNNNormalizationGammaAndBetaState"}
    if issubclass(first, MPSState) or any(name.endswith("_state") for name in keywords):
        weights = dict.fromkeys(("convolution_source_state", "result_state"), "MPSCNNConvolutionWeightsAndBiasesState")
        return "vectors", {"convolution_gradient_state": "MPSCNNConvolutionGradientState"} | weights
    is_matrix = issubclass(first, MPSMatrix) or any(name.endswith("_matrix") for name in keywords)
    suffix, kind = ("matrix", "MPSMatrix") if is_matrix else ("vector", "MPSVector")
    return suffix, {f"{stem}_{suffix}": kind for stem in ("input_gradient", "input_values", "result_values")}


class _Call(NamedTuple):
    """Where encode() finds its operands among a call's positional and keyword arguments."""

    gradient: int
    values: int
    result: int
    moments: list[tuple[int, int]]  # the place of each that is given, and its field in mpsnn_moments
    takes_pairs: bool  # whether each moment is a list: [weights, biases] or [gamma, beta]


def _checked_call(kind: type["MPSNNOptimizer"], args: Sequence[object], kwargs: dict[str, Any]) -> _Call:
    """Find the overload that a call means, and raise if an argument does not fit it."""
    where = f"{kind.__name__}.encode"
    keywords = tuple(name for name, value in kwargs.items() if value is not None)
    first, second = (*map(type, args), object, object)[:2]
    suffix, kinds = _operands(first, second, keywords)
    *inputs, last = kinds
    fields = {f"{stem}_{suffix}": _MOMENT_FIELDS.index(field) for stem, field in kind._moments.items()}
    order = [*inputs, *fields, last]
    if len(args) == len(order) - 1 and last not in keywords:  # the optional moment is omitted
        order[-2], order[-1] = order[-1], order[-2]
    given = bind(where, args, order, kwargs)
    place = [*order[: len(args)], *kwargs].index
    moments = [name for name in fields if given[name] is not None]
    for name in moments:
        if suffix != "vectors":
            instance(where, name, given[name], classes[kinds[last]])
        elif not 1 <= (count := len(handles_of(where, name, given[name], "MPSVector"))) <= 2:
            raise MPSValueError(f"{where}: {name} has {count} vectors; it must be [weights] or [weights, biases]")
    operands = inputs[0], inputs[-1], last
    for name in operands:
        instance(where, name, given[name], classes[kinds[name]])
    gradient, values, result = map(place, operands)
    return _Call(gradient, values, result, [(place(name), fields[name]) for name in moments], suffix == "vectors")


# Pickles name this function and the optimizer classes by their modules, so neither may move.
def _unpickle(kind: type["MPSNNOptimizer"], archive: bytes, device_name: str) -> "MPSNNOptimizer":
    return kind.unarchive(archive, device_named(device_name))


class MPSNNOptimizer(MPSKernel):
    """The base of the optimizers, which update float32 values. Each encode uses the settings at that time."""

    _own_settings: ClassVar[tuple[str, ...]]
    # For each moment, in Apple's order: its keyword without the _vector or _matrix, and its field in mpsnn_moments.
    _moments: ClassVar[dict[str, str]]
    _repr_names = ("learning_rate",)
    _takes_attributes = False  # `optimizer.lr = …` must not be ignored
    __init__ = NativeObject.__init__

    learning_rate = Property(float, "The step size. set_learning_rate() also sets it.", writable=True)
    gradient_rescale = Property(float, "The factor by which the gradient is multiplied.")
    apply_gradient_clipping = Property(bool, "Whether each element of the gradient is clipped.", writable=True)
    gradient_clip_max = Property(float, "The upper bound for clipping.")
    gradient_clip_min = Property(float, "The lower bound for clipping.")
    regularization_scale = Property(float, "The gradient gains this times w (L2), or this times sign(w) (L1).")
    regularization_type = Property(MPSNNRegularizationType, "None, L1 or L2.")

    def set_learning_rate(self, new_learning_rate: float) -> None:
        """Set the learning rate for later encodes. Mirrors ``setLearningRate:``."""
        self.learning_rate = real(f"{self._name}.set_learning_rate", "new_learning_rate", new_learning_rate)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.copy()

    def __reduce__(self) -> Any:
        return _unpickle, (type(self), self.archive(), self.device.name)

    def _make(self, device: object, learning_rate: object, descriptor: object, **own: object) -> None:
        where = self._name
        if descriptor is None:
            rate = DEFAULT_LEARNING_RATE if learning_rate is None else real(where, "learning_rate", learning_rate)
            descriptor = MPSNNOptimizerDescriptor(rate)
        elif learning_rate is not None:
            raise MPSTypeError(f"{where}: both learning_rate and optimizer_descriptor are given; give one")
        common = instance(where, "optimizer_descriptor", descriptor, MPSNNOptimizerDescriptor)._values
        self._create_from(device_handle(where, device), common | own)

    def _create_from(self, device: int, settings: dict[str, Any]) -> None:
        common = ("learning_rate", "gradient_rescale", "gradient_clip_max")
        settings = with_explicit_zeros(settings, *common, "epsilon", "decay", "beta1", "beta2")
        self._create(lib.mpsnn_optimizer_create, device, ffi.new("mpsnn_optimizer *", settings | {"kind": self._kind}))

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*MPSNNOptimizerDescriptor()._values, *self._own_settings)}

    def _encode(self, command_buffer: Any, args: Sequence[object], kwargs: dict[str, object]) -> None:
        given: Any = (*args, *kwargs.values()) if kwargs else args
        key = (type(self), type(command_buffer), *map(type, given), *kwargs)
        if (call := _calls.get(key)) is None:
            call = _checked_call(type(self), args, kwargs)
            commands_handle(f"{type(self).__name__}.encode", command_buffer)
            if len(_calls) == _MAX_CALLS:
                _calls.clear()
            _calls[key] = call
        gradient, values, result, places, takes_pairs = call
        moments: list[Any] = [(), (), ()]
        # The classes are known to fit. Only the entries of a list may not, and then the C library refuses them.
        try:
            for place, field in places:
                each = given[place]
                if not takes_pairs:
                    moments[field] = (each._handle,)
                elif len(each) == 1:
                    moments[field] = (each[0]._handle,)
                else:
                    weights, biases = each
                    moments[field] = weights._handle, biases._handle
            status = lib.mpsnn_optimizer_encode(
                self._handle,
                command_buffer._handle,
                given[gradient]._handle,
                given[values]._handle,
                (moments,),
                given[result]._handle,
            )
        except (AttributeError, TypeError, ValueError):
            _checked_call(type(self), args, kwargs)
            raise
        if status:
            error = exception_of(status)
            _checked_call(type(self), args, kwargs)
            raise error
