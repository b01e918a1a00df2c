// The device-independent plan for one set of shapes: the steps to run, and each image's offset in the arena.
#pragma once

#include "plan/fusion.h"

namespace engine {

struct Plan {
    // `its_shapes` has an entry for each image of the IR, and `its_geometries` one for each operation.
    Plan(const GraphIR &ir, uint32_t batch, const mpsnn_image_shape *its_shapes,
         const mpsnn_geometry *its_geometries);
    bool matches(const mpsnn_graph_encoding &encoding) const;

    static constexpr size_t no_offset = SIZE_MAX;

    uint32_t batch_size;
    std::vector<mpsnn_image_shape> shapes;
    std::vector<mpsnn_geometry> geometries;
    std::vector<Step> steps;
    // Each image's batch is one float32 tensor in the arena, with its values rounded to the image's format.
    std::vector<size_t> offsets; // indexed by image, in floats
    size_t arena_floats = 0;
};

} // namespace engine
