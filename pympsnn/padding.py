"""Padding policies, which decide a result's size and where the kernel's window starts."""

import abc

from ._abi import check, lib
from ._arguments import member, wrong_type
from .enums import MPSNNPaddingMethod
from .errors import MPSUnsupportedError

_PRESETS = {
    lib.MPSNN_PADDING_TENSORFLOW_SAME: "padding_for_tensorflow_average_pooling",
    lib.MPSNN_PADDING_TENSORFLOW_VALID_ONLY: "padding_for_tensorflow_average_pooling_valid_only",
}


class MPSNNPadding(abc.ABC):
    """A padding policy. docs/fidelity.md gives the sizes that each method leads to."""

    @abc.abstractmethod
    def padding_method(self) -> MPSNNPaddingMethod:
        """One size, one alignment and one place for an odd remainder. Mirrors ``paddingMethod``."""

    def label(self) -> str:
        """A description for people. Mirrors ``label``."""
        return type(self).__name__


class MPSNNDefaultPadding(MPSNNPadding):
    """The policies that MPS provides."""

    def __init__(self, method: MPSNNPaddingMethod | int) -> None:
        """Mirrors ``paddingWithMethod:``."""
        self._method = member("MPSNNDefaultPadding", "method", method, MPSNNPaddingMethod)
        check(lib.mpsnn_check_padding_method(self._method))

    @classmethod
    def _from_value(cls, value: int) -> "MPSNNDefaultPadding":
        padding = cls.__new__(cls)
        padding._method = MPSNNPaddingMethod(value)
        return padding

    @classmethod
    def padding_for_tensorflow_average_pooling(cls) -> "MPSNNDefaultPadding":
        """TensorFlow's SAME, with edge pixels repeated. Mirrors ``paddingForTensorflowAveragePooling``."""
        return cls._from_value(lib.MPSNN_PADDING_TENSORFLOW_SAME)

    @classmethod
    def padding_for_tensorflow_average_pooling_valid_only(cls) -> "MPSNNDefaultPadding":
        """TensorFlow's VALID, and PyTorch's padding=0. Mirrors ``paddingForTensorflowAveragePoolingValidOnly``."""
        return cls._from_value(lib.MPSNN_PADDING_TENSORFLOW_VALID_ONLY)

    def padding_method(self) -> MPSNNPaddingMethod:
        """Its method. A preset's has the CUSTOM bit. Mirrors ``paddingMethod``."""
        return self._method

    def label(self) -> str:
        """A description for people. Mirrors ``label``."""
        if self._method in _PRESETS:
            return _PRESETS[self._method]
        size = ("SIZE_VALID_ONLY", "SIZE_SAME", "SIZE_FULL")[self._method >> 4 & 3]
        align = ("ALIGN_CENTERED", "ALIGN_TOP_LEFT", "ALIGN_BOTTOM_RIGHT")[self._method & 3]
        corner = ("TOP_LEFT", "TOP_RIGHT", "BOTTOM_LEFT", "BOTTOM_RIGHT")[self._method >> 2 & 3]
        edges = " | EXCLUDE_EDGES" if self._method & MPSNNPaddingMethod.EXCLUDE_EDGES else ""
        return f"{size} | {align} | ADD_REMAINDER_TO_{corner}{edges}"

    def __repr__(self) -> str:
        return f"<MPSNNDefaultPadding {self.label()}>"


def padding_value(where: str, policy: object) -> int:
    """What the C library takes for a policy."""
    if not isinstance(policy, MPSNNPadding):
        raise wrong_type(where, "padding_policy", policy, "an MPSNNPadding, such as MPSNNDefaultPadding(method)")
    method = member(where, "the policy's padding_method", policy.padding_method(), MPSNNPaddingMethod)
    if method & MPSNNPaddingMethod.CUSTOM and not isinstance(policy, MPSNNDefaultPadding):
        raise MPSUnsupportedError(f"{where}: padding_policy has the CUSTOM bit; use a plain method or a preset")
    return method
