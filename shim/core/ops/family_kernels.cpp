// The families that have kernels and no nodes.
#include "ops/family.h"
#include "resources/image.h"

namespace core {
namespace {

Family bases() {
    Family family(MPSNN_FAMILY_BASE);
    family.gradient_has_own_parameters = true;
    family.check = [](NodeSettings &s) {
        if (s.kind == MPSNN_BASE_POOLING)
            require_window(s.parameters.pooling);
        if (s.kind == MPSNN_BASE_MULTIARY)
            require_range(s.parameters.source_count, 1, max_slices, "source_count");
    };
    return family;
}

void check_resize(NodeSettings &s) {
    mpsnn_resize &p = s.parameters.resize;
    require_range(p.width, 1, max_image_side, "resize_width");
    require_range(p.height, 1, max_image_side, "resize_height");
    p.align_corners = p.align_corners && s.kind == MPSNN_RESIZE_WHOLE;
    if (s.kind == MPSNN_RESIZE_WHOLE)
        return;
    const size_t count = s.arrays[0].count;
    require(count > 0 && count % 4 == 0 && count / 4 <= max_slices, "regions has ", count,
            " values; it must have an x, a y, a width and a height for each of 1 to ", max_slices,
            " regions");
    for (const float value : *(s.owned[0] = own_floats(s.arrays[0], "regions")))
        require_finite(value, "a value of regions");
}

Family resizes() {
    Family family(MPSNN_FAMILY_RESIZE);
    family.check = check_resize;
    family.infer_shape = [](const InputShapes &in) {
        const mpsnn_resize &p = in.settings.parameters.resize;
        return OutputShape{{p.width, p.height, in.sources[0].channels}, {}};
    };
    return family;
}

Family with_two_sources(mpsnn_family id) {
    Family family(id);
    family.min_sources = family.max_sources = 2;
    return family;
}

Family grid_samples() {
    Family family = with_two_sources(MPSNN_FAMILY_GRID_SAMPLE);
    family.check = [](NodeSettings &s) {
        require_range(s.parameters.flags, 0, MPSNN_GRID_COORDINATES, "use_grid_value_as_input_coordinate");
    };
    family.find_property = [](NodeSettings &s, mpsnn_property property) {
        return property == MPSNN_PROPERTY_USE_GRID_VALUE_AS_INPUT_COORDINATE ? writable(s.parameters.flags)
                                                                             : PropertyField{};
    };
    family.infer_shape = [](const InputShapes &in) {
        return OutputShape{{in.sources[1].width, in.sources[1].height, in.sources[0].channels}, {}};
    };
    return family;
}

PropertyField pair_property(NodeSettings &s, mpsnn_property property) {
    mpsnn_pair &p = s.parameters.pair;
    const auto for_correlation = [&](uint64_t &field) {
        return s.is(MPSNN_FAMILY_CORRELATION) ? writable(field) : PropertyField{};
    };
    switch (property) {
    case MPSNN_PROPERTY_CLIP_RECT_SOURCE: return writable(p.clip_rect_source[0]);
    case MPSNN_PROPERTY_CLIP_RECT_SOURCE + MPSNN_PROPERTY_SECONDARY: return writable(p.clip_rect_source[1]);
    case MPSNN_PROPERTY_WINDOW_IN_X: return for_correlation(p.window_x);
    case MPSNN_PROPERTY_WINDOW_IN_Y: return for_correlation(p.window_y);
    case MPSNN_PROPERTY_STRIDE_IN_X: return for_correlation(p.stride_x);
    case MPSNN_PROPERTY_STRIDE_IN_Y: return for_correlation(p.stride_y);
    default: return {};
    }
}

void check_pair(NodeSettings &s) {
    mpsnn_pair &p = s.parameters.pair;
    if (!s.is(MPSNN_FAMILY_CORRELATION)) {
        p.window_x = p.window_y = 0;
        p.stride_x = p.stride_y = 1;
    }
    require_range(p.window_x, 0, max_channels / 2 - 1, "window_in_x");
    require_range(p.window_y, 0, max_channels / 2 - 1, "window_in_y");
    require_range(p.stride_x, 1, max_image_side, "stride_in_x");
    require_range(p.stride_y, 1, max_image_side, "stride_in_y");
}

OutputShape infer_pair_shape(const InputShapes &in) {
    const mpsnn_pair &p = in.settings.parameters.pair;
    const mpsnn_size primary = clipped(in.sources[0], p.clip_rect_source[0], "primary_source_clip_rect"),
                     secondary = clipped(in.sources[1], p.clip_rect_source[1], "secondary_source_clip_rect");
    require(primary == secondary, "after their clips its sources are ", with_axes(primary), " and ",
            secondary, "; they must be equal");
    return {{primary.width, primary.height, (2 * p.window_x + 1) * (2 * p.window_y + 1)}, {}};
}

Family pairs(mpsnn_family id) {
    Family family = with_two_sources(id);
    family.check = check_pair;
    family.find_property = pair_property;
    family.infer_shape = infer_pair_shape;
    return family;
}

} // namespace

void add_kernel_families(std::vector<Family> &families) {
    families.insert(families.end(), {bases(), Family(MPSNN_FAMILY_SLICE), resizes(), grid_samples(),
                                     pairs(MPSNN_FAMILY_WEIGHTED_REDUCTION), pairs(MPSNN_FAMILY_CORRELATION),
                                     Family(MPSNN_FAMILY_STATISTICS)});
}

} // namespace core
