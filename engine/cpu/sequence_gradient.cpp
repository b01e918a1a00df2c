// The gradient pass over a recurrent sequence: back through the steps, then one product for each matrix.
#include "cpu/dense.h"
#include "cpu/product.h"
#include "cpu/sequence.h"
#include "queue.h"

namespace engine::cpu {
namespace {

// A gradient state has its step's planes side by side (recurrent question 10). A GRU's then has r * h.
Rows state_part(const Cell &cell, const Carried &state, size_t plane) {
    const bool is_memory = cell.kind == MPSNN_CELL_LSTM && plane == cell.gates;
    return (is_memory ? state.cell : state.output)
        .part(0, is_memory ? 0 : plane * cell.units, state.output.rows, cell.units);
}

class Gradient {
public:
    Gradient(const Cell &cell, const GradientPass &pass, RecurrentSpace &space)
        : cell_(cell), pass_(pass), space_(space), steps_(pass.steps.size()),
          passed_(cell.gates + (cell.kind != MPSNN_CELL_SINGLE_GATE)),
          weights_(cell, pass.weights, true, space.packed),
          sums_(record_rows(), cell.units,
                passed_ + (cell.kind == MPSNN_CELL_GRU && cell.has_full_memory(CandidateGate))),
          zeros_(cell.units) {
        sums_.allocate(space.gradients);
    }

    void go_back() const {
        for (size_t plane = 0; plane < passed_; plane++)
            copy_rows(state_part(cell_, pass_.incoming, plane), sums_.part(steps_, plane));
        std::vector<size_t> rows;
        for (size_t step = steps_; step-- > 0;)
            rows.push_back(pass_.source_gradients[step].allocate().rows);
        bool mixes_units = cell_.kind == MPSNN_CELL_GRU;
        for (size_t gate = 0; gate < cell_.gates; gate++)
            mixes_units = mixes_units || cell_.has_full_memory(gate);
        const size_t stages = cell_.kind == MPSNN_CELL_LSTM ? 3 : cell_.kind == MPSNN_CELL_GRU ? 2 : 1;
        run_stages(cell_, rows, stages, !mixes_units,
                   [&](size_t turn, size_t stage, Range band, Range units) {
                       ErrandList next;
                       const Block block{steps_ - 1 - turn, band, units, next.errands};
                       if (stage == 0 && block.step > 0)
                           foresee(block.step - 1, block, next);
                       cell_.kind == MPSNN_CELL_LSTM  ? lstm(block, stage)
                       : cell_.kind == MPSNN_CELL_GRU ? gru(block, stage)
                                                      : single_gate(block);
                   });
        for (size_t step = 0; step < pass_.outgoing.size(); step++) {
            for (size_t plane = 0; plane < passed_; plane++)
                copy_rows(sums_.part(step, plane), state_part(cell_, pass_.outgoing[step], plane));
            if (cell_.kind == MPSNN_CELL_GRU)
                copy_rows(kept(step, gru::ResetOutput), state_part(cell_, pass_.outgoing[step], passed_));
        }
    }

    void for_sources() const {
        std::vector<float *> results;
        for (const Rows &destination : pass_.destinations)
            for (size_t row = 0; row < destination.rows; row++)
                results.push_back(destination.at(row));
        const size_t across = pieces(cell_.inputs, piece_columns);
        parallel_tasks(pieces(results.size(), piece_rows) * across, [&](size_t task, float *workspace) {
            const Range rows = piece_of(task / across, piece_rows, results.size()),
                        inputs = piece_of(task % across, piece_columns, cell_.inputs);
            const size_t stride = round_up(inputs.size(), isa().lanes);
            std::fill_n(workspace, rows.size() * stride, 0.0f);
            for (size_t gate = 0; gate < cell_.gates; gate++) {
                const float *sums = sums_.at(0, gate, rows.begin);
                ErrandList next;
                if (gate + 1 < cell_.gates)
                    next.add(sums_.at(0, gate + 1, rows.begin), rows.size() * sums_.pitch);
                weights_.add_product(gate, MPSNN_INPUT_WEIGHTS, sums, sums_.pitch, rows.size(), inputs,
                                     workspace, stride, next.errands);
                for (size_t i = 0; cell_.passes_input && i < rows.size(); i++)
                    isa().add(sums + i * sums_.pitch + inputs.begin, workspace + i * stride, inputs.size());
            }
            for (size_t i = 0; i < rows.size(); i++)
                std::copy_n(workspace + i * stride, inputs.size(), results[rows.begin + i] + inputs.begin);
        });
    }

