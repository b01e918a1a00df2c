// What a device does for a recurrent layer, and the part of the gradient pass that all devices share.
#pragma once

#include "ops/tape.h"

namespace engine {

struct GradientPass {
    CellWeights weights, weight_gradients;
    bool accumulates;
    std::vector<TapeStep> steps;
    std::vector<Rows> sources, source_gradients, destinations; // there may be no destinations
    Carried incoming;
    std::vector<Carried> outgoing; // for the first steps
};

// One layer's, with the memory that its passes use again and again. Only running work calls it.
class Sequencer {
public:
    virtual ~Sequencer() = default;
    // The steps are the tape's. Their outputs replace any destinations, or are added to them. A cell whose
    // weights are constant is given the same ones in every call.
    virtual void forward(const Cell &cell, const CellWeights &weights, bool are_constant,
                         const Carried &initial, const Rows *sources, const Rows *destinations, bool adds,
                         Tape &tape) = 0;
    virtual void gradient(const Cell &cell, const GradientPass &pass) = 0;
};

// The first columns of the pieces as one matrix, if they lie so. Else it has no memory.
Rows joined(const std::vector<Rows> &pieces, size_t columns);

// Back through the steps, and then one product for each matrix.
class SequenceGradient {
public:
    SequenceGradient(const Cell &cell, const GradientPass &pass, Recycler &recycler);
    virtual ~SequenceGradient() = default;
    void run() const;

protected:
    virtual void go_back() const = 0;     // fills the records of `sums_` from the last
    virtual void for_sources() const = 0; // fills any destinations
    // The rows of all the operands, one after another. One without memory gives zeros.
    virtual Rows gather(const std::vector<Rows> &operands, size_t columns) const = 0;
    // One row with the sum of each column of `values`, times `factors` where there are any.
    virtual Rows column_sums(const Rows &values, const Rows &factors) const = 0;
    // The sums of these gates in these records, transposed, times as many rows. The gates lie one below the
    // other.
    virtual Rows multiply(Range gates, Range records, const Rows &x) const = 0;

    const Cell &cell_;
    const GradientPass &pass_;
    const size_t steps_, passed_; // the first planes, which a step passes to the one before
    Records sums_;                // the last record is the first step of the chunk that follows

private:
    // One plane of the tape, as each of these steps left it, or found it.
    std::vector<Rows> kept_by(Range steps, size_t plane) const;
    std::vector<Rows> kept_before(Range steps, size_t plane) const;
    void for_weights() const;
    void correlate(Range gates, size_t part, Range records, const std::vector<Rows> &operands) const;
};

} // namespace engine
