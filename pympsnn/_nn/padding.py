"""Padding policies, which decide a result's size and where the kernel's window starts."""

import abc
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._core.image_descriptor import MPSImageDescriptor
from .._ffi.arguments import instance, member, wrong_type
from .._ffi.callbacks import Hook, overrides, route_callback
from .._ffi.library import check, lib
from .._ffi.object import NativeObject, Property, borrow, classes
from .._ffi.repr import UserProtocol
from ..enums import MPSImageEdgeMode, MPSNNPaddingMethod

if TYPE_CHECKING:
    from .._core.image import MPSImage
    from .._core.kernel import MPSKernel
    from .._core.state import MPSState

_PRESETS = {
    lib.MPSNN_PADDING_TENSORFLOW_SAME: "padding_for_tensorflow_average_pooling",
    lib.MPSNN_PADDING_TENSORFLOW_VALID_ONLY: "padding_for_tensorflow_average_pooling_valid_only",
}


class MPSNNPadding(UserProtocol, abc.ABC):
    """A padding policy. docs/fidelity.md gives the sizes that each method leads to."""

    @abc.abstractmethod
    def padding_method(self) -> MPSNNPaddingMethod:
        """One size, one alignment and one place for an odd remainder. Mirrors ``paddingMethod``."""

    def label(self) -> str:
        """A description for people. Mirrors ``label``."""
        return type(self).__name__

    def destination_image_descriptor(
        self,
        source_images: "Sequence[MPSImage]",
        source_states: "Sequence[MPSState] | None",
        for_kernel: "MPSKernel",
        suggested_descriptor: MPSImageDescriptor,
    ) -> MPSImageDescriptor:
        """Called in each encode if the method has the CUSTOM bit, with the size and offset that its other bits give.

        It may change the size and the format, and set the kernel's `offset` and `edge_mode`. Of the images, only
        the sizes can be read. Mirrors ``destinationImageDescriptorForSourceImages:…:suggestedDescriptor:``.
        """
        return suggested_descriptor

    def inverse(self) -> "MPSNNPadding | None":
        """A policy for the way back, if there is one. No graph asks for it. Mirrors ``inverse``."""
        return None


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

    def destination_image_descriptor(
        self,
        source_images: "Sequence[MPSImage]",
        source_states: "Sequence[MPSState] | None",
        for_kernel: "MPSKernel",
        suggested_descriptor: MPSImageDescriptor,
    ) -> MPSImageDescriptor:
        """Agrees with the suggestion. A preset also has the kernel repeat edge pixels.

        Mirrors ``destinationImageDescriptorForSourceImages:…:suggestedDescriptor:``.
        """
        if self._method in _PRESETS:
            kernel: Any = instance("MPSNNDefaultPadding", "for_kernel", for_kernel, classes["MPSCNNKernel"])
            kernel.edge_mode = MPSImageEdgeMode.CLAMP
        return suggested_descriptor

    def inverse(self) -> "MPSNNDefaultPadding | None":
        """The same with SIZE_VALID_ONLY and SIZE_FULL exchanged, or None for a preset. Mirrors ``inverse``."""
        if self._method & MPSNNPaddingMethod.CUSTOM:
            return None
        is_same = self._method & MPSNNPaddingMethod.SIZE_SAME
        return MPSNNDefaultPadding(self._method if is_same else self._method ^ MPSNNPaddingMethod.SIZE_FULL)

    def __repr__(self) -> str:
        return f"<MPSNNDefaultPadding {self.label()}>"


def padding_value(where: str, name: str, policy: object) -> int:
    """What the C library takes for a policy."""
    if not isinstance(policy, MPSNNPadding):
        raise wrong_type(where, name, policy, "an MPSNNPadding, such as MPSNNDefaultPadding(method)")
    return member(where, "the policy's padding_method", policy.padding_method(), MPSNNPaddingMethod)


class _CurrentEncode(threading.local):
    """What this thread's encode has for a policy, and the C library's callback does not pass on."""

    source_states: "Sequence[MPSState] | None" = None


class PaddingHook(Hook[MPSNNPadding]):
    def __init__(self, policy: MPSNNPadding) -> None:
        super().__init__(policy)
        self.current = _CurrentEncode()

    @staticmethod
    def is_needed(policy: MPSNNPadding) -> bool:
        """Whether it is custom. The presets have the bit too, but the C library knows them."""
        return bool(policy.padding_method() & MPSNNPaddingMethod.CUSTOM) and (
            policy.padding_method() not in _PRESETS
            or overrides(policy, MPSNNDefaultPadding, "destination_image_descriptor")
        )

    def _describe_destination(self, sources: Any, count: int, kernel: int, struct: Any) -> None:
        images, suggested = [borrow(image) for image in sources[0:count]], MPSImageDescriptor._from_struct(struct)
        answer = self.target.destination_image_descriptor(images, self.current.source_states, borrow(kernel), suggested)
        chosen = instance(self.where, "what destination_image_descriptor() returned", answer, MPSImageDescriptor)
        struct[0] = chosen._struct()[0]


route_callback("pympsnn_padding", "a padding policy", "_describe_destination")


class HasPadding(NativeObject):
    """A filter node or an image kernel."""

    _given_policy: MPSNNPadding | None = None
    _padding_value = Property(int, "The policy's method.", writable=True, id=lib.MPSNN_PROPERTY_PADDING)

    def _attach(self, handle: int) -> None:
        super()._attach(handle)
        self._padding_hook = PaddingHook.of(handle, lib.MPSNN_PROPERTY_PADDING_CONTEXT)

    def _get_policy(self) -> MPSNNPadding:
        if self._padding_hook:
            return self._padding_hook.target
        given = self._given_policy
        return MPSNNDefaultPadding._from_value(self._padding_value) if given is None else given

    def _set_policy(self, name: str, policy: MPSNNPadding) -> None:
        method = padding_value(self._name, name, policy)
        hook = PaddingHook(policy) if PaddingHook.is_needed(policy) else None
        if hook:
            check(lib.mpsnn_node_set_padding_callback(self._handle, method, lib.pympsnn_padding, hook.context))
        else:
            self._padding_value = method
        self._given_policy, self._padding_hook = policy, hook
