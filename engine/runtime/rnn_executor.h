// The interface through which a device runs an RNN layer, and the skeleton of the backward pass.
#pragma once

#include "ops/tape.h"

namespace engine {

struct RnnBackwardArgs {
    CellWeights weights, weight_gradients;
    bool accumulates;
    std::vector<TapeStep> steps;
    std::vector<MatrixView> sources, source_gradients, destinations; // `destinations` may be empty
    HiddenState incoming;
    std::vector<HiddenState> outgoing; // the gradient states of the first steps
};

// Runs one RNN kernel's passes, and keeps the memory that they reuse. Only running commands call it.
class RnnExecutor {
public:
    virtual ~RnnExecutor() = default;
    // Runs the tape's steps. Their outputs overwrite any destinations, or are added to them. If
    // `are_constant`, the cell gets the same weights in every call, so they can be prepacked.
    virtual void forward(const Cell &cell, const CellWeights &weights, bool are_constant,
                         const HiddenState &initial, const MatrixView *sources,
                         const MatrixView *destinations, bool adds, Tape &tape) = 0;
    virtual void gradient(const Cell &cell, const RnnBackwardArgs &args) = 0;
};

// The first columns of all the chunks as one matrix, if the chunks are contiguous. Otherwise an empty view.
MatrixView contiguous_view(const std::vector<MatrixView> &chunks, size_t columns);

// Backpropagation through time: a loop back through the steps, and then one GEMM for each weight matrix.
class RnnBackward {
public:
    RnnBackward(const Cell &cell, const RnnBackwardArgs &args, Recycler &recycler);
    virtual ~RnnBackward() = default;
    void run() const;

protected:
    virtual void backward_steps() const = 0; // fills `sums_`, from the last step to the first
    virtual void backward_data() const = 0;  // writes the input gradients to any destinations
    // Stacks the rows of all the operands. An operand without memory gives rows of zeros.
    virtual MatrixView concatenate_rows(const std::vector<MatrixView> &operands, size_t columns) const = 0;
    // Returns one row with the sum of each column of `values`, multiplied elementwise by `factors` if given.
    virtual MatrixView column_sums(const MatrixView &values, const MatrixView &factors) const = 0;
    // Returns transpose(G) * x, where G has the gradients of these gates in these records, side by side.
    virtual MatrixView multiply(Range gates, Range records, const MatrixView &x) const = 0;

    const Cell &cell_;
    const RnnBackwardArgs &args_;
    const size_t steps_, passed_; // a step passes its first `passed_` planes to the previous step
    // The gradients of the gates' pre-activations. The last record is the first step of the next chunk.
    PlaneBuffer sums_;

private:
    // One plane of the tape at each of these steps, or at the step before each.
    std::vector<MatrixView> saved_at(Range steps, size_t plane) const;
    std::vector<MatrixView> saved_before(Range steps, size_t plane) const;
    void backward_weights() const;
    void weight_gradient(Range gates, size_t part, Range records,
                         const std::vector<MatrixView> &operands) const;
};

} // namespace engine
