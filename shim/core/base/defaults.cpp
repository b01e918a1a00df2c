// The defaults of each parameter struct. mpsnn.h lists them beside the fields.
#include "base/defaults.h"

namespace core {
namespace {

// One bound may really be 0, so the defaults apply only if both bounds are unset.
void default_range(float &lowest, float &highest, float default_lowest, float default_highest) {
    const bool both_are_unset = is_unset(lowest) && is_unset(highest);
    default_to(lowest, both_are_unset ? default_lowest : 0);
    default_to(highest, both_are_unset ? default_highest : 0);
}

void fill_defaults(mpsnn_yolo &p) {
    for (mpsnn_loss *part : {&p.xy, &p.wh, &p.confidence, &p.classes})
        default_to(part->weight, 1);
    default_to(p.scale_xy, 10);
    default_to(p.scale_wh, 10);
    default_to(p.scale_no_object, 5);
    default_to(p.scale_object, 100);
    default_to(p.scale_class, 2);
    default_to(p.min_iou_for_object_presence, 0.7);
    default_to(p.max_iou_for_object_absence, 0.3);
}

void fill_defaults(mpsnn_local_normalization &p, bool is_contrast) {
    default_to(p.alpha, 1);
    default_to(p.beta, is_contrast ? 0.5 : 5);
    default_to(p.delta, is_contrast ? 1.0 / 1024 : 1);
    default_to(p.p0, 1);
    default_to(p.ps, 1);
}

void fill_defaults(mpsnn_arithmetic &p) {
    default_to(p.primary_scale, 1);
    default_to(p.secondary_scale, 1);
    default_range(p.minimum_value, p.maximum_value, -INFINITY, INFINITY);
    if (p.primary_stride == mpsnn_size{} && p.secondary_stride == mpsnn_size{})
        p.primary_stride = p.secondary_stride = {1, 1, 1};
}

} // namespace

void fill_defaults(mpsnn_family family, uint32_t kind, mpsnn_node_parameters &p) {
    switch (family) {
    case MPSNN_FAMILY_CONVOLUTION: return default_to(p.binary.scale, 1);
    case MPSNN_FAMILY_DROPOUT:
        return require(!(p.dropout.mask_stride == mpsnn_size{}),
                       "mask_stride is 0x0x0, which would keep or drop whole images; set it to {1, 1, 1}, or "
                       "set keeps_zeros in an mpsnn_node");
    case MPSNN_FAMILY_LOSS:
    case MPSNN_FAMILY_FORWARD_LOSS: return default_to(p.loss.weight, 1);
    case MPSNN_FAMILY_YOLO_LOSS: return fill_defaults(p.yolo);
    case MPSNN_FAMILY_LOCAL_NORMALIZATION: return fill_defaults(p.local, kind == MPSNN_LOCAL_CONTRAST);
    case MPSNN_FAMILY_ARITHMETIC: return fill_defaults(p.arithmetic);
    case MPSNN_FAMILY_REDUCTION: return default_to(p.reduction.weight, 1);
    case MPSNN_FAMILY_GRAM_MATRIX: return default_to(p.alpha, 1);
    default: return;
    }
}

void fill_defaults(mpsnn_optimizer &p) {
    // The learning rate has no default, because a schedule that starts at 0 must not get another rate.
    require(!is_unset(p.learning_rate),
            "learning_rate is 0, which trains nothing; set it, to MPSNN_ZERO if 0 is meant");
    require(!p.apply_gradient_clipping || !is_unset(p.gradient_clip_min) || !is_unset(p.gradient_clip_max),
            "gradient_clip_min and gradient_clip_max are 0, which trains nothing; set them, or clear "
            "apply_gradient_clipping");
    for (float *field : {&p.learning_rate, &p.gradient_clip_min, &p.gradient_clip_max})
        default_to(*field, 0);
    default_to(p.gradient_rescale, 1);
    if (p.kind != MPSNN_OPTIMIZER_GRADIENT_DESCENT)
        default_to(p.epsilon, 1e-8);
    if (p.kind == MPSNN_OPTIMIZER_RMS_PROP)
        default_to(p.decay, 0.9);
    if (p.kind == MPSNN_OPTIMIZER_ADAM) {
        default_to(p.beta1, 0.9);
        default_to(p.beta2, 0.999);
    }
}

void fill_defaults(mpsnn_random &p) {
    if (p.distribution == MPSNN_DISTRIBUTION_UNIFORM)
        default_range(p.minimum, p.maximum, 0, 1);
    else
        default_range(p.minimum, p.maximum, -INFINITY, INFINITY);
    default_to(p.standard_deviation, 1);
}

void keep_zeros(mpsnn_random &p) {
    if (p.minimum == p.maximum)
        keep_zero(p.maximum);
    keep_zero(p.standard_deviation);
}

void require_parameters_set(const mpsnn_neuron &n) {
    switch (n.type) {
    case MPSNN_NEURON_LINEAR:
    case MPSNN_NEURON_HARD_SIGMOID:
    case MPSNN_NEURON_TANH:
    case MPSNN_NEURON_SOFT_PLUS:
    case MPSNN_NEURON_RELUN:
    case MPSNN_NEURON_POWER:
    case MPSNN_NEURON_EXPONENTIAL:
    case MPSNN_NEURON_LOGARITHM:
        return require(!is_unset(n.a) || !is_unset(n.b) || !is_unset(n.c),
                       "the neuron's a, b and c are 0, which makes type ", n.type,
                       " a constant; set them, one to MPSNN_ZERO if that is meant");
    default: return;
    }
}

} // namespace core
