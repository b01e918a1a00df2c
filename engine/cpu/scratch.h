// Working memory that the steps of a program share. They reserve it when built, and find it when run.
#pragma once

#include "memory.h"

#include <array>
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
    float *operator[](Slot slot) const { return blocks_[slot]->floats(); }

private:
    std::array<size_t, SlotCount> floats_{};
    std::array<std::shared_ptr<Memory>, SlotCount> blocks_;
};

} // namespace engine::cpu
