// Crop-and-resize, and grid sample.
#include "formulas/samples.h"
#include "base/thread_pool.h"
#include "cpu/kernels.h"

namespace engine::cpu {

Kernel build_crop(const Site &site) {
    return [regions = site.op.arrays[0].values, height = site.op.parameters.resize.height,
            in = site.sources[0], out = site.result](const Run &) {
        for_result_pixels(out, 4, [&](size_t image, size_t column, size_t row, float *pixel) {
            crop_pixel(in.data + image * in.per_image(), in.size, regions, out.size.width, height, column,
                       row, {0, in.size.channels}, pixel);
        });
    };
}

Kernel build_grid_sample(const Site &site) {
    return [displaces = site.op.parameters.flags == MPSNN_GRID_DISPLACEMENTS, g = site.geometry,
            in = site.sources[0], grid = site.sources[1], out = site.result](const Run &) {
        for_result_pixels(out, 4, [&](size_t image, size_t column, size_t row, float *pixel) {
            grid_pixel(in.data + image * in.per_image(), in.size, g, displaces,
                       grid.pixel(image, column, row), column, row, {0, in.size.channels}, pixel);
        });
    };
}

} // namespace engine::cpu
