// Convolution across the channels of a few pixels at a time, for groups of 1, 4 or 8 channels.

template <size_t turn, size_t... lane>
MPSNN_INLINE Lanes turned(Lanes value, std::index_sequence<lane...>) {
    return __builtin_shufflevector(value, value, (lane ^ turn) % lanes...);
}

// One vector of the channels of a row.
template <bool is_whole, size_t... turn>
struct DepthwiseColumn {
    static constexpr size_t group = sizeof...(turn);
    static constexpr std::make_index_sequence<lanes> each{};

    MPSNN_INLINE Lanes at(const float *pixel) const { return load_some<is_whole>(pixel + channel, count); }
    MPSNN_INLINE void add_to(float *pixel, Lanes term) const {
        store_some<is_whole>(pixel + channel, at(pixel) + term, count);
    }

    template <size_t pixels>
    MPSNN_INLINE void gather(const float *x, const float *weights, float *y, const Epilogue &epilogue) const {
        Lanes sums[pixels] = {};
        for (size_t tap = 0; tap < row.tap_count; tap++, weights += group * row.channels) {
            const Lanes factors[] = {at(weights + turn * row.channels)...};
#pragma GCC unroll 8
            for (size_t i = 0; i < pixels; i++) {
                const Lanes value = at(x + row.taps[tap] + i * row.step);
                ((sums[i] += turned<turn>(value, each) * factors[turn]), ...);
            }
        }
        const Finish<is_whole> finish(epilogue, channel, count);
#pragma GCC unroll 8
        for (size_t i = 0; i < pixels; i++)
            finish.store(y + i * row.channels + channel, sums[i]);
    }

    template <size_t pixels>
    MPSNN_INLINE void scatter(const float *dy, const float *weights, float *dx) const {
        Lanes values[pixels];
#pragma GCC unroll 8
        for (size_t i = 0; i < pixels; i++)
            values[i] = at(dy + i * row.channels);
        for (size_t tap = 0; tap < row.tap_count; tap++, weights += group * row.channels) {
            const Lanes factors[] = {at(weights + turn * row.channels)...};
#pragma GCC unroll 8
            for (size_t i = 0; i < pixels; i++)
                add_to(dx + row.taps[tap] + i * row.step,
                       (turned<turn>(values[i] * factors[turn], each) + ...));
        }
    }

    template <size_t pixels>
    MPSNN_INLINE void weigh(const float *dy, const float *x, float *dw) const {
        Lanes values[pixels];
#pragma GCC unroll 8
        for (size_t i = 0; i < pixels; i++)
            values[i] = at(dy + i * row.channels);
        for (size_t tap = 0; tap < row.tap_count; tap++, dw += group * row.channels) {
            Lanes sums[group] = {};
#pragma GCC unroll 8
            for (size_t i = 0; i < pixels; i++) {
                const Lanes value = at(x + row.taps[tap] + i * row.step);
                ((sums[turn] += turned<turn>(value, each) * values[i]), ...);
            }
            (add_to(dw + turn * row.channels, sums[turn]), ...);
        }
    }

    const DepthwiseRow &row;
    size_t channel, count;
};

// Each of the three passes, for the pixels from `first` on.
struct DepthwiseGather {
    template <size_t pixels, class Column>
    MPSNN_INLINE void run(const Column &c, size_t first) const {
        c.template gather<pixels>(x + first * c.row.step, weights, y + first * c.row.channels, epilogue);
    }

    const float *x, *weights;
    float *y;
    const Epilogue &epilogue;
};

struct DepthwiseScatter {
    template <size_t pixels, class Column>
    MPSNN_INLINE void run(const Column &c, size_t first) const {
        c.template scatter<pixels>(dy + first * c.row.channels, weights, dx + first * c.row.step);
    }

    const float *dy, *weights;
    float *dx;
};

struct DepthwiseWeigh {
    template <size_t pixels, class Column>
    MPSNN_INLINE void run(const Column &c, size_t first) const {
        c.template weigh<pixels>(dy + first * c.row.channels, x + first * c.row.step, dw);
    }

    const float *dy, *x;
    float *dw;
};

template <size_t pixels, class Pass, size_t... turn>
void along_row(const DepthwiseRow row, const Pass pass, size_t first, std::index_sequence<turn...> turns) {
    for (; first + pixels <= row.pixels; first += pixels)
        for (size_t c = 0; c < row.channels; c += lanes)
            if (c + lanes <= row.channels)
                pass.template run<pixels>(DepthwiseColumn<true, turn...>{row, c, lanes}, first);
            else
                pass.template run<pixels>(DepthwiseColumn<false, turn...>{row, c, row.channels - c}, first);
    if constexpr (pixels > 1)
        along_row<pixels / 2>(row, pass, first, turns);
}

template <class Pass>
void along_row(const DepthwiseRow &row, const Pass &pass) {
    if (row.group == 1)
        along_row<8>(row, pass, 0, std::make_index_sequence<1>());
    if constexpr (lanes > 4)
        if (row.group == 4)
            along_row<8>(row, pass, 0, std::make_index_sequence<4>());
    if constexpr (lanes > 8)
        if (row.group == 8)
            along_row<8>(row, pass, 0, std::make_index_sequence<8>());
}

void depthwise_gather(const DepthwiseRow &row, const float *x, const float *weights, float *y,
                      const Epilogue &epilogue) {
    along_row(row, DepthwiseGather{x, weights, y, epilogue});
}

void depthwise_scatter(const DepthwiseRow &row, const float *dy, const float *weights, float *dx) {
    along_row(row, DepthwiseScatter{dy, weights, dx});
}

void depthwise_weigh(const DepthwiseRow &row, const float *dy, const float *x, float *dw) {
    along_row(row, DepthwiseWeigh{dy, x, dw});
}
