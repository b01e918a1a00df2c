// Two-dimensional Winograd transforms of a tile, for one vector of channels at a time.

// from(i, j) loads a value, and to(i, j, value) stores one.
template <class Line, class From, class To>
MPSNN_INLINE void on_both_axes(const From &from, const To &to) {
    Lanes half[Line::to][Line::from], before[Line::from], after[Line::to];
#pragma GCC unroll 8
    for (size_t j = 0; j < Line::from; j++) {
#pragma GCC unroll 8
        for (size_t i = 0; i < Line::from; i++)
            before[i] = from(i, j);
        Line::apply(before, after);
#pragma GCC unroll 8
        for (size_t i = 0; i < Line::to; i++)
            half[i][j] = after[i];
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < Line::to; i++) {
        Line::apply(half[i], after);
#pragma GCC unroll 8
        for (size_t j = 0; j < Line::to; j++)
            to(i, j, after[j]);
    }
}

// A square of evenly spaced vectors.
template <size_t side, class Element>
struct Grid {
    MPSNN_INLINE Vector operator()(size_t i, size_t j) const {
        return vector_at(first + (i * side + j) * step);
    }
    MPSNN_INLINE void operator()(size_t i, size_t j, Vector value) const {
        store_vector(first + (i * side + j) * step, value);
    }

    Element *first;
    size_t step;
};

// Iterates over the tiles of a batch.
struct TileCursor {
    TileCursor(const Tiling &its_tiling, size_t index)
        : t(its_tiling), column(index % t.across), row(index / t.across % t.down),
          image(index / t.across / t.down) {}
    void next() {
        if (++column == t.across && (column = 0, ++row == t.down))
            row = 0, image++;
    }
    int64_t left() const { return static_cast<int64_t>(column * t.step) - t.before_x; }
    int64_t top() const { return static_cast<int64_t>(row * t.step) - t.before_y; }

    const Tiling &t;
    size_t column, row, image;
};

// Finds the offset of each row, or each column, of a tile. -1 stands for zero padding.
template <size_t side>
MPSNN_INLINE void find_lines(int64_t first, size_t length, size_t stride, size_t start, bool clamps,
                             ptrdiff_t *lines) {
#pragma GCC unroll 8
    for (size_t i = 0; i < side; i++) {
        const int64_t wanted = first + static_cast<int64_t>(i),
                      nearest = std::clamp<int64_t>(wanted, 0, static_cast<int64_t>(length) - 1);
        lines[i] = clamps || wanted == nearest
                       ? static_cast<ptrdiff_t>(start + static_cast<size_t>(nearest) * stride)
                       : -1;
    }
}

template <size_t side>
struct TilePixels {
    MPSNN_INLINE explicit TilePixels(const TileCursor &cursor) {
        const mpsnn_size &size = cursor.t.size;
        find_lines<side>(cursor.top(), size.height, size.width * size.channels, cursor.image * elements(size),
                         cursor.t.clamps, rows);
        find_lines<side>(cursor.left(), size.width, size.channels, 0, cursor.t.clamps, columns);
    }
    MPSNN_INLINE bool has(size_t i, size_t j) const { return (rows[i] | columns[j]) >= 0; }
    MPSNN_INLINE bool has_all() const { return has(0, 0) && has(side - 1, side - 1); }

    ptrdiff_t rows[side], columns[side];
};

template <size_t side, bool is_inside, bool is_whole>
struct PixelReader {
    MPSNN_INLINE Vector operator()(size_t i, size_t j) const {
        return is_inside || pixels.has(i, j)
                   ? load_some<is_whole>(data + pixels.rows[i] + pixels.columns[j], count)
                   : Vector{};
    }

    const TilePixels<side> &pixels;
    const float *data;
    size_t count;
};

template <size_t side, bool is_whole>
struct PixelWriter {
    MPSNN_INLINE void operator()(size_t i, size_t j, Vector value) const {
        if ((i == 0 || i == side - 1) && (j == 0 || j == side - 1))
            total += value;
        if (pixels.has(i, j))
            finish.store(data + pixels.rows[i] + pixels.columns[j], value);
    }

    const TilePixels<side> &pixels;
    float *data;
    // The sum of the tile's corners. Every point contributes to a corner, so this detects non-finite points.
    Lanes &total;
    VectorEpilogue<is_whole> finish;
};

template <class Line>
void from_pixels(const Tiling &tiling, const float *data, const TransformedTiles &out) {
    constexpr size_t side = Line::from;
    TileCursor cursor(tiling, out.tiles.begin);
    for (size_t tile = 0; tile < out.tiles.size(); tile++, cursor.next()) {
        const TilePixels<side> pixels(cursor);
        for (size_t c = 0; c < out.channels; c += lanes) {
            const Grid<Line::to, float> to{out.data + tile * out.tile_step + c, out.point_step};
            if (c + lanes > out.channels)
                on_both_axes<Line>(PixelReader<side, false, false>{pixels, data + c, out.channels - c}, to);
            else if (pixels.has_all())
                on_both_axes<Line>(PixelReader<side, true, true>{pixels, data + c, lanes}, to);
            else
                on_both_axes<Line>(PixelReader<side, false, true>{pixels, data + c, lanes}, to);
        }
    }
}

template <class Line>
uint32_t to_pixels(const Tiling &tiling, const TransformedTiles &in, float *data, size_t first_channel,
                   const FusedEpilogue &epilogue) {
    constexpr size_t side = Line::to;
    TileCursor cursor(tiling, in.tiles.begin);
    uint32_t bad_tiles = 0;
    for (size_t tile = 0; tile < in.tiles.size(); tile++, cursor.next()) {
        const TilePixels<side> pixels(cursor);
        Lanes total{};
        for (size_t c = 0; c < in.channels; c += lanes) {
            const Grid<Line::from, const float> from{in.data + tile * in.tile_step + c, in.point_step};
            const size_t channel = first_channel + c;
            if (c + lanes > in.channels)
                on_both_axes<Line>(from,
                                   PixelWriter<side, false>{
                                       pixels, data + channel, total, {epilogue, channel, in.channels - c}});
            else
                on_both_axes<Line>(
                    from, PixelWriter<side, true>{pixels, data + channel, total, {epilogue, channel, lanes}});
        }
        bad_tiles |= uint32_t{has_any(non_finite(total))} << tile;
    }
    return bad_tiles;
}

template <class Line>
void between_planes(const float *from, size_t from_step, float *to, size_t to_step, size_t count) {
    for (size_t at = 0; at < count; at += lanes)
        on_both_axes<Line>(Grid<Line::from, const float>{from + at, from_step},
                           Grid<Line::to, float>{to + at, to_step});
}

template <size_t outputs, size_t taps, class W = Winograd<outputs, taps>>
constexpr WinogradTransforms winograd_transforms = {
    outputs,
    taps,
    from_pixels<typename W::InputTransform>,
    from_pixels<typename W::template Evaluate<outputs, false>>,
    to_pixels<typename W::template EvaluateTransposed<outputs, false>>,
    between_planes<typename W::template Evaluate<taps, true>>,
    between_planes<typename W::template EvaluateTransposed<taps, true>>};
