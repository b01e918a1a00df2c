// The forward and backward passes of a recurrent layer. One GEMM projects the inputs of all time steps, and
// run_rnn_pass() then runs the steps.
#include "cuda/gemm/gemm.cuh"
#include "cuda/ops/views.cuh"
#include "rnn_kernels.cuh"

namespace engine::cuda {
namespace {

// One step's matrix. `first` is where its rows start in the concatenation of all steps.
struct RowBlock {
    float *data; // null for zeros
    size_t stride, first, rows;
};

// Concatenates the rows of the chunks into `all` if `gathers` is set, or else copies `all` out to the chunks.
void copy_chunks(const std::vector<MatrixView> &chunks, const MatrixView &all, size_t gathers) {
    std::vector<RowBlock> list;
    size_t first = 0, max_rows = 0;
    for (const MatrixView &chunk : chunks) {
        list.push_back({chunk.at(0), chunk.stride(), first, chunk.rows});
        first += chunk.rows;
        max_rows = std::max(max_rows, chunk.rows);
    }
    const RowBlock *blocks = recorder().constants(list);
    const DeviceMatrix whole(all);
    const Positions positions({max_rows, 1, all.columns});
    for_each(list.size() * max_rows * all.columns, [=] __device__(size_t i) {
        const Position at = positions[i];
        const RowBlock block = blocks[at.image];
        if (at.x >= block.rows)
            return;
        float &element = whole.element<float>(block.first + at.x, at.channel);
        if (gathers)
            element = block.data ? block.data[at.x * block.stride + at.channel] : 0;
        else
            block.data[at.x * block.stride + at.channel] = element;
    });
}

size_t rows_of(const std::vector<MatrixView> &chunks) {
    size_t rows = 0;
    for (const MatrixView &chunk : chunks)
        rows += chunk.rows;
    return rows;
}

MatrixView gather_rows(const std::vector<MatrixView> &chunks, size_t columns) {
    if (const MatrixView whole = contiguous_view(chunks, columns))
        return whole;
    const MatrixView all = uninitialized_matrix(rows_of(chunks), columns);
    copy_chunks(chunks, all, true);
    return all;
}

// A cell's weights in float32: the square matrices in RnnPass's layout, then each gate's input weights, then
// each gate's biases. Absent input weights and biases are zeros.
struct PackedCell {
    PackedCell(const Cell &cell, const CellWeights &weights, bool for_gradient) : structure{cell.kind, {}} {
        for (size_t gate = 0; gate < cell.gates; gate++) {
            structure.has[gate][MPSNN_RECURRENT_WEIGHTS] = cell.has[gate][MPSNN_RECURRENT_WEIGHTS];
            structure.has[gate][MPSNN_MEMORY_WEIGHTS] = cell.has_full_memory(gate);
        }
        pack(cell, weights, for_gradient);
    }

    void pack(const Cell &cell, const CellWeights &weights, bool for_gradient) {
        const size_t count = structure.matrix_count();
        std::vector<DeviceMatrix> list(count + 2 * cell.gates);
        for (size_t gate = 0; gate < cell.gates; gate++) {
            for (size_t part = 0; part < MPSNN_GATE_SOURCE_COUNT; part++)
                if (structure.has[gate][part])
                    list[structure.matrix_index(gate, part)] = DeviceMatrix(weights[gate][part]);
            list[count + gate] = DeviceMatrix(weights[gate][MPSNN_INPUT_WEIGHTS]);
            list[count + cell.gates + gate] = DeviceMatrix(weights[gate][MPSNN_BIAS_TERMS]);
        }
        const size_t units = cell.units, padded = round_up(units, slice_units), gates = cell.gates,
                     transposes = !for_gradient;
        const size_t squares = count * padded * padded,
                     inputs = cell.passes_input ? 0 : gates * units * cell.inputs;
        memory = uninitialized_floats(squares + inputs + gates * units);
        float *to = memory->floats();
        input_weights = to + squares;
        biases = input_weights + inputs;
        const DeviceMatrix *sources = recorder().constants(list);
        const Positions in_squares({padded, std::max<size_t>(count, 1), slice_units}),
            in_inputs({units, 1, cell.inputs}), in_biases({1, 1, units});
        for_each(squares + inputs + gates * units, [=] __device__(size_t i) {
            if (i < squares) {
                const Position at = in_squares[i];
                const size_t unit = at.image * slice_units + at.channel;
                to[i] = unit < units && at.x < units
                            ? sources[at.y].load(transposes ? unit : at.x, transposes ? at.x : unit)
                            : 0;
                return;
            }
            const bool is_bias = i >= squares + inputs;
            const Position at = is_bias ? in_biases[i - squares - inputs] : in_inputs[i - squares];
            const DeviceMatrix &matrix = sources[count + (is_bias ? gates : 0) + at.image];
            to[i] = matrix.data ? matrix.load(at.x, at.channel) : 0;
        });
    }

