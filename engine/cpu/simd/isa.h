// The table of SIMD inner loops. They are compiled once for each instruction set, and picked at run time.
#pragma once

#include "backend.h"
#include "base/thread_pool.h"
#include "cpu/simd/cell_stages.h"
#include "formulas/arithmetic.h"
#include "formulas/exponential.h"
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
// The most terms that a GEMM adds in sequence. Longer sums are split, to limit float32 rounding error.
constexpr size_t max_summed_terms = 1024;

// Element (i, j) is data[rows[i] + columns[j]]. This covers a plain matrix, its transpose, and the patches of
// a convolution without im2col. Columns are contiguous in runs of `run`.
template <class Element>
struct IndirectMatrix {
    Element *data;
    const ptrdiff_t *rows, *columns;
    size_t row_count, column_count;
    size_t run, first_column;
};

// The epilogue that a kernel applies while it stores, in the order of the members. Arrays are per column.
struct FusedEpilogue {
    const float *biases = nullptr;
    const Affine *normalization = nullptr;
    std::optional<ptrdiff_t> addend{}; // the offset from each result to the value to add
    bool has_relu = false;
    float slope = 0, ceiling = INFINITY;
    bool rounds_to_half = false; // rounds the result, and each image that was fused away
    size_t first_column = 0;     // the index of column 0 in the arrays

    bool needs_columns() const { return biases || normalization; }
    FusedEpilogue from_column(size_t column) const {
        FusedEpilogue later = *this;
        later.first_column += column;
        return later;
    }
};

// Where a GEMM's finished sums go. The rows must not overlap, and each vector's columns must be contiguous.
struct GemmResult {
    IndirectMatrix<float> c;
    const FusedEpilogue &epilogue;
};

// Cache lines for the microkernel to prefetch, one in each iteration.
struct Prefetches {
    const float *const *next = nullptr;
    size_t count = 0;
};

// A nonzero value of a row of A.
struct SparseEntry {
    uint32_t column;
    float value;
};

// c = a b, or c += a b if `continues`. The rows of b and c are padded to whole vectors.
struct SmallGemm {
    const float *a, *b;
    float *c;
    size_t rows, depth, columns;
    size_t a_row, a_column, b_row, c_row; // strides, in floats
    bool continues;
    const float *ahead; // the next b to prefetch, or null
};

// How a batch is cut into Winograd tiles, which start `step` pixels apart.
struct Tiling {
    mpsnn_size size;
    size_t across, down, step;
    int64_t before_x, before_y;
    bool clamps;
};

// Some channels of some tiles at each Winograd point, padded to whole vectors.
struct TransformedTiles {
    float *data;
    Range tiles;
    size_t channels, tile_step, point_step;

    float *at(size_t point) const { return data + point * point_step; }
};

// The Winograd transforms for one square tile size and kernel size.
struct WinogradTransforms {
    size_t outputs, taps;
    void (*from_source)(const Tiling &tiling, const float *x, const TransformedTiles &points);
    void (*from_gradient)(const Tiling &tiling, const float *dy, const TransformedTiles &points);
    // Returns a bit for each tile, which is set if the tile has a non-finite sum.
    uint32_t (*to_result)(const Tiling &tiling, const TransformedTiles &points, float *y,
                          size_t first_channel, const FusedEpilogue &epilogue);
    // These convert between a plane of `count` floats for each tap, and such a plane for each point.
    void (*from_weights)(const float *taps, size_t tap_step, float *points, size_t point_step, size_t count);
    void (*to_weights)(const float *points, size_t point_step, float *taps, size_t tap_step, size_t count);
};

// Pixels in rows of `width` floats, which is a whole number of pixels. The last row may be short. Each array
// of per-channel terms is repeated to `width` values.
struct PixelRows {
    const float *x, *dy; // `dy` is null in a forward pass
    size_t count, width;
    // A fused ReLU gradient: where these terms map `x` outside `passing`, `dy` counts as 0.
    const Affine *relu_terms;
    ReluRange passing;
};

// One result row of a convolution whose groups are narrower than a vector. Depthwise has groups of 1.
struct DepthwiseRow {
    const ptrdiff_t *taps; // each tap's offset from the start of a patch in the padded input
    size_t tap_count;
    size_t pixels, step; // `step` is the stride between patches, in floats
    size_t channels, group;
};

