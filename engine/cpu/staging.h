// Runs a kernel's program between its images: it gathers the sources' cutouts, and fills the clip. Whole
// float32 images that lie side by side are used in place.
#pragma once

#include "cpu/program.h"
#include "lowering.h"

namespace engine::cpu {

// The same few images of each of some MPSImages.
struct Batch {
    std::vector<Image> images;
    size_t first = 0, each = 1;

    size_t count() const { return images.size() * each; }
};

// Nothing here follows the pointers of the lowering's operation.
void run_kernel(Program &program, const Lowering &lowering, const std::vector<Batch> &sources,
                const Batch &destinations, const mpsnn_box &clip, const Run &run);

} // namespace engine::cpu
