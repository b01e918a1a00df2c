#include "api/recurrent.h"

#include "plan/costs.h"
#include "runtime/device.h"

#include <deque>

namespace engine {

struct RecurrentLayer::Level {
    explicit Level(const mpsnn_rnn_cell &given) : cell(given) {}

    const Cell cell;
    CellWeights weights; // an inference layer's
};

struct RecurrentLayer::Stack {
    std::deque<Level> levels;
    std::unique_ptr<Sequencer> sequencer = Device::current().make_sequencer();
};

namespace {

using Level = RecurrentLayer::Level;
using Stack = RecurrentLayer::Stack;
using Sequence = std::vector<Rows>;
using States = std::vector<std::vector<Carried>>; // by step, then by layer

// Inference needs no tape, so it works on short ones, whatever the length of the sequence.
constexpr size_t rows_of_a_chunk = 1024;

Sequence sequence_of(const mpsnn_matrix_view *views, size_t steps) {
    Sequence sequence;
    for (size_t step = 0; views && step < steps; step++)
        sequence.push_back(Rows::of(views[step]));
    return sequence;
}

// A state has the rows of its own step (recurrent question 8).
States new_states(const Stack &stack, const mpsnn_rnn_encoding &e) {
    const bool is_gradient = e.pass == MPSNN_RNN_GRADIENT;
    const auto when = e.output_states_are_temporary ? Memory::When::Deferred : Memory::When::Now;
    States states(e.output_state_count);
    for (size_t i = 0; i < states.size(); i++)
        for (const Level &level : stack.levels) {
            const Cell &cell = level.cell;
            const size_t rows = e.sources[is_gradient ? i : e.steps - states.size() + i].shape.rows;
            const size_t widths = !is_gradient ? 1 : cell.kind == MPSNN_CELL_GRU ? 8 : cell.gates;
            states[i].push_back({Rows::create(rows, widths * cell.units, when),
                                 cell.kind == MPSNN_CELL_LSTM
                                     ? Rows::create(rows, (1 + is_gradient) * cell.units, when)
                                     : Rows{}});
        }
    return states;
}

// The states are those of the last steps of a sequence of `total`, in which the tape starts at `first`.
void save_states(const Cell &cell, const Tape &tape, size_t first, size_t total, const States &states,
                 size_t layer) {
    for (size_t step = std::max(first, total - states.size()); step < first + tape.count() - 1; step++) {
        const Carried now = tape.after(cell, step - first),
                      &state = states[step + states.size() - total][layer];
        Device::current().copy_rows(now.output, state.output);
        Device::current().copy_rows(now.cell, state.cell);
    }
}

struct Chain {
    std::vector<size_t> levels;
    Sequence sources, destinations; // in the order in which they are run
    bool adds = false;
    std::vector<Carried> initial;
    States states;

