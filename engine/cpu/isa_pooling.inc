// Pooling, across the channels of one result pixel at a time.

// The taps of one window on one axis. Unless the edge is repeated, those outside the source are left out.
struct Taps {
    Taps(bool repeats_edge, size_t index, uint64_t kernel, uint64_t stride, uint64_t dilation, int64_t before,
         uint64_t extent)
        : start(static_cast<int64_t>(index * stride) - before), step(static_cast<int64_t>(dilation)),
          last(static_cast<int64_t>(extent) - 1), count(static_cast<int64_t>(kernel)) {
        if (repeats_edge || (start >= 0 && start + (count - 1) * step <= last))
            return;
        const int64_t first = start < 0 ? (step - 1 - start) / step : 0,
                      end = start > last ? 0 : std::min(count, (last - start) / step + 1);
        lost_first = first > 0;
        lost_last = end < count;
        start += first * step;
        count = std::max<int64_t>(0, end - first);
    }
    size_t operator[](int64_t tap) const {
        return static_cast<size_t>(std::clamp<int64_t>(start + tap * step, 0, last));
    }

    int64_t start, step, last, count;
    bool lost_first = false, lost_last = false;
};

struct PoolingWindow {
    PoolingWindow(const PoolingShape &s, size_t x, size_t y)
        : across(repeats_edge(s), x, s.geometry.window.kernel_width, s.geometry.window.stride_x,
                 s.geometry.window.dilation_x, s.geometry.before_x, s.source.width),
          down(repeats_edge(s), y, s.geometry.window.kernel_height, s.geometry.window.stride_y,
               s.geometry.window.dilation_y, s.geometry.before_y, s.source.height),
          width(s.source.width), channels(s.source.channels),
          area(s.geometry.edge_mode == MPSNN_EDGE_ZERO
                   ? s.geometry.window.kernel_width * s.geometry.window.kernel_height
                   : static_cast<size_t>(across.count * down.count)) {}
    // With clamped edges the average leaves out what is outside, and the others repeat (graph question 4).
    static bool repeats_edge(const PoolingShape &s) {
        return s.geometry.edge_mode != MPSNN_EDGE_ZERO && s.kind != MPSNN_POOLING_AVERAGE;
    }
    size_t at(int64_t i, int64_t j) const { return (down[i] * width + across[j]) * channels; }
    float share() const { return 1.0f / static_cast<float>(std::max<size_t>(1, area)); }
    // Whether a zero outside the source comes before row `i` of the taps, or is anywhere in the window.
    bool has_zero_before(int64_t i) const {
        return down.lost_first || across.lost_first || (i > 0 && across.lost_last);
    }
    bool has_zero() const { return has_zero_before(1) || down.lost_last; }

    Taps across, down;
    size_t width, channels, area;
};

template <uint32_t kind>
void pool_pixel(const PoolingWindow &window, const float *source, float *__restrict out, size_t count) {
    const float initial = kind == MPSNN_POOLING_MAX && !window.has_zero() ? -INFINITY : 0.0f;
    for (size_t c = 0; c < count; c++)
        out[c] = initial;
    for (int64_t i = 0; i < window.down.count; i++)
        for (int64_t j = 0; j < window.across.count; j++) {
            const float *__restrict x = source + window.at(i, j);
            for (size_t c = 0; c < count; c++)
                // A NaN wins the maximum, so that it shows in the loss.
                out[c] = kind == MPSNN_POOLING_MAX       ? (x[c] > out[c] || x[c] != x[c] ? x[c] : out[c])
                         : kind == MPSNN_POOLING_AVERAGE ? out[c] + x[c]
                                                         : out[c] + x[c] * x[c];
        }
    if constexpr (kind != MPSNN_POOLING_MAX)
        for (size_t c = 0; c < count; c++)
            out[c] = kind == MPSNN_POOLING_AVERAGE ? out[c] * window.share() : std::sqrt(out[c]);
}

// The first maximum in row order takes the whole gradient, even if it is a zero outside the source, and an L2
// window of zeros takes none (graph question 7).
template <uint32_t kind>
void pool_gradient_pixel(const PoolingWindow &window, const float *source, const float *dy, float *gradient) {
    constexpr size_t most = 128;
    float pooled[most], owed[most];
    for (size_t first = 0; first < window.channels; first += most) {
        const size_t count = std::min(most, window.channels - first);
        if constexpr (kind != MPSNN_POOLING_AVERAGE)
            pool_pixel<kind>(window, source + first, pooled, count);
        for (size_t c = 0; c < count; c++)
            owed[c] = kind == MPSNN_POOLING_MAX       ? dy[first + c]
                      : kind == MPSNN_POOLING_AVERAGE ? dy[first + c] * window.share()
                      : pooled[c] == 0                ? 0.0f
                                                      : dy[first + c] / pooled[c];
        for (int64_t i = 0; i < window.down.count; i++) {
            if (kind == MPSNN_POOLING_MAX && window.has_zero_before(i))
                for (size_t c = 0; c < count; c++)
                    owed[c] = pooled[c] == 0 ? 0.0f : owed[c];
            for (int64_t j = 0; j < window.across.count; j++) {
                const float *__restrict x = source + window.at(i, j) + first;
                float *__restrict dx = gradient + window.at(i, j) + first;
                for (size_t c = 0; c < count; c++)
                    if constexpr (kind == MPSNN_POOLING_MAX) {
                        const bool wins = x[c] == pooled[c];
                        const float due = owed[c];
                        dx[c] += wins ? due : 0.0f;
                        owed[c] = wins ? 0.0f : due;
                    } else
                        dx[c] += kind == MPSNN_POOLING_AVERAGE ? owed[c] : owed[c] * x[c];
            }
        }
    }
}

void pool_row(const PoolingShape &shape, const float *source, size_t y, float *row) {
    const auto pixel = shape.kind == MPSNN_POOLING_AVERAGE   ? pool_pixel<MPSNN_POOLING_AVERAGE>
                       : shape.kind == MPSNN_POOLING_L2_NORM ? pool_pixel<MPSNN_POOLING_L2_NORM>
                                                             : pool_pixel<MPSNN_POOLING_MAX>;
    for (size_t x = 0; x < shape.result.width; x++)
        pixel(PoolingWindow(shape, x, y), source, row + x * shape.source.channels, shape.source.channels);
}

void pool_gradient_row(const PoolingShape &shape, const float *source, size_t y, const float *row,
                       float *gradient) {
    const auto pixel = shape.kind == MPSNN_POOLING_AVERAGE   ? pool_gradient_pixel<MPSNN_POOLING_AVERAGE>
                       : shape.kind == MPSNN_POOLING_L2_NORM ? pool_gradient_pixel<MPSNN_POOLING_L2_NORM>
                                                             : pool_gradient_pixel<MPSNN_POOLING_MAX>;
    for (size_t x = 0; x < shape.result.width; x++)
        pixel(PoolingWindow(shape, x, y), source, row + x * shape.source.channels, gradient);
}
