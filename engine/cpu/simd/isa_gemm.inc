// The GEMM inner loops: packing, the register-tile microkernel, GEMV, and the store with its epilogue.

size_t panel_width(size_t columns_left) {
    return std::min(panel, (columns_left + lanes - 1) / lanes * lanes);
}

// The height of the next tile. The last two are evened out, since a short tile cannot hide FMA latency.
size_t even_rows(size_t rows_left) {
    return rows_left >= 2 * tile_rows ? tile_rows : rows_left > tile_rows ? (rows_left + 1) / 2 : rows_left;
}

bool are_consecutive(const ptrdiff_t *offsets, Range range) {
    for (size_t i = range.begin + 1; i < range.end; i++)
        if (offsets[i] != offsets[i - 1] + 1)
            return false;
    return true;
}

// Interleaves the first halves, or the second halves, of two vectors.
template <size_t half, size_t... lane>
Vector zip(Vector a, Vector b, std::index_sequence<lane...>) {
    return __builtin_shufflevector(a, b, (half * lanes / 2 + lane / 2 + lane % 2 * lanes)...);
}

// Transposes a square of `lanes` vectors. Vector i starts at from + offsets[i].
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

// These two pack some rows of one panel. Its unused lanes get zeros or copies, which are never stored.
void pack_transposed(const IndirectMatrix<const float> &b, Range rows, Range columns, float *to,
                     size_t width) {
    for (size_t n = 0; n < width; n += lanes) {
        ptrdiff_t offsets[lanes];
        for (size_t i = 0; i < lanes; i++)
            offsets[i] = b.columns[std::min(columns.begin + n + i, columns.end - 1)];
        for (size_t k = rows.begin; k < rows.end; k += lanes)
            transpose(b.data + b.rows[k], offsets, to + k * width + n, width);
    }
}

void pack_runs(const IndirectMatrix<const float> &b, Range rows, Range columns, float *to, size_t width) {
    const ptrdiff_t *const offsets = b.rows;
    for (size_t k = rows.begin; columns.size() < width && k < rows.end; k++)
        store_vector(to + (k + 1) * width - lanes, Vector{});
    for (size_t n = 0, left = b.run - (b.first_column + columns.begin) % b.run, count; n < columns.size();
         n += count) {
        count = std::min(std::min(lanes, left), columns.size() - n);
        const float *from = b.data + b.columns[columns.begin + n];
        for (size_t k = rows.begin; k < rows.end; k++)
            if (count == lanes)
                store_vector(to + k * width + n, vector_at(from + offsets[k]));
            else if (count == 1)
                to[k * width + n] = from[offsets[k]];
            else
                store_first(to + k * width + n, load_first(from + offsets[k], count), count);
        left = left > count ? left - count : b.run;
    }
}

void pack(const IndirectMatrix<const float> &b, float *packed, size_t depth) {
    // Pack a few rows at a time across all panels, so that row-major and transposed sources both read well.
    constexpr size_t band = 16;
    for (size_t top = 0; top < b.row_count; top += band) {
        const size_t bottom = std::min(b.row_count, top + band);
        const bool is_transposed =
            b.run < lanes && bottom - top == band && are_consecutive(b.rows, {top, bottom});
        for (size_t j = 0; j < b.column_count; j += panel) {
            const size_t width = panel_width(b.column_count - j), real = std::min(width, b.column_count - j);
            float *to = packed + j * depth;
            if (real == panel && (b.first_column + j) % b.run + panel <= b.run) {
                for (size_t k = top; k < bottom; k++)
                    for (size_t v = 0; v < panel_vectors; v++)
                        reinterpret_cast<Vector *>(to + k * panel)[v] =
                            reinterpret_cast<const Vector *>(b.data + b.rows[k] + b.columns[j])[v];
                continue;
            }
            if (is_transposed)
                pack_transposed(b, {top, bottom}, {j, j + real}, to, width);
            else
                pack_runs(b, {top, bottom}, {j, j + real}, to, width);
        }
    }
}

template <size_t rows, size_t vectors>
MPSNN_INLINE void add_outer_product(const float *const (&row)[rows], ptrdiff_t offset, const float *b,
                                    Lanes (&sum)[rows][vectors]) {
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++) {
        const float scalar = row[i][offset];
#pragma GCC unroll 4
        for (size_t v = 0; v < vectors; v++)
            sum[i][v] += scalar * vector_at(b + v * lanes);
    }
}

