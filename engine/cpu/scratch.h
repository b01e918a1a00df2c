// Working memory that the steps of one program share. They reserve it when built, and find it when run.
#pragma once

#include "memory.h"

#include <array>

namespace engine::cpu {

class Scratch {
public:
    // Uses that can be live at the same time.
    enum Slot { Padded, Packed, Partial, SlotCount };

    void reserve(Slot slot, size_t floats) { floats_[slot] = std::max(floats_[slot], floats); }
    void allocate() {
        for (size_t slot = 0; slot < SlotCount; slot++)
            blocks_[slot] = make_floats(floats_[slot]);
    }
    float *operator[](Slot slot) const { return blocks_[slot]->floats(); }

private:
    std::array<size_t, SlotCount> floats_{};
    std::array<std::shared_ptr<Memory>, SlotCount> blocks_;
};

} // namespace engine::cpu
