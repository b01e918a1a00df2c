"""The descriptor and the labels of a loss."""

import functools
import math
from typing import Any, Self, overload

import numpy as np

from .._core.arrays import array_type
from .._core.batches import MPSImageBatch, MPSStateBatch
from .._core.dlpack import import_batch
from .._core.image import CHANNELS_LAST, MPSImage, Size
from .._core.state import MPSState
from .._ffi.arguments import Array, Bytes, array, bind, float_bytes, instance, integers
from .._ffi.library import check, exception_of, ffi, lib
from .._ffi.members import Descriptor, Field
from .._ffi.object import device_handle, get_object, handle_of, optional_handle, reference_to
from .._metal.device import MTLDevice
from ..enums import MPSCNNLossType, MPSCNNReductionType, MPSDataLayout
from ..errors import MPSTypeError, MPSValueError
from ..structs import MTLSize

_TYPE_SPECIFIC_DEFAULTS = {"label_smoothing": 0.0, "number_of_classes": 1, "epsilon": 1e-7, "delta": 1.0}
_BATCH_SHAPES = {2: "(batch, classes)", 4: "(batch, height, width, channels)"}
_FLOAT32, _FLOATS = np.dtype(np.float32), ffi.typeof("float[]")


class MPSCNNLossDescriptor(Descriptor):
    """Describes a loss function.

    `label_smoothing`, `number_of_classes`, `epsilon` and `delta` each apply to only some loss types, and setting one
    for another type raises. Changing `loss_type` resets all four.
    """

    _given: frozenset[str] = frozenset()

    loss_type = Field(MPSCNNLossType, "The loss function. Changing it resets the type-specific settings.")
    reduction_type = Field(MPSCNNReductionType, "How each image's losses are reduced. The gradient ignores this.")
    reduce_across_batch = Field(bool, "Whether the first image gets the whole batch's loss, and the others 0.")
    weight = Field(float, "A factor that multiplies each element's loss and the gradient.")
    label_smoothing = Field(float, "The label smoothing of a softmax or sigmoid cross-entropy.")
    number_of_classes = Field(int, "The class count for softmax label smoothing, which requires it.")
    epsilon = Field(float, "What the log loss adds inside its logarithms.")
    delta = Field(float, "The error at which the Huber loss becomes linear.")

    def __init__(self, type: MPSCNNLossType, reduction_type: MPSCNNReductionType) -> None:
        """Mirrors ``cnnLossDescriptorWithType:reductionType:``."""
        self._assign(loss_type=type, reduction_type=reduction_type, reduce_across_batch=False, weight=1)

    def _assign(self, **values: object) -> None:
        before = self._given
        if "loss_type" in values and values["loss_type"] != self._values.get("loss_type"):
            self._given, values = frozenset(), values | _TYPE_SPECIFIC_DEFAULTS
        else:
            self._given |= values.keys() & _TYPE_SPECIFIC_DEFAULTS.keys()
        try:
            super()._assign(**values)
        except BaseException:
            self._given = before
            raise

    def _struct(self) -> Any:
        settings = {name: self._values[name] for name in (*_TYPE_SPECIFIC_DEFAULTS, "weight", "reduce_across_batch")}
        given = sum(getattr(lib, f"MPSNN_GIVEN_{name.upper()}") for name in self._given)
        return ffi.new(
            "mpsnn_loss *", settings | {"type": self.loss_type, "reduction": self.reduction_type, "given": given}
        )

    def _check(self) -> None:
        check(lib.mpsnn_check_loss(self._struct()))


def _c_size(where: str, name: str, size: object) -> Any:
    return ffi.NULL if size is None else ffi.new("mpsnn_size *", integers(where, name, size, MTLSize))


def _c_data(size: tuple[int, ...], layout: int, values: Any) -> Any:
    """Return an mpsnn_loss_data that points to a C array, which the caller must keep alive."""
    return ffi.new("mpsnn_loss_data *", (size, layout, values, len(values)))


class MPSCNNLossDataDescriptor(Descriptor):
    """A copy of one image's float32 labels, or of their weights."""

    layout = Field(MPSDataLayout, "Whether channels come last or first.", writable=False)
    size = Field(MTLSize, "Width, height and channels.", writable=False)
    bytes_per_row = Field(int, "The stride between rows. By default the rows are dense.")
    bytes_per_image = Field(int, "The stride between the planes of a layout with its channels first.")

    def __init__(self, data: Bytes, layout: MPSDataLayout = CHANNELS_LAST, size: Size | None = None) -> None:
        """`data` must match `size` exactly, unless you go on to set larger strides.

        Mirrors ``cnnLossDataDescriptorWithData:layout:size:``.
        """
        where = "MPSCNNLossDataDescriptor"
        self._data = float_bytes(where, "data", data)
        self._assign(layout=layout, size=MTLSize(*integers(where, "size", size, MTLSize)))
        values = ffi.from_buffer("float[]", self._data)
        fitting = values[0 : min(len(values), math.prod(self.size))]
        check(lib.mpsnn_check_loss_data(_c_data(self.size, self.layout, fitting)))
        row = 4 * self.size.width * (self.size.depth if self.layout == CHANNELS_LAST else 1)
        self._dense = (row, row * self.size.height)
        self._assign(bytes_per_row=row, bytes_per_image=row * self.size.height)


