// Working memory that the steps of a program share. They reserve it when built, and find it when run.
#pragma once

#include "base/memory.h"

#include <array>
#include <numeric>
#include <utility>

namespace engine::cpu {

class Scratch {
public:
    // Uses that can be live at the same time.
    enum Slot { Padded, Packed, Partial, Staged, SlotCount };

    void reserve(Slot slot, size_t floats) { floats_[slot] = std::max(floats_[slot], floats); }
    // Serves the reservations since the last call. Blocks only grow.
    void allocate() {
        const auto wanted = std::exchange(floats_, {});
        for (size_t slot = 0; slot < SlotCount; slot++)
            if (!blocks_[slot] || blocks_[slot]->length() < wanted[slot] * sizeof(float))
                blocks_[slot] = make_floats(wanted[slot]);
    }
    // Instead of that, for one run at a time: the blocks last as long as the result.
    auto borrow() {
        const auto give_back = [](Scratch *scratch) { scratch->blocks_ = {}; };
        std::unique_ptr<Scratch, decltype(give_back)> loan(this, give_back);
        for (size_t slot = 0; slot < SlotCount; slot++)
            blocks_[slot] = borrow_floats(floats_[slot]);
        return loan;
    }
    size_t reserved() const { return std::accumulate(floats_.begin(), floats_.end(), size_t{0}); }
    float *operator[](Slot slot) const { return blocks_[slot]->floats(); }

private:
    std::array<size_t, SlotCount> floats_{};
    std::array<std::shared_ptr<Memory>, SlotCount> blocks_;
};

} // namespace engine::cpu
