// Loops in which each channel has values of its own: normalizations and depthwise convolution.

template <bool is_gradient>
void sum_moments_as(const PixelRows &rows, const double *__restrict centre, double *__restrict first,
                    double *__restrict second) {
    for (size_t start = 0; start < rows.count; start += rows.width) {
        const float *x = rows.x + start, *dy = is_gradient ? rows.dy + start : nullptr;
        for (size_t i = 0, count = std::min(rows.width, rows.count - start); i < count; i++) {
            const double deviation = x[i] - centre[i], term = is_gradient ? dy[i] : deviation;
            first[i] += term;
            second[i] += term * deviation;
        }
    }
}

void sum_moments(const PixelRows &rows, const double *centre, double *first, double *second) {
    (rows.dy ? sum_moments_as<true> : sum_moments_as<false>)(rows, centre, first, second);
}

template <bool is_gradient>
void affine_as(const PixelRows rows, const Affine terms, float *__restrict result) {
    for (size_t start = 0; start < rows.count; start += rows.width)
        for (size_t i = 0, count = std::min(rows.width, rows.count - start); i < count; i++) {
            float value = (rows.x[start + i] - terms.centre[i]) * terms.scale[i] + terms.offset[i];
            if constexpr (is_gradient)
                value += (rows.dy[start + i] - terms.dy_centre[i]) * terms.dy_scale[i];
            result[start + i] = value;
        }
}

void affine(const PixelRows &rows, const Affine &terms, float *result) {
    (rows.dy ? affine_as<true> : affine_as<false>)(rows, terms, result);
}

// A float or a vector. As a template argument, a vector would lose its lower alignment.
template <bool is_wide>
struct Unit {
    typedef float Type;
};
template <>
struct Unit<true> {
    typedef float Type __attribute__((vector_size(sizeof(Vector)), aligned(alignof(float)), may_alias));
};

// Each of these two takes `count` vectors or floats at a time from channel `c` on, and says where it stopped.
template <bool is_wide, size_t count>
size_t gather_channels(const DepthwiseTerms &terms, size_t c, const float *pixels, float *sums, bool adds) {
    typedef typename Unit<is_wide>::Type Value;
    for (constexpr size_t step = count * (is_wide ? lanes : 1); c + step <= terms.channels; c += step) {
        Value sum[count] = {};
        for (size_t t = 0; t < terms.count; t++)
#pragma GCC unroll 4
            for (size_t v = 0; v < count; v++)
                sum[v] += reinterpret_cast<const Value *>(pixels + terms.offsets[t] + c)[v] *
                          reinterpret_cast<const Value *>(terms.factors + t * terms.stride + c)[v];
        Value *to = reinterpret_cast<Value *>(sums + c);
#pragma GCC unroll 4
        for (size_t v = 0; v < count; v++)
            to[v] = adds ? to[v] + sum[v] : sum[v];
    }
    return c;
}

template <bool is_wide>
size_t scatter_channels(const DepthwiseTerms terms, size_t c, const float *values, float *pixels, bool adds) {
    typedef typename Unit<is_wide>::Type Value;
    for (constexpr size_t step = is_wide ? lanes : 1; c + step <= terms.channels; c += step) {
        const Value value = *reinterpret_cast<const Value *>(values + c);
        for (size_t t = 0; t < terms.count; t++) {
            const Value term = value * *reinterpret_cast<const Value *>(terms.factors + t * terms.stride + c);
            Value *to = reinterpret_cast<Value *>(pixels + terms.offsets[t] + c);
            *to = adds ? *to + term : term;
        }
    }
    return c;
}

void depthwise_gather(const DepthwiseTerms &terms, const float *pixels, float *sums, bool adds) {
    size_t c = gather_channels<true, 4>(terms, 0, pixels, sums, adds);
    c = gather_channels<true, 1>(terms, c, pixels, sums, adds);
    c = gather_channels<false, 4>(terms, c, pixels, sums, adds);
    gather_channels<false, 1>(terms, c, pixels, sums, adds);
}

void depthwise_scatter(const DepthwiseTerms &terms, const float *values, float *pixels, bool adds) {
    const size_t c = scatter_channels<true>(terms, 0, values, pixels, adds);
    scatter_channels<false>(terms, c, values, pixels, adds);
}