// Stores one vector-wide column of a tile.
template <bool is_whole, size_t rows, size_t vectors>
MPSNN_INLINE void finish_column(const GemmResult &result, size_t top, size_t column, size_t count,
                                const Lanes (&sum)[rows][vectors], size_t v) {
    float *to[rows];
    Lanes values[rows];
    float *const first = result.c.data + result.c.columns[column];
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++) {
        to[i] = first + result.c.rows[top + i];
        values[i] = sum[i][v];
    }
    VectorEpilogue<is_whole>(result.epilogue, result.c.first_column + column, count).store(to, values);
}

// With a `result`, the tile goes to its rows from `top` and its columns from `left` on, and not to `sums`.
template <size_t rows, size_t vectors>
void microkernel(const IndirectMatrix<const float> &a, size_t top, const float *b, float *sums, size_t stride,
                 bool continues, Prefetches &prefetches, const GemmResult *result, size_t left) {
    const float *row[rows];
    Lanes sum[rows][vectors];
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++) {
        row[i] = a.data + a.rows[top + i];
#pragma GCC unroll 4
        for (size_t v = 0; v < vectors; v++)
            sum[i][v] = continues ? reinterpret_cast<const Vector *>(sums + i * stride)[v] : Vector{};
    }
    const ptrdiff_t *column = a.columns, *const end = column + a.column_count;
    if (const size_t taken = std::min(prefetches.count, a.column_count)) {
        const float *const *line = prefetches.next;
        prefetches = {line + taken, prefetches.count - taken};
        for (const auto *last = prefetches.next; line != last; line++, column++, b += vectors * lanes) {
            prefetch_l2(*line, 0);
            add_outer_product(row, *column, b, sum);
        }
    }
    // Unrolling this loop would spill registers.
#pragma GCC unroll 1
    for (; column != end; column++, b += vectors * lanes)
        add_outer_product(row, *column, b, sum);
    if (result) {
#pragma GCC unroll 4
        for (size_t v = 0; v < vectors; v++, left += lanes)
            if (v + 1 < vectors || left + lanes <= result->c.column_count)
                finish_column<true>(*result, top, left, lanes, sum, v);
            else
                finish_column<false>(*result, top, left, result->c.column_count - left, sum, v);
        return;
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++)
#pragma GCC unroll 4
        for (size_t v = 0; v < vectors; v++)
            reinterpret_cast<Vector *>(sums + i * stride)[v] = sum[i][v];
}

using Microkernel = void (*)(const IndirectMatrix<const float> &, size_t, const float *, float *, size_t,
                             bool, Prefetches &, const GemmResult *, size_t);

template <size_t rows = tile_rows, size_t vectors = panel_vectors>
Microkernel microkernel_of(size_t wanted_rows, size_t wanted_vectors) {
    if constexpr (rows > 1)
        if (wanted_rows < rows)
            return microkernel_of<rows - 1, vectors>(wanted_rows, wanted_vectors);
    if constexpr (vectors > 1)
        if (wanted_vectors < vectors)
            return microkernel_of<rows, vectors - 1>(wanted_rows, wanted_vectors);
    return microkernel<rows, vectors>;
}

void gemm_packed(const IndirectMatrix<const float> &a, const float *packed, size_t depth, size_t first,
                 size_t columns, float *sums, size_t stride, bool continues, Prefetches &prefetches,
                 const GemmResult *result) {
    for (size_t j = 0; j < columns; j += panel) {
        const size_t width = panel_width(columns - j);
        const float *b = packed + j * depth + first * width;
        for (size_t top = 0, rows; top < a.row_count; top += rows)
            microkernel_of(rows = even_rows(a.row_count - top), width / lanes)(
                a, top, b, sums + top * stride + j, stride, continues, prefetches, result, j);
    }
}

