// A convolution's source with its padding made real, so that every patch is a base plus the same offsets.
#pragma once

#include "cpu/conv/convolution.h"
#include "cpu/gemm/gemm.h"

namespace engine::cpu {

// One group's weights, outputs by patch, counted from its first weight.
Layout weights_of(const ConvolutionShape &shape);

class PaddedInput {
public:
    PaddedInput(const ConvolutionShape &shape, Workspace &workspace);

    // One row for each result pixel and one column for each weight of an output, counted from origin().
    Layout patches() const;
    size_t origin() const;
    size_t row_floats() const { return width_ * shape_.source.channels; }
    // Patches this many result pixels apart share nothing; 0 if no two patches do.
    size_t overlap() const;

    // The framed source. It is `x` itself when there is no padding.
    const float *pad(const float *x) const;
    // The same for some rows of one image, counted from origin(), at which the result points.
    const float *pad_rows(const float *x, size_t image, size_t first, size_t count, float *space) const;
    // Where to build the framed gradient, and how it then reaches `dx`. Patches that overlap find zeros to
    // add to, and others must be written.
    float *gradient_buffer(float *dx) const;
    void unpad_gradient(float *dx) const;
    // The same for one image, which always starts from zeros.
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
