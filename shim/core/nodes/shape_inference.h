// The size of every image of a graph, and the position of every window, for one encode.
#pragma once

#include "nodes/graph_ir.h"

namespace core {

struct Shapes {
    // Runs for each forward operation that has a padding callback, and may change that operation's entries.
    using Adjust = std::function<void(Shapes &shapes, uint32_t op)>;

    // Fails if a shape does not fit, with a message that names the node.
    Shapes(const GraphIR &ir, const std::vector<mpsnn_image_shape> &source_shapes, uint32_t format,
           const Adjust &adjust);
    const mpsnn_size &size(uint32_t image) const { return images[image].size; }

    std::vector<mpsnn_image_shape> images;
    std::vector<mpsnn_geometry> geometries;
};

} // namespace core
