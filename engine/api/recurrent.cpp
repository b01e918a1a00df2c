// Encodes RNN inference, the training forward pass and the backward pass, and creates their states.
#include "api/recurrent.h"

#include "plan/costs.h"
#include "runtime/device.h"

#include <deque>

namespace engine {

struct RecurrentLayer::StackedCell {
    explicit StackedCell(const mpsnn_rnn_cell &given) : cell(given) {}

    const Cell cell;
    CellWeights weights; // only an inference layer keeps its weights here
};

struct RecurrentLayer::Stack {
    std::deque<StackedCell> layers;
    std::unique_ptr<RnnExecutor> executor = Device::current().make_rnn_executor();
};

namespace {

using StackedCell = RecurrentLayer::StackedCell;
using Stack = RecurrentLayer::Stack;
using Sequence = std::vector<MatrixView>;
using States = std::vector<std::vector<HiddenState>>; // indexed by step, then by layer

// Inference has no backward pass, so it runs a long sequence in chunks, each with a short tape.
constexpr size_t inference_chunk_rows = 1024;

Sequence sequence_of(const mpsnn_matrix_view *views, size_t steps) {
    Sequence sequence;
    sequence.reserve(views ? steps : 0);
    for (size_t step = 0; views && step < steps; step++)
        sequence.push_back(MatrixView::of(views[step]));
    return sequence;
}

// Each state has as many rows as its own step (docs/fidelity.md, recurrent-8).
States new_states(const Stack &stack, const mpsnn_rnn_encoding &e) {
    const bool is_gradient = e.pass == MPSNN_RNN_GRADIENT;
    const auto when = e.output_states_are_temporary ? Memory::When::Deferred : Memory::When::Now;
    States states(e.output_state_count);
    for (size_t i = 0; i < states.size(); i++)
        for (const StackedCell &layer : stack.layers) {
            const Cell &cell = layer.cell;
            const size_t rows = e.sources[is_gradient ? i : e.steps - states.size() + i].shape.rows;
            const size_t widths = !is_gradient ? 1 : cell.kind == MPSNN_CELL_GRU ? 8 : cell.gates;
            states[i].push_back({MatrixView::create(rows, widths * cell.units, when),
                                 cell.kind == MPSNN_CELL_LSTM
                                     ? MatrixView::create(rows, (1 + is_gradient) * cell.units, when)
                                     : MatrixView{}});
        }
    return states;
}

// `states` belong to the last steps of a sequence of `total` steps. The tape starts at step `first`.
void save_states(const Cell &cell, const Tape &tape, size_t first, size_t total, const States &states,
                 size_t layer) {
    for (size_t step = std::max(first, total - states.size()); step < first + tape.count() - 1; step++) {
        const HiddenState now = tape.after(cell, step - first),
                          &state = states[step + states.size() - total][layer];
        Device::current().copy_rows(now.output, state.output);
        Device::current().copy_rows(now.cell, state.cell);
    }
}

// The stacked layers that run in one direction.
struct Chain {
    std::vector<size_t> layers;
    Sequence sources, destinations; // in execution order
    bool adds = false;
    std::vector<HiddenState> initial;
    States states;

