// Depthwise convolution and its gradients, across the channels of one pixel at a time.
#include "cpu/frame.h"

namespace engine::cpu {
namespace {

// The frame, with the start of each result pixel's patch and the offsets of a patch's taps.
struct Patches {
    Patches(const ConvolutionShape &shape, Scratch &scratch)
        : frame(shape, scratch), layout(frame.patches()), channels(shape.source.channels) {}
    const std::vector<ptrdiff_t> &starts() const { return layout.rows.offsets; }
    const std::vector<ptrdiff_t> &taps() const { return layout.columns.offsets; }
    DepthwiseTerms terms(const float *weights, size_t count) const {
        return {taps().data(), taps().size(), weights, channels, count};
    }

    Frame frame;
    Layout layout;
    size_t channels;
};

// The weights with channels last, which are kept until the layer changes.
class TapWeights {
public:
    TapWeights(const ConvolutionShape &shape, const Layer &layer)
        : layer_(layer), shape_(shape), copy_{make_floats(layer.weights->float_count()), 0} {}

    const float *get() {
        if (std::exchange(copy_.version, layer_.version) != layer_.version)
            for (size_t tap = 0, channels = shape_.groups; tap < shape_.taps(); tap++)
                for (size_t c = 0; c < channels; c++)
                    copy_.memory->floats()[tap * channels + c] =
                        layer_.weights->floats()[shape_.weight_index(c, tap, 0)];
        return copy_.memory->floats();
    }

private:
    const Layer &layer_;
    ConvolutionShape shape_;
    PackedCopy copy_;
};

} // namespace

Pass depthwise_gathering(const ConvolutionShape &s, const Layer &layer, const Ending &ending,
                         Scratch &scratch) {
    return [=, p = Patches(s, scratch), weights = TapWeights(s, layer)](const float *x, float *y) mutable {
        const float *framed = p.frame.surround(x) + p.frame.origin();
        const DepthwiseTerms terms = p.terms(weights.get(), p.channels);
        const auto gather = isa().depthwise_gather;
        parallel_ranges(s.result_pixels(), p.channels * s.taps() / 4, [&](size_t begin, size_t end) {
            for (size_t pixel = begin; pixel < end; pixel++)
                gather(terms, framed + p.starts()[pixel], y + pixel * p.channels, false);
            ending.apply(y + begin * p.channels, end - begin, p.channels);
        });
    };
}

Pass depthwise_scattering(const ConvolutionShape &s, const Layer &layer, Scratch &scratch) {
    return [=, p = Patches(s, scratch), weights = TapWeights(s, layer)](const float *dy, float *dx) mutable {
        float *framed = p.frame.gradient_space(dx) + p.frame.origin();
        const float *factors = weights.get();
        const auto scatter = isa().depthwise_scatter;
        // Patches may overlap, so a task takes some channels of a whole image.
        constexpr size_t width = 64;
        const size_t across = pieces(p.channels, width), pixels = s.result.height * s.result.width;
        const bool adds = p.frame.overlap() > 0;
        parallel_ranges(s.batch * across, pixels * width * s.taps() / 4, [&](size_t task, size_t end) {
            for (; task < end; task++) {
                const Range part = piece_of(task % across, width, p.channels);
                const DepthwiseTerms terms = p.terms(factors + part.begin, part.size());
                for (size_t pixel = task / across * pixels, last = pixel + pixels; pixel < last; pixel++)
                    scatter(terms, dy + pixel * p.channels + part.begin,
                            framed + p.starts()[pixel] + part.begin, adds);
            }
        });
        p.frame.fold(dx);
    };
}

WeightPass depthwise_weighing(const ConvolutionShape &s, Scratch &scratch) {
    // Each tap goes over a short stretch of pixels while that is in cache.
    const size_t stretch = std::max<size_t>(8, 2048 / s.source.channels), pixels = s.result_pixels();
    const size_t count = s.taps() * s.source.channels, stride = round_up(count, 32);
    const size_t blocks = std::clamp<size_t>(pixels / (4 * stretch), 1, 8 * thread_count());
    scratch.reserve(Scratch::Partial, blocks * stride);
    return [=, &scratch, p = Patches(s, scratch)](const float *dy, const float *x, float *dw) {
        const float *framed = p.frame.surround(x) + p.frame.origin();
        float *partial = scratch[Scratch::Partial];
        parallel_tasks(blocks, [&](size_t block, float *) {
            const size_t begin = pixels * block / blocks, end = pixels * (block + 1) / blocks;
            for (size_t first = begin; first < end; first += stretch) {
                const DepthwiseTerms terms{&p.starts()[first], std::min(stretch, end - first),
                                           dy + first * p.channels, p.channels, p.channels};
                for (size_t tap = 0; tap < s.taps(); tap++)
                    isa().depthwise_gather(terms, framed + p.taps()[tap],
                                           partial + block * stride + tap * p.channels, first > begin);
            }
        });
        for (size_t block = 1; block < blocks; block++)
            isa().add(partial + block * stride, partial, count);
        for (size_t tap = 0; tap < s.taps(); tap++)
            for (size_t c = 0; c < p.channels; c++)
                dw[s.weight_index(c, tap, 0)] = partial[tap * p.channels + c];
    };
}

} // namespace engine::cpu
