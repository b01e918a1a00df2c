// Working memory that the steps of a program share. They reserve it when built, and find it when run.
#pragma once

#include "base/memory.h"

#include <array>
#include <numeric>
#include <utility>

namespace engine::cpu {

class Workspace {
public:
    // Uses that can be live at the same time.
    enum Region { Padded, Packed, Partial, Staged, RegionCount };

    void reserve(Region region, size_t floats) { floats_[region] = std::max(floats_[region], floats); }
    // Serves the reservations since the last call. Blocks only grow.
    void allocate() {
        const auto wanted = std::exchange(floats_, {});
        for (size_t region = 0; region < RegionCount; region++)
            if (!blocks_[region] || blocks_[region]->length() < wanted[region] * sizeof(float))
                blocks_[region] = make_floats(wanted[region]);
    }
    // Instead of that, for one run at a time: the blocks last as long as the result.
    auto allocate_scoped() {
        const auto release = [](Workspace *workspace) { workspace->blocks_ = {}; };
        std::unique_ptr<Workspace, decltype(release)> guard(this, release);
        for (size_t region = 0; region < RegionCount; region++)
            blocks_[region] = uninitialized_floats(floats_[region]);
        return guard;
    }
    size_t reserved() const { return std::accumulate(floats_.begin(), floats_.end(), size_t{0}); }
    float *operator[](Region region) const { return blocks_[region]->floats(); }

private:
    std::array<size_t, RegionCount> floats_{};
    std::array<std::shared_ptr<Memory>, RegionCount> blocks_;
};

} // namespace engine::cpu