    void run(Stack &stack) const {
        std::vector<HiddenState> carried = initial;
        carried.resize(stack.layers.size());
        for (size_t first = 0, end = 0; first < sources.size(); first = end) {
            for (size_t rows = 0; end < sources.size() && rows < inference_chunk_rows; end++)
                rows += sources[end].rows;
            Sequence inputs(sources.begin() + static_cast<ptrdiff_t>(first),
                            sources.begin() + static_cast<ptrdiff_t>(end));
            for (size_t index : layers) {
                StackedCell &layer = stack.layers[index];
                Tape tape(layer.cell, carried[index], inputs.data(), inputs.size());
                stack.executor->forward(layer.cell, layer.weights, true, carried[index], inputs.data(),
                                        index == layers.back() ? &destinations[first] : nullptr, adds, tape);
                save_states(layer.cell, tape, first, sources.size(), states, index);
                for (size_t step = 0; index != layers.back() && step < inputs.size(); step++)
                    inputs[step] = tape.after(layer.cell, step).output;
                carried[index] = tape.after(layer.cell, inputs.size() - 1);
            }
        }
    }
};

// Both directions read the sources. In the backward direction, each sequence starts at its own last step.
std::vector<Chain> bidirectional_chains(const Stack &stack, const mpsnn_rnn_encoding &e) {
    std::vector<Chain> chains(2);
    Chain &forward = chains[0], &backward = chains[1];
    for (size_t index = 0; index < stack.layers.size(); index++)
        chains[stack.layers[index].cell.runs_backward].layers.push_back(index);
    const bool separate = e.combine_mode == MPSNN_RNN_BIDIRECTIONAL_COMBINE_MODE_NONE;
    backward.sources = forward.sources = sequence_of(e.sources, e.steps);
    forward.destinations = sequence_of(e.destinations, e.steps);
    backward.destinations = sequence_of(separate ? e.backward_destinations : e.destinations, e.steps);
    backward.adds = e.combine_mode == MPSNN_RNN_BIDIRECTIONAL_COMBINE_MODE_ADD;
    if (e.combine_mode == MPSNN_RNN_BIDIRECTIONAL_COMBINE_MODE_CONCATENATE)
        for (MatrixView &half : backward.destinations)
            half = half.part(0, half.columns / 2, half.rows, half.columns / 2);
    std::reverse(backward.sources.begin(), backward.sources.end());
    std::reverse(backward.destinations.begin(), backward.destinations.end());
    return chains;
}

std::vector<HiddenState> input_of(const mpsnn_rnn_encoding &e, size_t layers) {
    return e.input_state ? as<RecurrentState>(e.input_state).layers : std::vector<HiddenState>(layers);
}

using Work = std::function<void()>;

Work inference(const std::shared_ptr<Stack> &stack, const mpsnn_rnn_encoding &e, const States &states) {
    std::vector<Chain> chains;
    if (e.pass == MPSNN_RNN_BIDIRECTIONAL)
        chains = bidirectional_chains(*stack, e);
    else {
        chains.push_back({{},
                          sequence_of(e.sources, e.steps),
                          sequence_of(e.destinations, e.steps),
                          false,
                          input_of(e, stack->layers.size()),
                          states});
        for (size_t index = 0; index < stack->layers.size(); index++)
            chains[0].layers.push_back(index);
    }
    return [stack, chains = std::move(chains)] {
        for (const Chain &chain : chains)
            chain.run(*stack);
    };
}

Work training(const std::shared_ptr<Stack> &stack, const mpsnn_rnn_encoding &e, const States &states,
              std::vector<std::unique_ptr<TrainingState>> &made) {
    const Cell &cell = stack->layers[0].cell;
    const HiddenState initial = input_of(e, 1)[0];
    Sequence sources = sequence_of(e.sources, e.steps);
    const auto tape = std::make_shared<Tape>(cell, initial, sources.data(), e.steps);
    for (size_t record = 1; record <= e.steps; record++) {
        TrainingState &state = *made.emplace_back(std::make_unique<TrainingState>());
        state.step = {tape, record};
        state.bytes = tape->bytes_of(record);
    }
    return [stack, &cell, tape, initial, states, weights = cell.weights_from(e.weights),
            sources = std::move(sources), destinations = sequence_of(e.destinations, e.steps)] {
        stack->executor->forward(cell, weights, false, initial, sources.data(), destinations.data(), false,
                                 *tape);
        save_states(cell, *tape, 0, sources.size(), states, 0);
    };
}

Work gradient(const std::shared_ptr<Stack> &stack, const mpsnn_rnn_encoding &e, const States &states) {
    const Cell &cell = stack->layers[0].cell;
    RnnBackwardArgs args{cell.weights_from(e.weights),
                         cell.weights_from(e.weight_gradients),
                         e.accumulates,
                         {},
                         sequence_of(e.sources, e.steps),
                         sequence_of(e.source_gradients, e.steps),
                         sequence_of(e.destinations, e.steps),
                         input_of(e, 1)[0],
                         {}};
    for (size_t step = 0; step < e.steps; step++)
        args.steps.push_back(as<TrainingState>(e.training_states[step]).step);
    for (const auto &state : states)
        args.outgoing.push_back(state[0]);
    return [stack, &cell, args = std::move(args)] { stack->executor->gradient(cell, args); };
}

ProfileTag tag_of(const Stack &stack, const mpsnn_rnn_encoding &e) {
    const Cell &cell = stack.layers.back().cell;
    if (e.pass == MPSNN_RNN_GRADIENT)
        return {"MPSRNNMatrixTrainingLayer gradient", {e.steps, e.sources[0].shape.rows, cell.inputs}};
    return {e.training_states ? "MPSRNNMatrixTrainingLayer forward" : "MPSRNNMatrixInferenceLayer",
            {e.steps, e.sources[0].shape.rows, cell.units}};
}

Cost cost_of(const Stack &stack, const mpsnn_rnn_encoding &e) {
    size_t rows = 0;
    for (size_t step = 0; step < e.steps; step++)
        rows += e.sources[step].shape.rows;
    Cost total{};
    for (const StackedCell &layer : stack.layers) {
        const Cost cost = engine::cost_of(layer.cell, rows, e.weight_gradients ? 2 : 1);
        total = {total.flops + cost.flops, total.values + cost.values};
    }
    return total;
}

} // namespace

size_t RecurrentState::state_bytes() const {
    size_t bytes = 0;
    for (const HiddenState &layer : layers)
        bytes += layer.output.rows * (layer.output.row_bytes + layer.cell.row_bytes);
    return bytes;
}

mpsnn_backend_matrix to_backend_matrix(const MatrixView &r) {
    if (!r)
        return {};
    const size_t length = r.rows * r.row_bytes;
    const bool is_permanent = !r.memory->is_deferred();
    void *contents = is_permanent ? r.memory->host_bytes() : nullptr;
    return {{to_handle(std::make_unique<Buffer>(r.memory)),
             0,
             {r.rows, r.columns, 1, r.row_bytes, length, r.data_type},
             0,
             0},
            length,
            is_permanent ? MPSNN_STORAGE_MODE_MANAGED : MPSNN_STORAGE_MODE_PRIVATE,
            contents};
}

RecurrentLayer::RecurrentLayer(const mpsnn_rnn_cell *cells, size_t count, mpsnn_backend_matrix *weights,
                               size_t *weight_count)
    : stack_(std::make_shared<Stack>()) {
    for (size_t i = 0; i < count; i++)
        stack_->layers.emplace_back(cells[i]).weights = initial_weights(cells[i]);
    if (!weights)
        return;
    StackedCell &layer = stack_->layers[0];
    *weight_count = 0;
    layer.cell.for_each_part([&](size_t gate, size_t part) {
        weights[*weight_count] = to_backend_matrix(layer.weights[gate][part]);
        ++*weight_count;
    });
    layer.weights = {};
}

void RecurrentLayer::copy_weights(CommandBuffer &command_buffer, const mpsnn_matrix_view *weights,
                                  uint32_t matrix_id, const mpsnn_matrix_view &matrix, bool to_matrix) const {
    // Gradient and moment lists share the weights' layout, so they copy too (docs/fidelity.md, recurrent-4).
    const Cell &cell = stack_->layers[0].cell;
    cell.for_each_part([&](size_t gate, size_t part) {
        if (const mpsnn_matrix_view &view = *weights++; mpsnn_matrix_id(cell.kind, gate, part) == matrix_id)
            command_buffer.commands.push_back(
                {{"copy recurrent weights", {matrix.shape.rows, matrix.shape.columns}},
                 cost_of_copy(matrix.shape.rows * matrix.shape.columns),
                 [from = MatrixView::of(to_matrix ? view : matrix),
                  to = MatrixView::of(to_matrix ? matrix : view)] {
                     Device::current().copy_rows(from, to);
                 }});
    });
}

void RecurrentLayer::encode(CommandBuffer &command_buffer, const mpsnn_rnn_encoding &e) const {
    const States states = new_states(*stack_, e);
    std::vector<std::unique_ptr<RecurrentState>> outputs;
    for (const auto &layers : states)
        outputs.emplace_back(std::make_unique<RecurrentState>())->layers = layers;
    std::vector<std::unique_ptr<TrainingState>> made;
    command_buffer.commands.push_back({tag_of(*stack_, e), cost_of(*stack_, e),
                                       e.pass == MPSNN_RNN_GRADIENT ? gradient(stack_, e, states)
                                       : e.training_states          ? training(stack_, e, states, made)
                                                                    : inference(stack_, e, states)});
    for (size_t i = 0; i < outputs.size(); i++)
        e.output_states[i] = to_handle(std::move(outputs[i]));
    for (size_t i = 0; i < made.size(); i++)
        e.training_states[i] = to_handle(std::move(made[i]));
}

} // namespace engine
