// Depthwise inner loops, vectorized over channels, for groups of 1, 4 or 8 channels.

template <size_t lane_xor, size_t... lane>
MPSNN_INLINE Lanes permuted(Lanes value, std::index_sequence<lane...>) {
    return __builtin_shufflevector(value, value, (lane ^ lane_xor) % lanes...);
}

// One vector of channels, along a row of pixels.
template <bool is_whole, size_t... lane_xor>
struct DepthwiseColumn {
    static constexpr size_t group = sizeof...(lane_xor);
    static constexpr std::make_index_sequence<lanes> each{};

    MPSNN_INLINE Lanes at(const float *pixel) const { return load_some<is_whole>(pixel + channel, count); }
    MPSNN_INLINE void add_to(float *pixel, Lanes term) const {
        store_some<is_whole>(pixel + channel, at(pixel) + term, count);
    }

    template <size_t pixels>
    MPSNN_INLINE void forward(const float *x, const float *weights, float *y,
                              const FusedEpilogue &epilogue) const {
        Lanes sums[pixels] = {};
        for (size_t tap = 0; tap < row.tap_count; tap++, weights += group * row.channels) {
            const Lanes factors[] = {at(weights + lane_xor * row.channels)...};
#pragma GCC unroll 8
            for (size_t i = 0; i < pixels; i++) {
                const Lanes value = at(x + row.taps[tap] + i * row.step);
                ((sums[i] += permuted<lane_xor>(value, each) * factors[lane_xor]), ...);
            }
        }
        const VectorEpilogue<is_whole> finish(epilogue, channel, count);
#pragma GCC unroll 8
        for (size_t i = 0; i < pixels; i++)
            finish.store(y + i * row.channels + channel, sums[i]);
    }

    template <size_t pixels>
    MPSNN_INLINE void backward_data(const float *dy, const float *weights, float *dx) const {
        Lanes values[pixels];
#pragma GCC unroll 8
        for (size_t i = 0; i < pixels; i++)
            values[i] = at(dy + i * row.channels);
        for (size_t tap = 0; tap < row.tap_count; tap++, weights += group * row.channels) {
            const Lanes factors[] = {at(weights + lane_xor * row.channels)...};
#pragma GCC unroll 8
            for (size_t i = 0; i < pixels; i++)
                add_to(dx + row.taps[tap] + i * row.step,
                       (permuted<lane_xor>(values[i] * factors[lane_xor], each) + ...));
        }
    }

    template <size_t pixels>
    MPSNN_INLINE void backward_weights(const float *dy, const float *x, float *dw) const {
        Lanes values[pixels];
#pragma GCC unroll 8
        for (size_t i = 0; i < pixels; i++)
            values[i] = at(dy + i * row.channels);
        for (size_t tap = 0; tap < row.tap_count; tap++, dw += group * row.channels) {
            Lanes sums[group] = {};
#pragma GCC unroll 8
            for (size_t i = 0; i < pixels; i++) {
                const Lanes value = at(x + row.taps[tap] + i * row.step);
                ((sums[lane_xor] += permuted<lane_xor>(value, each) * values[i]), ...);
            }
            (add_to(dw + lane_xor * row.channels, sums[lane_xor]), ...);
        }
    }

    const DepthwiseRow &row;
    size_t channel, count;
};

// A function object for each of the three passes. run() handles the pixels from `first` on.
struct DepthwiseForward {
    template <size_t pixels, class Column>
    MPSNN_INLINE void run(const Column &c, size_t first) const {
        c.template forward<pixels>(x + first * c.row.step, weights, y + first * c.row.channels, epilogue);
    }

    const float *x, *weights;
    float *y;
    const FusedEpilogue &epilogue;
};

struct DepthwiseBackwardData {
    template <size_t pixels, class Column>
    MPSNN_INLINE void run(const Column &c, size_t first) const {
        c.template backward_data<pixels>(dy + first * c.row.channels, weights, dx + first * c.row.step);
    }

    const float *dy, *weights;
    float *dx;
};

struct DepthwiseBackwardWeights {
    template <size_t pixels, class Column>
    MPSNN_INLINE void run(const Column &c, size_t first) const {
        c.template backward_weights<pixels>(dy + first * c.row.channels, x + first * c.row.step, dw);
    }

    const float *dy, *x;
    float *dw;
};

template <size_t pixels, class Body, size_t... lane_xor>
void along_row(const DepthwiseRow row, const Body body, size_t first,
               std::index_sequence<lane_xor...> lane_xors) {
    for (; first + pixels <= row.pixels; first += pixels)
        for (size_t c = 0; c < row.channels; c += lanes)
            if (c + lanes <= row.channels)
                body.template run<pixels>(DepthwiseColumn<true, lane_xor...>{row, c, lanes}, first);
            else
                body.template run<pixels>(DepthwiseColumn<false, lane_xor...>{row, c, row.channels - c},
                                          first);
    if constexpr (pixels > 1)
        along_row<pixels / 2>(row, body, first, lane_xors);
}

template <class Body>
void along_row(const DepthwiseRow &row, const Body &body) {
    if (row.group == 1)
        along_row<8>(row, body, 0, std::make_index_sequence<1>());
    if constexpr (lanes > 4)
        if (row.group == 4)
            along_row<8>(row, body, 0, std::make_index_sequence<4>());
    if constexpr (lanes > 8)
        if (row.group == 8)
            along_row<8>(row, body, 0, std::make_index_sequence<8>());
}

void depthwise_forward_row(const DepthwiseRow &row, const float *x, const float *weights, float *y,
                           const FusedEpilogue &epilogue) {
    along_row(row, DepthwiseForward{x, weights, y, epilogue});
}

void depthwise_backward_data_row(const DepthwiseRow &row, const float *dy, const float *weights, float *dx) {
    along_row(row, DepthwiseBackwardData{dy, weights, dx});
}

void depthwise_backward_weights_row(const DepthwiseRow &row, const float *dy, const float *x, float *dw) {
    along_row(row, DepthwiseBackwardWeights{dy, x, dw});
}
