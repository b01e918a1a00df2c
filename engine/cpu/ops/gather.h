// A gather map expanded into index lists, for gathering from a dense tensor and scatter-adding back.
#pragma once

#include "backend.h"
#include "ops/gather_map.h"

namespace engine::cpu {

class GatherIndices {
public:
    explicit GatherIndices(const GatherMap &gather_map);

    // See Device::gather() and Device::scatter_add().
    void gather(const float *from, size_t batch, const mpsnn_box &held, float *to) const;
    void scatter_add(const float *from, size_t batch, const mpsnn_size &size, float *to,
                     size_t skipped = 0) const;

private:
    std::vector<int64_t> across_, down_, deep_;
    std::vector<float> fills_;
    bool has_plain_channels_;
};

} // namespace engine::cpu
