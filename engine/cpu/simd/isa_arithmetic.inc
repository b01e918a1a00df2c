// Elementwise arithmetic on two arrays.

template <uint32_t kind>
void arithmetic_loop(const Arithmetic settings, const float *x, const float *y, float *__restrict result,
                     size_t count) {
    for (size_t i = 0; i < count; i++)
        result[i] = arithmetic_value(kind, settings, x[i], y[i]);
}

void arithmetic(uint32_t kind, const Arithmetic &settings, const float *x, const float *y, float *result,
                size_t count) {
    static constexpr decltype(&arithmetic_loop<0>) loops[] = {
        arithmetic_loop<MPSNN_ARITHMETIC_ADD>, arithmetic_loop<MPSNN_ARITHMETIC_SUBTRACT>,
        arithmetic_loop<MPSNN_ARITHMETIC_MULTIPLY>, arithmetic_loop<MPSNN_ARITHMETIC_DIVIDE>,
        arithmetic_loop<MPSNN_ARITHMETIC_COMPARE>};
    loops[kind](settings, x, y, result, count);
}
