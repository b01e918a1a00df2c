"""Gradient descent, RMSProp and Adam.

Each encodes on vectors, on matrices, or on the states of a convolution or a batch normalization. The result may be the
values themselves. You own the moments, which start as zeros; for states they are [weights, biases] or [gamma, beta].
"""

from collections.abc import Sequence
from typing import ClassVar, overload

from ._core.matrix import MPSMatrix, MPSVector
from ._ffi.arguments import boolean, integer, real
from ._ffi.object import Property
from ._metal.commands import MTLCommandBuffer
from ._metal.device import MTLDevice
from ._nn.convolution import MPSCNNConvolutionGradientState as GradientState
from ._nn.convolution import MPSCNNConvolutionWeightsAndBiasesState as WeightsState
from ._nn.normalization import MPSCNNBatchNormalizationState as BatchState
from ._nn.normalization import MPSCNNNormalizationGammaAndBetaState as GammaAndBetaState
from .optimizer_base import MPSNNOptimizer, MPSNNOptimizerDescriptor


class MPSNNOptimizerStochasticGradientDescent(MPSNNOptimizer):
    """`w -= rate * g`. With a momentum, `m = scale * m + rate * g` and `w -= m`, or Nesterov's rule."""

    _own_settings = ("momentum_scale", "use_nesterov_momentum")
    _moments: ClassVar = {"input_momentum": "momentum"}

    momentum_scale = Property(float, "How much of the momentum each step keeps.")
    use_nesterov_momentum = Property(bool, "Whether the momentum looks ahead.")

    def __init__(
        self,
        device: MTLDevice,
        learning_rate: float | None = None,
        *,
        momentum_scale: float = 0.0,
        use_nesterov_momentum: bool = False,
        use_nestrov_momentum: bool = False,
        optimizer_descriptor: MPSNNOptimizerDescriptor | None = None,
    ) -> None:
        """Mirrors ``initWithDevice:learningRate:`` and the forms with a momentum and a descriptor."""
        is_nesterov = boolean(self._name, "use_nesterov_momentum", use_nesterov_momentum)
        is_nesterov |= boolean(self._name, "use_nestrov_momentum", use_nestrov_momentum)
        scale = real(self._name, "momentum_scale", momentum_scale)
        self._make(
            device,
            learning_rate,
            optimizer_descriptor,
            momentum_scale=scale,
            use_nesterov_momentum=is_nesterov,
        )

    @property
    def use_nestrov_momentum(self) -> bool:
        """Apple's first spelling of use_nesterov_momentum. Mirrors ``useNestrovMomentum``."""
        return self.use_nesterov_momentum

    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        input_gradient_vector: MPSVector,
        input_values_vector: MPSVector,
        input_momentum_vector: MPSVector | None = None,
        result_values_vector: MPSVector = ...,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        input_gradient_matrix: MPSMatrix,
        input_values_matrix: MPSMatrix,
        input_momentum_matrix: MPSMatrix | None = None,
        result_values_matrix: MPSMatrix = ...,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        convolution_gradient_state: GradientState,
        convolution_source_state: WeightsState,
        input_momentum_vectors: Sequence[MPSVector] | None = None,
        result_state: WeightsState = ...,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        batch_normalization_state: BatchState,
        input_momentum_vectors: Sequence[MPSVector] | None = None,
        result_state: GammaAndBetaState = ...,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        batch_normalization_gradient_state: BatchState,
        batch_normalization_source_state: BatchState,
        input_momentum_vectors: Sequence[MPSVector] | None = None,
        result_state: GammaAndBetaState = ...,
    ) -> None: ...
    def encode(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> None:
        """Encode one step.

        Mirrors ``encodeToCommandBuffer:inputGradientVector:inputValuesVector:inputMomentumVector:resultValuesVector:``
        and its forms for matrices and states.
        """
        self._encode(command_buffer, args, kwargs)


class MPSNNOptimizerRMSProp(MPSNNOptimizer):
    """`s = decay * s + (1 - decay) * g**2`, then `w -= rate * g / (sqrt(s) + epsilon)`."""

    _own_settings = ("decay", "epsilon")
    _moments: ClassVar = {"input_sum_of_squares": "velocity"}

    decay = Property(float, "How much of the sum of squares each step keeps.")
    epsilon = Property(float, "What keeps the divisor above 0.")

    def __init__(
        self,
        device: MTLDevice,
        learning_rate: float | None = None,
        *,
        decay: float = 0.9,
        epsilon: float = 1e-8,
        optimizer_descriptor: MPSNNOptimizerDescriptor | None = None,
    ) -> None:
        """Mirrors ``initWithDevice:learningRate:`` and ``initWithDevice:decay:epsilon:optimizerDescriptor:``."""
        own = {"decay": real(self._name, "decay", decay), "epsilon": real(self._name, "epsilon", epsilon)}
        self._make(device, learning_rate, optimizer_descriptor, **own)

    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        input_gradient_vector: MPSVector,
        input_values_vector: MPSVector,
        input_sum_of_squares_vector: MPSVector,
        result_values_vector: MPSVector,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        input_gradient_matrix: MPSMatrix,
        input_values_matrix: MPSMatrix,
        input_sum_of_squares_matrix: MPSMatrix,
        result_values_matrix: MPSMatrix,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        convolution_gradient_state: GradientState,
        convolution_source_state: WeightsState,
        input_sum_of_squares_vectors: Sequence[MPSVector],
        result_state: WeightsState,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        batch_normalization_state: BatchState,
        input_sum_of_squares_vectors: Sequence[MPSVector],
        result_state: GammaAndBetaState,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        batch_normalization_gradient_state: BatchState,
        batch_normalization_source_state: BatchState,
        input_sum_of_squares_vectors: Sequence[MPSVector],
        result_state: GammaAndBetaState,
    ) -> None: ...
    def encode(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> None:
        """Encode one step.

        Mirrors ``encodeToCommandBuffer:inputGradientVector:…:inputSumOfSquaresVector:resultValuesVector:``
        and its forms for matrices and states.
        """
        self._encode(command_buffer, args, kwargs)


class MPSNNOptimizerAdam(MPSNNOptimizer):
    """Adam, or AMSGrad with a maximum velocity. Epsilon meets the uncorrected velocity, unlike PyTorch's."""

    _own_settings = ("beta1", "beta2", "epsilon", "time_step")
    _moments: ClassVar = {
        "input_momentum": "momentum",
        "input_velocity": "velocity",
        "maximum_velocity": "maximum_velocity",
    }

    beta1 = Property(float, "How much of the momentum each step keeps.")
    beta2 = Property(float, "How much of the velocity each step keeps.")
    epsilon = Property(float, "What keeps the divisor above 0.")
    time_step = Property(int, "How many encodes there have been, so each layer needs its own Adam.", writable=True)

    def __init__(
        self,
        device: MTLDevice,
        learning_rate: float | None = None,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        time_step: int = 0,
        optimizer_descriptor: MPSNNOptimizerDescriptor | None = None,
    ) -> None:
        """Mirrors ``initWithDevice:learningRate:`` and the form with betas and a descriptor."""
        where = self._name
        self._make(
            device,
            learning_rate,
            optimizer_descriptor,
            beta1=real(where, "beta1", beta1),
            beta2=real(where, "beta2", beta2),
            epsilon=real(where, "epsilon", epsilon),
            time_step=integer(where, "time_step", time_step),
        )

    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        input_gradient_vector: MPSVector,
        input_values_vector: MPSVector,
        input_momentum_vector: MPSVector,
        input_velocity_vector: MPSVector,
        maximum_velocity_vector: MPSVector | None = None,
        result_values_vector: MPSVector = ...,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        input_gradient_matrix: MPSMatrix,
        input_values_matrix: MPSMatrix,
        input_momentum_matrix: MPSMatrix,
        input_velocity_matrix: MPSMatrix,
        maximum_velocity_matrix: MPSMatrix | None = None,
        result_values_matrix: MPSMatrix = ...,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        convolution_gradient_state: GradientState,
        convolution_source_state: WeightsState,
        input_momentum_vectors: Sequence[MPSVector],
        input_velocity_vectors: Sequence[MPSVector],
        maximum_velocity_vectors: Sequence[MPSVector] | None = None,
        result_state: WeightsState = ...,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        batch_normalization_state: BatchState,
        input_momentum_vectors: Sequence[MPSVector],
        input_velocity_vectors: Sequence[MPSVector],
        maximum_velocity_vectors: Sequence[MPSVector] | None = None,
        result_state: GammaAndBetaState = ...,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        batch_normalization_gradient_state: BatchState,
        batch_normalization_source_state: BatchState,
        input_momentum_vectors: Sequence[MPSVector],
        input_velocity_vectors: Sequence[MPSVector],
        maximum_velocity_vectors: Sequence[MPSVector] | None = None,
        result_state: GammaAndBetaState = ...,
    ) -> None: ...
    def encode(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> None:
        """Encode one step, and add 1 to time_step.

        Mirrors ``encodeToCommandBuffer:inputGradientVector:…:inputVelocityVector:resultValuesVector:``
        and its forms for matrices, states and a maximum velocity.
        """
        self._encode(command_buffer, args, kwargs)
