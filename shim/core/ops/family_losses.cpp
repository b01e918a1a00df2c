// The families of losses (plain, YOLO and forward), and the initial gradient.
#include "ops/family.h"

#include <cmath>

namespace core {
namespace {

// Only the fields in `given` count as set. Apple's setters abort if the loss type has no use for the field,
// even when they are given the default value.
mpsnn_loss with_defaults(mpsnn_loss loss) {
    require_range(loss.type, 0, MPSNN_LOSS_KULLBACK_LEIBLER_DIVERGENCE, "loss_type");
    require_range(loss.reduction, 0, MPSNN_REDUCTION_SUM_BY_NON_ZERO_WEIGHTS, "reduction_type");
    require_bits(loss.given, 2 * MPSNN_GIVEN_DELTA - 1, "given");
    require_finite(loss.weight, "weight");
    const auto default_or_check = [&](uint32_t bit, auto &field, auto fallback, bool applies,
                                      const char *name, const char *types) {
        if (!(loss.given & bit))
            field = fallback;
        else
            require(applies, name, " is set to ", field, " with loss_type ", loss.type, "; only ", types,
                    " has one");
    };
    const bool soft_max = loss.type == MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY;
    default_or_check(MPSNN_GIVEN_LABEL_SMOOTHING, loss.label_smoothing, 0.0f,
                     soft_max || loss.type == MPSNN_LOSS_SIGMOID_CROSS_ENTROPY, "label_smoothing",
                     "SOFT_MAX_CROSS_ENTROPY or SIGMOID_CROSS_ENTROPY");
    default_or_check(MPSNN_GIVEN_NUMBER_OF_CLASSES, loss.number_of_classes, 1u, soft_max, "number_of_classes",
                     "SOFT_MAX_CROSS_ENTROPY");
    default_or_check(MPSNN_GIVEN_EPSILON, loss.epsilon, 1e-7f, loss.type == MPSNN_LOSS_LOG, "epsilon", "LOG");
    default_or_check(MPSNN_GIVEN_DELTA, loss.delta, 1.0f, loss.type == MPSNN_LOSS_HUBER, "delta", "HUBER");
    require(loss.label_smoothing >= 0 && loss.label_smoothing <= 1, "label_smoothing is ",
            loss.label_smoothing, "; it must be from 0 to 1");
    require_range(loss.number_of_classes, 1, UINT32_MAX, "number_of_classes");
    require_finite(loss.epsilon, "epsilon");
    require(loss.delta >= 0, "delta is ", loss.delta, "; it must not be negative");
    return loss;
}

void check_loss(NodeSettings &s) {
    const mpsnn_loss &loss = s.parameters.loss = with_defaults(s.parameters.loss);
    require(loss.type != MPSNN_LOSS_COSINE_DISTANCE || loss.reduction == MPSNN_REDUCTION_SUM,
            "reduction_type is ", loss.reduction, "; COSINE_DISTANCE needs SUM");
}

// With Apple's default of one class, every class would receive the whole smoothing amount.
void require_classes(const mpsnn_loss &loss, uint64_t classes) {
    require(loss.type != MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY || loss.label_smoothing == 0 ||
                loss.number_of_classes > 1 || classes == 1,
            "label_smoothing is ", loss.label_smoothing, " and number_of_classes is 1; set that to the ",
            classes, " classes of its source");
}

// A family whose result image is the gradient, and whose state node supplies the labels.
Family with_labels(mpsnn_family id, void (*check)(NodeSettings &)) {
    Family family(id);
    family.takes_labels = true;
    family.check = check;
    return family;
}

void check_yolo(NodeSettings &s) {
    mpsnn_yolo &p = s.parameters.yolo;
    for (const auto &[part, name] :
         {std::pair(&p.xy, "xy"), {&p.wh, "wh"}, {&p.confidence, "confidence"}, {&p.classes, "classes"}}) {
        *part = with_defaults(*part);
        require(part->type != MPSNN_LOSS_COSINE_DISTANCE &&
                    (part->type != MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY || part == &p.classes),
                name, "_loss_type is ", part->type,
                "; SOFT_MAX_CROSS_ENTROPY suits the classes alone, and COSINE_DISTANCE no part");
    }
    require_range(p.reduction, 0, MPSNN_REDUCTION_SUM_BY_NON_ZERO_WEIGHTS, "reduction_type");
    for (const auto &[value, name] : {std::pair(p.scale_xy, "scale_xy"),
                                      {p.scale_wh, "scale_wh"},
                                      {p.scale_no_object, "scale_no_object"},
                                      {p.scale_object, "scale_object"},
                                      {p.scale_class, "scale_class"},
                                      {p.min_iou_for_object_presence, "min_iou_for_object_presence"},
                                      {p.max_iou_for_object_absence, "max_iou_for_object_absence"}})
        require_finite(value, name);
    const size_t count = s.arrays[0].count;
    require(count > 0 && count % 2 == 0, "anchor_boxes has ", count,
            " values; it must have a width and a height for each anchor");
    for (const float side : *(s.owned[0] = own_floats(s.arrays[0], "anchor_boxes")))
        require(side > 0 && std::isfinite(side), "anchor_boxes holds ", side,
                "; each width and height must be above 0");
}

Family yolo_losses() {
    Family family = with_labels(MPSNN_FAMILY_YOLO_LOSS, check_yolo);
    family.infer_shape = [](const InputShapes &in) {
        const uint64_t anchors = in.settings.arrays[0].count / 2, channels = in.sources[0].channels;
        require(channels % anchors == 0 && channels / anchors > 5, "its source is ", with_axes(in.sources[0]),
                "; for each of its ", anchors, " anchors it must have 5 channels, and one for each class");
        require_classes(in.settings.parameters.yolo.classes, channels / anchors - 5);
        return OutputShape{in.sources[0], {}};
    };
    return family;
}

PropertyField loss_property(NodeSettings &s, mpsnn_property property) {
    mpsnn_loss &loss = s.parameters.loss;
    const auto tunable = [&](float &field) {
        return s.is(MPSNN_FAMILY_FORWARD_LOSS) ? writable_if_standalone(s, field) : read_only(field);
    };
    switch (property) {
    case MPSNN_PROPERTY_LOSS_TYPE: return read_only(loss.type);
    case MPSNN_PROPERTY_REDUCTION_TYPE: return read_only(loss.reduction);
    case MPSNN_PROPERTY_NUMBER_OF_CLASSES: return read_only(loss.number_of_classes);
    case MPSNN_PROPERTY_REDUCE_ACROSS_BATCH: return read_only(loss.reduce_across_batch);
    case MPSNN_PROPERTY_WEIGHT: return tunable(loss.weight);
    case MPSNN_PROPERTY_LABEL_SMOOTHING: return tunable(loss.label_smoothing);
    case MPSNN_PROPERTY_EPSILON: return tunable(loss.epsilon);
    case MPSNN_PROPERTY_DELTA: return tunable(loss.delta);
    default: return {};
    }
}

Family losses() {
    Family family = with_labels(MPSNN_FAMILY_LOSS, check_loss);
    family.find_property = loss_property;
    family.infer_shape = [](const InputShapes &in) {
        require_classes(in.settings.parameters.loss, in.sources[0].channels);
        return OutputShape{in.sources[0], {}};
    };
    return family;
}

Family forward_losses() {
    Family family(MPSNN_FAMILY_FORWARD_LOSS);
    family.min_sources = 2;
    family.max_sources = 3;
    family.gradient_has_own_parameters = true;
    family.check = check_loss;
    family.find_property = loss_property;
    family.parameters_match = [](const auto &a, const auto &b) {
        return a.loss.type == b.loss.type && a.loss.reduction == b.loss.reduction &&
               !a.loss.reduce_across_batch == !b.loss.reduce_across_batch &&
               (a.loss.type != MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY || b.loss.label_smoothing == 0 ||
                a.loss.number_of_classes == b.loss.number_of_classes);
    };
    family.infer_shape = [](const InputShapes &in) {
        require_classes(in.settings.parameters.loss, in.sources[0].channels);
        for (size_t i = 1; i < in.sources.size(); i++)
            require(in.sources[i] == in.sources[0], i == 1 ? "its labels are " : "its weights are ",
                    with_axes(in.sources[i]), "; they must be the prediction's ", in.sources[0]);
        return OutputShape{in.settings.parameters.loss.reduction == MPSNN_REDUCTION_NONE
                               ? in.sources[0]
                               : mpsnn_size{1, 1, 1},
                           {}};
    };
    return family;
}

} // namespace

void add_loss_families(std::vector<Family> &families) {
    families.insert(families.end(),
                    {losses(), yolo_losses(), forward_losses(), Family(MPSNN_FAMILY_INITIAL_GRADIENT)});
}

} // namespace core

mpsnn_status mpsnn_check_loss(const mpsnn_loss *loss) {
    using namespace core;
    return call("MPSCNNLossDescriptor", [&] { with_defaults(pointee(loss, "loss")); });
}
