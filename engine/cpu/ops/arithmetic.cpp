// Elementwise arithmetic and comparison of two images, with broadcasting along any axis.
#include "formulas/arithmetic.h"

#include "cpu/kernels.h"
#include "cpu/ops/separable.h"
#include "cpu/simd/isa.h"

namespace engine::cpu {
namespace {

constexpr size_t chunk_floats = 16 * 1024;
static_assert(2 * chunk_floats <= scratch_floats);

// A source, broadcast to the result's size.
class Operand {
public:
    Operand(const Tensor &source, const mpsnn_size &strides, const mpsnn_size &result)
        : source_(source), strides_(strides), result_(result) {
        const auto is_plain = [&](uint64_t mpsnn_size::*axis) {
            return source.size.*axis == result.*axis && (strides.*axis || result.*axis == 1);
        };
        repeats_ = !is_plain(&mpsnn_size::width) || !is_plain(&mpsnn_size::height) ||
                   !is_plain(&mpsnn_size::channels);
    }

    // Returns the values for a range of the result. Broadcast values are expanded into `space`.
    const float *read(Range range, float *space) const {
        if (!repeats_)
            return source_.data + range.begin;
        size_t pixel = range.begin / result_.channels, channel = range.begin % result_.channels;
        for (float *to = space, *end = space + range.size(); to < end; pixel++, channel = 0) {
            const size_t row = pixel / result_.width, image = row / result_.height;
            const size_t y = row % result_.height * strides_.height,
                         x = pixel % result_.width * strides_.width;
            const float *from = source_.pixel(image, x, y);
            const size_t count = std::min<size_t>(result_.channels - channel, static_cast<size_t>(end - to));
            to = strides_.channels ? std::copy_n(from + channel, count, to) : std::fill_n(to, count, *from);
        }
        return space;
    }

private:
    Tensor source_;
    mpsnn_size strides_, result_;
    bool repeats_;
};

// Calls body(range, scratch) on chunks of the result, and rounds each chunk while it is in cache.
template <class Body>
void for_chunks(const Tensor &out, const Body &body) {
    parallel_tasks(ceil_div(out.count(), chunk_floats), [&](size_t index, float *space) {
        const Range range = chunk_range(index, chunk_floats, out.count());
        body(range, space);
        round_in_place(out.data + range.begin, range.size(), out.format);
    });
}

void combine(uint32_t kind, const Arithmetic &settings, const Operand &x, const Operand &y,
             const Tensor &out) {
    for_chunks(out, [&](Range range, float *space) {
        isa().arithmetic(kind, settings, x.read(range, space), y.read(range, space + chunk_floats),
                         out.data + range.begin, range.size());
    });
}

// Writes the gradient at the forward result's size, before it is summed over the broadcast axes.
std::function<void(const Tensor &)> unsummed_gradient(const OpContext &context) {
    const Tensor &dy = context.sources[0];
    const mpsnn_arithmetic &settings = context.op.parameters.arithmetic;
    if (context.op.kind == MPSNN_ARITHMETIC_MULTIPLY)
        return
            [gemm = multiply_gradient_settings({settings}), incoming = Operand(dy, {1, 1, 1}, dy.size),
             other = Operand(context.sources[1], context.geometry.strides[1 - context.op.operand], dy.size)](
                const Tensor &out) { combine(MPSNN_ARITHMETIC_MULTIPLY, gemm, incoming, other, out); };
    mpsnn_neuron scaling{};
    scaling.type = MPSNN_NEURON_LINEAR;
    scaling.a = sum_derivative(context.op.kind, settings, context.op.operand);
    return [scaling, dy](const Tensor &out) {
        for_chunks(out, [&](Range range, float *) {
            isa().neuron(scaling, dy.data + range.begin, out.data + range.begin, range.size());
        });
    };
}

Kernel build_gradient(const OpContext &context) {
    const Tensor dy = context.sources[0], out = context.result;
    if (dy.count() == out.count())
        return [write = unsummed_gradient(context), out](const RunArgs &) { write(out); };

    const SeparableMap sums{AxisMaps::summing(dy.size, out.size)};
    context.workspace.reserve(Workspace::Padded, dy.count() + SeparableMap::space(dy, out));
    return
        [write = unsummed_gradient(context), sums, dy, out, &workspace = context.workspace](const RunArgs &) {
            const Tensor unsummed{TensorPointer(workspace[Workspace::Padded]), dy.batch, dy.size,
                                  MPSNN_FORMAT_FLOAT32};
            write(unsummed);
            sums.run(unsummed, out, unsummed.data + unsummed.count());
        };
}

} // namespace

Kernel build_arithmetic(const OpContext &context) {
    if (context.op.is_gradient)
        return build_gradient(context);
    const Tensor out = context.result;
    const Operand x(context.sources[0], context.geometry.strides[0], out.size),
        y(context.sources[1], context.geometry.strides[1], out.size);
    const Arithmetic settings = arithmetic_of(context.op);
    return [kind = context.op.kind, settings, x, y, out](const RunArgs &) {
        combine(kind, settings, x, y, out);
    };
}

} // namespace engine::cpu