    CellStructure structure;
    std::shared_ptr<Memory> memory;
    const float *input_weights = nullptr, *biases = nullptr;
};

// `steps` holds the initial state, and then the steps in the order of the pass.
template <bool is_gradient>
void run_steps(const Cell &cell, const CellWeights &weights, const PackedCell &packed,
               const PlaneBuffer &records, const std::vector<StepRows> &steps, bool adds) {
    RnnPass<is_gradient> pass{};
    pass.steps = recorder().constants(steps);
    pass.matrices = packed.memory->floats();
    pass.step_count = steps.size() - 1;
    for (size_t step = 1; step < steps.size(); step++)
        pass.max_rows = std::max(pass.max_rows, steps[step].rows);
    pass.units = cell.units;
    pass.pitch = records.pitch;
    pass.adds = adds;
    pass.schedule = Schedule::of(packed.structure, is_gradient);
    CellParameters &parameters = pass.cell;
    for (size_t gate = 0; gate < cell.gates; gate++) {
        parameters.neurons[gate] = Neuron(cell.neurons[gate]);
        parameters.diagonals[gate] = cell.is_diagonal ? weights[gate][MPSNN_MEMORY_WEIGHTS].at(0) : nullptr;
    }
    parameters.cell_to_output = Neuron(cell.cell_to_output);
    parameters.pnorm = cell.pnorm;
    parameters.flips = cell.flips;
    parameters.candidate_has_memory = cell.has_full_memory(CandidateGate);
    run_rnn_pass(packed.structure, pass);
}

// Initializes every gate's sum to its bias plus the input times its weights, for all steps at once.
void project_inputs(const Cell &cell, const PackedCell &packed, const MatrixView &x, const Tape &tape) {
    const Strided sums = Strided::plain(tape.at(1, 0), tape.pitch, tape.plane_floats),
                  inputs = Strided::plain(x.at(0), x.stride());
    if (!cell.passes_input)
        return run_gemm({cell.gates, x.rows, cell.units, cell.inputs, sums, {packed.biases}}, inputs, false,
                        Strided::plain(packed.input_weights, cell.inputs, cell.units * cell.inputs), true);
    const Positions positions({x.rows, 1, cell.units});
    const float *biases = packed.biases;
    for_each(cell.gates * x.rows * cell.units, [=] __device__(size_t i) {
        const Position at = positions[i];
        sums.outer(uint32_t(at.image), uint32_t(at.x))[at.channel] =
            biases[at.image * positions.channels.value + at.channel] +
            inputs.outer(0, uint32_t(at.x))[at.channel];
    });
}

void add_gates(const Strided sums, size_t gates, const MatrixView &result) {
    const DeviceMatrix out(result);
    const Divisor columns(out.columns);
    for_each(out.rows * out.columns, [=] __device__(size_t row) {
        const size_t unit = columns.divmod(row);
        float total = 0;
        for (uint32_t gate = 0; gate < gates; gate++)
            total += sums.outer(gate, uint32_t(row))[unit];
        out.element<float>(row, unit) = total;
    });
}

class Backward final : public RnnBackward {
public:
    Backward(const Cell &cell, const RnnBackwardArgs &pass, Recycler &recycler)
        : RnnBackward(cell, pass, recycler), packed_(cell, pass.weights, true) {}

private:
    void backward_steps() const override {
        std::vector<StepRows> steps{
            {sums_.at(steps_, 0), nullptr, nullptr, sums_.plane_floats, 0, 0, sums_.rows(steps_)}};
        for (size_t step = steps_; step-- > 0;) {
            const auto &[tape, record] = args_.steps[step];
            const MatrixView &incoming = args_.source_gradients[step];
            steps.push_back({sums_.at(step, 0), tape->at(record, 0), incoming.at(0), sums_.plane_floats,
                             tape->plane_floats, incoming.stride(), incoming.rows});
        }
        run_steps<true>(cell_, args_.weights, packed_, sums_, steps, false);
    }

