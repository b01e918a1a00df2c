// An RNN cell's elementwise stages. Each works on a segment of a row that fits the L1 cache.

constexpr size_t segment_units = 256;

// Writes the activations to `values`, and replaces the inputs in `x` with the derivatives.
template <uint32_t type>
void activate_as(const mpsnn_neuron &neuron, size_t first, float *__restrict x, float *__restrict values,
                 size_t count) {
    const float b = neuron.b, c = neuron.c, shared = neuron.a, *slopes = neuron.slopes;
    for (size_t i = 0; i < count; i++) {
        const float a = type == MPSNN_NEURON_PRELU ? slopes[first + i] : shared, input = x[i];
        values[i] = neuron_value(type, a, b, c, input);
        x[i] = neuron_derivative(type, a, b, c, input);
    }
}

template <uint32_t... types>
auto activation_of(uint32_t type, std::integer_sequence<uint32_t, types...>) {
    static constexpr decltype(&activate_as<0>) loops[] = {activate_as<types>...};
    return loops[type];
}

struct CellSegment : CellRow {
    float *saved(size_t plane) const { return tape + plane * tape_plane + first; }
    float *gradient(size_t plane) const { return gradients + plane * gradient_plane + first; }
    void activate(const mpsnn_neuron &settings, float *x, float *values) const {
        activation_of(settings.type, NeuronTypes{})(settings, first, x, values, count);
    }
    void activate_gate(size_t gate, float *values) const {
        activate(cell->neurons[gate], saved(gate), values);
    }
    // sum += values * the gate's diagonal peephole weights
    void add_peephole(size_t gate, const float *__restrict values, float *__restrict sum) const {
        if (const float *diagonal = diagonals[gate])
            for (size_t i = 0; i < count; i++)
                sum[i] += values[i] * diagonal[first + i];
    }
};

// The planes never overlap, but there are too many for the compiler to check that at run time.
#if defined(__clang__)
#define FOR_EACH_UNIT                                                                                        \
    _Pragma("clang loop vectorize(assume_safety)") for (size_t u = 0, end = p.count; u < end; u++)
#else
#define FOR_EACH_UNIT _Pragma("GCC ivdep") for (size_t u = 0, end = p.count; u < end; u++)
#endif

#define CELL_STAGE
#include "formulas/cell_stages.inc"
#undef CELL_STAGE
#undef FOR_EACH_UNIT

void cell_stage(Stage stage, const CellRow &row) {
    static constexpr void (*stages[])(const CellSegment &) = {
        single_gate,         lstm_memory,          lstm_output,          gru_gates,
        gru_output,          single_gate_gradient, lstm_output_gradient, lstm_memory_gradient,
        gru_output_gradient, gru_gates_gradient};
    for (CellSegment segment{row}; segment.first < row.first + row.count; segment.first += segment_units) {
        segment.count = std::min(segment_units, row.first + row.count - segment.first);
        stages[static_cast<size_t>(stage)](segment);
    }
}
