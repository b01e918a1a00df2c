// The engine's RNN layers (single gate, LSTM and GRU), and their recurrent and training states.
#pragma once

#include "runtime/queue.h"
#include "runtime/rnn_executor.h"

namespace engine {

struct RecurrentState final : Object {
    void release_temporary() override { layers.clear(); }
    size_t state_bytes() const override;
    std::vector<HiddenState> layers;
};

struct TrainingState final : Object {
    void release_temporary() override { step.tape.reset(); }
    size_t state_bytes() const override { return bytes; }
    TapeStep step;
    size_t bytes = 0;
};

// A training layer's weight list has one matrix for each part that exists, in the order of the matrix ids.
class RecurrentLayer final : public Object {
public:
    RecurrentLayer(const mpsnn_rnn_cell *cells, size_t count, mpsnn_backend_matrix *weights,
                   size_t *weight_count);
    void copy_weights(CommandBuffer &command_buffer, const mpsnn_matrix_view *weights, uint32_t matrix_id,
                      const mpsnn_matrix_view &matrix, bool to_matrix) const;
    void encode(CommandBuffer &command_buffer, const mpsnn_rnn_encoding &encoding) const;

    struct StackedCell;
    struct Stack;

private:
    std::shared_ptr<Stack> stack_; // shared with encoded commands
};

// Wraps the matrix in a new buffer handle, which the caller owns.
mpsnn_backend_matrix to_backend_matrix(const MatrixView &rows);

} // namespace engine