    void run(Stack &stack) const {
        std::vector<Carried> carried = initial;
        carried.resize(stack.levels.size());
        for (size_t first = 0, end = 0; first < sources.size(); first = end) {
            for (size_t rows = 0; end < sources.size() && rows < rows_of_a_chunk; end++)
                rows += sources[end].rows;
            Sequence inputs(sources.begin() + static_cast<ptrdiff_t>(first),
                            sources.begin() + static_cast<ptrdiff_t>(end));
            for (size_t index : levels) {
                Level &level = stack.levels[index];
                Tape tape(level.cell, carried[index], inputs.data(), inputs.size());
                stack.sequencer->forward(level.cell, level.weights, true, carried[index], inputs.data(),
                                         index == levels.back() ? &destinations[first] : nullptr, adds, tape);
                save_states(level.cell, tape, first, sources.size(), states, index);
                for (size_t step = 0; step < inputs.size(); step++)
                    inputs[step] = tape.after(level.cell, step).output;
                carried[index] = tape.after(level.cell, inputs.size() - 1);
            }
        }
    }
};

// Two chains that both start from the sources. Going backward, a sequence starts at its own last step.
std::vector<Chain> both_ways(const Stack &stack, const mpsnn_rnn_encoding &e) {
    std::vector<Chain> chains(2);
    Chain &forward = chains[0], &backward = chains[1];
    for (size_t index = 0; index < stack.levels.size(); index++)
        chains[stack.levels[index].cell.runs_backward].levels.push_back(index);
    const bool separate = e.combine_mode == MPSNN_RNN_BIDIRECTIONAL_COMBINE_MODE_NONE;
    backward.sources = forward.sources = sequence_of(e.sources, e.steps);
    forward.destinations = sequence_of(e.destinations, e.steps);
    backward.destinations = sequence_of(separate ? e.backward_destinations : e.destinations, e.steps);
    backward.adds = e.combine_mode == MPSNN_RNN_BIDIRECTIONAL_COMBINE_MODE_ADD;
    if (e.combine_mode == MPSNN_RNN_BIDIRECTIONAL_COMBINE_MODE_CONCATENATE)
        for (Rows &half : backward.destinations)
            half = half.part(0, half.columns / 2, half.rows, half.columns / 2);
    std::reverse(backward.sources.begin(), backward.sources.end());
    std::reverse(backward.destinations.begin(), backward.destinations.end());
    return chains;
}

std::vector<Carried> input_of(const mpsnn_rnn_encoding &e, size_t layers) {
    return e.input_state ? as<RecurrentState>(e.input_state).layers : std::vector<Carried>(layers);
}

using Work = std::function<void()>;

Work inference(const std::shared_ptr<Stack> &stack, const mpsnn_rnn_encoding &e, const States &states) {
    std::vector<Chain> chains;
    if (e.pass == MPSNN_RNN_BIDIRECTIONAL)
        chains = both_ways(*stack, e);
    else {
        chains.push_back({{},
                          sequence_of(e.sources, e.steps),
                          sequence_of(e.destinations, e.steps),
                          false,
                          input_of(e, stack->levels.size()),
                          states});
        for (size_t index = 0; index < stack->levels.size(); index++)
            chains[0].levels.push_back(index);
    }
    return [stack, chains = std::move(chains)] {
        for (const Chain &chain : chains)
            chain.run(*stack);
    };
}

Work training(const std::shared_ptr<Stack> &stack, const mpsnn_rnn_encoding &e, const States &states,
              std::vector<std::unique_ptr<TrainingState>> &made) {
    const Cell &cell = stack->levels[0].cell;
    const Carried initial = input_of(e, 1)[0];
    Sequence sources = sequence_of(e.sources, e.steps);
    const auto tape = std::make_shared<Tape>(cell, initial, sources.data(), e.steps);
    for (size_t record = 1; record <= e.steps; record++) {
        TrainingState &state = *made.emplace_back(std::make_unique<TrainingState>());
        state.step = {tape, record};
        state.bytes = tape->bytes_of(record);
    }
    return [stack, &cell, tape, initial, states, weights = cell.weights_from(e.weights),
            sources = std::move(sources), destinations = sequence_of(e.destinations, e.steps)] {
        stack->sequencer->forward(cell, weights, false, initial, sources.data(), destinations.data(), false,
                                  *tape);
        save_states(cell, *tape, 0, sources.size(), states, 0);
    };
}

Work gradient(const std::shared_ptr<Stack> &stack, const mpsnn_rnn_encoding &e, const States &states) {
    const Cell &cell = stack->levels[0].cell;
    GradientPass pass{cell.weights_from(e.weights),
                      cell.weights_from(e.weight_gradients),
                      e.accumulates,
                      {},
                      sequence_of(e.sources, e.steps),
                      sequence_of(e.source_gradients, e.steps),
                      sequence_of(e.destinations, e.steps),
                      input_of(e, 1)[0],
                      {}};
    for (size_t step = 0; step < e.steps; step++)
        pass.steps.push_back(as<TrainingState>(e.training_states[step]).step);
    for (const auto &state : states)
        pass.outgoing.push_back(state[0]);
    return [stack, &cell, pass = std::move(pass)] { stack->sequencer->gradient(cell, pass); };
}

Title title_of(const Stack &stack, const mpsnn_rnn_encoding &e) {
    const Cell &cell = stack.levels.back().cell;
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
    for (const Level &level : stack.levels) {
        const Cost cost = engine::cost_of(level.cell, rows, e.weight_gradients ? 2 : 1);
        total = {total.flops + cost.flops, total.values + cost.values};
    }
    return total;
}

} // namespace

size_t RecurrentState::state_bytes() const {
    size_t bytes = 0;
    for (const Carried &layer : layers)
        bytes += layer.output.rows * (layer.output.row_bytes + layer.cell.row_bytes);
    return bytes;
}

mpsnn_backend_matrix hand_over(const Rows &r) {
    if (!r)
        return {};
    const size_t length = r.rows * r.row_bytes;
    const bool is_permanent = !r.memory->is_deferred();
    void *contents = is_permanent ? r.memory->host_bytes() : nullptr;
    return {{hand_over(std::make_unique<Buffer>(r.memory)),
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
        stack_->levels.emplace_back(cells[i]).weights = first_weights(cells[i]);
    if (!weights)
        return;
    Level &level = stack_->levels[0];
    *weight_count = 0;
    level.cell.for_each_part([&](size_t gate, size_t part) {
        weights[*weight_count] = hand_over(level.weights[gate][part]);
        ++*weight_count;
    });
    level.weights = {};
}

void RecurrentLayer::copy_weights(Commands &commands, const mpsnn_matrix_view *weights, uint32_t matrix_id,
                                  const mpsnn_matrix_view &matrix, bool to_matrix) const {
    // Any set has this layout, so gradients and moments can be copied too (recurrent question 4).
    const Cell &cell = stack_->levels[0].cell;
    cell.for_each_part([&](size_t gate, size_t part) {
        if (const mpsnn_matrix_view &view = *weights++; mpsnn_matrix_id(cell.kind, gate, part) == matrix_id)
            commands.work.push_back(
                {{"copy recurrent weights", {matrix.shape.rows, matrix.shape.columns}},
                 cost_of_copy(matrix.shape.rows * matrix.shape.columns),
                 [from = Rows::of(to_matrix ? view : matrix), to = Rows::of(to_matrix ? matrix : view)] {
                     Device::current().copy_rows(from, to);
                 }});
    });
}

void RecurrentLayer::encode(Commands &commands, const mpsnn_rnn_encoding &e) const {
    const States states = new_states(*stack_, e);
    std::vector<std::unique_ptr<RecurrentState>> outputs;
    for (const auto &layers : states)
        outputs.emplace_back(std::make_unique<RecurrentState>())->layers = layers;
    std::vector<std::unique_ptr<TrainingState>> made;
    commands.work.push_back({title_of(*stack_, e), cost_of(*stack_, e),
                             e.pass == MPSNN_RNN_GRADIENT ? gradient(stack_, e, states)
                             : e.training_states          ? training(stack_, e, states, made)
                                                          : inference(stack_, e, states)});
    for (size_t i = 0; i < outputs.size(); i++)
        e.output_states[i] = hand_over(std::move(outputs[i]));
    for (size_t i = 0; i < made.size(); i++)
        e.training_states[i] = hand_over(std::move(made[i]));
}

} // namespace engine
