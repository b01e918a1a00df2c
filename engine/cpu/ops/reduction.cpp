// Reductions along rows, columns or channels, and the spatial mean (global average pooling).
#include "formulas/reduction.h"

#include "cpu/kernels.h"
#include "cpu/simd/isa.h"

#include <numeric>

namespace engine::cpu {
namespace {

class Reduction {
public:
    explicit Reduction(const OpContext &context)
        : axis_(context.op.kind & MPSNN_REDUCE_AXIS_MASK), operation_(context.op.kind - axis_),
          weight_(context.op.parameters.reduction.weight), x_(context.sources[0]), out_(context.result),
          part_(context.op.parameters.reduction, x_.size),
          columns_(axis_ == MPSNN_REDUCE_ROW || axis_ == MPSNN_REDUCE_SPATIAL ? part_.across.size() : 1),
          rows_(axis_ == MPSNN_REDUCE_COLUMN || axis_ == MPSNN_REDUCE_SPATIAL ? part_.down.size() : 1) {}

    void operator()(const RunArgs &) const {
        const size_t channels = x_.size.channels, bands = ceil_div(channels, band);
        if (axis_ == MPSNN_REDUCE_CHANNELS)
            parallel_ranges(out_.pixels(), 4 * channels, [&](size_t pixel, size_t end) {
                for (; pixel < end; pixel++)
                    out_.data[pixel] = reduce_values(operation_, weight_, corner(pixel), channels, 1);
            });
        else
            parallel_ranges(out_.pixels() * bands, rows_ * columns_ * std::min(channels, band),
                            [&](size_t i, size_t end) {
                                for (; i < end; i++) {
                                    const Range deep = chunk_range(i % bands, band, channels);
                                    reduce_pixels(corner(i / bands) + deep.begin,
                                                  out_.data + i / bands * channels + deep.begin, deep.size());
                                }
                            });
        round_in_parallel(out_);
    }

private:
    static constexpr size_t band = 512; // the number of channels that are reduced together

    bool adds() const { return operation_ == MPSNN_REDUCE_SUM || operation_ == MPSNN_REDUCE_MEAN; }
    bool wants_maximum() const {
        return operation_ == MPSNN_REDUCE_MAX || operation_ == MPSNN_REDUCE_ARGUMENT_MAX;
    }

    // The first source pixel that a result pixel reduces.
    const float *corner(size_t pixel) const {
        const size_t row = pixel / out_.size.width, image = row / out_.size.height;
        const size_t y = part_.down.begin + row % out_.size.height,
                     x = part_.across.begin + pixel % out_.size.width;
        return x_.pixel(image, x, y);
    }

    template <class Body>
    void for_each_pixel(const float *first, const Body &body) const {
        for (size_t y = 0; y < rows_; y++)
            for (size_t x = 0; x < columns_; x++)
                body(first + (y * x_.size.width + x) * x_.size.channels);
    }

    void reduce_pixels(const float *first, float *out, size_t count) const {
        if (!adds()) {
            std::copy_n(first, count, out);
            return for_each_pixel(first, [=, maximum = wants_maximum()](const float *x) {
                for (size_t c = 0; c < count; c++)
                    out[c] = replaces(maximum, x[c], out[c]) ? x[c] : out[c];
            });
        }
        // The totals are doubles, because a float32 sum over a large image would stop growing.
        double totals[band];
        std::fill_n(totals, count, 0.0);
        // Whole rows, or a single column, form one line of evenly spaced pixels.
        const size_t channels = x_.size.channels, row = x_.size.width * channels, few = 16;
        const bool is_one_line = columns_ == x_.size.width || columns_ == 1;
        const size_t length = is_one_line ? rows_ * columns_ : columns_,
                     stride = columns_ == 1 ? row : channels;
        for (size_t line = 0; line < (is_one_line ? 1 : rows_); line++)
            for (size_t at = 0; at < length; at += few)
                isa().add_rows(first + line * row + at * stride, stride, std::min(few, length - at), totals,
                               count);
        const double share = operation_ == MPSNN_REDUCE_MEAN ? 1 / static_cast<double>(rows_ * columns_) : 1;
        for (size_t c = 0; c < count; c++)
            out[c] = static_cast<float>(totals[c] * share);
    }

    uint32_t axis_, operation_;
    float weight_;
    Tensor x_, out_;
    ReducedPart part_;
    size_t columns_, rows_; // the size of the rectangle that becomes one result pixel
};

Kernel build_spatial_mean_gradient(const OpContext &context) {
    const Tensor out = context.result;
    return [part = ReducedPart(context.op.parameters.reduction, out.size), dy = context.sources[0].data,
            out](const RunArgs &) {
        const size_t channels = out.size.channels, row = out.size.width * channels;
        const auto area = static_cast<float>(part.across.size() * part.down.size());
        parallel_ranges(out.batch * out.size.height, row, [&](size_t i, size_t end) {
            std::fill(out.data + i * row, out.data + end * row, 0.0f);
            for (; i < end; i++) {
                const size_t image = i / out.size.height, y = i % out.size.height;
                if (y < part.down.begin || y >= part.down.end)
                    continue;
                float *first = out.data + i * row + part.across.begin * channels;
                for (size_t c = 0; c < channels; c++)
                    first[c] = dy[image * channels + c] / area;
                round_in_place(first, channels, out.format);
                for (size_t x = 1; x < part.across.size(); x++)
                    std::copy_n(first, channels, first + x * channels);
            }
        });
    };
}

} // namespace

Kernel build_reduction(const OpContext &context) {
    return context.op.is_gradient ? build_spatial_mean_gradient(context) : Reduction(context);
}

} // namespace engine::cpu
