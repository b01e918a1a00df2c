// Each kind of convolution and of its gradient, put together from the three passes.
#include "cpu/conv/convolution.h"

#include "base/thread_pool.h"
#include "cpu/kernels.h"
#include "cpu/simd/isa.h"

namespace engine::cpu {
namespace {

// Sums in blocks, which is both parallel and more exact than one long sum.
class BiasGradient {
public:
    BiasGradient(const Tensor &dy, Scratch &scratch)
        : dy_(dy), scratch_(scratch), blocks_(std::clamp<size_t>(dy.pixels() / 256, 1, 64)) {
        scratch.reserve(Scratch::Partial, 2 * blocks_ * stride());
    }

    void operator()(float *db) const {
        const size_t channels = dy_.size.channels, pixels = dy_.pixels();
        auto *partial = reinterpret_cast<double *>(scratch_[Scratch::Partial]);
        parallel_tasks(blocks_, [&](size_t block, float *) {
            double *sums = partial + block * stride();
            std::fill_n(sums, channels, 0.0);
            const size_t end = pixels * (block + 1) / blocks_;
            for (size_t pixel = pixels * block / blocks_; pixel < end; pixel += band)
                isa().add_rows(dy_.data + pixel * channels, channels, std::min(band, end - pixel), sums,
                               channels);
        });
        for (size_t block = 1; block < blocks_; block++)
            for (size_t c = 0; c < channels; c++)
                partial[c] += partial[block * stride() + c];
        std::copy_n(partial, channels, db);
    }

private:
    static constexpr size_t band = 32;

    size_t stride() const { return (dy_.size.channels + 31) / 32 * 32; } // threads share no cache line

    Tensor dy_;
    const Scratch &scratch_;
    size_t blocks_;
};

// The terms of a normalization that has joined a convolution. No gradient reads it, so only a reload changes
// them.
class StoredNormalization {
public:
    explicit StoredNormalization(const Layer &layer) : layer_(layer), scales_(layer.weights->float_count()) {
        terms = {layer.mean->floats(), scales_.data(), layer.biases->floats(), nullptr, nullptr};
    }

    void refresh() {
        if (std::exchange(version_, layer_.version) != layer_.version)
            for (size_t c = 0; c < scales_.size(); c++)
                scales_[c] =
                    static_cast<float>(layer_.weights->floats()[c] *
                                       inverse_deviation(layer_.variance->floats()[c], layer_.epsilon));
    }

    Affine terms;

private:
    const Layer &layer_;
    std::vector<float> scales_;
    uint64_t version_ = 0;
};

// The channels of each pixel become a square of pixels, in row order.
Kernel build_sub_pixel(const Site &site, ConvolutionShape s, const Layer &layer, const Ending &ending) {
    const Tensor y = site.result;
    const size_t side = layer.convolution.sub_pixel_scale_factor;
    s.result = {pieces(y.size.width, side), pieces(y.size.height, side), layer.convolution.output_channels};
    site.scratch.reserve(Scratch::Staged, s.batch * elements(s.result));
    return [=, x = site.sources[0].data, &scratch = site.scratch,
            convolve = gathering(s, layer, ending, site.scratch)](const Run &) {
        float *staged = scratch[Scratch::Staged];
        convolve(x, staged);
        const size_t row_floats = y.size.width * y.size.channels, run = side * y.size.channels;
        parallel_ranges(y.batch * y.size.height, row_floats, [&](size_t row, size_t end) {
            for (; row < end; row++) {
                const size_t image = row / y.size.height, down = row % y.size.height;
                const float *from = staged +
                                    (image * s.result.height + down / side) * s.result.width * side * run +
                                    down % side * run;
                for (size_t at = 0; at < row_floats; at += run, from += side * run)
                    std::copy_n(from, std::min(run, row_floats - at), y.data + row * row_floats + at);
            }
        });
    };
}

Kernel from_first_source(const Site &site, Pass pass) {
    return [pass = std::move(pass), from = site.sources[0].data, to = site.result.data](const Run &) {
        pass(from, to);
    };
}

Kernel build_forward(const Site &site, const ConvolutionShape &shape, const Layer &layer) {
    if (site.op.is_binary_convolution())
        return build_binary_convolution(site, shape);
    Ending ending{layer.bias_values(), site.step.neuron, site.result.format};
    if (layer.convolution.sub_pixel_scale_factor > 1)
        return build_sub_pixel(site, shape, layer, ending);
    ending.addend = site.addend;
    ending.result = site.result.data;
    const auto stored = site.step.normalization == MPSNN_NO_INDEX
                            ? nullptr
                            : std::make_shared<StoredNormalization>(
                                  site.model.layers[site.model.ops[site.step.normalization].layer]);
    ending.normalization = stored ? &stored->terms : nullptr;
    return [stored,
            convolve = from_first_source(site, (shape.is_mirror ? scattering : gathering)(
                                                   shape, layer, ending, site.scratch))](const Run &run) {
        if (stored)
            stored->refresh();
        convolve(run);
    };
}

Kernel build_gradient(const Site &site, const ConvolutionShape &shape, const Layer &layer) {
    std::vector<Kernel> parts;
    if (site.step.result_is_read) {
        const Ending ending{nullptr, std::nullopt, site.result.format};
        parts.push_back(from_first_source(
            site, (shape.is_mirror ? gathering : scattering)(shape, layer, ending, site.scratch)));
    }
    if (site.op.updates) {
        const Place result_side = site.sources[shape.is_mirror].data,
                    source_side = site.sources[!shape.is_mirror].data;
        parts.emplace_back([=, record = site.record, weigh = weighing(shape, site.scratch),
                            sum = BiasGradient(site.sources[0], site.scratch)](const Run &run) {
            const Parts &state = run.states.empty() ? record->states[0] : run.states[0].parts;
            weigh(result_side, source_side, state[MPSNN_PART_WEIGHT_GRADIENT]->floats_to_overwrite());
            sum(state[MPSNN_PART_BIAS_GRADIENT]->floats());
        });
    }
    return [parts = std::move(parts)](const Run &run) {
        for (const Kernel &part : parts)
            part(run);
    };
}

} // namespace

Kernel build_convolution(const Site &site) {
    const Layer &layer = site.model.layers[site.op.layer];
    const Tensor &x = site.sources.back(), &y = site.op.is_gradient ? site.sources[0] : site.result;
    const auto shape = ConvolutionShape::of(site.op, layer, site.geometry, x.batch, x.size, y.size);
    return (site.op.is_gradient ? build_gradient : build_forward)(site, shape, layer);
}

} // namespace engine::cpu
