"""The states of dropout and arithmetic."""

import numpy as np

from .._core.batches import MPSStateBatch
from .._core.state import MPSNNBinaryGradientState, MPSNNGradientState
from .._ffi.arguments import Array
from .._ffi.library import check, ffi, lib, wait


class MPSCNNDropoutGradientState(MPSNNGradientState):
    """The dropout mask of one image."""

    def mask_data(self) -> Array:
        """Return a flat float32 copy of the mask, channels last, with 1 for each kept value.

        Axes along which the mask is shared are left out. Waits for the work that writes the mask. Mirrors ``maskData``.
        """
        wait(lib.mpsnn_wait_readable, [self._handle], 1)
        length = ffi.new("size_t *")
        check(lib.mpsnn_dropout_state_mask(self._handle, ffi.NULL, 0, length))
        mask = np.zeros(-(-length[0] // 4), np.float32)
        check(lib.mpsnn_dropout_state_mask(self._handle, ffi.from_buffer(mask), mask.nbytes, length))
        return mask


class MPSCNNArithmeticGradientState(MPSNNBinaryGradientState):
    """What an addition, a subtraction or a multiplication saves for its gradient kernels."""


class MPSCNNDropoutGradientStateBatch(MPSStateBatch[MPSCNNDropoutGradientState]):
    """A state for each image. Mirrors ``MPSCNNDropoutGradientStateBatch``."""

    _element = "MPSCNNDropoutGradientState"


class MPSCNNArithmeticGradientStateBatch(MPSStateBatch[MPSCNNArithmeticGradientState]):
    """A state for each image. Mirrors ``MPSCNNArithmeticGradientStateBatch``."""

    _element = "MPSCNNArithmeticGradientState"
