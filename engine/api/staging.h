// Runs a kernel's program between its images: it gathers the sources' cutouts, and fills the clip. Whole
// float32 images that lie side by side are used in place.
#pragma once

#include "api/lowering.h"
#include "plan/program.h"

namespace engine {

// A batch with its images.
struct HeldBatch {
    std::vector<Image> images;
    size_t first = 0, each = 1;

    operator Batch() const { return {images.data(), images.size(), first, each}; }
};

// Nothing here follows the pointers of the lowering's operation.
void run_kernel(Program &program, const Lowering &lowering, const std::vector<HeldBatch> &sources,
                const Batch &destinations, const mpsnn_box &clip, const RunArgs &run);

} // namespace engine
