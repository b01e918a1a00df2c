// Vector helpers and the vector epilogue. Each isa_*.cpp supplies load_first(), store_first() and
// rounded_to_half(), for which compilers do not find the right instructions.

#define MPSNN_INLINE [[gnu::always_inline]] inline

// These avoid references, which clang assumes to be aligned whatever the typedef says.
MPSNN_INLINE void store_vector(float *address, Vector value) { *reinterpret_cast<Vector *>(address) = value; }
MPSNN_INLINE Vector vector_at(const float *address) { return *reinterpret_cast<const Vector *>(address); }

// The address may lie past the end of the array.
MPSNN_INLINE void prefetch_l2(const float *array, size_t index) {
    __builtin_prefetch(
        reinterpret_cast<const void *>(reinterpret_cast<uintptr_t>(array) + index * sizeof(float)), 0, 2);
}

// Loads a whole vector, or its first `count` lanes with zeros in the rest.
template <bool is_whole>
MPSNN_INLINE Vector load_some(const float *from, size_t count) {
    return is_whole ? vector_at(from) : load_first(from, count);
}

template <bool is_whole>
MPSNN_INLINE void store_some(float *to, Vector value, size_t count) {
    if constexpr (is_whole)
        store_vector(to, value);
    else
        store_first(to, value, count);
}

using Bits = decltype(Lanes{} < Lanes{});

// A lane is all zero bits if its value is finite.
MPSNN_INLINE Bits non_finite(Vector value) { return reinterpret_cast<Bits>(value - value); }

MPSNN_INLINE bool has_any(Bits bits) {
    int all = 0;
    for (size_t lane = 0; lane < lanes; lane++)
        all |= bits[lane];
    return all != 0;
}

// A FusedEpilogue, with its terms loaded for one vector of channels.
template <bool is_whole>
struct VectorEpilogue {
    MPSNN_INLINE VectorEpilogue(const FusedEpilogue &given, size_t channel, size_t its_count)
        : e(given), count(its_count) {
        channel += e.first_column;
        if (e.biases)
            biases = load_some<is_whole>(e.biases + channel, count);
        if (e.normalization) {
            centres = load_some<is_whole>(e.normalization->centre + channel, count);
            scales = load_some<is_whole>(e.normalization->scale + channel, count);
            offsets = load_some<is_whole>(e.normalization->offset + channel, count);
        }
    }

    MPSNN_INLINE Vector stored(Vector value) const {
        return e.rounds_to_half ? rounded_to_half(value) : value;
    }

    // The destinations must not overlap. Each test is made once for all the rows.
    template <size_t rows>
    MPSNN_INLINE void store(float *const (&to)[rows], Lanes (&values)[rows]) const {
#define MPSNN_EACH_ROW _Pragma("GCC unroll 8") for (size_t i = 0; i < rows; i++)
        MPSNN_EACH_ROW values[i] += biases;
        if (e.normalization)
            MPSNN_EACH_ROW values[i] = (stored(values[i]) - centres) * scales + offsets;
        if (e.addend)
            MPSNN_EACH_ROW values[i] =
                stored(stored(values[i]) + load_some<is_whole>(to[i] + *e.addend, count));
        if (e.has_relu && e.slope == 0) // the vector form of rectify()
            MPSNN_EACH_ROW values[i] = values[i] < 0 ? Lanes{} : values[i];
        else if (e.has_relu)
            MPSNN_EACH_ROW values[i] = values[i] < 0 ? e.slope * values[i] : values[i];
        if (e.ceiling != INFINITY)
            MPSNN_EACH_ROW values[i] = values[i] > e.ceiling ? e.ceiling + Lanes{} : values[i];
        if (e.rounds_to_half)
            MPSNN_EACH_ROW values[i] = rounded_to_half(values[i]);
        MPSNN_EACH_ROW store_some<is_whole>(to[i], values[i], count);
#undef MPSNN_EACH_ROW
    }

    MPSNN_INLINE void store(float *to, Vector value) const {
        float *const destinations[] = {to};
        Lanes values[] = {value};
        store(destinations, values);
    }

    const FusedEpilogue e;
    const size_t count;
    Vector biases{}, centres{}, scales{}, offsets{};
};

template <bool is_whole>
MPSNN_INLINE void apply_to_column(float *address, size_t rows, size_t stride,
                                  const VectorEpilogue<is_whole> finish) {
    for (; rows > 0; rows--, address += stride)
        finish.store(address, load_some<is_whole>(address, finish.count));
}

void apply_epilogue(float *values, size_t rows, size_t columns, const FusedEpilogue &epilogue) {
    constexpr size_t band = 8;
    for (size_t top = 0; top < rows; top += band)
        for (size_t c = 0, height = std::min(band, rows - top); c < columns; c += lanes)
            if (c + lanes <= columns)
                apply_to_column<true>(values + top * columns + c, height, columns, {epilogue, c, lanes});
            else
                apply_to_column<false>(values + top * columns + c, height, columns,
                                       {epilogue, c, columns - c});
}
