// The calls to cuBLAS and cuDNN, which are loaded on first use. Each function records one library call, or
// returns false if the library is missing or does not support the problem.
#pragma once

#include "plan/convolution_shape.h"

namespace engine::cuda {

// c = a b for each group, with row-major matrices.
struct PlainGemm {
    struct Strides {
        size_t row, group; // in floats
    };
    size_t groups, rows, columns, depth;
    Strides a, b, c;
    size_t is_a_transposed, is_b_transposed, allows_tf32;
};
bool cublas_gemm(const PlainGemm &gemm, const float *a, const float *b, float *c);

// Forward writes y, backward data writes x, and backward weights writes w. Each reads the other two.
enum class Direction : size_t { Forward, BackwardData, BackwardWeights };
// cudnn_convolution() numbers its algorithms from 0. The last two are Winograd's.
constexpr size_t cudnn_algorithm_count = 5, cudnn_first_winograd = 3;
bool cudnn_convolution(Direction pass, size_t algorithm, const ConvolutionShape &shape, const float *x,
                       const float *w, const float *y);

// The autotuning key: everything that the speed of a pass depends on.
std::string key_of_pass(Direction pass, const ConvolutionShape &shape);

} // namespace engine::cuda
