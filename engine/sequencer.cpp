#include "sequencer.h"

#include "device.h"

namespace engine {
namespace {

// A gradient state has its step's planes side by side (recurrent question 10). A GRU's then has r * h.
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
    for (size_t step = 0; step < pass_.outgoing.size(); step++) {
        for (size_t plane = 0; plane < passed_; plane++)
            copy_rows(sums_.part(step, plane), state_part(cell_, pass_.outgoing[step], plane));
        if (cell_.kind == MPSNN_CELL_GRU)
            copy_rows(kept(step, gru::ResetOutput), state_part(cell_, pass_.outgoing[step], passed_));
    }
    for_sources();
    for_weights();
}

Rows SequenceGradient::kept(size_t step, size_t plane) const {
    return pass_.steps[step].tape->part(pass_.steps[step].record, plane);
}

std::vector<Rows> SequenceGradient::kept_by_all(size_t plane) const {
    std::vector<Rows> all;
    for (size_t step = 0; step < steps_; step++)
        all.push_back(kept(step, plane));
    return all;
}

std::vector<Rows> SequenceGradient::earlier_memories() const {
    std::vector<Rows> all;
    for (const auto &[tape, record] : pass_.steps) {
        const size_t known = std::min(tape->rows(record - 1), tape->rows(record));
        all.push_back(tape->part(record - 1, lstm::Memory).leading(known, cell_.units));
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

    // The first step's term is left to the chunk before, and that of the next chunk's first step is taken
    // here. So a carried state that is not chained loses one (recurrent question 11).
    const Range later_steps{1, steps_ + 1};
    std::vector<Rows> outputs;
    for (size_t step = 0; step < steps_; step++)
        outputs.push_back(kept(step, cell_.gates).leading(sums_.rows(step + 1), cell_.units));
    const bool is_gru = cell_.kind == MPSNN_CELL_GRU;
    correlate(is_gru ? Range{0, CandidateGate} : all, MPSNN_RECURRENT_WEIGHTS, later_steps, outputs);

    if (is_gru) {
        std::vector<Rows> reset = kept_by_all(gru::ResetOutput);
        reset.erase(reset.begin());
        reset.push_back(state_part(cell_, pass_.incoming, passed_));
        correlate({CandidateGate, cell_.gates}, MPSNN_RECURRENT_WEIGHTS, later_steps, reset);
        correlate({CandidateGate, cell_.gates}, MPSNN_MEMORY_WEIGHTS, these_steps,
                  kept_by_all(gru::UpdateOutput));
    } else if (cell_.kind == MPSNN_CELL_LSTM) {
        correlate({0, OutputGate}, MPSNN_MEMORY_WEIGHTS, these_steps, earlier_memories());
        correlate({OutputGate, cell_.gates}, MPSNN_MEMORY_WEIGHTS, these_steps, kept_by_all(lstm::Memory));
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
