// Runs a kernel's program on images: gathers the sources, computes, and writes the clip rectangle. Whole
// float32 images that are contiguous in memory are used in place.
#pragma once

#include "api/lowering.h"
#include "plan/program.h"

namespace engine {

// A Batch that keeps its images alive.
struct HeldBatch {
    std::vector<Image> images;
    size_t first = 0, each = 1;

    operator Batch() const { return {images.data(), images.size(), first, each}; }
};

// This runs after the encode has returned, so it never follows the pointers in `lowering.op`.
void run_kernel(Program &program, const Lowering &lowering, const std::vector<HeldBatch> &sources,
                const Batch &destinations, const mpsnn_box &clip, const RunArgs &run);

} // namespace engine
