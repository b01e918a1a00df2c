// What both passes over a recurrent sequence share: planes of rows, and the sharing of steps among threads.
#pragma once

#include "cpu/cell_stages.h"
#include "cpu/panels.h"
#include "cpu/scratch.h"

#include <functional>

namespace engine::cpu {

// Planes of units. Each has the rows of one record after another, padded to whole vectors.
class Records {
public:
    Records(const std::vector<size_t> &rows_of_each, size_t units, size_t planes);
    // The contents are unspecified.
    void allocate(Recycler &recycler) { memory_ = recycler.take(planes_ * plane_floats); }
    bool is_allocated() const { return memory_ != nullptr; }

    size_t count() const { return starts_.size() - 1; }
    size_t rows(size_t record) const { return starts_[record + 1] - starts_[record]; }
    size_t bytes_of(size_t record) const { return planes_ * rows(record) * pitch * sizeof(float); }
    // A row may lie beyond its record, in one that follows.
    float *at(size_t record, size_t plane, size_t row = 0) const {
        return memory_->floats() + plane * plane_floats + (starts_[record] + row) * pitch;
    }
    // Asks for what a block will touch of every plane, if the record has those rows.
    void foresee(size_t record, Range rows, Range units, ErrandList &list) const;
    Rows part(Range records, size_t plane) const;
    Rows part(size_t record, size_t plane) const { return part({record, record + 1}, plane); }

    size_t pitch, plane_floats;

private:
    std::vector<size_t> starts_;
    size_t units_, planes_;
    std::shared_ptr<Memory> memory_;
};

// What a forward pass leaves. Record 0 has the state that it began with, and record t + 1 has step t.
struct Tape : Records {
    Tape(const Cell &cell, const Carried &initial, const Rows *sources, size_t steps);
    Carried after(const Cell &cell, size_t step) const;
};

struct TapeStep {
    std::shared_ptr<const Tape> tape;
    size_t record;
};

// Memory that a layer's passes use again and again.
struct RecurrentSpace {
    Recycler tapes, packed, gradients, gathered, products;
    Scratch scratch;
};

// The rows of all the pieces, one after another, in place if they lie so. A piece without memory gives zeros.
Rows gather(const std::vector<Rows> &pieces, size_t columns, Recycler &recycler);

// Calls body(step, stage, rows, units) until every stage of every step is done, for a sequence whose steps
// have these many rows. A stage may read all the units of earlier ones, unless the stages are `joined`.
using StageBody = std::function<void(size_t, size_t, Range, Range)>;
void run_stages(const Cell &cell, const std::vector<size_t> &rows, size_t stages, bool joined,
                const StageBody &body);

// The steps are the tape's. Their outputs replace any destinations, or are added to them.
void run_forward(const Cell &cell, const PackedCell &weights, const Carried &initial, const Rows *sources,
                 const Rows *destinations, bool adds, Tape &tape, RecurrentSpace &space);

struct GradientPass {
    CellWeights weights, weight_gradients;
    bool accumulates;
    std::vector<TapeStep> steps;
    std::vector<Rows> sources, source_gradients, destinations; // there may be no destinations
    Carried incoming;
    std::vector<Carried> outgoing; // for the first steps
};

void run_gradient(const Cell &cell, const GradientPass &pass, RecurrentSpace &space);

} // namespace engine::cpu
