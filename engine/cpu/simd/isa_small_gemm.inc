// A GEMM of small matrices without packing, which Winograd convolution uses.

template <size_t rows, size_t vectors>
void small_gemm_tile(const SmallGemm &p, const float *a, const float *b, float *c, const float *ahead,
                     size_t ahead_step) {
    Vector sum[rows][vectors];
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++)
#pragma GCC unroll 4
        for (size_t v = 0; v < vectors; v++)
            sum[i][v] = p.continues ? vector_at(c + i * p.c_row + v * lanes) : Vector{};
    const size_t a_row = p.a_row, a_column = p.a_column, b_row = p.b_row;
    for (size_t left = p.depth; left > 0; left--, a += a_column, b += b_row, ahead += ahead_step) {
#pragma GCC unroll 2
        for (size_t line = 0; line < vectors * lanes; line += 32)
            prefetch_l2(ahead, line / 2);
#pragma GCC unroll 8
        for (size_t i = 0; i < rows; i++) {
            const float scalar = a[i * a_row];
#pragma GCC unroll 4
            for (size_t v = 0; v < vectors; v++)
                sum[i][v] += scalar * vector_at(b + v * lanes);
        }
    }
    const size_t c_row = p.c_row;
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++)
#pragma GCC unroll 4
        for (size_t v = 0; v < vectors; v++)
            store_vector(c + i * c_row + v * lanes, sum[i][v]);
}

template <size_t... index>
auto small_gemm_tile_of(size_t rows, size_t vectors, std::index_sequence<index...>) {
    static constexpr decltype(&small_gemm_tile<1, 1>) tiles[] = {
        small_gemm_tile<index / panel_vectors + 1, index % panel_vectors + 1>...};
    return tiles[(rows - 1) * panel_vectors + vectors - 1];
}

void small_gemm(const SmallGemm &p) {
    const size_t bands = ceil_div(p.rows, tile_rows), ahead_step = p.ahead ? p.b_row / bands : 0;
    for (size_t j = 0; j < p.columns; j += panel)
        for (size_t band = 0, top = 0; band < bands; band++) {
            const size_t rows = even_rows(p.rows - top);
            small_gemm_tile_of(rows, panel_width(p.columns - j) / lanes,
                               std::make_index_sequence<tile_rows * panel_vectors>())(
                p, p.a + top * p.a_row, p.b + j, p.c + top * p.c_row + j,
                p.ahead ? p.ahead + band * ahead_step * p.depth : p.b, ahead_step);
            top += rows;
        }
}
