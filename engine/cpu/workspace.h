// The workspace: temporary memory that all the steps of a program share. A step reserves its size when it is
// built, and looks up the address when it runs.
#pragma once

#include "base/memory.h"

#include <array>
#include <numeric>
#include <utility>

namespace engine::cpu {

class Workspace {
public:
    // Regions that can be in use at the same time. Steps other than convolutions use Padded for anything.
    enum Region { Padded, Packed, Partial, Staged, RegionCount };

    void reserve(Region region, size_t floats) { floats_[region] = std::max(floats_[region], floats); }
    // Allocates what was reserved since the last call. The blocks never shrink.
    void allocate() {
        const auto wanted = std::exchange(floats_, {});
        for (size_t region = 0; region < RegionCount; region++)
            if (!blocks_[region] || blocks_[region]->length() < wanted[region] * sizeof(float))
                blocks_[region] = make_floats(wanted[region]);
    }
    // The alternative to allocate(), for one run. The blocks are freed when the returned guard is destroyed.
    auto allocate_scoped() {
        const auto release = [](Workspace *workspace) { workspace->blocks_ = {}; };
        std::unique_ptr<Workspace, decltype(release)> guard(this, release);
        for (size_t region = 0; region < RegionCount; region++)
            blocks_[region] = uninitialized_floats(floats_[region]);
        return guard;
    }
    size_t reserved() const { return std::accumulate(floats_.begin(), floats_.end(), size_t{0}); }
    size_t bytes() const {
        size_t sum = 0;
        for (const auto &block : blocks_)
            sum += block ? block->length() : 0;
        return sum;
    }
    float *operator[](Region region) const { return blocks_[region]->floats(); }

private:
    std::array<size_t, RegionCount> floats_{};
    std::array<std::shared_ptr<Memory>, RegionCount> blocks_;
};

} // namespace engine::cpu
