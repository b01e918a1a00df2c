// The two loops of a normalization, forward or backward. The first sums moments over each channel's pixels,
// and the second applies a per-channel affine map. A "set" is the pixels that share statistics: the whole
// batch, or one image.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/isa.h"

#include <numeric>

namespace engine::cpu {

// The state gets copies, because an update overwrites the layer's values.
inline void export_gamma_and_beta(const LayerWeights &layer, const StateParts &state) {
    const size_t channels = layer.weights->float_count();
    std::copy_n(layer.weights->floats(), channels, state[MPSNN_PART_WEIGHTS]->floats());
    std::copy_n(layer.biases->floats(), channels, state[MPSNN_PART_BIASES]->floats());
}

inline void export_statistics(const Statistics &statistics, const StateParts &state) {
    statistics.export_statistics(floats_of(state[MPSNN_PART_MEAN]), floats_of(state[MPSNN_PART_VARIANCE]));
}

inline void export_gradients(const Statistics &statistics, const StateParts &state, Sums sums) {
    statistics.export_gradients(floats_of(state[MPSNN_PART_WEIGHT_GRADIENT]),
                                floats_of(state[MPSNN_PART_BIAS_GRADIENT]), sums);
}

// Each set is split into blocks. Their double-precision sums are added in a fixed order, for repeatability.
class NormalizationLoops {
public:
    // If the gradient passes through a fused ReLU first, `before_relu` is what the forward pass saved.
    NormalizationLoops(const Tensor &x, TensorPointer dy, size_t set_count,
                       const SavedForBackward *before_relu, ReluRange passing = {})
        : sets(set_count), channels(x.size.channels), pixels(x.pixels() / sets), x_(x.data), dy_(dy),
          before_relu_(before_relu), passing_(passing), width_(row_width()),
          rows_(ceil_div(pixels * channels, width_)),
          blocks_(std::clamp<size_t>(pixels * channels / 16384, 1,
                                     std::min(rows_, ceil_div(8 * thread_count(), sets)))),
          sums_stride_(round_up(3 * width_, 16)), terms_stride_(round_up(width_, 16)),
          sums_(std::make_shared<Memory>(checked_product({sets, blocks_, sums_stride_, sizeof(double)}))),
          terms_(make_floats(checked_product({sets, 5, terms_stride_}))) {}

    // Estimates centres for the forward sums, indexed by set and channel.
    void estimate_means(double *centres) const {
        for (size_t set = 0; set < sets; set++)
            for (size_t c = 0; c < channels; c++)
                *centres++ = estimated_mean(x_ + set * pixels * channels + c, pixels, channels);
    }

    // Sums the moments around each centre; see Isa::sum_moments. Forward centres must be exact in float32.
    void sum(const double *centres) const {
        parallel_ranges(sets * blocks_, rows_ / blocks_ * width_, [&](size_t task, size_t end) {
            for (; task < end; task++) {
                double *first = sums_of(task), *second = first + width_;
                float *centre = reinterpret_cast<float *>(second + width_);
                std::fill_n(first, 2 * width_, 0.0);
                std::copy_n(centres + task / blocks_ * channels, channels, centre);
                repeat(centre);
                Affine relu_terms;
                isa().sum_moments(rows_in(range_of(task), task / blocks_, relu_terms), centre, first, second);
                // Correct the sums for rounding the centres to float32.
                const double *exact = centres + task / blocks_ * channels;
                for (size_t at = 0; dy_ && at < width_; at += channels)
                    for (size_t c = 0; c < channels; c++)
                        second[at + c] += (centre[c] - exact[c]) * first[at + c];
                for (size_t at = channels; at < width_; at += channels)
                    add_sums(first + at, first);
            }
        });
    }

    // Adds up a set's blocks. Call this once for each set, after sum().
    Sums collect(size_t set) const {
        double *total = sums_of(set * blocks_);
        for (size_t block = 1; block < blocks_; block++)
            add_sums(sums_of(set * blocks_ + block), total);
        return {total, total + width_};
    }

    // Calls choose(set, terms) to fill in each set's per-channel terms, and then applies those terms.
    template <class Choose>
    void map(const Tensor &result, const std::optional<mpsnn_neuron> &neuron, const Choose &choose) const {
        parallel_ranges(sets, 32 * channels, [&](size_t set, size_t end) {
            for (; set < end; set++) {
                const Affine t = terms_of(*terms_, set);
                choose(set, t);
                for (float *values : {t.centre, t.scale, t.offset, t.dy_centre, t.dy_scale})
                    repeat(values);
            }
        });
        if (!result.data)
            return;
        // Work in chunks, so that the neuron and the rounding find their values in cache.
        const size_t chunk = std::max<size_t>(4, 2048 / width_) * width_;
        const bool has_relu = neuron && neuron->type == MPSNN_NEURON_RELU && neuron->a == 0;
        parallel_ranges(sets * blocks_, rows_ / blocks_ * width_, [&](size_t task, size_t end) {
            for (; task < end; task++) {
                const Range block = range_of(task);
                for (size_t at = block.begin; at < block.end; at += chunk) {
                    const Range range{at, std::min(block.end, at + chunk)};
                    float *values = result.data + at;
                    Affine relu_terms;
                    isa().affine(rows_in(range, task / blocks_, relu_terms),
                                 terms_of(*terms_, task / blocks_), has_relu, values);
                    if (neuron && !has_relu)
                        isa().neuron(*neuron, values, values, range.size());
                    round_in_place(values, range.size(), result.format);
                }
            }
        });
    }

    const std::shared_ptr<Memory> &terms() const { return terms_; }

    const size_t sets, channels, pixels; // `pixels` counts one set

private:
    // A row holds several pixels, so that a few channels still fill whole vectors.
    size_t row_width() const {
        const size_t unit = std::lcm<size_t>(channels, 16);
        return channels >= 128 ? channels : std::min(pixels * channels, round_up(128, unit));
    }

    Range range_of(size_t task) const {
        const size_t block = task % blocks_, length = pixels * channels, start = task / blocks_ * length;
        return {start + rows_ * block / blocks_ * width_,
                start + std::min(length, rows_ * (block + 1) / blocks_ * width_)};
    }
    PixelRows rows_in(Range r, size_t set, Affine &relu_terms) const {
        if (before_relu_)
            relu_terms = terms_of(*before_relu_->terms, set);
        return {x_ + r.begin, dy_ ? dy_ + r.begin : nullptr,        r.size(),
                width_,       before_relu_ ? &relu_terms : nullptr, passing_};
    }
    double *sums_of(size_t task) const {
        return reinterpret_cast<double *>(sums_->bytes()) + task * sums_stride_;
    }
    Affine terms_of(Memory &terms, size_t set) const {
        const auto array = [&](size_t i) { return terms.floats() + (5 * set + i) * terms_stride_; };
        return {array(0), array(1), array(2), array(3), array(4)};
    }

    template <class Value>
    void repeat(Value *row) const {
        for (size_t done = channels; done < width_; done *= 2)
            std::copy_n(row, std::min(done, width_ - done), row + done);
    }
    void add_sums(const double *from, double *to) const {
        for (size_t moment : {size_t{0}, width_})
            for (size_t c = moment; c < moment + channels; c++)
                to[c] += from[c];
    }

    TensorPointer x_, dy_;
    const SavedForBackward *before_relu_;
    ReluRange passing_;
    size_t width_, rows_, blocks_, sums_stride_, terms_stride_;
    std::shared_ptr<Memory> sums_, terms_;
};

} // namespace engine::cpu