    // A matrix whose columns are the planes of the gates from `first_gate` on, side by side.
    Strided gates_of(size_t record, size_t first_gate) const {
        Strided gates = Strided::plain(sums_.at(record, first_gate), sums_.pitch);
        gates.inner_run = cell_.units;
        gates.inner_run_stride = ptrdiff_t(sums_.plane_floats);
        return gates;
    }

    void backward_data() const override {
        if (args_.destinations.empty())
            return;
        const MatrixView in_place = contiguous_view(args_.destinations, cell_.inputs);
        const MatrixView dx =
            in_place ? in_place : uninitialized_matrix(rows_of(args_.destinations), cell_.inputs);
        if (cell_.passes_input)
            add_gates(Strided::plain(sums_.at(0, 0), sums_.pitch, sums_.plane_floats), cell_.gates, dx);
        else
            run_gemm(
                {1, dx.rows, dx.columns, cell_.gates * cell_.units, Strided::plain(dx.at(0), dx.stride())},
                gates_of(0, 0), false, Strided::plain(packed_.input_weights, cell_.inputs), false);
        if (!in_place)
            copy_chunks(args_.destinations, dx, false);
    }

    MatrixView concatenate_rows(const std::vector<MatrixView> &operands, size_t columns) const override {
        return gather_rows(operands, columns);
    }

    MatrixView column_sums(const MatrixView &values, const MatrixView &factors) const override {
        const MatrixView sums = uninitialized_matrix(1, values.columns);
        sum_rows(values, factors, sums);
        return sums;
    }

    MatrixView multiply(Range gates, Range records, const MatrixView &x) const override {
        const MatrixView all = uninitialized_matrix(gates.size() * cell_.units, x.columns);
        run_gemm({1, all.rows, all.columns, x.rows, Strided::plain(all.at(0), all.stride())},
                 gates_of(records.begin, gates.begin), true, Strided::plain(x.at(0), x.stride()), false);
        return all;
    }

    const PackedCell packed_;
};

class GpuRnnExecutor final : public RnnExecutor {
    // Packing takes one short launch, so even constant weights are packed on every call.
    void forward(const Cell &cell, const CellWeights &weights, bool, const HiddenState &initial,
                 const MatrixView *sources, const MatrixView *destinations, bool adds, Tape &tape) override {
        const size_t count = tape.count() - 1;
        tape.start(cell, initial, tapes_);
        const PackedCell packed(cell, weights, false);
        project_inputs(cell, packed, gather_rows({sources, sources + count}, cell.inputs), tape);
        std::vector<StepRows> steps;
        for (size_t record = 0; record <= count; record++) {
            const MatrixView &destination =
                record > 0 && destinations ? destinations[record - 1] : MatrixView{};
            steps.push_back({tape.at(record, 0), nullptr, destination.at(0), tape.plane_floats, 0,
                             destination.stride(), tape.rows(record)});
        }
        run_steps<false>(cell, weights, packed, tape, steps, adds && destinations);
    }

    void gradient(const Cell &cell, const RnnBackwardArgs &pass) override {
        Backward(cell, pass, gradients_).run();
    }

    Recycler tapes_, gradients_;
};

} // namespace

std::unique_ptr<RnnExecutor> make_rnn_executor() { return std::make_unique<GpuRnnExecutor>(); }

} // namespace engine::cuda