    void for_weights() const {
        const Range all{0, cell_.gates}, these_steps{0, steps_};
        correlate(all, MPSNN_INPUT_WEIGHTS, these_steps, pass_.sources);
        for (size_t gate = 0; gate < cell_.gates; gate++)
            if (const Rows &result = pass_.weight_gradients[gate][MPSNN_BIAS_TERMS])
                copy_rows(column_sums(sums_.part(these_steps, gate)), result, pass_.accumulates);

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
            correlate({OutputGate, cell_.gates}, MPSNN_MEMORY_WEIGHTS, these_steps,
                      kept_by_all(lstm::Memory));
        }
    }

private:
    struct Block {
        size_t step;
        Range rows, units;
        Errands &errands;
    };

    void foresee(size_t step, const Block &b, ErrandList &list) const {
        sums_.foresee(step, b.rows, b.units, list);
        pass_.steps[step].tape->foresee(pass_.steps[step].record, b.rows, b.units, list);
        for (size_t row = b.rows.begin; list.errands.count > 0 && row < b.rows.end; row++)
            list.add(pass_.source_gradients[step].at(row, b.units.begin), b.units.size());
    }

    // The last record is the first step of the chunk that follows.
    std::vector<size_t> record_rows() const {
        std::vector<size_t> rows;
        for (const Rows &gradient : pass_.source_gradients)
            rows.push_back(gradient.rows);
        rows.push_back(pass_.incoming.output.rows);
        return rows;
    }

    Rows kept(size_t step, size_t plane) const {
        return pass_.steps[step].tape->part(pass_.steps[step].record, plane);
    }

    std::vector<Rows> kept_by_all(size_t plane) const {
        std::vector<Rows> all;
        for (size_t step = 0; step < steps_; step++)
            all.push_back(kept(step, plane));
        return all;
    }

    std::vector<Rows> earlier_memories() const {
        std::vector<Rows> all;
        for (const auto &[tape, record] : pass_.steps) {
            const size_t known = std::min(tape->rows(record - 1), tape->rows(record));
            all.push_back(tape->part(record - 1, lstm::Memory).leading(known, cell_.units));
            all.push_back({nullptr, 0, tape->rows(record) - known});
        }
        return all;
    }

    // plane `to` += the gradient of a gate's sum in `record`, times one of the gate's matrices
    void add_product(const Block &b, size_t gate, size_t part, size_t record, size_t to) const {
        if (const size_t end = std::min(b.rows.end, sums_.rows(record)); b.rows.begin < end)
            weights_.add_product(gate, part, sums_.at(record, gate, b.rows.begin), sums_.pitch,
                                 end - b.rows.begin, b.units,
                                 sums_.at(b.step, to, b.rows.begin) + b.units.begin, sums_.pitch, b.errands);
    }

    // The output's gradient from above, and through the first `gates` gates of the next step.
    void receive(const Block &b, size_t gates, size_t to) const {
        for (size_t row = b.rows.begin; row < b.rows.end; row++)
            std::copy_n(pass_.source_gradients[b.step].at(row, b.units.begin), b.units.size(),
                        sums_.at(b.step, to, row) + b.units.begin);
        for (size_t gate = 0; gate < gates; gate++)
            add_product(b, gate, MPSNN_RECURRENT_WEIGHTS, b.step + 1, to);
    }

    void run(const Block &b, Stage stage) const {
        const auto &[tape, record] = pass_.steps[b.step];
        CellRow each{&cell_,  b.units.begin,      b.units.size(), nullptr, tape->plane_floats,
                     nullptr, sums_.plane_floats, nullptr,        {}};
        std::copy_n(weights_.diagonals, 4, each.diagonals);
        for (size_t row = b.rows.begin; row < b.rows.end; row++) {
            each.tape = tape->at(record, 0, row);
            each.gradients = sums_.at(b.step, 0, row);
            each.carried =
                row < sums_.rows(b.step + 1) ? sums_.at(b.step + 1, passed_ - 1, row) : zeros_.data();
            isa().cell_stage(stage, each);
        }
    }

