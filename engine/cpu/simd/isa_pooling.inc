// Pooling inner loops, vectorized over the channels of one result pixel.

// A PoolingWindow that lies wholly inside the source, and so can slide along its row with no edge checks.
struct InnerWindow {
    explicit InnerWindow(const PoolingWindow &w)
        : start(w.at(0, 0)), down(static_cast<size_t>(w.down.step) * w.width * w.channels),
          across(static_cast<size_t>(w.across.step) * w.channels), height(w.rows()), width(w.columns()),
          each(w.share()), floor(w.floor) {}
    size_t at(int64_t i, int64_t j) const {
        return start + static_cast<size_t>(i) * down + static_cast<size_t>(j) * across;
    }
    float share() const { return each; }
    bool has_zero_before(int64_t) const { return false; }
    bool has_zero() const { return false; }
    int64_t rows() const { return height; }
    int64_t columns() const { return width; }

    size_t start, down, across;
    int64_t height, width;
    float each, floor;
};

// The result positions on one axis whose windows lie inside the source.
Range inner_results(uint64_t kernel, uint64_t stride, uint64_t dilation, int64_t before, uint64_t extent) {
    const int64_t slack =
        static_cast<int64_t>(extent) - static_cast<int64_t>(mpsnn_window_extent(kernel, dilation)) + before;
    return {ceil_div(static_cast<size_t>(std::max<int64_t>(0, before)), stride),
            slack < 0 ? 0 : static_cast<size_t>(slack) / stride + 1};
}

// Pools `count` vectors of channels, or the first `channels` lanes of one vector, over one window.
template <uint32_t kind, bool is_long, size_t count, bool is_whole, class Window>
struct Pooled {
    static constexpr size_t ahead = 512; // the hardware prefetcher loses track of several rows

    MPSNN_INLINE Pooled(const Window &its_window, const float *its_source, size_t its_channels)
        : window(its_window), source(its_source), channels(its_channels) {}
    MPSNN_INLINE Vector at(const float *pixel, size_t v) const {
        return load_some<is_whole>(pixel + v * lanes, channels);
    }

    MPSNN_INLINE Vector rectified(Vector x) const { return x < window.floor ? Vector{} + window.floor : x; }

    MPSNN_INLINE static void carry(Vector *sums, double *totals) {
        float values[count * lanes];
        for (size_t v = 0; v < count; v++) {
            store_vector(values + v * lanes, sums[v]);
            sums[v] = Vector{};
        }
        for (size_t i = 0; i < count * lanes; i++)
            totals[i] += values[i];
    }

    MPSNN_INLINE void compute(Vector *out) const {
        const float initial = kind == MPSNN_POOLING_MAX && !window.has_zero() ? -INFINITY : 0.0f;
        for (size_t v = 0; v < count; v++)
            out[v] = Vector{} + initial;
        double totals[is_long ? count * lanes : 1] = {};
        size_t taken = 0;
        for (int64_t i = 0; i < window.rows(); i++)
            for (int64_t j = 0; j < window.columns(); j++) {
#pragma GCC unroll 4
                for (size_t v = 0; v < count; v++) {
                    prefetch_l2(source, window.at(i, j) + v * lanes + ahead);
                    const Vector x = rectified(at(source + window.at(i, j), v));
                    if constexpr (kind == MPSNN_POOLING_MAX) // a NaN wins, so that it shows in the loss
                        out[v] = x != x ? x : x > out[v] ? x : out[v];
                    else
                        out[v] += kind == MPSNN_POOLING_AVERAGE ? x : x * x;
                }
                if constexpr (is_long)
                    if (++taken % float_sum_terms == 0)
                        carry(out, totals);
            }
        if constexpr (is_long) {
            carry(out, totals);
            for (size_t i = 0; i < count * lanes; i++)
                out[i / lanes][i % lanes] = static_cast<float>(totals[i]);
        }
        for (size_t v = 0; v < count; v++)
            if constexpr (kind == MPSNN_POOLING_AVERAGE)
                out[v] *= window.share();
            else if constexpr (kind == MPSNN_POOLING_L2_NORM)
                for (size_t lane = 0; lane < lanes; lane++)
                    out[v][lane] = std::sqrt(out[v][lane]);
    }

    MPSNN_INLINE void run(const float *, float *result, std::false_type) const {
        Vector out[count];
        compute(out);
        for (size_t v = 0; v < count; v++)
            store_some<is_whole>(result + v * lanes, out[v], channels);
    }

