// What the passes over a recurrent sequence keep of each step.
#pragma once

#include "formulas/range.h"
#include "ops/cell.h"

namespace engine {

// The forward pass leaves a tape of planes, each with a row for every step of every sequence. A gate's plane
// first holds its weighted sum, and then the factor that turns an incoming gradient into that sum's gradient.
// The output follows the gates, and then come the planes below.
namespace lstm {
enum { Output = 4, Memory, OutputPerMemory, Forget, Planes };
}
namespace gru {
// The last three exist only with outputGateInputGateWeights.
enum { Output = 3, Keep, Reset, ResetOutput, Update, UpdateOutput, PerUpdateOutput, Planes };
} // namespace gru

// `has_memory` is whether a GRU has outputGateInputGateWeights.
constexpr size_t tape_planes(uint32_t kind, bool has_memory) {
    return kind == MPSNN_CELL_GRU    ? (has_memory ? gru::Planes : gru::Update)
           : kind == MPSNN_CELL_LSTM ? lstm::Planes
                                     : 2;
}

// The gradient pass has a plane for each gate's sum. Then comes what a step passes to the one before, apart
// from those: the gradient of an LSTM's memory, or of a GRU's output. A GRU has one more plane to work in.
enum class Stage {
    SingleGate,
    LstmMemory,
    LstmOutput,
    GruGates,
    GruOutput,
    SingleGateGradient,
    LstmOutputGradient,
    LstmMemoryGradient,
    GruOutputGradient,
    GruGatesGradient
};

// Planes of units. Each has the rows of one record after another, padded to whole vectors.
class PlaneBuffer {
public:
    PlaneBuffer(const std::vector<size_t> &rows_of_each, size_t units, size_t planes);
    // The contents are unspecified.
    void allocate(Recycler &recycler) { memory_ = recycler.take(planes_ * plane_floats); }
    bool is_allocated() const { return memory_ != nullptr; }

    size_t planes() const { return planes_; }
    size_t count() const { return starts_.size() - 1; }
    size_t rows(size_t record) const { return starts_[record + 1] - starts_[record]; }
    size_t bytes_of(size_t record) const { return planes_ * rows(record) * pitch * sizeof(float); }
    // A row may lie beyond its record, in one that follows.
    float *at(size_t record, size_t plane, size_t row = 0) const {
        return memory_->floats() + plane * plane_floats + (starts_[record] + row) * pitch;
    }
    MatrixView part(Range records, size_t plane) const;
    MatrixView part(size_t record, size_t plane) const { return part({record, record + 1}, plane); }

    size_t pitch, plane_floats;

private:
    std::vector<size_t> starts_;
    size_t units_, planes_;
    std::shared_ptr<Memory> memory_;
};

// What a forward pass leaves. Record 0 has the state that it began with, and record t + 1 has step t.
struct Tape : PlaneBuffer {
    Tape(const Cell &cell, const HiddenState &initial, const MatrixView *sources, size_t steps);
    // In work. It takes its memory, and fills record 0.
    void start(const Cell &cell, const HiddenState &initial, Recycler &recycler);
    HiddenState after(const Cell &cell, size_t step) const;
};

struct TapeStep {
    std::shared_ptr<const Tape> tape;
    size_t record;
};

} // namespace engine
