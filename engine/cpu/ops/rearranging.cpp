// Operations that only move values: concatenation, reshape and pad.
#include "cpu/kernels.h"
#include "cpu/ops/gather.h"

namespace engine::cpu {
namespace {

// Calls body(image, y, values) for each row of the result, and rounds it.
template <class Body>
void for_rows(const Tensor &out, const Body &body) {
    const size_t height = out.size.height, row = out.size.width * out.size.channels;
    parallel_ranges(out.batch * height, row, [&](size_t begin, size_t end) {
        for (size_t i = begin; i < end; i++)
            body(i / height, i % height, out.data + i * row);
        round_in_place(out.data + begin * row, (end - begin) * row, out.format);
    });
}

// The gradient omits padding channels (docs/fidelity.md, graph-17), and is 0 where the source was cropped.
Kernel build_concatenation_gradient(const OpContext &context) {
    size_t first = 0;
    for (size_t i = 0; i < context.op.operand; i++)
        first += mpsnn_padded_channels(context.forward_sizes[i].channels);
    return [first, dy = context.sources[0], out = context.result](const RunArgs &) {
        const size_t channels = out.size.channels;
        for_rows(out, [&](size_t image, size_t y, float *to) {
            const size_t kept = y < dy.size.height ? dy.size.width : 0;
            for (size_t x = 0; x < kept; x++)
                to = std::copy_n(dy.pixel(image, x, y) + first, channels, to);
            std::fill_n(to, (out.size.width - kept) * channels, 0.0f);
        });
    };
}

} // namespace

Kernel build_concatenation(const OpContext &context) {
    if (context.op.is_gradient)
        return build_concatenation_gradient(context);
    return [sources = context.sources, out = context.result](const RunArgs &) {
        for_rows(out, [&](size_t image, size_t y, float *row) {
            for (const Tensor &source : sources) {
                const size_t channels = source.size.channels,
                             padded = mpsnn_padded_channels(source.size.channels);
                const float *from = source.pixel(image, 0, y);
                for (size_t x = 0; x < out.size.width; x++) {
                    float *gap = std::copy_n(from + x * channels, channels, row + x * out.size.channels);
                    std::fill_n(gap, padded - channels, 0.0f);
                }
                row += padded;
            }
        });
    };
}

// A reshape is a copy, because it keeps the NHWC order of the values (docs/fidelity.md, graph-18).
Kernel build_reshape(const OpContext &context) {
    return [from = context.sources[0].data, out = context.result](const RunArgs &) {
        copy_rounded_in_parallel(from, out.data, out.count(), out.format);
    };
}

Kernel build_pad(const OpContext &context) {
    const mpsnn_pad &pad = context.op.parameters.pad;
    const Tensor in = context.sources[0], out = context.result;
    const bool is_gradient = context.op.is_gradient;
    const GatherMap gather_map =
        GatherMap::of(pad, (is_gradient ? out : in).size, (is_gradient ? in : out).size);
    return [indices = GatherIndices(gather_map), in, out, is_gradient](const RunArgs &) {
        is_gradient ? indices.scatter_add(in.data, out.batch, out.size, out.data)
                    : indices.gather(in.data, out.batch, {0, 0, 0, 0, in.size}, out.data);
        round_in_parallel(out);
    };
}

} // namespace engine::cpu
