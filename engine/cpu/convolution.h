// The sizes of one convolution, and the plain loops that the fast ones are checked against.
#pragma once

#include "backend.h"

namespace engine::cpu {

struct ConvolutionShape {
    size_t batch, groups;
    mpsnn_size source, result;
    mpsnn_geometry geometry;

    size_t inputs() const { return source.channels / groups; } // of one group, as is the next
    size_t outputs() const { return result.channels / groups; }
    size_t patch() const { return geometry.window.kernel_height * geometry.window.kernel_width * inputs(); }
    size_t result_pixels() const { return batch * result.height * result.width; }
};

// None of these adds biases or rounds.
void reference_convolution(const ConvolutionShape &shape, const float *x, const float *w, float *y);
void reference_data_gradient(const ConvolutionShape &shape, const float *dy, const float *w, float *dx);
void reference_weight_gradient(const ConvolutionShape &shape, const float *dy, const float *x, float *dw);

} // namespace engine::cpu