struct Isa {
    const char *name;
    bool uses_reference; // convolutions use the reference loops
    size_t lanes, panel; // floats in a vector, and columns in a packed panel

    // Packs B into panels of [depth][panel] floats. The last panel is narrowed to the vectors that it needs.
    void (*pack)(const IndirectMatrix<const float> &b, float *packed, size_t depth);
    // Multiplies a by the rows from `first` on of a packed B, which has `depth` rows and `columns` columns.
    // The product overwrites `sums`, or is added to them if `continues`. With a `result`, it goes there
    // instead.
    void (*gemm_packed)(const IndirectMatrix<const float> &a, const float *packed, size_t depth, size_t first,
                        size_t columns, float *sums, size_t sums_stride, bool continues,
                        Prefetches &prefetches, const GemmResult *result);
    // sums = a sparse row times `width` columns of b. `width` is whole vectors, and at most one panel.
    void (*sparse_gemv)(const SparseEntry *terms, size_t count, const float *b, size_t stride, size_t width,
                        float *sums);
    // The same with a term for every row of B.
    void (*gemv)(const float *terms, size_t count, const float *b, size_t stride, size_t width, float *sums);
    float (*dot)(const float *a, const float *b, size_t count);
    void (*store)(const float *sums, size_t sums_stride, const IndirectMatrix<float> &c,
                  const FusedEpilogue &epilogue);
    void (*apply_epilogue)(float *values, size_t rows, size_t columns,
                           const FusedEpilogue &epilogue); // in place
    void (*small_gemm)(const SmallGemm &gemm);
    WinogradTransforms winograd[4];

    void (*round_to_half)(const float *from, float *to, size_t count);
    void (*add)(const float *from, float *to, size_t count);
    // Sums a few rows in float32, and adds the result to `totals`.
    void (*add_rows)(const float *from, size_t stride, size_t rows, double *totals, size_t count);
    bool (*are_finite)(const float *values, size_t stride, size_t rows, size_t columns);
    // exp(x) for x <= 0. `to` has room for whole vectors.
    void (*negative_exp)(const float *x, float *to, size_t count);
    // For these two, the arrays must start at channel 0 of a pixel.
    void (*neuron)(const mpsnn_neuron &neuron, const float *x, float *y, size_t count);
    void (*neuron_gradient)(const mpsnn_neuron &neuron, const float *x, const float *dy, float *dx,
                            size_t count);
    void (*pool_row)(const PoolingShape &shape, const float *source, size_t y, float *row);
    // Adds the contribution of one row of dy to the source's gradient.
    void (*pool_gradient_row)(const PoolingShape &shape, const float *source, size_t y, const float *row,
                              float *gradient);
    void (*optimize)(const OptimizerStep &step, const float *gradient, const float *values, float *momentum,
                     float *velocity, float *maximum, float *result, size_t count);
    void (*cell_stage)(Stage stage, const CellRow &row);

    // With d = x - centre, adds d and d * d to the sums. In the backward pass, adds dy and dy * d.
    void (*sum_moments)(const PixelRows &rows, const float *centre, double *first, double *second);
    void (*affine)(const PixelRows &rows, const Affine &terms, bool has_relu,
                   float *result); // may be in place
    // The weights are [tap][k][channel], and weight k connects output c to input c ^ k. The two backward
    // loops add to their results.
    void (*depthwise_forward_row)(const DepthwiseRow &row, const float *x, const float *weights, float *y,
                                  const FusedEpilogue &epilogue);
    void (*depthwise_backward_data_row)(const DepthwiseRow &row, const float *dy, const float *weights,
                                        float *dx);
    void (*depthwise_backward_weights_row)(const DepthwiseRow &row, const float *dy, const float *x,
                                           float *dw);
    // The result must not overlap either operand.
    void (*arithmetic)(uint32_t kind, const Arithmetic &settings, const float *x, const float *y,
                       float *result, size_t count);
};

// The kernels that PYMPSNN_KERNELS names, or else the widest that this processor can run.
const Isa &isa();

Isa baseline_isa(), avx2_isa(), avx512_isa();

} // namespace engine::cpu
