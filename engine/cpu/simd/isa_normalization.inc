// The sweeps of a normalization, in which each channel has terms of its own.

constexpr size_t band_rows = 16;
enum class Sweep { Forward, Gradient, Gated };

// One vector of the columns of PixelRows.
template <Sweep sweep, bool is_whole>
struct Column {
    MPSNN_INLINE Column(const PixelRows &given, size_t its_column, size_t its_count)
        : rows(given), column(its_column), count(its_count) {
        if constexpr (sweep == Sweep::Gated)
            gate[0] = of(rows.gate->centre), gate[1] = of(rows.gate->scale), gate[2] = of(rows.gate->offset);
    }
    MPSNN_INLINE Vector of(const float *row) const { return load_some<is_whole>(row + column, count); }
    MPSNN_INLINE Vector dy(size_t start, Vector x) const {
        const Vector given = of(rows.dy + start);
        if constexpr (sweep == Sweep::Gated) // a product, as in the ReLU's own gradient, so that NaN passes
            return (x - gate[0]) * gate[1] + gate[2] < rows.limit ? given * 0 : given;
        return given;
    }

    // No prefetcher foresees a walk down the columns.
    MPSNN_INLINE void fetch(size_t start, float *result) const {
        fetch_beyond(rows.x, start + column);
        if (sweep != Sweep::Forward)
            fetch_beyond(rows.dy, start + column);
        if (result)
            fetch_beyond(result, start + column);
    }

    MPSNN_INLINE void add_moments(Range starts, const float *centres, double *first, double *second) const {
        const Vector centre = of(centres);
        Vector sums[2] = {};
        for (size_t start = starts.begin; start < starts.end; start += rows.width) {
            fetch(start + ahead, nullptr);
            const Vector x = of(rows.x + start), deviation = x - centre,
                         term = sweep == Sweep::Forward ? deviation : dy(start, x);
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

    MPSNN_INLINE void map(Range starts, const Affine &terms, bool rectifies, float *result) const {
        const Vector centre = of(terms.centre), scale = of(terms.scale), offset = of(terms.offset);
        const Vector dy_centre = of(terms.dy_centre), dy_scale = of(terms.dy_scale);
        const Bits counts = scale != 0; // a gradient under stored statistics must not see an infinite source
        for (size_t start = starts.begin; start < starts.end; start += rows.width) {
            fetch(start + ahead, result);
            const Vector x = of(rows.x + start);
            Vector value = ((sweep == Sweep::Forward ? x : counts ? x : Vector{}) - centre) * scale + offset;
            if constexpr (sweep != Sweep::Forward)
                value += (dy(start, x) - dy_centre) * dy_scale;
            else if (rectifies)
                value = value < 0 ? Vector{} : value;
            store_some<is_whole>(result + start + column, value, count);
        }
    }

    const PixelRows rows;
    const size_t column, count, ahead = band_rows * rows.width;
    Vector gate[3] = {};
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
        column.map(starts, terms, rectifies, result);
    }

    const Affine &terms;
    bool rectifies;
    float *result;
};

// Goes down a few rows at a time, so that sums in float32 stay short, and the terms in registers.
template <Sweep sweep, class Body>
void sweep_as(const PixelRows &rows, const Body &body) {
    const size_t whole = rows.count / rows.width * rows.width, band = band_rows * rows.width;
    for (size_t start = 0, end; start < rows.count; start = end) {
        end = start < whole ? std::min(whole, start + band) : rows.count;
        const size_t width = std::min(rows.width, end - start);
        for (size_t c = 0; c < width; c += lanes)
            if (c + lanes <= width)
                body(Column<sweep, true>(rows, c, lanes), {start, end});
            else
                body(Column<sweep, false>(rows, c, width - c), {start, end});
    }
}

template <class Body>
void sweep_rows(const PixelRows &rows, const Body &body) {
    (rows.gate ? sweep_as<Sweep::Gated, Body>
     : rows.dy ? sweep_as<Sweep::Gradient, Body>
               : sweep_as<Sweep::Forward, Body>)(rows, body);
}

void sum_moments(const PixelRows &rows, const float *centre, double *first, double *second) {
    sweep_rows(rows, Summing{centre, first, second});
}

void affine(const PixelRows &rows, const Affine &terms, bool rectifies, float *result) {
    sweep_rows(rows, Mapping{terms, rectifies, result});
}
