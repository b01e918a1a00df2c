// Convolution and both its gradients as matrix products over the patches of a frame:
//     y = patches w',    d(patches) += dy w,    dw = dy' patches.
#include "cpu/frame.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"

namespace engine::cpu {
namespace {

Layout transposed(Layout layout) { return {std::move(layout.columns), std::move(layout.rows)}; }

// One group's part of the result, pixels by outputs, and of the weights, outputs by patch.
Layout results(const ConvolutionShape &s) {
    return {{{s.result_pixels(), s.result.channels}}, {{s.outputs(), 1}}};
}
Layout weights(const ConvolutionShape &s) { return {{{s.outputs(), s.patch()}}, {{s.patch(), 1}}}; }

// Adds the biases, applies the neuron and rounds, where the product has not.
void finish(const Tensor &y, const float *biases, const mpsnn_neuron *neuron) {
    const size_t channels = y.size.channels;
    parallel_ranges(y.pixels(), channels, [&](size_t begin, size_t end) {
        float *values = y.data + begin * channels;
        const size_t count = (end - begin) * channels;
        for (size_t at = 0; biases && at < count; at += channels)
            isa().add(biases, values + at, channels);
        if (neuron)
            isa().neuron(*neuron, values, values, count);
        round_in_place(values, count, y.format);
    });
}

// Sums in blocks, which is both parallel and more exact than one long sum.
class BiasGradient {
public:
    BiasGradient(const Tensor &dy, Scratch &scratch)
        : dy_(dy), scratch_(scratch), blocks_(std::clamp<size_t>(dy.pixels() / 256, 1, 64)) {
        scratch.reserve(Scratch::Partial, blocks_ * stride());
    }

    void operator()(float *db) const {
        const size_t channels = dy_.size.channels, pixels = dy_.pixels();
        float *partial = scratch_[Scratch::Partial];
        const auto add = isa().add;
        parallel_tasks(blocks_, [&](size_t block, float *) {
            float *sums = partial + block * stride();
            std::fill_n(sums, channels, 0.0f);
            for (size_t pixel = pixels * block / blocks_; pixel < pixels * (block + 1) / blocks_; pixel++)
                add(dy_.data + pixel * channels, sums, channels);
        });
        std::copy_n(partial, channels, db);
        for (size_t block = 1; block < blocks_; block++)
            add(partial + block * stride(), db, channels);
    }

private:
    size_t stride() const { return (dy_.size.channels + 31) / 32 * 32; } // threads share no cache line

    Tensor dy_;
    const Scratch &scratch_;
    size_t blocks_;
};

const float *biases_of(const Layer &layer) { return layer.biases ? layer.biases->floats() : nullptr; }

Kernel build_forward(const Site &site, const ConvolutionShape &s, const Layer &layer) {
    const Tensor x = site.sources[0], y = site.result;
    const std::optional<mpsnn_neuron> neuron = site.step.neuron;
    if (isa().uses_reference)
        return [=, &layer](const Run &) {
            reference_convolution(s, x.data, layer.weights->floats(), y.data);
            finish(y, biases_of(layer), neuron ? &*neuron : nullptr);
        };

    const Frame frame(s, site.scratch);
    Product product(frame.patches(), transposed(weights(s)), results(s), {!layer.is_trained, 0},
                    site.scratch);
    std::vector<PackedCopy> copies(s.groups);
    std::generate(copies.begin(), copies.end(), [&] { return product.make_copy(); });
    const bool in_product = product.takes_biases() && (!neuron || neuron->type == MPSNN_NEURON_RELU) &&
                            (y.format == MPSNN_FORMAT_FLOAT32 || y.format == MPSNN_FORMAT_FLOAT16);
    return [=, &layer, product = std::move(product)](const Run &) mutable {
        const float *patches = frame.surround(x.data) + frame.origin(), *biases = biases_of(layer);
        for (size_t group = 0; group < s.groups; group++) {
            const size_t first = group * s.outputs();
            Epilogue epilogue;
            if (in_product)
                epilogue = {biases ? biases + first : nullptr, neuron.has_value(), neuron ? neuron->a : 0,
                            y.format == MPSNN_FORMAT_FLOAT16, false};
            product.run(patches + group * s.inputs(), layer.weights->floats() + first * s.patch(),
                        y.data + first, epilogue, &copies[group], layer.version);
        }
        if (!in_product)
            finish(y, biases, neuron ? &*neuron : nullptr);
    };
}

Kernel build_data_gradient(const Site &site, const ConvolutionShape &s, const Layer &layer) {
    const Tensor dy = site.sources[0], dx = site.result;
    if (isa().uses_reference)
        return [=, &layer](const Run &) {
            reference_data_gradient(s, dy.data, layer.weights->floats(), dx.data);
        };

    const Frame frame(s, site.scratch);
    Product product(results(s), weights(s), frame.patches(), {false, frame.overlap()}, site.scratch);
    return [=, &layer, product = std::move(product)](const Run &) {
        float *framed = frame.gradient_space(dx.data);
        if (!frame.is_covered())
            parallel_ranges(frame.floats(), 1,
                            [&](size_t begin, size_t end) { std::fill(framed + begin, framed + end, 0.0f); });
        Epilogue epilogue;
        epilogue.adds = frame.overlap() > 0;
        for (size_t group = 0; group < s.groups; group++)
            product.run(dy.data + group * s.outputs(),
                        layer.weights->floats() + group * s.outputs() * s.patch(),
                        framed + frame.origin() + group * s.inputs(), epilogue);
        frame.fold(dx.data);
    };
}

Kernel build_weight_gradient(const Site &site, const ConvolutionShape &s) {
    const Tensor dy = site.sources[0], x = site.sources[1];
    float *dw = site.op.weight_gradient->floats();
    if (isa().uses_reference)
        return [=](const Run &) { reference_weight_gradient(s, dy.data, x.data, dw); };

    const Frame frame(s, site.scratch);
    Product product(transposed(results(s)), frame.patches(), weights(s), {}, site.scratch);
    return [=, product = std::move(product)](const Run &) {
        const float *patches = frame.surround(x.data) + frame.origin();
        for (size_t group = 0; group < s.groups; group++)
            product.run(dy.data + group * s.outputs(), patches + group * s.inputs(),
                        dw + group * s.outputs() * s.patch(), {});
    };
}

} // namespace

Kernel build_convolution(const Site &site) {
    const Layer &layer = site.model.layers[site.op.layer];
    const Tensor &x = site.sources.back(), &y = site.op.is_gradient ? site.sources[0] : site.result;
    const ConvolutionShape shape{x.batch, layer.convolution.groups, x.size, y.size, site.geometry};
    if (!site.op.is_gradient)
        return build_forward(site, shape, layer);

    std::vector<Kernel> parts;
    if (site.step.result_is_read) {
        parts.push_back(build_data_gradient(site, shape, layer));
        parts.emplace_back([dx = site.result](const Run &) {
            copy_rounded_in_parallel(dx.data, dx.data, dx.count(), dx.format);
        });
    }
    if (site.op.updates) {
        parts.push_back(build_weight_gradient(site, shape));
        parts.emplace_back([sum = BiasGradient(y, site.scratch),
                            db = site.op.bias_gradient->floats()](const Run &) { sum(db); });
    }
    return [parts = std::move(parts)](const Run &run) {
        for (const Kernel &part : parts)
            part(run);
    };
}

} // namespace engine::cpu
