// The matrix kernel: packing, a register tile, and the way out.

size_t panel_width(size_t columns_left) {
    return std::min(panel, (columns_left + lanes - 1) / lanes * lanes);
}

// The first or the second halves of two vectors, interleaved.
template <size_t half, size_t... lane>
Vector zip(Vector a, Vector b, std::index_sequence<lane...>) {
    return __builtin_shufflevector(a, b, (half * lanes / 2 + lane / 2 + lane % 2 * lanes)...);
}

// A square of `lanes` runs, which start at `from` plus their offsets, becomes as many rows.
void transpose(const float *from, const ptrdiff_t *offsets, float *to, size_t stride) {
    Vector now[lanes], next[lanes];
#pragma GCC unroll 16
    for (size_t i = 0; i < lanes; i++)
        now[i] = *reinterpret_cast<const Vector *>(from + offsets[i]);
#pragma GCC unroll 4
    for (size_t round = 1; round < lanes; round *= 2) {
#pragma GCC unroll 8
        for (size_t i = 0; i < lanes / 2; i++) {
            next[2 * i] = zip<0>(now[i], now[i + lanes / 2], std::make_index_sequence<lanes>());
            next[2 * i + 1] = zip<1>(now[i], now[i + lanes / 2], std::make_index_sequence<lanes>());
        }
#pragma GCC unroll 16
        for (size_t i = 0; i < lanes; i++)
            now[i] = next[i];
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < lanes; i++)
        *reinterpret_cast<Vector *>(to + i * stride) = now[i];
}

void pack(const Window<const float> &b, float *packed, size_t depth) {
    // A few rows at a time across all panels, so that neither a row-major nor a transposed source is read
    // against its grain.
    constexpr size_t band = 16;
    for (size_t top = 0; top < b.row_count; top += band) {
        const size_t bottom = std::min(b.row_count, top + band);
        bool is_transposed = bottom - top == band;
        for (size_t k = top + 1; is_transposed && k < bottom; k++)
            is_transposed = b.rows[k] == b.rows[k - 1] + 1;
        for (size_t j = 0; j < b.column_count; j += panel) {
            const size_t width = panel_width(b.column_count - j), real = std::min(width, b.column_count - j);
            float *to = packed + j * depth;
            if (real == panel && (b.first_column + j) % b.run + panel <= b.run) {
                // Rows lie too far apart for the processor to foresee the next band.
                for (size_t k = bottom; k < std::min(b.row_count, bottom + band); k++)
                    for (size_t n = 0; n < panel; n += 16)
                        __builtin_prefetch(b.data + b.rows[k] + b.columns[j] + n);
                for (size_t k = top; k < bottom; k++)
                    for (size_t v = 0; v < panel_vectors; v++)
                        reinterpret_cast<Vector *>(to + k * panel)[v] =
                            reinterpret_cast<const Vector *>(b.data + b.rows[k] + b.columns[j])[v];
                continue;
            }
            size_t n = 0;
            for (; is_transposed && n + lanes <= real; n += lanes)
                for (size_t k = top; k < bottom; k += lanes)
                    transpose(b.data + b.rows[k], b.columns + j + n, to + k * width + n, width);
            for (; n < width; n++)
                for (size_t k = top; k < bottom; k++)
                    to[k * width + n] = n < real ? b.data[b.rows[k] + b.columns[j + n]] : 0.0f;
        }
    }
}

template <size_t rows, size_t vectors>
void tile(const Window<const float> &a, size_t top, const float *b, float *sums, size_t stride,
          bool continues) {
    const float *row[rows];
    Vector sum[rows][vectors];
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++) {
        row[i] = a.data + a.rows[top + i];
#pragma GCC unroll 4
        for (size_t v = 0; v < vectors; v++)
            sum[i][v] = continues ? reinterpret_cast<const Vector *>(sums + i * stride)[v] : Vector{};
    }
    const ptrdiff_t *const end = a.columns + a.column_count;
#pragma GCC unroll 2
    for (const ptrdiff_t *column = a.columns; column != end; column++, b += vectors * lanes) {
        const ptrdiff_t offset = *column;
#pragma GCC unroll 8
        for (size_t i = 0; i < rows; i++) {
            const float scalar = row[i][offset];
#pragma GCC unroll 4
            for (size_t v = 0; v < vectors; v++)
                sum[i][v] += scalar * reinterpret_cast<const Vector *>(b)[v];
        }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++)
#pragma GCC unroll 4
        for (size_t v = 0; v < vectors; v++)
            reinterpret_cast<Vector *>(sums + i * stride)[v] = sum[i][v];
}

using Tile = void (*)(const Window<const float> &, size_t, const float *, float *, size_t, bool);

template <size_t rows = tile_rows, size_t vectors = panel_vectors>
Tile tile_of(size_t wanted_rows, size_t wanted_vectors) {
    if constexpr (rows > 1)
        if (wanted_rows < rows)
            return tile_of<rows - 1, vectors>(wanted_rows, wanted_vectors);
    if constexpr (vectors > 1)
        if (wanted_vectors < vectors)
            return tile_of<rows, vectors - 1>(wanted_rows, wanted_vectors);
    return tile<rows, vectors>;
}

void multiply(const Window<const float> &a, const float *packed, size_t depth, size_t first, size_t columns,
              float *sums, size_t stride, bool continues) {
    for (size_t j = 0; j < columns; j += panel) {
        const size_t width = panel_width(columns - j);
        const float *b = packed + j * depth + first * width;
        for (size_t top = 0; top < a.row_count; top += tile_rows)
            tile_of(a.row_count - top, width / lanes)(a, top, b, sums + top * stride + j, stride, continues);
    }
}

template <bool has_biases, bool rectifies, bool rounds, bool adds>
void store_as(const float *sums, size_t stride, const Window<float> &c, const Epilogue &epilogue) {
    const float slope = epilogue.slope;
    for (size_t j = 0, count = 0; j < c.column_count; j += count) {
        count = std::min(c.column_count - j, c.run - (c.first_column + j) % c.run);
        const float *__restrict biases = has_biases ? epilogue.biases + c.first_column + j : nullptr;
        for (size_t i = 0; i < c.row_count; i++) {
            const float *__restrict from = sums + i * stride + j;
            float *__restrict to = c.data + c.rows[i] + c.columns[j];
            for (size_t n = 0; n < count; n++) {
                float value = has_biases ? from[n] + biases[n] : from[n];
                value = rectifies ? rectify(value, slope) : value;
                to[n] = adds ? to[n] + value : rounds ? round_to_half(value) : value;
            }
        }
    }
}

// Turns the epilogue's flags into template arguments, one at a time.
template <bool... chosen>
void store_with(const float *sums, size_t stride, const Window<float> &c, const Epilogue &epilogue) {
    if constexpr (sizeof...(chosen) == 3)
        store_as<chosen..., false>(sums, stride, c, epilogue);
    else {
        const bool flags[] = {epilogue.biases != nullptr, epilogue.rectifies, epilogue.rounds_to_half};
        if (flags[sizeof...(chosen)])
            store_with<chosen..., true>(sums, stride, c, epilogue);
        else
            store_with<chosen..., false>(sums, stride, c, epilogue);
    }
}

void store(const float *sums, size_t stride, const Window<float> &c, const Epilogue &epilogue) {
    if (epilogue.adds)
        store_as<false, false, false, true>(sums, stride, c, epilogue);
    else
        store_with<>(sums, stride, c, epilogue);
}
