// Fuzzes the callbacks of nodes and image kernels: padding, factors, transforms and allocators.
#include "scenarios.h"

#include <algorithm>

namespace fuzz {
namespace {

int32_t pad(void *, const mpsnn_image *sources, size_t count, mpsnn_kernel kernel,
            mpsnn_image_descriptor *d) {
    const ExemptScope spared;
    read_properties(sources[count - 1]);
    read_properties(kernel);
    if (one_in(2))
        d->size = {some_side(), some_side(), number(d->size.channels)};
    if (one_in(4))
        d->format = some_format();
    if (const uint64_t offset[] = {between(0, 4) - 2, between(0, 4) - 2, number(0)}; one_in(2))
        call(mpsnn_set_tuple, kernel, MPSNN_PROPERTY_KERNEL_OFFSET, offset, 3);
    if (one_in(3))
        mutate_property(kernel);
    return end_callback();
}

int32_t give_factor(void *, mpsnn_image source, mpsnn_image destination, float *value) {
    const ExemptScope spared;
    read_properties(one_in(2) ? source : destination);
    *value = fraction();
    return end_callback();
}

int32_t give_transform(void *, mpsnn_image, mpsnn_transform *transform) {
    const ExemptScope spared;
    *transform = {2 * fraction(), fraction(), real(-1), fraction()};
    return end_callback();
}

int32_t allocate(void *, mpsnn_command_buffer, const mpsnn_image_descriptor *d, mpsnn_kernel kernel,
                 mpsnn_image *images, size_t count) {
    const ExemptScope spared;
    read_properties(kernel);
    const Handles made = make_images({d->size, d->format, d->number_of_images}, count, true);
    std::transform(made.begin(), made.end(), images, [](mpsnn_image image) { return fuzzed(image); });
    return end_callback();
}

} // namespace

int32_t end_callback() {
    static int depth = 0;
    if (depth < 2 && (wild() || wild())) {
        depth++;
        disrupt();
        depth--;
    }
    return wild() ? -7 : 0;
}

void give_callbacks(mpsnn_handle handle, mpsnn_family family) {
    if (one_in(12))
        call(mpsnn_node_set_padding_callback, fuzzed(handle), some_padding() | MPSNN_PADDING_CUSTOM,
             fuzzed(pad), nullptr);
    if (((family == MPSNN_FAMILY_FORWARD_LOSS || family == MPSNN_FAMILY_GRAM_MATRIX) && one_in(3)) || wild())
        call(mpsnn_node_set_factor_callback, fuzzed(handle), fuzzed(give_factor), nullptr);
    if ((family == MPSNN_FAMILY_SCALE && one_in(2)) || wild())
        call(mpsnn_node_set_transform_callback, fuzzed(handle), fuzzed(give_transform), nullptr);
}

void give_allocator(mpsnn_handle handle) {
    if (one_in(8))
        call(mpsnn_set_allocator, fuzzed(handle), fuzzed(allocate), nullptr);
    else if (one_in(2))
        call(mpsnn_set_uint, handle, MPSNN_PROPERTY_IMAGE_IS_TEMPORARY, choice(2));
}

} // namespace fuzz