    void single_gate(const Block &b) const {
        receive(b, 1, 0);
        run(b, Stage::SingleGateGradient);
    }

    void lstm(const Block &b, size_t stage) const {
        if (stage == 0) {
            receive(b, cell_.gates, OutputGate);
            run(b, Stage::LstmOutputGradient);
        } else if (stage == 1) {
            add_product(b, OutputGate, MPSNN_MEMORY_WEIGHTS, b.step, cell_.gates);
            run(b, Stage::LstmMemoryGradient);
        } else
            for (size_t gate : {InputGate, ForgetGate, CellGate})
                add_product(b, gate, MPSNN_MEMORY_WEIGHTS, b.step, cell_.gates);
    }

    void gru(const Block &b, size_t stage) const {
        if (stage == 0) {
            receive(b, CandidateGate, cell_.gates);
            return run(b, Stage::GruOutputGradient);
        }
        add_product(b, CandidateGate, MPSNN_RECURRENT_WEIGHTS, b.step, ResetGate);
        if (cell_.has_full_memory(CandidateGate))
            add_product(b, CandidateGate, MPSNN_MEMORY_WEIGHTS, b.step, passed_);
        run(b, Stage::GruGatesGradient);
    }

    // The gradient of one part of some gates, which met the rows of `operands` in these records.
    void correlate(Range gates, size_t part, Range records, const std::vector<Rows> &operands) const {
        const auto result = [&](size_t gate) -> const Rows & { return pass_.weight_gradients[gate][part]; };
        while (gates.size() > 0 && !result(gates.begin))
            gates.begin++;
        while (gates.size() > 0 && !result(gates.end - 1))
            gates.end--;
        if (gates.size() == 0)
            return;
        const size_t units = cell_.units, columns = result(gates.begin).columns;
        const Rows x = gather(operands, columns, space_.gathered);
        const bool is_diagonal = part == MPSNN_MEMORY_WEIGHTS && cell_.is_diagonal;
        const Rows all = is_diagonal ? Rows{} : multiply(gates, records, x);
        for (size_t gate = gates.begin; gate < gates.end; gate++)
            if (result(gate))
                copy_rows(is_diagonal ? column_sums(sums_.part(records, gate), x)
                                      : all.part((gate - gates.begin) * units, 0, units, columns),
                          result(gate), pass_.accumulates);
    }

    Rows multiply(Range gates, Range records, const Rows &x) const {
        const size_t rows = gates.size() * cell_.units;
        if (x.rows == 0)
            return Rows::create(rows, x.columns);
        const Rows all{space_.products.take(rows * x.columns), 0, rows, x.columns, x.columns * sizeof(float)};
        const Axis across{{x.columns, 1}};
        const Product product(
            {{{gates.size(), sums_.plane_floats}, {cell_.units, 1}}, {{x.rows, sums_.pitch}}},
            {{{x.rows, x.stride()}}, across}, {{{rows, x.columns}}, across}, {}, space_.scratch);
        space_.scratch.allocate();
        product.run(sums_.at(records.begin, gates.begin), x.at(0), all.at(0), {});
        return all;
    }

    const Cell &cell_;
    const GradientPass &pass_;
    RecurrentSpace &space_;
    const size_t steps_, passed_; // the first planes, which a step passes to the one before
    const PackedCell weights_;
    Records sums_;
    const std::vector<float> zeros_;
};

} // namespace

void run_gradient(const Cell &cell, const GradientPass &pass, RecurrentSpace &space) {
    for (const TapeStep &step : pass.steps)
        if (!step.tape->is_allocated())
            throw Refusal{"the forward pass of these training states has not run; its command buffer must "
                          "succeed first"};
    const Gradient gradient(cell, pass, space);
    gradient.go_back();
    gradient.for_sources();
    gradient.for_weights();
}

} // namespace engine::cpu
