#include "runtime/rnn_executor.h"

#include "runtime/device.h"

namespace engine {
namespace {

// A gradient state has its step's planes side by side (recurrent question 10).
Rows state_part(const Cell &cell, const Carried &state, size_t plane) {
    const bool is_memory = cell.kind == MPSNN_CELL_LSTM && plane == cell.gates;
    return (is_memory ? state.cell : state.output)
        .part(0, is_memory ? 0 : plane * cell.units, state.output.rows, cell.units);
}

std::vector<size_t> record_rows(const GradientPass &pass) {
    std::vector<size_t> rows;
    for (const Rows &gradient : pass.source_gradients)
        rows.push_back(gradient.rows);
    rows.push_back(pass.incoming.output.rows);
    return rows;
}

void copy_rows(const Rows &from, const Rows &to, bool adds = false) {
    Device::current().copy_rows(from, to, adds);
}

} // namespace

Rows joined(const std::vector<Rows> &pieces, size_t columns) {
    Rows whole = pieces.empty() ? Rows{} : pieces[0].leading(0, columns);
    for (const Rows &piece : pieces)
        if (piece.rows > 0 && (piece.memory != whole.memory || piece.row_bytes != whole.row_bytes ||
                               piece.offset != whole.offset + whole.rows * whole.row_bytes))
            return {};
        else
            whole.rows += piece.rows;
    return whole;
}

SequenceGradient::SequenceGradient(const Cell &cell, const GradientPass &pass, Recycler &recycler)
    : cell_(cell), pass_(pass), steps_(pass.steps.size()),
      passed_(cell.gates + (cell.kind != MPSNN_CELL_SINGLE_GATE)),
      sums_(record_rows(pass), cell.units,
            passed_ + (cell.kind == MPSNN_CELL_GRU && cell.has_full_memory(CandidateGate))) {
    for (const TapeStep &step : pass.steps)
        if (!step.tape->is_allocated())
            throw Refusal{"the forward pass of these training states has not run; its command buffer must "
                          "succeed first"};
    sums_.allocate(recycler);
}

void SequenceGradient::run() const {
    for (size_t plane = 0; plane < passed_; plane++)
        copy_rows(state_part(cell_, pass_.incoming, plane), sums_.part(steps_, plane));
    go_back();
    for (size_t step = 0; step < pass_.outgoing.size(); step++)
        for (size_t plane = 0; plane < passed_; plane++)
            copy_rows(sums_.part(step, plane), state_part(cell_, pass_.outgoing[step], plane));
    for_sources();
    for_weights();
}

std::vector<Rows> SequenceGradient::kept_by(Range steps, size_t plane) const {
    std::vector<Rows> all;
    for (size_t step = steps.begin; step < steps.end; step++)
        all.push_back(pass_.steps[step].tape->part(pass_.steps[step].record, plane));
    return all;
}

std::vector<Rows> SequenceGradient::kept_before(Range steps, size_t plane) const {
    std::vector<Rows> all;
    for (size_t step = steps.begin; step < steps.end; step++) {
        const auto &[tape, record] = pass_.steps[step];
        const size_t known = std::min(tape->rows(record - 1), tape->rows(record));
        all.push_back(tape->part(record - 1, plane).leading(known, cell_.units));
        if (known < tape->rows(record))
            all.push_back({nullptr, 0, tape->rows(record) - known});
    }
    return all;
}

void SequenceGradient::for_weights() const {
    const Range all{0, cell_.gates}, these_steps{0, steps_};
    correlate(all, MPSNN_INPUT_WEIGHTS, these_steps, pass_.sources);
    for (size_t gate = 0; gate < cell_.gates; gate++)
        if (const Rows &result = pass_.weight_gradients[gate][MPSNN_BIAS_TERMS])
            copy_rows(column_sums(sums_.part(these_steps, gate), {}), result, pass_.accumulates);

    // A chunk takes the terms of its own steps, so chunks sum to the whole. The first has none if it began
    // with zeros.
    const auto &[tape, record] = pass_.steps[0];
    const Range carried{tape->rows(record - 1) == 0 ? 1u : 0u, steps_};
    const bool is_gru = cell_.kind == MPSNN_CELL_GRU;
    correlate(is_gru ? Range{0, CandidateGate} : all, MPSNN_RECURRENT_WEIGHTS, carried,
              kept_before(carried, cell_.gates));
    if (is_gru) {
        const Range candidate{CandidateGate, cell_.gates};
        correlate(candidate, MPSNN_RECURRENT_WEIGHTS, carried, kept_by(carried, gru::ResetOutput));
        correlate(candidate, MPSNN_MEMORY_WEIGHTS, these_steps, kept_by(these_steps, gru::UpdateOutput));
    } else if (cell_.kind == MPSNN_CELL_LSTM) {
        correlate({0, OutputGate}, MPSNN_MEMORY_WEIGHTS, these_steps, kept_before(these_steps, lstm::Memory));
        correlate({OutputGate, cell_.gates}, MPSNN_MEMORY_WEIGHTS, these_steps,
                  kept_by(these_steps, lstm::Memory));
    }
}

// The gradient of one part of some gates, which met the rows of `operands` in these records.
void SequenceGradient::correlate(Range gates, size_t part, Range records,
                                 const std::vector<Rows> &operands) const {
    const auto result = [&](size_t gate) -> const Rows & { return pass_.weight_gradients[gate][part]; };
    while (gates.size() > 0 && !result(gates.begin))
        gates.begin++;
    while (gates.size() > 0 && !result(gates.end - 1))
        gates.end--;
    if (gates.size() == 0)
        return;
    const size_t units = cell_.units, columns = result(gates.begin).columns;
    const Rows x = gather(operands, columns);
    const bool is_diagonal = part == MPSNN_MEMORY_WEIGHTS && cell_.is_diagonal;
    const Rows all = is_diagonal   ? Rows{}
                     : x.rows == 0 ? Rows::create(gates.size() * units, columns)
                                   : multiply(gates, records, x);
    for (size_t gate = gates.begin; gate < gates.end; gate++)
        if (result(gate))
            copy_rows(is_diagonal ? column_sums(sums_.part(records, gate), x)
                                  : all.part((gate - gates.begin) * units, 0, units, columns),
                      result(gate), pass_.accumulates);
}

} // namespace engine