def _data_of(where: str, name: str, descriptor: object) -> tuple[Any, Any]:
    """Return an mpsnn_loss_data of dense values, and the array that owns them."""
    data = instance(where, name, descriptor, MPSCNNLossDataDescriptor)
    values, row, plane = ffi.from_buffer("float[]", data._data), data.bytes_per_row, data.bytes_per_image
    width, height, depth = data.size
    planes, columns = (1, width * depth) if data.layout == CHANNELS_LAST else (depth, width)
    if (row, plane) != data._dense:
        rows_end = (height - 1) * row + 4 * columns
        overlaps = (height > 1 and row < 4 * columns) or (planes > 1 and plane < rows_end)
        if overlaps or (planes - 1) * plane + rows_end > 4 * len(values):
            raise MPSValueError(
                f"{where}: {name} has bytes_per_row and bytes_per_image {(row, plane)}; "
                f"they must be at least {data._dense}, and stay within its {4 * len(values)} bytes"
            )
        strides = (plane if planes > 1 else 0, row if height > 1 else 0, 4)
        packed = np.ndarray((planes, height, columns), np.float32, ffi.buffer(values), strides=strides).copy()
        values = ffi.from_buffer("float[]", packed)
    return _c_data(data.size, data.layout, values), values


class MPSCNNLossLabels(MPSState):
    """The target for one image, and the image into which a loss node writes that image's loss.

    Labels are dense values, such as a one-hot vector, and never a class index. Read the loss with loss_image().
    """

    @overload
    def __init__(self, device: MTLDevice, labels_descriptor: MPSCNNLossDataDescriptor) -> None: ...
    @overload
    def __init__(
        self,
        device: MTLDevice,
        loss_image_size: Size,
        labels_descriptor: MPSCNNLossDataDescriptor,
        weights_descriptor: MPSCNNLossDataDescriptor | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self, device: MTLDevice, loss_image_size: Size, labels_image: MPSImage, weights_image: MPSImage | None = None
    ) -> None: ...
    def __init__(self, device: MTLDevice, *args: object, **kwargs: object) -> None:
        """Create labels from descriptors, which are copied, or from images, which are read when the loss runs.

        The loss image is 1 x 1 x 1 by default. A loss does not lower the read count of a temporary image here.
        Mirrors ``initWithDevice:labelsDescriptor:`` and the two overloads with ``lossImageSize:``.
        """
        where, owner = self._name, device_handle(self._name, device)
        if args and isinstance(args[0], MPSCNNLossDataDescriptor | MPSImage):
            args = (kwargs.pop("loss_image_size", None), *args)
        has_images = kwargs.get("labels_image") is not None or any(isinstance(each, MPSImage) for each in args)
        names = ("labels_image", "weights_image") if has_images else ("labels_descriptor", "weights_descriptor")
        size, labels, weights = bind(where, args, ("loss_image_size", *names), kwargs).values()
        size = _c_size(where, "loss_image_size", size)
        if has_images:
            images = (
                handle_of(where, "labels_image", labels, "MPSImage"),
                optional_handle(where, "weights_image", weights, "MPSImage"),
            )
            self._create(lib.mpsnn_labels_wrap, owner, size, *images)
            return
        data, _values = _data_of(where, "labels_descriptor", labels)
        factors, _factors = (ffi.NULL, None) if weights is None else _data_of(where, "weights_descriptor", weights)
        self._create(lambda out: int(lib.mpsnn_labels_create(owner, size, data, factors, out, 1)))

    def loss_image(self) -> MPSImage:
        """Return the float32 image into which the loss is written. Mirrors ``lossImage``."""
        image: MPSImage = get_object(self._handle, lib.MPSNN_PROPERTY_LOSS_IMAGE)
        return image

    def labels_image(self) -> MPSImage:
        """Return the labels as an image. Mirrors ``labelsImage``."""
        image: MPSImage = get_object(self._handle, lib.MPSNN_PROPERTY_LABELS_IMAGE)
        return image

    def weights_image(self) -> MPSImage | None:
        """Return the per-element weights as an image, or None. Mirrors ``weightsImage``."""
        image: MPSImage | None = get_object(self._handle, lib.MPSNN_PROPERTY_WEIGHTS_IMAGE)
        return image


