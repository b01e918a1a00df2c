"""A matrix of weights for the matrix kernels, together with its optimizer."""

import weakref
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from .._core.matrix import MPSMatrix, MPSMatrixDescriptor
from .._ffi.arguments import boolean, instance
from .._metal.commands import MTLCommandBuffer
from .._metal.device import MTLDevice
from ..checkpoint._accessors import Accessor, matrix_accessor
from ..enums import MTLCommandBufferStatus
from ..errors import MPSStateError, MPSValueError
from ..optimizer_base import MPSNNOptimizer
from ._base import Floats, Layer, as_floats
from ._optimizer import LayerOptimizer, Tensors


def _is_open(step: "weakref.ref[MTLCommandBuffer]") -> bool:
    commands = step()
    return (
        commands is not None and not commands._is_discarded and commands.status == MTLCommandBufferStatus.NOT_ENQUEUED
    )


class _Changes:
    """What Matrix.version is made of."""

    def __init__(self) -> None:
        self.count = 0
        self.is_lent = False  # whether someone may write the matrix unnoticed
        self.steps: list[weakref.ref[MTLCommandBuffer]] = []  # those that may be uncommitted


class Matrix(Layer):
    """Holds one array, `weights`. Pass matrix() to your kernels, compute its gradient, and then call update()."""

    __getattr__: ClassVar[None]  # type: ignore[assignment, misc]
    _not_copied = ("_values", "_matrices", "_layer_optimizer", "_changes")

    def __init__(
        self, weights: ArrayLike, *, optimizer: MPSNNOptimizer | None = None, label: str | None = None
    ) -> None:
        """`weights` has two axes, or one axis for a matrix of one row."""
        where = type(self).__name__
        self._set_optimizer_and_label(optimizer, label)
        values = as_floats(where, "weights", weights)
        if values.ndim not in (1, 2) or not values.size:
            raise MPSValueError(
                f"{where}: weights has shape {values.shape}; it must have 1 or 2 axes, and not be empty"
            )
        self._shapes = {"weights": values.shape}
        self._allocate({"weights": values})

    def _allocate(self, arrays: dict[str, Floats]) -> None:
        self._changes = _Changes()
        self._write(arrays)
        if self._optimizer:
            (like,) = self._trained_tensors()
            device, descriptor = like.device, MPSMatrixDescriptor(like.rows, like.columns)
            self._layer_optimizer = LayerOptimizer(self._optimizer, lambda: [MPSMatrix(device, descriptor)])

    def _write(self, arrays: dict[str, Floats]) -> None:
        # The new values get new memory, so there is no need to wait for encoded work.
        for values in arrays.values():
            rows = values.reshape(-1, values.shape[-1])
            if self._optimizer:
                self._matrices = {self._optimizer.device: MPSMatrix.from_numpy(self._optimizer.device, rows)}
            else:
                self._values, self._matrices = rows, {}
            self._changes.count += 1
            self._changes.is_lent = False

    def _read(self, name: str) -> Floats:
        rows: Floats = self._trained_tensors()[0].numpy() if self._optimizer else self._values.copy()
        return rows.reshape(self._shapes[name])

    def _trained_tensors(self) -> list[MPSMatrix]:
        return [*self._matrices.values()]

    def _accessors_of(self, moments: Any) -> dict[str, Accessor]:
        return {"weights": matrix_accessor(moments[0], self._shapes["weights"])}

    def _descend(self, commands: MTLCommandBuffer, gradients: Tensors) -> None:
        changes = self._changes
        if isinstance(commands, MTLCommandBuffer):  # the optimizer refuses anything else
            changes.steps = [*filter(_is_open, changes.steps), weakref.ref(commands._root)]
            changes.count += 1
        super()._descend(commands, gradients)

    @property
    def version(self) -> int | None:
        """A number that stays the same for as long as the weights do, so that you can keep what you derive from them.

        Read it before the weights. It is None while a step is uncommitted, and from a call of matrix() without
        `read_only` until the next assign().
        """
        changes = self._changes
        count = changes.count  # first, as another thread may be adding a step
        return None if changes.is_lent or any(map(_is_open, changes.steps)) else count

    def matrix(self, device: MTLDevice, *, read_only: bool = False) -> MPSMatrix:
        """Return the current weights on a device. Ask at each encode, because assign() makes a new matrix.

        With `read_only`, you promise not to write the matrix, and `version` stays known.
        """
        where = f"{type(self).__name__}.matrix"
        if not boolean(where, "read_only", read_only):
            self._changes.is_lent = True
        if instance(where, "device", device, MTLDevice) not in self._matrices:
            if self._optimizer:
                raise MPSValueError(
                    f"{where}: device is {device.name}; it must be the optimizer's, {self._optimizer.device.name}"
                )
            self._matrices[device] = MPSMatrix.from_numpy(device, self._values)
        return self._matrices[device]

    def update(self, command_buffer: MTLCommandBuffer, gradient: MPSMatrix) -> None:
        """Encode one optimizer step. The gradient has the size of matrix()."""
        where = f"{type(self).__name__}.update"
        if not self._optimizer:
            raise MPSStateError(f"{where}: {self!r} has no optimizer; give it one when you make it")
        given, (rows, columns) = instance(where, "gradient", gradient, MPSMatrix), (1, *self._shapes["weights"])[-2:]
        if given.rows != rows or given.columns != columns:
            raise MPSValueError(f"{where}: gradient is {given.rows} x {given.columns}; it must be {rows} x {columns}")
        self._descend(command_buffer, [gradient])
