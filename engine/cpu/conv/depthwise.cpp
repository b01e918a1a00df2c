// Depthwise and narrow-group convolution: forward, backward data and backward weights, one row at a time.
#include "base/command.h"
#include "cpu/conv/padded_input.h"

namespace engine::cpu {
namespace {

// Splits each image into bands of rows. A task takes one band, and pads only the input rows that it reads.
class Bands {
public:
    Bands(const ConvolutionShape &shape, Workspace &workspace)
        : s(shape), padded(shape, workspace), row_floats(s.result.width * s.result.channels),
          workspace_(workspace) {
        const mpsnn_window &k = s.geometry.window;
        taps_ = Axis{{k.kernel_height, k.dilation_y * padded.row_floats()},
                     {k.kernel_width, k.dilation_x * s.source.channels}}
                    .offsets;
        span_ = mpsnn_window_extent(k.kernel_height, k.dilation_y);
        // A band needs enough rows to amortize the input rows that neighbouring bands both pad.
        const size_t wanted = std::max<size_t>(2 * span_, 48 * 1024 / (padded.row_floats() * k.stride_y));
        per_image_ = std::min<size_t>(
            s.result.height, std::max(ceil_div(s.result.height, wanted), ceil_div(thread_count(), s.batch)));
        height_ = ceil_div(s.result.height, per_image_);
        per_image_ = ceil_div(s.result.height, height_);
        space_ = round_up(rows_read(height_) * padded.row_floats(), 32);
        workspace.reserve(Workspace::Packed, thread_count() * space_);
    }

    size_t count() const { return s.batch * per_image_; }
    size_t cost() const { return height_ * row_floats * s.patch() / 8; }
    DepthwiseRow row() const {
        return {taps_.data(),      taps_.size(),
                s.result.width,    s.geometry.window.stride_x * s.source.channels,
                s.source.channels, s.inputs()};
    }

    // Calls body(the row's first patch, the row's offset in the result) for each row of a band.
    template <class Body>
    void for_rows(size_t band, const float *x, const Body &body) const {
        const size_t image = band / per_image_, stride = s.geometry.window.stride_y;
        const Range rows = chunk_range(band % per_image_, height_, s.result.height);
        const float *patches = padded.pad_rows(x, image, rows.begin * stride, rows_read(rows.size()),
                                               workspace_[Workspace::Packed] + this_thread() * space_);
        for (size_t y = rows.begin; y < rows.end; y++, patches += stride * padded.row_floats())
            body(patches, (image * s.result.height + y) * row_floats);
    }

    // Calls body(index in the inner loops' layout, index in the layer's layout) for each weight.
    template <class Body>
    void for_weights(const Body &body) const {
        const size_t channels = s.source.channels, group = s.inputs();
        for (size_t first = 0, index = 0; first < s.patch(); first++)
            for (size_t c = 0, tap = first / group, lane_xor = first % group; c < channels; c++)
                body(index++, group == 1 && !s.is_transposed
                                  ? c * s.taps() + tap
                                  : s.weight_index(c, tap, (c ^ lane_xor) & (group - 1)));
    }

    const ConvolutionShape s;
    const PaddedInput padded;
    const size_t row_floats; // the length of a result row

private:
    size_t rows_read(size_t rows) const { return (rows - 1) * s.geometry.window.stride_y + span_; }

    const Workspace &workspace_;
    std::vector<ptrdiff_t> taps_;
    size_t span_, per_image_, height_, space_;
};

// The weights, prepacked in the inner loops' layout until the layer changes.
class TapWeights {
public:
    explicit TapWeights(const LayerWeights &layer)
        : layer_(layer), prepacked_{make_floats(layer.weights->float_count()), 0} {}

    const float *get(const Bands &bands) {
        float *own = prepacked_.memory->floats();
        if (std::exchange(prepacked_.version, layer_.version) != layer_.version)
            bands.for_weights(
                [own, given = layer_.weights->floats()](size_t to, size_t from) { own[to] = given[from]; });
        return own;
    }

private:
    const LayerWeights &layer_;
    PrepackedMatrix prepacked_;
};

} // namespace

DataPass depthwise_forward(const ConvolutionShape &s, const LayerWeights &layer, const Epilogue &epilogue,
                           Workspace &workspace) {
    return [=, bands = Bands(s, workspace), weights = TapWeights(layer)](const float *x, float *y) mutable {
        profile_notes.fast_paths |= MPSNN_FAST_PATH_DEPTHWISE;
        const float *factors = weights.get(bands);
        const auto fused = epilogue.fused();
        parallel_ranges(bands.count(), bands.cost(), [&](size_t band, size_t end) {
            for (; band < end; band++)
                bands.for_rows(band, x, [&](const float *patches, size_t at) {
                    isa().depthwise_forward_row(bands.row(), patches, factors, y + at,
                                                fused.value_or(FusedEpilogue{}));
                    if (!fused)
                        epilogue.apply(y + at, s.result.width, s.result.channels);
                });
        });
    };
}

DataPass depthwise_backward_data(const ConvolutionShape &s, const LayerWeights &layer, Workspace &workspace) {
    return [=, bands = Bands(s, workspace), weights = TapWeights(layer)](const float *dy, float *dx) mutable {
        profile_notes.fast_paths |= MPSNN_FAST_PATH_DEPTHWISE;
        const float *factors = weights.get(bands);
        const PaddedInput &padded = bands.padded;
        // Patches may overlap, so a task takes a whole image.
        parallel_ranges(s.batch, bands.cost() * bands.count() / s.batch, [&](size_t image, size_t end) {
            for (; image < end; image++) {
                float *patches = padded.clear_image(dx, image) + padded.origin();
                for (size_t y = 0; y < s.result.height; y++)
                    isa().depthwise_backward_data_row(
                        bands.row(), dy + (image * s.result.height + y) * bands.row_floats, factors,
                        patches + y * s.geometry.window.stride_y * padded.row_floats());
                padded.unpad_image_gradient(dx, image);
            }
        });
    };
}

BackwardWeightsPass depthwise_backward_weights(const ConvolutionShape &s, Workspace &workspace) {
    constexpr size_t max_summed_pixels = 8 * max_summed_terms; // the inner loop sums eight pixels at once
    const Bands bands(s, workspace);
    const size_t count = s.patch() * s.source.channels, stride = round_up(count, 32),
                 blocks = std::min(bands.count(),
                                   std::max(4 * thread_count(), s.result_pixels() / max_summed_pixels));
    workspace.reserve(Workspace::Partial, blocks * stride);
    return [=, &workspace](const float *dy, const float *x, float *dw) {
        profile_notes.fast_paths |= MPSNN_FAST_PATH_DEPTHWISE_WEIGHTS;
        float *partial = workspace[Workspace::Partial];
        parallel_tasks(blocks, [&](size_t block, float *) {
            float *sums = partial + block * stride;
            std::fill_n(sums, count, 0.0f);
            for (size_t band = bands.count() * block / blocks; band < bands.count() * (block + 1) / blocks;
                 band++)
                bands.for_rows(band, x, [&](const float *patches, size_t at) {
                    isa().depthwise_backward_weights_row(bands.row(), dy + at, patches, sums);
                });
        });
        for (size_t block = 1; block < blocks; block++)
            isa().add(partial + block * stride, partial, count);
        bands.for_weights([&](size_t from, size_t to) { dw[to] = partial[from]; });
    };
}

} // namespace engine::cpu
