"""MPSCNNYOLOLossDescriptor."""

from typing import Any

from .._ffi.arguments import Bytes, float_bytes
from .._ffi.library import ffi
from .._ffi.members import Descriptor, Field
from ..enums import MPSCNNLossType, MPSCNNReductionType
from ..errors import MPSValueError
from .loss import MPSCNNLossDescriptor

_PARTS = ("xy", "wh", "confidence", "classes")
_DEFAULTS = {
    "reduce_across_batch": False,
    "rescore": True,
    "scale_xy": 10,
    "scale_wh": 10,
    "scale_no_object": 5,
    "scale_object": 100,
    "scale_class": 2,
    "min_iou_for_object_presence": 0.7,
    "max_iou_for_object_absence": 0.3,
}


class MPSCNNYOLOLossDescriptor(Descriptor):
    """The loss of a detector, whose anchors each have the channels x, y, width, height, confidence, then classes."""

    xy_loss_descriptor = Field(MPSCNNLossDescriptor, "The term for a box's centre.", mirrors="XYLossDescriptor")
    wh_loss_descriptor = Field(MPSCNNLossDescriptor, "The term for a box's size.", mirrors="WHLossDescriptor")
    confidence_loss_descriptor = Field(MPSCNNLossDescriptor, "The term for the confidence.")
    classes_loss_descriptor = Field(MPSCNNLossDescriptor, "The term for the classes.")
    reduction_type = Field(MPSCNNReductionType, "How each image's terms become one value. The gradient ignores it.")
    reduce_across_batch = Field(bool, "Whether the first image gets the whole batch's loss, and the others 0.")
    rescore = Field(bool, "Whether the confidence aims at the box's overlap with the label's, and not at 1.")
    scale_xy = Field(float, "A factor on the centre's term.", mirrors="scaleXY")
    scale_wh = Field(float, "A factor on the size's term.", mirrors="scaleWH")
    scale_no_object = Field(float, "A factor on the confidence's term where there is no object.")
    scale_object = Field(float, "A factor on the confidence's term where there is one.")
    scale_class = Field(float, "A factor on the classes' term.")
    min_iou_for_object_presence = Field(
        float, "The overlap above which any anchor answers for its object.", mirrors="minIOUForObjectPresence"
    )
    max_iou_for_object_absence = Field(
        float, "The overlap below which another anchor counts as empty.", mirrors="maxIOUForObjectAbsence"
    )
    number_of_anchor_boxes = Field(int, "How many anchors each cell has.")

    def __init__(
        self,
        xy_loss_type: MPSCNNLossType,
        wh_loss_type: MPSCNNLossType,
        confidence_loss_type: MPSCNNLossType,
        classes_loss_type: MPSCNNLossType,
        reduction_type: MPSCNNReductionType,
        anchor_boxes: Bytes,
        number_of_anchor_boxes: int,
    ) -> None:
        """Mirrors ``cnnLossDescriptorWithXYLossType:WHLossType:…:anchorBoxes:numberOfAnchorBoxes:``."""
        self._assign(reduction_type=reduction_type, number_of_anchor_boxes=number_of_anchor_boxes, **_DEFAULTS)
        for part, kind in zip(
            _PARTS, (xy_loss_type, wh_loss_type, confidence_loss_type, classes_loss_type), strict=True
        ):
            self._assign(**{f"{part}_loss_descriptor": MPSCNNLossDescriptor(kind, reduction_type)})
        self.anchor_boxes = anchor_boxes
        self._anchors()

    @property
    def anchor_boxes(self) -> bytes:
        """The float32 width and height of each anchor, in cells. Mirrors ``anchorBoxes``."""
        return self._boxes

    @anchor_boxes.setter
    def anchor_boxes(self, value: Bytes) -> None:
        self._boxes = float_bytes("MPSCNNYOLOLossDescriptor", "anchor_boxes", value)

    def _anchors(self) -> bytes:
        """The boxes, once they agree with their number. The two are set apart, so neither setter can insist."""
        count, number = len(self._boxes) // 4, self.number_of_anchor_boxes
        if count != 2 * number:
            raise MPSValueError(
                f"MPSCNNYOLOLossDescriptor: anchor_boxes has {count} values; "
                f"with number_of_anchor_boxes {number} it must have {2 * number}"
            )
        return self._boxes

    def _struct(self) -> Any:
        struct = ffi.new("mpsnn_yolo *", {name: self._values[name] for name in _DEFAULTS})
        struct.reduction = self.reduction_type
        for part in _PARTS:
            setattr(struct, part, self._values[f"{part}_loss_descriptor"]._struct()[0])
        return struct
