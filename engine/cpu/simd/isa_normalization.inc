// A normalization's inner loops: per-channel moment sums, and the per-channel affine map.

constexpr size_t band_rows = 16;
enum class NormalizationMode { Forward, Gradient, ReluGradient };

// One vector-wide column of a PixelRows.
template <NormalizationMode mode, bool is_whole>
struct Column {
    MPSNN_INLINE Column(const PixelRows &given, size_t its_column, size_t its_count)
        : rows(given), column(its_column), count(its_count) {
        if constexpr (mode == NormalizationMode::ReluGradient)
            relu_terms[0] = of(rows.relu_terms->centre), relu_terms[1] = of(rows.relu_terms->scale),
            relu_terms[2] = of(rows.relu_terms->offset);
    }
    MPSNN_INLINE Vector of(const float *row) const { return load_some<is_whole>(row + column, count); }
    MPSNN_INLINE Vector dy(size_t start, Vector x) const {
        const Vector given = of(rows.dy + start);
        // Multiply by 0, as the ReLU's own gradient does, so that a NaN propagates.
        if constexpr (mode == NormalizationMode::ReluGradient) {
            const Vector y = (x - relu_terms[0]) * relu_terms[1] + relu_terms[2], zero = given * 0;
            const Vector unless_low = y < rows.passing.lowest ? zero : given;
            return y > rows.passing.highest ? zero : unless_low;
        }
        return given;
    }

    // The hardware prefetcher does not follow a walk down a column.
    MPSNN_INLINE void fetch(size_t start, float *result) const {
        prefetch_l2(rows.x, start + column);
        if (mode != NormalizationMode::Forward)
            prefetch_l2(rows.dy, start + column);
        if (result)
            prefetch_l2(result, start + column);
    }

    MPSNN_INLINE void add_moments(Range starts, const float *centres, double *first, double *second) const {
        const Vector centre = of(centres);
        Vector sums[2] = {};
        for (size_t start = starts.begin; start < starts.end; start += rows.width) {
            fetch(start + ahead, nullptr);
            const Vector x = of(rows.x + start), deviation = x - centre,
                         term = mode == NormalizationMode::Forward ? deviation : dy(start, x);
            sums[0] += term;
            sums[1] += term * deviation;
        }
        float values[2][lanes];
        store_vector(values[0], sums[0]), store_vector(values[1], sums[1]);
        for (size_t lane = 0; lane < (is_whole ? lanes : count); lane++)
            first[column + lane] += values[0][lane];
        for (size_t lane = 0; lane < (is_whole ? lanes : count); lane++)
            second[column + lane] += values[1][lane];
    }

    MPSNN_INLINE void map(Range starts, const Affine &terms, bool has_relu, float *result) const {
        const Vector centre = of(terms.centre), scale = of(terms.scale), offset = of(terms.offset);
        const Vector dy_centre = of(terms.dy_centre), dy_scale = of(terms.dy_scale);
        const Bits counts = scale != 0; // with stored statistics, an infinite x must not reach the gradient
        for (size_t start = starts.begin; start < starts.end; start += rows.width) {
            fetch(start + ahead, result);
            const Vector x = of(rows.x + start);
            Vector value = ((mode == NormalizationMode::Forward ? x
                             : counts                           ? x
                                                                : Vector{}) -
                            centre) *
                               scale +
                           offset;
            if constexpr (mode != NormalizationMode::Forward)
                value += (dy(start, x) - dy_centre) * dy_scale;
            else if (has_relu)
                value = value < 0 ? Vector{} : value;
            store_some<is_whole>(result + start + column, value, count);
        }
    }

    const PixelRows rows;
    const size_t column, count, ahead = band_rows * rows.width;
    Vector relu_terms[3] = {};
};

struct Summing {
    template <class Column>
    MPSNN_INLINE void operator()(const Column &column, Range starts) const {
        column.add_moments(starts, centre, first, second);
    }

    const float *centre;
    double *first, *second;
};

struct Mapping {
    template <class Column>
    MPSNN_INLINE void operator()(const Column &column, Range starts) const {
        column.map(starts, terms, has_relu, result);
    }

    const Affine &terms;
    bool has_relu;
    float *result;
};

// Takes a few rows at a time, so that the float32 sums stay short and the terms stay in registers.
template <NormalizationMode mode, class Body>
void for_columns_as(const PixelRows &rows, const Body &body) {
    const size_t whole = rows.count / rows.width * rows.width, band = band_rows * rows.width;
    for (size_t start = 0, end; start < rows.count; start = end) {
        end = start < whole ? std::min(whole, start + band) : rows.count;
        const size_t width = std::min(rows.width, end - start);
        for (size_t c = 0; c < width; c += lanes)
            if (c + lanes <= width)
                body(Column<mode, true>(rows, c, lanes), {start, end});
            else
                body(Column<mode, false>(rows, c, width - c), {start, end});
    }
}

template <class Body>
void for_columns(const PixelRows &rows, const Body &body) {
    (rows.relu_terms ? for_columns_as<NormalizationMode::ReluGradient, Body>
     : rows.dy       ? for_columns_as<NormalizationMode::Gradient, Body>
                     : for_columns_as<NormalizationMode::Forward, Body>)(rows, body);
}

void sum_moments(const PixelRows &rows, const float *centre, double *first, double *second) {
    for_columns(rows, Summing{centre, first, second});
}

void affine(const PixelRows &rows, const Affine &terms, bool has_relu, float *result) {
    for_columns(rows, Mapping{terms, has_relu, result});
}
