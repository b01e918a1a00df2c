// Crop-and-resize, and grid sample.
#include "cpu/kernels.h"
#include "formulas/bilinear.h"

namespace engine::cpu {

// Only a resize of regions comes here. The result has the images of the regions one below the other.
Kernel build_resize(const OpContext &context) {
    return [regions = context.op.arrays[0].values, height = context.op.parameters.resize.height,
            in = context.sources[0], out = context.result](const RunArgs &) {
        for_result_pixels(out, 4, [&](size_t image, size_t column, size_t row, float *pixel) {
            crop_pixel(in.data + image * in.per_image(), in.size, regions, out.size.width, height, column,
                       row, {0, in.size.channels}, pixel);
        });
    };
}

Kernel build_grid_sample(const OpContext &context) {
    return [displaces = context.op.parameters.flags == MPSNN_GRID_DISPLACEMENTS, g = context.geometry,
            in = context.sources[0], grid = context.sources[1], out = context.result](const RunArgs &) {
        for_result_pixels(out, 4, [&](size_t image, size_t column, size_t row, float *pixel) {
            grid_pixel(in.data + image * in.per_image(), in.size, g, displaces,
                       grid.pixel(image, column, row), column, row, {0, in.size.channels}, pixel);
        });
    };
}

} // namespace engine::cpu
