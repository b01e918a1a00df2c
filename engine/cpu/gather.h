// Takes a cutout from each image of a dense batch, and gives gradients back to where it came from.
#pragma once

#include "backend.h"
#include "cutout.h"

namespace engine::cpu {

class Gather {
public:
    explicit Gather(const Cutout &cutout);

    // A box of the image that holds all that is read.
    mpsnn_box hull() const;
    // `from` has that box, or a larger one, of each image.
    void pick(const float *from, size_t batch, const mpsnn_box &held, float *to) const;
    // The adjoint. `to` has this much of each image from its first pixel on, and zeros beyond its edges and
    // in the channels that it skips.
    void spread(const float *from, size_t batch, const mpsnn_size &size, float *to, size_t skipped = 0) const;

private:
    std::vector<int64_t> across_, down_, deep_;
    std::vector<float> fills_;
    bool has_plain_channels_;
};

} // namespace engine::cpu
