// The RNN forward pass: the input GEMMs of all steps first, and then the recurrent GEMMs step by step.
#include "cpu/ops/matrix_kernels.h"
#include "cpu/rnn/sequence.h"
#include "cpu/simd/isa.h"

namespace engine::cpu {
namespace {

// Initializes each gate's pre-activation to its bias plus its input projection, for all steps at once.
void project_inputs(const Cell &cell, const PackedCell &weights, const MatrixView &x, const Tape &tape) {
    const size_t across = ceil_div(cell.units, chunk_columns), per_band = cell.gates * across;
    const size_t work = std::min(x.rows, chunk_rows) * std::min(cell.units, chunk_columns) * x.columns / 8;
    parallel_ranges(ceil_div(x.rows, chunk_rows) * per_band, work, [&](size_t task, size_t end) {
        for (; task < end; task++) {
            const Range rows = chunk_range(task / per_band, chunk_rows, x.rows),
                        units = chunk_range(task % across, chunk_columns, cell.units);
            const size_t gate = task % per_band / across;
            for (size_t row = rows.begin; row < rows.end; row++) {
                float *sums = tape.at(1, gate, row) + units.begin;
                if (weights.biases[gate])
                    std::copy_n(weights.biases[gate] + units.begin, units.size(), sums);
                else
                    std::fill_n(sums, units.size(), 0.0f);
                if (cell.passes_input)
                    isa().add(x.at(row, units.begin), sums, units.size());
            }
            PrefetchList next;
            if (const size_t following = task + 1; following / per_band * chunk_rows < x.rows) {
                const Range its_rows = chunk_range(following / per_band, chunk_rows, x.rows),
                            its_units = chunk_range(following % across, chunk_columns, cell.units);
                for (size_t row = its_rows.begin; row < its_rows.end; row++)
                    next.add(tape.at(1, following % per_band / across, row) + its_units.begin,
                             its_units.size());
            }
            weights.add_gemm(gate, MPSNN_INPUT_WEIGHTS, x.at(rows.begin), x.stride(), rows.size(), units,
                             tape.at(1, gate, rows.begin) + units.begin, tape.pitch, next.prefetches);
        }
    });
}

// Some rows and units of one step. A row that the previous record lacks starts from zeros.
struct Block {
    const Cell &cell;
    const PackedCell &weights;
    const Tape &tape;
    const float *zeros;
    size_t record;
    Range rows, units;
    Prefetches &prefetches;

    void add_gemm(size_t gate, size_t part, size_t from, size_t plane) const {
        if (const size_t end = std::min(rows.end, tape.rows(from)); rows.begin < end)
            weights.add_gemm(gate, part, tape.at(from, plane, rows.begin), tape.pitch, end - rows.begin,
                             units, tape.at(record, gate, rows.begin) + units.begin, tape.pitch, prefetches);
    }
    void add_recurrent(size_t gate) const { add_gemm(gate, MPSNN_RECURRENT_WEIGHTS, record - 1, cell.gates); }

    void run(Stage stage) const {
        CellRow each{&cell, units.begin, units.size(), nullptr, tape.plane_floats, nullptr, 0, nullptr, {}};
        std::copy_n(weights.diagonals, 4, each.diagonals);
        const size_t carried = cell.kind == MPSNN_CELL_LSTM ? size_t{lstm::Memory} : cell.gates;
        for (size_t row = rows.begin; row < rows.end; row++) {
            each.tape = tape.at(record, 0, row);
            each.carried = row < tape.rows(record - 1) ? tape.at(record - 1, carried, row) : zeros;
            isa().cell_stage(stage, each);
        }
    }

    void single_gate() const {
        add_recurrent(0);
        run(Stage::SingleGate);
    }

    void lstm(size_t stage) const {
        if (stage == 0) {
            for (size_t gate : {InputGate, ForgetGate, CellGate}) {
                add_recurrent(gate);
                add_gemm(gate, MPSNN_MEMORY_WEIGHTS, record - 1, lstm::Memory);
            }
            return run(Stage::LstmMemory);
        }
        add_recurrent(OutputGate);
        add_gemm(OutputGate, MPSNN_MEMORY_WEIGHTS, record, lstm::Memory); // this gate sees the new cell state
        run(Stage::LstmOutput);
    }

    void gru(size_t stage) const {
        if (stage == 0) {
            add_recurrent(UpdateGate);
            add_recurrent(ResetGate);
            return run(Stage::GruGates);
        }
        add_gemm(CandidateGate, MPSNN_RECURRENT_WEIGHTS, record, gru::ResetOutput);
        if (cell.has_full_memory(CandidateGate))
            add_gemm(CandidateGate, MPSNN_MEMORY_WEIGHTS, record, gru::UpdateOutput);
        run(Stage::GruOutput);
    }
};

} // namespace

void run_forward(const Cell &cell, const PackedCell &weights, const HiddenState &initial,
                 const MatrixView *sources, const MatrixView *destinations, bool adds, Tape &tape,
                 RnnWorkspace &space) {
    const size_t steps = tape.count() - 1;
    tape.start(cell, initial, space.tapes);
    project_inputs(cell, weights,
                   concatenate_rows({sources, sources + steps}, cell.inputs, space.concatenated), tape);

    std::vector<size_t> rows(steps);
    for (size_t step = 0; step < steps; step++)
        rows[step] = (destinations ? destinations : sources)[step].allocate().rows;
    const std::vector<float> zeros(cell.units);
    const size_t stages = cell.kind == MPSNN_CELL_SINGLE_GATE ? 1 : 2;
    const bool fuses_stages = cell.kind == MPSNN_CELL_LSTM && !cell.has_full_memory(OutputGate);
    run_stages(cell, rows, stages, fuses_stages, [&](size_t step, size_t stage, Range band, Range units) {
        PrefetchList next;
        if (stage == 0)
            prefetch_record(tape, step + 2, band, units, next);
        const Block block{cell, weights, tape, zeros.data(), step + 1, band, units, next.prefetches};
        cell.kind == MPSNN_CELL_LSTM  ? block.lstm(stage)
        : cell.kind == MPSNN_CELL_GRU ? block.gru(stage)
                                      : block.single_gate();
        for (size_t row = band.begin; destinations && stage == stages - 1 && row < band.end; row++) {
            const float *output = tape.at(step + 1, cell.gates, row) + units.begin;
            float *to = destinations[step].at(row, units.begin);
            if (adds)
                isa().add(output, to, units.size());
            else
                std::copy_n(output, units.size(), to);
        }
    });
}

} // namespace engine::cpu
