// The inner loops, built once for each instruction set from isa_kernels.inc and picked at run time.
#pragma once

#include "backend.h"
#include "base/thread_pool.h"
#include "cpu/simd/cell_stages.h"
#include "formulas/arithmetic.h"
#include "formulas/gru.h"
#include "formulas/optimizer.h"
#include "formulas/pooling.h"
#include "formulas/statistics.h"
#include "formulas/storage.h"
#include "formulas/sums.h"
#include "formulas/winograd.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

namespace engine::cpu {

constexpr size_t tile_rows = 6;
// The most terms of a product that are added one after another. Longer sums are made of such stretches.
constexpr size_t max_summed_terms = 1024;

// Element (i, j) is data[rows[i] + columns[j]]. That covers a plain matrix, its transpose, and the patches of
// a convolution without unfolding them. Columns are contiguous in stretches of `run`.
template <class Element>
struct IndirectMatrix {
    Element *data;
    const ptrdiff_t *rows, *columns;
    size_t row_count, column_count;
    size_t run, first_column;
};

// What happens to a product on its way out, in this order. The arrays go by column.
struct FusedEpilogue {
    const float *biases = nullptr;
    const Affine *normalization = nullptr;
    std::optional<ptrdiff_t> addend{}; // how far from each result the value to add lies
    bool has_relu = false;
    float slope = 0;
    bool rounds_to_half = false; // the result, and whatever would have been an image on the way
    size_t first_column = 0;     // where column 0 lies in the arrays

    bool needs_columns() const { return biases || normalization; }
    FusedEpilogue from_column(size_t column) const {
        FusedEpilogue later = *this;
        later.first_column += column;
        return later;
    }
};

// Cache lines for a product to fetch while it multiplies, one with each step of a tile.
struct Prefetches {
    const float *const *next = nullptr;
    size_t count = 0;
};

// A value of a row of A that is not 0.
struct SparseEntry {
    uint32_t column;
    float value;
};

// c (+)= a b. The rows of b and c have room for whole vectors.
struct SmallGemm {
    const float *a, *b;
    float *c;
    size_t rows, depth, columns;
    size_t a_row, a_column, b_row, c_row; // floats from one to the next
    bool continues;
    const float *ahead; // the next b, if it is worth fetching meanwhile
};

// How a batch is cut into tiles, which start `step` pixels apart.
struct Tiling {
    mpsnn_size size;
    size_t across, down, step;
    int64_t before_x, before_y;
    bool clamps;
};

// Some channels of some tiles at each of Winograd's points, with room for whole vectors.
struct TransformedTiles {
    float *data;
    Range tiles;
    size_t channels, tile_step, point_step;

    float *at(size_t point) const { return data + point * point_step; }
};

// The transforms for square tiles of results, and a square kernel.
struct WinogradTransforms {
    size_t outputs, taps;
    void (*from_source)(const Tiling &tiling, const float *x, const TransformedTiles &points);
    void (*from_gradient)(const Tiling &tiling, const float *dy, const TransformedTiles &points);
    // Returns a bit for each tile, which is set if one of its sums is not finite.
    uint32_t (*to_result)(const Tiling &tiling, const TransformedTiles &points, float *y,
                          size_t first_channel, const FusedEpilogue &epilogue);
    // Between a plane of `count` floats for each tap and one for each point.
    void (*from_weights)(const float *taps, size_t tap_step, float *points, size_t point_step, size_t count);
    void (*to_weights)(const float *points, size_t point_step, float *taps, size_t tap_step, size_t count);
};

// Pixels that are taken `width` floats at a time, which is a whole number of them, though the last row may be
// short. Each array that goes with them has `width` values.
struct PixelRows {
    const float *x, *dy; // `dy` is null in a forward pass
    size_t count, width;
    // If these terms map `x` to less than the limit, `dy` counts as 0.
    const Affine *relu_terms;
    float limit;
};

// One row of results of a convolution whose groups of channels are narrower than a vector. A depthwise one
// has groups of 1.
struct DepthwiseRow {
    const ptrdiff_t *taps; // where each lies in the framed source, from the start of a patch
    size_t tap_count;
    size_t pixels, step; // the second is the floats from one patch to the next
    size_t channels, group;
};

struct Isa {
    const char *name;
    bool uses_reference; // convolutions take the plain loops instead of the matrix kernel
    size_t lanes, panel; // floats in a vector, and columns in a packed panel

