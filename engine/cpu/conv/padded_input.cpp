// Pads a convolution's input with zeros or edge pixels, and removes the padding from its gradient.
#include "cpu/conv/padded_input.h"

#include "base/thread_pool.h"

namespace engine::cpu {
namespace {

// The padded length of one axis. Windows that lie wholly beyond an edge read the same values at any distance,
// so this clamps `before` to move them close.
size_t padded_length(size_t source, size_t result, size_t stride, size_t span, int64_t &before) {
    const auto covered = static_cast<int64_t>(checked_product({result - 1, stride}) + span);
    const auto length = static_cast<int64_t>(source);
    before = std::clamp(before, -length, covered);
    return static_cast<size_t>(std::max<int64_t>(before, 0) + std::max(covered - before, length));
}

// The source position nearest to a padded position.
size_t nearest(size_t position, size_t border, size_t length) {
    return std::clamp(position, border, border + length - 1) - border;
}

} // namespace

PaddedInput::PaddedInput(const ConvolutionShape &shape, Workspace &workspace)
    : shape_(shape), workspace_(workspace) {
    mpsnn_geometry &g = shape_.geometry;
    const mpsnn_window &k = g.window;
    width_ = padded_length(shape.source.width, shape.result.width, k.stride_x,
                           mpsnn_window_extent(k.kernel_width, k.dilation_x), g.before_x);
    height_ = padded_length(shape.source.height, shape.result.height, k.stride_y,
                            mpsnn_window_extent(k.kernel_height, k.dilation_y), g.before_y);
    left_ = static_cast<size_t>(std::max<int64_t>(g.before_x, 0));
    top_ = static_cast<size_t>(std::max<int64_t>(g.before_y, 0));
    is_padded_ = width_ != shape.source.width || height_ != shape.source.height;
    if (is_padded_)
        workspace.reserve(Workspace::Padded,
                          checked_product({shape.batch, height_, width_, shape.source.channels}));
}

Layout PaddedInput::patches() const {
    const mpsnn_window &k = shape_.geometry.window;
    const size_t row = row_floats(), pixel = shape_.source.channels;
    return {{{shape_.batch, height_ * row},
             {shape_.result.height, k.stride_y * row},
             {shape_.result.width, k.stride_x * pixel}},
            {{k.kernel_height, k.dilation_y * row},
             {k.kernel_width, k.dilation_x * pixel},
             {shape_.inputs(), 1}}};
}

size_t PaddedInput::origin() const {
    // Negative padding skips pixels at the start.
    const auto skipped = [](int64_t before) { return static_cast<size_t>(std::max<int64_t>(-before, 0)); };
    return skipped(shape_.geometry.before_y) * row_floats() +
           skipped(shape_.geometry.before_x) * shape_.source.channels;
}

size_t PaddedInput::overlap() const {
    const mpsnn_window &k = shape_.geometry.window;
    const auto sharing = [](size_t span, size_t stride, size_t result) {
        return std::min((span + stride - 1) / stride, result);
    };
    const size_t down =
        sharing(mpsnn_window_extent(k.kernel_height, k.dilation_y), k.stride_y, shape_.result.height);
    const size_t across =
        sharing(mpsnn_window_extent(k.kernel_width, k.dilation_x), k.stride_x, shape_.result.width);
    return down * across == 1 ? 0 : (down - 1) * shape_.result.width + across;
}

bool PaddedInput::is_covered() const {
    return !overlap() && shape_.result_pixels() * shape_.patch() * shape_.groups == floats();
}

// `row` counts the padded rows of the whole batch.
void PaddedInput::copy_row(const float *x, size_t row, float *to) const {
    const mpsnn_size &size = shape_.source;
    const size_t pixel = size.channels, inner = size.width * pixel,
                 y = nearest(row % height_, top_, size.height);
    const float *from = x + (row / height_ * size.height + y) * inner;
    if (shape_.geometry.edge_mode == MPSNN_EDGE_CLAMP)
        for (size_t column = 0; column < width_; column++)
            std::copy_n(from + nearest(column, left_, size.width) * pixel, pixel, to + column * pixel);
    else if (y + top_ != row % height_)
        std::fill_n(to, row_floats(), 0.0f);
    else
        std::fill(std::copy_n(from, inner, std::fill_n(to, left_ * pixel, 0.0f)), to + row_floats(), 0.0f);
}

const float *PaddedInput::pad(const float *x) const {
    if (!is_padded_)
        return x;
    float *buffer = workspace_[Workspace::Padded];
    parallel_ranges(shape_.batch * height_, row_floats(), [&](size_t row, size_t end) {
        for (; row < end; row++)
            copy_row(x, row, buffer + row * row_floats());
    });
    return buffer;
}

const float *PaddedInput::pad_rows(const float *x, size_t image, size_t first, size_t count,
                                   float *space) const {
    const size_t top = image * height_ + origin() / row_floats() + first, left = origin() % row_floats();
    if (!is_padded_)
        return x + top * row_floats() + left;
    for (size_t row = 0; row < count; row++)
        copy_row(x, top + row, space + row * row_floats());
    return space + left;
}

float *PaddedInput::clear_image(float *dx, size_t image) const {
    float *buffer = (is_padded_ ? workspace_[Workspace::Padded] : dx) + image * height_ * row_floats();
    std::fill_n(buffer, height_ * row_floats(), 0.0f);
    return buffer;
}

float *PaddedInput::gradient_buffer(float *dx) const {
    float *buffer = is_padded_ ? workspace_[Workspace::Padded] : dx;
    if (!is_covered())
        parallel_ranges(floats(), 1,
                        [&](size_t begin, size_t end) { std::fill(buffer + begin, buffer + end, 0.0f); });
    return buffer;
}

void PaddedInput::unpad_image_gradient(float *dx, size_t image) const {
    if (!is_padded_)
        return;
    const mpsnn_size &size = shape_.source;
    const size_t pixel = size.channels, inner = size.width * pixel;
    const float *from = workspace_[Workspace::Padded] + image * height_ * row_floats();
    float *to = dx + image * size.height * inner;
    for (size_t y = 0; y < size.height; y++)
        std::copy_n(from + (y + top_) * row_floats() + left_ * pixel, inner, to + y * inner);
    if (shape_.geometry.edge_mode != MPSNN_EDGE_CLAMP)
        return;
    // A repeated edge pixel gets the gradients of all its copies.
    for (size_t row = 0; row < height_; row++)
        for (size_t column = 0; column < width_; column++) {
            const size_t y = nearest(row, top_, size.height), x = nearest(column, left_, size.width);
            if (y + top_ != row || x + left_ != column)
                isa().add(from + row * row_floats() + column * pixel, to + y * inner + x * pixel, pixel);
        }
}

void PaddedInput::unpad_gradient(float *dx) const {
    if (is_padded_)
        parallel_ranges(shape_.batch, height_ * row_floats(), [&](size_t image, size_t end) {
            for (; image < end; image++)
                unpad_image_gradient(dx, image);
        });
}

} // namespace engine::cpu
