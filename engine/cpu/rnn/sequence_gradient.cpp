// The CPU's part of the RNN backward pass. runtime/rnn_executor.cpp has the part that all devices share.
#include "cpu/gemm/gemm.h"
#include "cpu/ops/matrix_kernels.h"
#include "cpu/rnn/sequence.h"

namespace engine::cpu {
namespace {

class Backward final : public RnnBackward {
public:
    Backward(const Cell &cell, const RnnBackwardArgs &args, RnnWorkspace &space)
        : RnnBackward(cell, args, space.gradients), space_(space),
          weights_(cell, args.weights, true, space.packed), zeros_(cell.units) {}

private:
    void backward_steps() const override {
        std::vector<size_t> rows;
        for (size_t step = steps_; step-- > 0;)
            rows.push_back(args_.source_gradients[step].allocate().rows);
        bool mixes_units = cell_.kind == MPSNN_CELL_GRU;
        for (size_t gate = 0; gate < cell_.gates; gate++)
            mixes_units = mixes_units || cell_.has_full_memory(gate);
        const size_t stages = cell_.kind == MPSNN_CELL_LSTM ? 3 : cell_.kind == MPSNN_CELL_GRU ? 2 : 1;
        run_stages(cell_, rows, stages, !mixes_units,
                   [&](size_t index, size_t stage, Range band, Range units) {
                       PrefetchList next;
                       const Block block{steps_ - 1 - index, band, units, next.prefetches};
                       if (stage == 0 && block.step > 0)
                           prefetch_step(block.step - 1, block, next);
                       cell_.kind == MPSNN_CELL_LSTM  ? lstm(block, stage)
                       : cell_.kind == MPSNN_CELL_GRU ? gru(block, stage)
                                                      : single_gate(block);
                   });
    }

    void backward_data() const override {
        std::vector<float *> results;
        for (const MatrixView &destination : args_.destinations)
            for (size_t row = 0; row < destination.rows; row++)
                results.push_back(destination.at(row));
        const size_t across = ceil_div(cell_.inputs, chunk_columns);
        parallel_tasks(ceil_div(results.size(), chunk_rows) * across, [&](size_t task, float *scratch) {
            const Range rows = chunk_range(task / across, chunk_rows, results.size()),
                        inputs = chunk_range(task % across, chunk_columns, cell_.inputs);
            const size_t stride = round_up(inputs.size(), isa().lanes);
            std::fill_n(scratch, rows.size() * stride, 0.0f);
            for (size_t gate = 0; gate < cell_.gates; gate++) {
                const float *sums = sums_.at(0, gate, rows.begin);
                PrefetchList next;
                if (gate + 1 < cell_.gates)
                    next.add(sums_.at(0, gate + 1, rows.begin), rows.size() * sums_.pitch);
                weights_.add_gemm(gate, MPSNN_INPUT_WEIGHTS, sums, sums_.pitch, rows.size(), inputs, scratch,
                                  stride, next.prefetches);
                for (size_t i = 0; cell_.passes_input && i < rows.size(); i++)
                    isa().add(sums + i * sums_.pitch + inputs.begin, scratch + i * stride, inputs.size());
            }
            for (size_t i = 0; i < rows.size(); i++)
                std::copy_n(scratch + i * stride, inputs.size(), results[rows.begin + i] + inputs.begin);
        });
    }

    struct Block {
        size_t step;
        Range rows, units;
        Prefetches &prefetches;
    };

    void prefetch_step(size_t step, const Block &b, PrefetchList &list) const {
        prefetch_record(sums_, step, b.rows, b.units, list);
        prefetch_record(*args_.steps[step].tape, args_.steps[step].record, b.rows, b.units, list);
        for (size_t row = b.rows.begin; list.prefetches.count > 0 && row < b.rows.end; row++)
            list.add(args_.source_gradients[step].at(row, b.units.begin), b.units.size());
    }

    // Adds the gate's gradient in `record`, times one of the gate's matrices, to plane `to`.
    void add_gemm(const Block &b, size_t gate, size_t part, size_t record, size_t to) const {
        if (const size_t end = std::min(b.rows.end, sums_.rows(record)); b.rows.begin < end)
            weights_.add_gemm(gate, part, sums_.at(record, gate, b.rows.begin), sums_.pitch,
                              end - b.rows.begin, b.units, sums_.at(b.step, to, b.rows.begin) + b.units.begin,
                              sums_.pitch, b.prefetches);
    }

    // Sums the output's gradient: from the layer above, and through the first `gates` gates of the next step.
    void receive(const Block &b, size_t gates, size_t to) const {
        for (size_t row = b.rows.begin; row < b.rows.end; row++)
            std::copy_n(args_.source_gradients[b.step].at(row, b.units.begin), b.units.size(),
                        sums_.at(b.step, to, row) + b.units.begin);
        for (size_t gate = 0; gate < gates; gate++)
            add_gemm(b, gate, MPSNN_RECURRENT_WEIGHTS, b.step + 1, to);
    }

    void run_stage(const Block &b, Stage stage) const {
        const auto &[tape, record] = args_.steps[b.step];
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
        run_stage(b, Stage::SingleGateGradient);
    }

    void lstm(const Block &b, size_t stage) const {
        if (stage == 0) {
            receive(b, cell_.gates, OutputGate);
            run_stage(b, Stage::LstmOutputGradient);
        } else if (stage == 1) {
            add_gemm(b, OutputGate, MPSNN_MEMORY_WEIGHTS, b.step, cell_.gates);
            run_stage(b, Stage::LstmMemoryGradient);
        } else
            for (size_t gate : {InputGate, ForgetGate, CellGate})
                add_gemm(b, gate, MPSNN_MEMORY_WEIGHTS, b.step, cell_.gates);
    }

    void gru(const Block &b, size_t stage) const {
        if (stage == 0) {
            receive(b, CandidateGate, cell_.gates);
            return run_stage(b, Stage::GruOutputGradient);
        }
        add_gemm(b, CandidateGate, MPSNN_RECURRENT_WEIGHTS, b.step, ResetGate);
        if (cell_.has_full_memory(CandidateGate))
            add_gemm(b, CandidateGate, MPSNN_MEMORY_WEIGHTS, b.step, passed_);
        run_stage(b, Stage::GruGatesGradient);
    }

    MatrixView concatenate_rows(const std::vector<MatrixView> &operands, size_t columns) const override {
        return cpu::concatenate_rows(operands, columns, space_.concatenated);
    }
    MatrixView column_sums(const MatrixView &values, const MatrixView &factors) const override {
        return cpu::column_sums(values, factors);
    }

    MatrixView multiply(Range gates, Range records, const MatrixView &x) const override {
        const size_t rows = gates.size() * cell_.units;
        const MatrixView all{space_.gemm_results.take(rows * x.columns), 0, rows, x.columns,
                             x.columns * sizeof(float)};
        const Axis across{{x.columns, 1}};
        const Gemm gemm({{{gates.size(), sums_.plane_floats}, {cell_.units, 1}}, {{x.rows, sums_.pitch}}},
                        {{{x.rows, x.stride()}}, across}, {{{rows, x.columns}}, across}, {},
                        space_.workspace);
        space_.workspace.allocate();
        gemm.run(sums_.at(records.begin, gates.begin), x.at(0), all.at(0), {});
        return all;
    }

    RnnWorkspace &space_;
    const PackedCell weights_;
    const std::vector<float> zeros_;
};

} // namespace

void run_gradient(const Cell &cell, const RnnBackwardArgs &args, RnnWorkspace &space) {
    Backward(cell, args, space).run();
}

} // namespace engine::cpu