    // Writes panels of [depth][panel] floats; the last is as narrow as whole vectors allow.
    void (*pack)(const IndirectMatrix<const float> &b, float *packed, size_t depth);
    // sums (+)= a times the rows from `first` on of a packed matrix with `depth` rows and `columns` columns.
    void (*gemm_packed)(const IndirectMatrix<const float> &a, const float *packed, size_t depth, size_t first,
                        size_t columns, float *sums, size_t sums_stride, bool continues,
                        Prefetches &prefetches);
    // sums = some terms of one row, times `width` columns, which are whole vectors and at most a panel.
    void (*gemv)(const SparseEntry *terms, size_t count, const float *b, size_t stride, size_t width,
                 float *sums);
    float (*dot)(const float *a, const float *b, size_t count);
    void (*store)(const float *sums, size_t sums_stride, const IndirectMatrix<float> &c,
                  const FusedEpilogue &epilogue);
    void (*apply_epilogue)(float *values, size_t rows, size_t columns,
                           const FusedEpilogue &epilogue); // in place
    void (*small_gemm)(const SmallGemm &gemm);
    WinogradTransforms winograd[4];

    void (*round_to_half)(const float *from, float *to, size_t count);
    void (*add)(const float *from, float *to, size_t count);
    // totals += a few rows, whose own sum is in float32.
    void (*add_rows)(const float *from, size_t stride, size_t rows, double *totals, size_t count);
    bool (*are_finite)(const float *values, size_t stride, size_t rows, size_t columns);
    // Both start at channel 0 of a pixel.
    void (*neuron)(const mpsnn_neuron &neuron, const float *x, float *y, size_t count);
    void (*neuron_gradient)(const mpsnn_neuron &neuron, const float *x, const float *dy, float *dx,
                            size_t count);
    void (*pool_row)(const PoolingShape &shape, const float *source, size_t y, float *row);
    // Adds what one row of the result's gradient gives to the source's.
    void (*pool_gradient_row)(const PoolingShape &shape, const float *source, size_t y, const float *row,
                              float *gradient);
    void (*optimize)(const OptimizerStep &step, const float *gradient, const float *values, float *momentum,
                     float *velocity, float *maximum, float *result, size_t count);
    void (*cell_stage)(Stage stage, const CellRow &row);

    // With d = x - centre, adds d and d * d to the sums; or with a gradient, dy and dy * d.
    void (*sum_moments)(const PixelRows &rows, const float *centre, double *first, double *second);
    void (*affine)(const PixelRows &rows, const Affine &terms, bool has_relu,
                   float *result); // maybe in place
    // Weights are [tap][turn][channel]. In turn t, output c meets input c ^ t. The last two add to what is
    // there.
    void (*depthwise_forward_row)(const DepthwiseRow &row, const float *x, const float *weights, float *y,
                                  const FusedEpilogue &epilogue);
    void (*depthwise_backward_data_row)(const DepthwiseRow &row, const float *dy, const float *weights,
                                        float *dx);
    void (*depthwise_backward_weights_row)(const DepthwiseRow &row, const float *dy, const float *x,
                                           float *dw);
    // The result is apart from both operands.
    void (*arithmetic)(uint32_t kind, const Arithmetic &settings, const float *x, const float *y,
                       float *result, size_t count);
};

// The one that PYMPSNN_KERNELS names, or else the widest that this processor has.
const Isa &isa();

Isa baseline_isa(), avx2_isa(), avx512_isa();

} // namespace engine::cpu
