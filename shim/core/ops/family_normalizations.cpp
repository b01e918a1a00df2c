// The families of normalizations: batch, instance and group, which have data sources, and the local ones.
#include "ops/family.h"
#include "resources/image.h"

namespace core {
namespace {

Family normalizations() {
    Family family(MPSNN_FAMILY_NORMALIZATION);
    family.has_weights = true;
    family.check = [](NodeSettings &s) {
        const bool is_batch = s.kind == MPSNN_NORMALIZATION_BATCH;
        require_range(s.parameters.flags, 0,
                      is_batch ? MPSNN_BATCH_NORMALIZATION_FLAGS_CALCULATE_STATISTICS_NEVER : 0, "flags");
    };
    family.find_property = [](NodeSettings &s, mpsnn_property property) {
        return property == MPSNN_PROPERTY_FLAGS && s.kind == MPSNN_NORMALIZATION_BATCH
                   ? writable(s.parameters.flags)
                   : PropertyField{};
    };
    family.require_weights = [](const NodeSettings &s, const WeightsSpec &spec, bool) {
        const bool has_groups = s.kind == MPSNN_NORMALIZATION_GROUP;
        require(has_groups == (spec.normalization.groups > 0), "its data source has number_of_groups ",
                spec.normalization.groups, "; it must have ", has_groups ? "at least 1" : "none");
    };
    family.infer_shape = [](const InputShapes &in) {
        require(in.sources[0].channels == in.spec->outputs(), "its source is ", with_axes(in.sources[0]),
                "; its data source needs ", in.spec->outputs(), " channels");
        return OutputShape{in.sources[0], {}};
    };
    return family;
}

PropertyField local_property(NodeSettings &s, mpsnn_property property) {
    mpsnn_local_normalization &p = s.parameters.local;
    const auto for_contrast = [&](float &field) {
        return s.kind == MPSNN_LOCAL_CONTRAST ? writable(field) : PropertyField{};
    };
    switch (property) {
    case MPSNN_PROPERTY_KERNEL_WIDTH: return writable(p.kernel_width);
    case MPSNN_PROPERTY_KERNEL_HEIGHT:
        return s.kind == MPSNN_LOCAL_CROSS_CHANNEL ? PropertyField{} : writable(p.kernel_height);
    case MPSNN_PROPERTY_ALPHA: return writable(p.alpha);
    case MPSNN_PROPERTY_BETA: return writable(p.beta);
    case MPSNN_PROPERTY_DELTA: return writable(p.delta);
    case MPSNN_PROPERTY_P0: return for_contrast(p.p0);
    case MPSNN_PROPERTY_PM: return for_contrast(p.pm);
    case MPSNN_PROPERTY_PS: return for_contrast(p.ps);
    default: return {};
    }
}

void check_local(NodeSettings &s) {
    mpsnn_local_normalization &p = s.parameters.local;
    const bool is_across = s.kind == MPSNN_LOCAL_CROSS_CHANNEL;
    if (is_across)
        p.kernel_height = 1;
    require_range(p.kernel_width, 1, max_image_side,
                  is_across ? "kernel_size" : "kernel_size or kernel_width");
    require_range(p.kernel_height, 1, max_image_side, "kernel_height");
    for (const auto &[value, name] : {std::pair(p.alpha, "alpha"),
                                      {p.beta, "beta"},
                                      {p.delta, "delta"},
                                      {p.p0, "p0"},
                                      {p.pm, "pm"},
                                      {p.ps, "ps"}})
        require_finite(value, name);
    require(p.alpha >= 0, "alpha is ", p.alpha, "; it must not be negative");
}

Family local_normalizations() {
    Family family(MPSNN_FAMILY_LOCAL_NORMALIZATION);
    family.gradient_has_own_parameters = true;
    family.check = check_local;
    family.find_property = local_property;
    family.parameters_match = [](const auto &a, const auto &b) {
        return a.local.kernel_width == b.local.kernel_width && a.local.kernel_height == b.local.kernel_height;
    };
    // The width and the height are set one at a time, so they can be compared only here.
    family.infer_shape = [](const InputShapes &in) {
        const mpsnn_local_normalization &p = in.settings.parameters.local;
        require(in.settings.kind == MPSNN_LOCAL_CROSS_CHANNEL || p.kernel_width == p.kernel_height,
                "its kernel is ", p.kernel_width, "x", p.kernel_height, "; it must be square");
        return OutputShape{in.sources[0], {}};
    };
    return family;
}

} // namespace

void add_normalization_families(std::vector<Family> &families) {
    families.insert(families.end(), {normalizations(), local_normalizations()});
}

} // namespace core