@functools.lru_cache(256)
def _dense_form(shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, int] | None:
    """Return the size and the layout of float32 labels that have no gaps."""
    if len(shape) == 2:
        shape, strides = (shape[0], 1, 1, shape[1]), (strides[0], 0, 0, strides[1])
    kind, _ = array_type(shape, strides, dtype)
    return (ffi.new("mpsnn_size *", kind.shape.size)[0], kind.layout) if kind and dtype == np.float32 else None


def _batch_data(where: str, name: str, values: Any) -> tuple[Any, int]:
    """Return what cffi makes an mpsnn_loss_data of, which keeps the values alive, and the number of images."""
    form = (
        type(values) is np.ndarray and values.flags.aligned and _dense_form(values.shape, values.strides, values.dtype)
    )
    if not form:
        if name == "labels" and isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iu":
            raise MPSTypeError(
                f"{where}: labels holds {len(values)} integers; it must hold a float32 row for each image, "
                'as np.eye(classes, dtype="f")[labels] does'
            )
        return _batch_data(where, name, array(where, name, values, _BATCH_SHAPES, [_FLOAT32]))
    size, layout = form
    memory = ffi.from_buffer(_FLOATS, values.transpose(0, 3, 1, 2) if layout else values)
    return [(size, layout, memory, len(memory))], len(values)


class MPSCNNLossLabelsBatch(MPSStateBatch[MPSCNNLossLabels]):
    """The labels of a batch of images. Mirrors ``MPSCNNLossLabelsBatch``."""

    _element = "MPSCNNLossLabels"
    _has_scalar_losses = False  # if that is known

    @classmethod
    def from_numpy(
        cls, device: MTLDevice, labels: Array, weights: Array | None = None, *, loss_image_size: Size | None = None
    ) -> Self:
        """Create labels from float32 (batch, classes) or (batch, height, width, channels). `weights` must match."""
        where = "MPSCNNLossLabelsBatch.from_numpy"
        data, count = _batch_data(where, "labels", labels)
        factors = ffi.NULL if weights is None else _batch_data(where, "weights", weights)[0]
        size = ffi.NULL if loss_image_size is None else _c_size(where, "loss_image_size", loss_image_size)
        owner, reference = device_handle(where, device), reference_to(0)
        if status := lib.mpsnn_labels_batch_create(owner, size, data, factors, count, reference):
            raise exception_of(status)
        batch = cls._of(reference, count)
        batch._has_scalar_losses = loss_image_size is None
        return batch

    @classmethod
    def from_dlpack(
        cls,
        device: MTLDevice,
        labels: object,
        weights: object = None,
        *,
        loss_image_size: Size | None = None,
        copy: bool | None = None,
    ) -> Self:
        """Like from_numpy(), for any DLPack tensors. It shares their memory if the layout allows."""
        name = "MPSCNNLossLabelsBatch"

        def images_of(argument: str, tensor: object) -> MPSImageBatch:
            return import_batch(MPSImageBatch._owning, name, argument, lib.MPSNN_DLPACK_TO_LABELS, device, tensor, copy)

        images = images_of("labels", labels)
        factors = None if weights is None else images_of("weights", weights)
        if factors is not None and factors.shape != images.shape:
            raise MPSValueError(f"{name}.from_dlpack: weights has shape {factors.shape}; it must be {images.shape}")
        size = _c_size(f"{name}.from_dlpack", "loss_image_size", loss_image_size)
        batch = cls._owning(ffi.new("mpsnn_handle[]", len(images)))
        for i, image in enumerate(images._handles):
            factor = 0 if factors is None else factors._handles[i]
            check(lib.mpsnn_labels_wrap(device._handle, size, image, factor, batch._handles + i))
        return batch

    def loss_images(self) -> MPSImageBatch:
        """Return the images that receive each sample's loss. Call numpy() on the result to read the losses."""
        if self._batch:
            reference = reference_to(0)
            check(lib.mpsnn_get_object(self._batch, lib.MPSNN_PROPERTY_LOSS_IMAGE, reference))
            losses = MPSImageBatch._of(reference, self._count)
            losses._form = self._has_scalar_losses and ((self._count, 1, 1, 1), _FLOAT32)
            return losses
        images = ffi.new("mpsnn_handle[]", len(self))
        check(lib.mpsnn_get_object_of_each(self._handles, len(self), lib.MPSNN_PROPERTY_LOSS_IMAGE, images))
        return MPSImageBatch._owning(images)
