// Decides, for one set of shapes, the steps, and where each image lives.
// It knows nothing of devices.
#pragma once

#include "plan/fusion.h"

namespace engine {

struct Plan {
    // There is a shape for each of the model's images, and a geometry for each operation.
    Plan(const GraphIR &ir, uint32_t batch, const mpsnn_image_shape *its_shapes,
         const mpsnn_geometry *its_geometries);
    bool matches(const mpsnn_graph_encoding &encoding) const;

    static constexpr size_t no_offset = SIZE_MAX;

    uint32_t batch_size;
    std::vector<mpsnn_image_shape> shapes;
    std::vector<mpsnn_geometry> geometries;
    std::vector<Step> steps;
    // A batch is one float32 block in the arena, with its values rounded to the image's format.
    std::vector<size_t> offsets; // of each image, in floats
    size_t arena_floats = 0;
};

} // namespace engine