    // The gradient. The first maximum or NaN in row order gets all of it, even if that is a padding zero. An
    // L2 window of zeros gets none (docs/fidelity.md, graph-7).
    MPSNN_INLINE void run(const float *dy, float *gradient, std::true_type) const {
        Vector pooled[count] = {}, remaining[count];
        if constexpr (kind != MPSNN_POOLING_AVERAGE)
            compute(pooled);
        for (size_t v = 0; v < count; v++)
            remaining[v] = kind == MPSNN_POOLING_MAX ? at(dy, v)
                           : kind == MPSNN_POOLING_AVERAGE
                               ? at(dy, v) * window.share()
                               : (pooled[v] == 0 ? Vector{} : at(dy, v) / pooled[v]);
        for (int64_t i = 0; i < window.rows(); i++) {
            for (size_t v = 0; kind == MPSNN_POOLING_MAX && v < count && window.has_zero_before(i); v++)
                remaining[v] = pooled[v] == 0 ? Vector{} : remaining[v];
            for (int64_t j = 0; j < window.columns(); j++) {
                const size_t offset = window.at(i, j);
#pragma GCC unroll 4
                for (size_t v = 0; v < count; v++) {
                    const Vector given = at(source + offset, v), x = rectified(given);
                    Vector term = remaining[v];
                    if constexpr (kind == MPSNN_POOLING_MAX) {
                        const Bits wins = (x == pooled[v]) | (x != x);
                        term = wins ? remaining[v] : Vector{};
                        remaining[v] = wins ? Vector{} : remaining[v];
                    } else if constexpr (kind == MPSNN_POOLING_L2_NORM)
                        term *= x;
                    term = given < window.floor ? term * 0 : term;
                    store_some<is_whole>(gradient + offset + v * lanes, at(gradient + offset, v) + term,
                                         channels);
                }
            }
        }
    }

    const Window window;
    const float *source;
    size_t channels;
};

template <uint32_t kind, bool is_gradient, bool is_long, class Window>
MPSNN_INLINE void pool_pixel(const Window &window, size_t channels, const float *source, size_t x,
                             const float *dy, float *out) {
    constexpr std::bool_constant<is_gradient> direction;
    const float *from = is_gradient ? dy + x * channels : source;
    float *to = is_gradient ? out : out + x * channels;
    size_t c = 0;
    for (; c + 4 * lanes <= channels; c += 4 * lanes)
        Pooled<kind, is_long, 4, true, Window>(window, source + c, lanes).run(from + c, to + c, direction);
    for (; c + 2 * lanes <= channels; c += 2 * lanes)
        Pooled<kind, is_long, 2, true, Window>(window, source + c, lanes).run(from + c, to + c, direction);
    for (; c < channels; c += lanes)
        Pooled<kind, is_long, 1, false, Window>(window, source + c, std::min(lanes, channels - c))
            .run(from + c, to + c, direction);
}

template <uint32_t kind, bool is_gradient, bool is_long = false>
void pool_row_as(const PoolingShape &shape, const float *source, size_t y, const float *dy, float *out) {
    const mpsnn_geometry &g = shape.geometry;
    const mpsnn_window &k = g.window;
    const size_t channels = shape.source.channels, width = shape.result.width;
    const Range rows =
                    inner_results(k.kernel_height, k.stride_y, k.dilation_y, g.before_y, shape.source.height),
                columns =
                    inner_results(k.kernel_width, k.stride_x, k.dilation_x, g.before_x, shape.source.width);
    const size_t end = y >= rows.begin && y < rows.end ? std::min(columns.end, width) : 0;
    for (size_t x = 0; x < width;)
        if (const PoolingWindow window(shape, x, y); x < columns.begin || x >= end)
            pool_pixel<kind, is_gradient, is_long>(window, channels, source, x++, dy, out);
        else
            for (InnerWindow inner(window); x < end; inner.start += k.stride_x * channels)
                pool_pixel<kind, is_gradient, is_long>(inner, channels, source, x++, dy, out);
}

template <bool is_gradient>
auto pool_row_of(const PoolingShape &shape) {
    const uint32_t kind = shape.kind;
    if (shape.has_long_sums() && kind == MPSNN_POOLING_L2_NORM)
        return pool_row_as<MPSNN_POOLING_L2_NORM, is_gradient, true>;
    if (shape.has_long_sums() && !is_gradient)
        return pool_row_as<MPSNN_POOLING_AVERAGE, false, true>;
    return kind == MPSNN_POOLING_AVERAGE   ? pool_row_as<MPSNN_POOLING_AVERAGE, is_gradient>
           : kind == MPSNN_POOLING_L2_NORM ? pool_row_as<MPSNN_POOLING_L2_NORM, is_gradient>
                                           : pool_row_as<MPSNN_POOLING_MAX, is_gradient>;
}

void pool_row(const PoolingShape &shape, const float *source, size_t y, float *row) {
    pool_row_of<false>(shape)(shape, source, y, nullptr, row);
}

void pool_gradient_row(const PoolingShape &shape, const float *source, size_t y, const float *row,
                       float *gradient) {
    pool_row_of<true>(shape)(shape, source, y, row, gradient);
}
