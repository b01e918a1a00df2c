// cuBLAS and cuDNN, which are loaded when work first wants them. Each function records one call, or returns
// false if the library is missing or cannot do it.
#pragma once

#include "plan/convolution_shape.h"

namespace engine::cuda {

// c = a b, for each of a few groups. A turned factor is stored transposed.
struct PlainGemm {
    struct Strides {
        size_t row, group; // in floats
    };
    size_t groups, rows, columns, depth;
    Strides a, b, c;
    size_t is_a_transposed, is_b_transposed, allows_tf32;
};
bool cublas_gemm(const PlainGemm &gemm, const float *a, const float *b, float *c);

// Of the source, the weights and the result, a pass writes one and reads the other two.
enum class Direction : size_t { Forward, BackwardData, BackwardWeights };
// cuDNN's last two ways are Winograd's.
constexpr size_t cudnn_algorithm_count = 5, cudnn_first_winograd = 3;
bool cudnn_convolution(Direction pass, size_t algorithm, const ConvolutionShape &shape, const float *x,
                       const float *w, const float *y);

// All that the time of a pass depends on.
std::string key_of_pass(Direction pass, const ConvolutionShape &shape);

} // namespace engine::cuda
