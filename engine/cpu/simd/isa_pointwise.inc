// Elementwise inner loops: rounding, sums, neurons and optimizers. A destination may be one of the sources.

void round_all(const float *from, float *to, size_t count) {
    const size_t whole = count / lanes * lanes;
    for (size_t i = 0; i < whole; i += lanes)
        store_vector(to + i, rounded_to_half(vector_at(from + i)));
    if (whole < count)
        store_first(to + whole, rounded_to_half(load_first(from + whole, count - whole)), count - whole);
}

void add(const float *from, float *to, size_t count) {
    for (size_t i = 0; i < count; i++)
        to[i] += from[i];
}

template <size_t vectors, bool is_whole>
MPSNN_INLINE void add_columns(const float *from, size_t stride, size_t rows, double *totals, size_t count) {
    Vector sums[vectors] = {};
    for (size_t row = 0; row < rows; row++)
#pragma GCC unroll 8
        for (size_t v = 0; v < vectors; v++)
            sums[v] += load_some<is_whole>(from + row * stride + v * lanes, count);
    float values[vectors * lanes];
    for (size_t v = 0; v < vectors; v++)
        store_vector(values + v * lanes, sums[v]);
    for (size_t i = 0; i < count; i++)
        totals[i] += values[i];
}

void add_rows(const float *from, size_t stride, size_t rows, double *totals, size_t count) {
    size_t i = 0;
    for (; i + 8 * lanes <= count; i += 8 * lanes)
        add_columns<8, true>(from + i, stride, rows, totals + i, 8 * lanes);
    for (; i < count; i += lanes)
        add_columns<1, false>(from + i, stride, rows, totals + i, std::min(lanes, count - i));
}

bool are_finite(const float *values, size_t stride, size_t rows, size_t columns) {
    const size_t whole = columns / lanes * lanes;
    Bits found{};
    for (; rows > 0; rows--, values += stride) {
        for (size_t i = 0; i < whole; i += lanes)
            found |= non_finite(vector_at(values + i));
        if (whole < columns)
            found |= non_finite(load_first(values + whole, columns - whole));
    }
    return !has_any(found);
}

void negative_exp(const float *x, float *to, size_t count) {
    for (size_t i = 0; i < count; i += lanes) {
        store_vector(to + i, i + lanes <= count ? vector_at(x + i) : load_first(x + i, count - i));
#pragma GCC unroll 1
        for (size_t lane = 0; lane < lanes; lane++)
            to[i + lane] = NegativeExp(to[i + lane]).value();
    }
}

template <uint32_t type, bool is_gradient>
void neuron_loop(const mpsnn_neuron &neuron, const float *x, const float *dy, float *y, size_t count) {
    constexpr bool by_channel = type == MPSNN_NEURON_PRELU;
    const float a = neuron.a, b = neuron.b, c = neuron.c, *slopes = neuron.slopes;
    const size_t run = by_channel ? neuron.slope_count : count;
    for (size_t start = 0; start < count; start += run)
        for (size_t i = 0; i < run; i++)
            if constexpr (is_gradient)
                y[start + i] =
                    dy[start + i] * neuron_derivative(type, by_channel ? slopes[i] : a, b, c, x[start + i]);
            else
                y[start + i] = neuron_value(type, by_channel ? slopes[i] : a, b, c, x[start + i]);
}

// This is a table because compilers treat the later branches of a long chain as cold, and leave them scalar.
template <bool is_gradient, uint32_t... types>
auto neuron_loop_of(uint32_t type, std::integer_sequence<uint32_t, types...>) {
    static constexpr decltype(&neuron_loop<0, is_gradient>) loops[] = {neuron_loop<types, is_gradient>...};
    return loops[type];
}

using NeuronTypes = std::make_integer_sequence<uint32_t, MPSNN_NEURON_GELU + 1>;

void neuron(const mpsnn_neuron &settings, const float *x, float *y, size_t count) {
    neuron_loop_of<false>(settings.type, NeuronTypes{})(settings, x, nullptr, y, count);
}

void neuron_gradient(const mpsnn_neuron &settings, const float *x, const float *dy, float *dx, size_t count) {
    neuron_loop_of<true>(settings.type, NeuronTypes{})(settings, x, dy, dx, count);
}

template <OptimizerRule rule = OptimizerRule::AmsGrad>
void optimize_by(const OptimizerStep step, const float *gradient, const float *values,
                 float *__restrict momentum, float *__restrict velocity, float *__restrict maximum,
                 float *result, size_t count) {
    if constexpr (rule != OptimizerRule::Plain)
        if (step.rule != rule)
            return optimize_by<static_cast<OptimizerRule>(static_cast<int>(rule) - 1)>(
                step, gradient, values, momentum, velocity, maximum, result, count);
            // The result is disjoint from each source or identical to it, so iterations are independent.
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
    for (size_t i = 0; i < count; i++)
        result[i] = optimizer_update<rule>(step, gradient[i], values[i], momentum, velocity, maximum, i);
}

void optimize(const OptimizerStep &step, const float *gradient, const float *values, float *momentum,
              float *velocity, float *maximum, float *result, size_t count) {
    optimize_by(step, gradient, values, momentum, velocity, maximum, result, count);
}