template <class Term, size_t vectors = panel_vectors>
void gemv_as(const Term *terms, size_t count, const float *b, size_t stride, size_t width, float *sums) {
    if constexpr (vectors > 1)
        if (width < vectors * lanes)
            return gemv_as<Term, vectors - 1>(terms, count, b, stride, width, sums);
    constexpr size_t row = vectors * lanes, ahead = 3072 / row;
    const auto term_at = [terms](size_t i) -> std::pair<size_t, float> {
        if constexpr (std::is_same_v<Term, float>)
            return {i, terms[i]};
        else
            return {terms[i].column, terms[i].value};
    };
    // The hardware follows rows that are adjacent.
    const bool prefetches = !std::is_same_v<Term, float> || stride != row;
    Lanes total[vectors] = {};
    for (size_t i = 0; i < count;) {
        Lanes sum[vectors] = {};
        for (const size_t end = std::min(count, i + max_summed_terms); i < end; i++) {
#pragma GCC unroll 4
            for (size_t line = 0; prefetches && line < row; line += 16)
                __builtin_prefetch(b + term_at(std::min(i + ahead, count - 1)).first * stride + line);
            const auto [column, value] = term_at(i);
#pragma GCC unroll 4
            for (size_t v = 0; v < vectors; v++)
                sum[v] += value * vector_at(b + column * stride + v * lanes);
        }
        for (size_t v = 0; v < vectors; v++)
            total[v] += sum[v];
    }
    for (size_t v = 0; v < vectors; v++)
        store_vector(sums + v * lanes, total[v]);
}

constexpr auto gemv = gemv_as<float>;
constexpr auto sparse_gemv = gemv_as<SparseEntry>;

float dot(const float *a, const float *b, size_t count) {
    if (count > max_summed_terms * lanes) {
        const size_t half = count / 2 / lanes * lanes;
        return dot(a, b, half) + dot(a + half, b + half, count - half);
    }
    Lanes sums[4] = {};
    size_t i = 0;
    for (; i + 4 * lanes <= count; i += 4 * lanes)
#pragma GCC unroll 4
        for (size_t v = 0; v < 4; v++)
            sums[v] += vector_at(a + i + v * lanes) * vector_at(b + i + v * lanes);
    for (; i < count; i += lanes)
        sums[0] +=
            load_first(a + i, std::min(lanes, count - i)) * load_first(b + i, std::min(lanes, count - i));
    const Lanes all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    float total = 0;
    for (size_t lane = 0; lane < lanes; lane++)
        total += all[lane];
    return total;
}

template <bool is_whole>
MPSNN_INLINE void store_column(const float *sums, size_t stride, const IndirectMatrix<float> &c, size_t j,
                               size_t count, const FusedEpilogue &epilogue, Range rows) {
    const VectorEpilogue<is_whole> finish(epilogue, c.first_column + j, count);
    float *const first = c.data + c.columns[j];
    const ptrdiff_t *const offsets = c.rows;
    for (size_t i = rows.begin; i < rows.end; i++)
        finish.store(first + offsets[i], load_some<is_whole>(sums + i * stride + j, count));
}

// If C's rows are adjacent in memory and its columns are not, transpose one square at a time.
void store_transposed(const float *sums, size_t stride, const IndirectMatrix<float> &c,
                      const FusedEpilogue &epilogue, Range rows) {
    const VectorEpilogue<false> finish(epilogue, 0, rows.size());
    ptrdiff_t offsets[lanes];
    for (size_t i = 0; i < lanes; i++)
        offsets[i] = static_cast<ptrdiff_t>(std::min(rows.begin + i, rows.end - 1) * stride);
    float square[lanes * lanes];
    for (size_t j = 0; j < c.column_count; j += lanes) {
        transpose(sums + j, offsets, square, lanes);
        for (size_t n = j; n < std::min(c.column_count, j + lanes); n++)
            finish.store(c.data + c.rows[rows.begin] + c.columns[n], vector_at(square + (n - j) * lanes));
    }
}

void store(const float *sums, size_t stride, const IndirectMatrix<float> &c, const FusedEpilogue &epilogue) {
    for (size_t top = 0; top < c.row_count; top += lanes) {
        const Range rows{top, std::min(c.row_count, top + lanes)};
        if (c.run == 1 && c.column_count > 1 && !epilogue.needs_columns() && are_consecutive(c.rows, rows)) {
            store_transposed(sums, stride, c, epilogue, rows);
            continue;
        }
        for (size_t j = 0, left = c.run - c.first_column % c.run, count; j < c.column_count; j += count) {
            count = std::min(std::min(lanes, left), c.column_count - j);
            if (count == lanes)
                store_column<true>(sums, stride, c, j, count, epilogue, rows);
            else
                store_column<false>(sums, stride, c, j, count, epilogue, rows);
            left = left > count ? left - count : c.run;
        }
    }
}
