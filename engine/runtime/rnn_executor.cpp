// The device-independent part of backpropagation through time, including the RNN's weight gradients.
#include "runtime/rnn_executor.h"

#include "runtime/device.h"

namespace engine {
namespace {

// A gradient state holds its step's gate gradients side by side (docs/fidelity.md, recurrent-10).
MatrixView state_part(const Cell &cell, const HiddenState &state, size_t plane) {
    const bool is_memory = cell.kind == MPSNN_CELL_LSTM && plane == cell.gates;
    return (is_memory ? state.cell : state.output)
        .part(0, is_memory ? 0 : plane * cell.units, state.output.rows, cell.units);
}

std::vector<size_t> record_rows(const RnnBackwardArgs &args) {
    std::vector<size_t> rows;
    for (const MatrixView &gradient : args.source_gradients)
        rows.push_back(gradient.rows);
    rows.push_back(args.incoming.output.rows);
    return rows;
}

void copy_rows(const MatrixView &from, const MatrixView &to, bool adds = false) {
    Device::current().copy_rows(from, to, adds);
}

} // namespace

MatrixView contiguous_view(const std::vector<MatrixView> &chunks, size_t columns) {
    MatrixView whole = chunks.empty() ? MatrixView{} : chunks[0].top_left(0, columns);
    for (const MatrixView &chunk : chunks)
        if (chunk.rows > 0 && (chunk.memory != whole.memory || chunk.row_bytes != whole.row_bytes ||
                               chunk.offset != whole.offset + whole.rows * whole.row_bytes))
            return {};
        else
            whole.rows += chunk.rows;
    return whole;
}

RnnBackward::RnnBackward(const Cell &cell, const RnnBackwardArgs &args, Recycler &recycler)
    : cell_(cell), args_(args), steps_(args.steps.size()),
      passed_(cell.gates + (cell.kind != MPSNN_CELL_SINGLE_GATE)),
      sums_(record_rows(args), cell.units,
            passed_ + (cell.kind == MPSNN_CELL_GRU && cell.has_full_memory(CandidateGate))) {
    for (const TapeStep &step : args.steps)
        if (!step.tape->is_allocated())
            throw ValueError{"the forward pass of these training states has not run; its command buffer must "
                             "succeed first"};
    sums_.allocate(recycler);
}

void RnnBackward::run() const {
    for (size_t plane = 0; plane < passed_; plane++)
        copy_rows(state_part(cell_, args_.incoming, plane), sums_.part(steps_, plane));
    backward_steps();
    for (size_t step = 0; step < args_.outgoing.size(); step++)
        for (size_t plane = 0; plane < passed_; plane++)
            copy_rows(sums_.part(step, plane), state_part(cell_, args_.outgoing[step], plane));
    backward_data();
    backward_weights();
}

std::vector<MatrixView> RnnBackward::saved_at(Range steps, size_t plane) const {
    std::vector<MatrixView> all;
    for (size_t step = steps.begin; step < steps.end; step++)
        all.push_back(args_.steps[step].tape->part(args_.steps[step].record, plane));
    return all;
}

std::vector<MatrixView> RnnBackward::saved_before(Range steps, size_t plane) const {
    std::vector<MatrixView> all;
    for (size_t step = steps.begin; step < steps.end; step++) {
        const auto &[tape, record] = args_.steps[step];
        const size_t known = std::min(tape->rows(record - 1), tape->rows(record));
        all.push_back(tape->part(record - 1, plane).top_left(known, cell_.units));
        if (known < tape->rows(record))
            all.push_back({nullptr, 0, tape->rows(record) - known});
    }
    return all;
}

void RnnBackward::backward_weights() const {
    const Range all{0, cell_.gates}, these_steps{0, steps_};
    weight_gradient(all, MPSNN_INPUT_WEIGHTS, these_steps, args_.sources);
    for (size_t gate = 0; gate < cell_.gates; gate++)
        if (const MatrixView &result = args_.weight_gradients[gate][MPSNN_BIAS_TERMS])
            copy_rows(column_sums(sums_.part(these_steps, gate), {}), result, args_.accumulates);

    // Each chunk of a sequence adds the terms of its own steps, so the chunks' gradients sum to the whole.
    // Step 0 has no recurrent term if the forward pass began from zeros.
    const auto &[tape, record] = args_.steps[0];
    const Range carried{tape->rows(record - 1) == 0 ? 1u : 0u, steps_};
    const bool is_gru = cell_.kind == MPSNN_CELL_GRU;
    weight_gradient(is_gru ? Range{0, CandidateGate} : all, MPSNN_RECURRENT_WEIGHTS, carried,
                    saved_before(carried, cell_.gates));
    if (is_gru) {
        const Range candidate{CandidateGate, cell_.gates};
        weight_gradient(candidate, MPSNN_RECURRENT_WEIGHTS, carried, saved_at(carried, gru::ResetOutput));
        weight_gradient(candidate, MPSNN_MEMORY_WEIGHTS, these_steps,
                        saved_at(these_steps, gru::UpdateOutput));
    } else if (cell_.kind == MPSNN_CELL_LSTM) {
        weight_gradient({0, OutputGate}, MPSNN_MEMORY_WEIGHTS, these_steps,
                        saved_before(these_steps, lstm::Memory));
        weight_gradient({OutputGate, cell_.gates}, MPSNN_MEMORY_WEIGHTS, these_steps,
                        saved_at(these_steps, lstm::Memory));
    }
}

// Computes the gradient of one part of some gates. That part was multiplied by `operands` in these records.
void RnnBackward::weight_gradient(Range gates, size_t part, Range records,
                                  const std::vector<MatrixView> &operands) const {
    const auto result = [&](size_t gate) -> const MatrixView & { return args_.weight_gradients[gate][part]; };
    while (gates.size() > 0 && !result(gates.begin))
        gates.begin++;
    while (gates.size() > 0 && !result(gates.end - 1))
        gates.end--;
    if (gates.size() == 0)
        return;
    const size_t units = cell_.units, columns = result(gates.begin).columns;
    const MatrixView x = concatenate_rows(operands, columns);
    const bool is_diagonal = part == MPSNN_MEMORY_WEIGHTS && cell_.is_diagonal;
    const MatrixView all = is_diagonal   ? MatrixView{}
                           : x.rows == 0 ? MatrixView::create(gates.size() * units, columns)
                                         : multiply(gates, records, x);
    for (size_t gate = gates.begin; gate < gates.end; gate++)
        if (result(gate))
            copy_rows(is_diagonal ? column_sums(sums_.part(records, gate), x)
                                  : all.part((gate - gates.begin) * units, 0, units, columns),
                      result(gate), args_.accumulates);
}

} // namespace engine
