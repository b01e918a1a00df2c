// What a device does for a recurrent layer, and the part of the gradient pass that all devices share.
#pragma once

#include "ops/tape.h"

namespace engine {

struct RnnBackwardArgs {
    CellWeights weights, weight_gradients;
    bool accumulates;
    std::vector<TapeStep> steps;
    std::vector<MatrixView> sources, source_gradients, destinations; // there may be no destinations
    HiddenState incoming;
    std::vector<HiddenState> outgoing; // for the first steps
};

// One layer's, with the memory that its passes use again and again. Only running work calls it.
class RnnExecutor {
public:
    virtual ~RnnExecutor() = default;
    // The steps are the tape's. Their outputs replace any destinations, or are added to them. A cell whose
    // weights are constant is given the same ones in every call.
    virtual void forward(const Cell &cell, const CellWeights &weights, bool are_constant,
                         const HiddenState &initial, const MatrixView *sources,
                         const MatrixView *destinations, bool adds, Tape &tape) = 0;
    virtual void gradient(const Cell &cell, const RnnBackwardArgs &args) = 0;
};

// The first columns of the pieces as one matrix, if they lie so. Else it has no memory.
MatrixView contiguous_view(const std::vector<MatrixView> &chunks, size_t columns);

// Back through the steps, and then one product for each matrix.
class RnnBackward {
public:
    RnnBackward(const Cell &cell, const RnnBackwardArgs &args, Recycler &recycler);
    virtual ~RnnBackward() = default;
    void run() const;

protected:
    virtual void backward_steps() const = 0; // fills the records of `sums_` from the last
    virtual void backward_data() const = 0;  // fills any destinations
    // The rows of all the operands, one after another. One without memory gives zeros.
    virtual MatrixView concatenate_rows(const std::vector<MatrixView> &operands, size_t columns) const = 0;
    // One row with the sum of each column of `values`, times `factors` where there are any.
    virtual MatrixView column_sums(const MatrixView &values, const MatrixView &factors) const = 0;
    // The sums of these gates in these records, transposed, times as many rows. The gates lie one below the
    // other.
    virtual MatrixView multiply(Range gates, Range records, const MatrixView &x) const = 0;

    const Cell &cell_;
    const RnnBackwardArgs &args_;
    const size_t steps_, passed_; // the first planes, which a step passes to the one before
    PlaneBuffer sums_;            // the last record is the first step of the chunk that follows

private:
    // One plane of the tape, as each of these steps left it, or found it.
    std::vector<MatrixView> saved_at(Range steps, size_t plane) const;
    std::vector<MatrixView> saved_before(Range steps, size_t plane) const;
    void backward_weights() const;
    void weight_gradient(Range gates, size_t part, Range records,
                         const std::vector<MatrixView> &operands) const;
};

} // namespace engine
