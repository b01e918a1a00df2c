// The RNN tape: the values that the forward pass saves for the backward pass (cuDNN's reserve space).
#pragma once

#include "formulas/range.h"
#include "ops/cell.h"

namespace engine {

// A tape is a set of planes, each with one row for every step of every sequence. Each gate has a plane, which
// first holds the gate's pre-activation and then the local derivative that the backward pass multiplies by.
// The output's plane follows the gates' planes, and the planes below follow the output's. "Memory" is Apple's
// word for an LSTM's cell state.
namespace lstm {
enum { Output = 4, Memory, OutputPerMemory, Forget, Planes };
}
namespace gru {
// The last three planes exist only if the GRU has outputGateInputGateWeights.
enum { Output = 3, Keep, Reset, ResetOutput, Update, UpdateOutput, PerUpdateOutput, Planes };
} // namespace gru

// `has_memory` says whether a GRU has outputGateInputGateWeights.
constexpr size_t tape_planes(uint32_t kind, bool has_memory) {
    return kind == MPSNN_CELL_GRU    ? (has_memory ? gru::Planes : gru::Update)
           : kind == MPSNN_CELL_LSTM ? lstm::Planes
                                     : 2;
}

// The elementwise stages in formulas/cell_stages.inc. The backward stages have one plane for each gate's
// gradient, then one for the gradient of an LSTM's cell state or a GRU's output, and for a GRU a spare plane.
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

// A buffer indexed by plane, record, row and unit. A record has one step's rows, padded to whole vectors.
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
    // `row` may run past the record, into the records that follow.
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

// Record 0 holds the initial state, and record t + 1 holds step t.
struct Tape : PlaneBuffer {
    Tape(const Cell &cell, const HiddenState &initial, const MatrixView *sources, size_t steps);
    // Allocates the tape and fills record 0. Only a running command may call this.
    void start(const Cell &cell, const HiddenState &initial, Recycler &recycler);
    HiddenState after(const Cell &cell, size_t step) const;
};

struct TapeStep {
    std::shared_ptr<const Tape> tape;
    size_t record;
};

} // namespace engine
