// A convolution's input with explicit padding, so that every patch is a base address plus the same offsets.
#pragma once

#include "cpu/conv/convolution.h"
#include "cpu/gemm/gemm.h"

namespace engine::cpu {

// The layout of one group's weights, from its first weight: one row for each output.
Layout weights_of(const ConvolutionShape &shape);

class PaddedInput {
public:
    PaddedInput(const ConvolutionShape &shape, Workspace &workspace);

    // The im2col matrix's layout, from origin(): a row for each result pixel and a column for each weight.
    Layout patches() const;
    size_t origin() const;
    size_t row_floats() const { return width_ * shape_.source.channels; }
    // Patches that are this many result pixels apart never overlap. It is 0 if no two patches overlap.
    size_t overlap() const;

    // Returns the padded input, which is `x` itself if there is no padding.
    const float *pad(const float *x) const;
    // Pads some rows of one image into `space`. The rows count from origin(), and the result points there.
    const float *pad_rows(const float *x, size_t image, size_t first, size_t count, float *space) const;
    // The buffer for the padded gradient, which unpad_gradient() then reduces to `dx`. Overlapping patches
    // must add to its zeros. Patches that do not overlap must overwrite it.
    float *gradient_buffer(float *dx) const;
    void unpad_gradient(float *dx) const;
    // The same two steps for one image. Its buffer always starts as zeros.
    float *clear_image(float *dx, size_t image) const;
    void unpad_image_gradient(float *dx, size_t image) const;

private:
    bool is_covered() const; // every pixel lies in exactly one patch
    size_t floats() const { return shape_.batch * height_ * row_floats(); }
    void copy_row(const float *x, size_t row, float *to) const;

    ConvolutionShape shape_;
    const Workspace &workspace_;
    size_t left_, top_, width_, height_;
    bool is_padded_;
};

} // namespace engine::cpu
