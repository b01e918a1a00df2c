// Dropout masks, drawn from a counter-based random generator.
#pragma once

#include "formulas/random.h"

namespace engine {

// A mask has size 1 on each axis along which it is shared.
MPSNN_HOST_DEVICE inline mpsnn_size mask_size(const mpsnn_dropout &dropout, const mpsnn_size &image) {
    const mpsnn_size &stride = dropout.mask_stride;
    return {stride.width ? image.width : 1, stride.height ? image.height : 1,
            stride.channels ? image.channels : 1};
}

// Each image of each node and encode has its own random stream (docs/fidelity.md, graph-13), from which the
// gradient and an exported state redraw the mask. `image` counts all the images that the graph has seen.
class DropoutMask {
public:
    MPSNN_HOST_DEVICE DropoutMask(const mpsnn_dropout &dropout, uint32_t op, uint64_t image)
        : seed_(dropout.seed), stream_(((uint64_t{op} + 1) << 44) + image), keep_(dropout.keep_probability) {}

    MPSNN_HOST_DEVICE bool keeps(size_t index) {
        if (index / 4 != drawn_)
            words_ = philox(seed_, stream_, drawn_ = index / 4);
        return unit_interval(words_[index % 4]) < keep_;
    }

private:
    uint64_t seed_, stream_;
    float keep_;
    PhiloxBlock words_{};
    size_t drawn_ = SIZE_MAX;
};

} // namespace engine
