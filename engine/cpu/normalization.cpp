// Batch, instance and group normalization. Either direction sums over the pixels of each channel, in double
// precision but for a few at a time, and then maps every value with terms that depend on its channel alone. A
// set is the pixels that share statistics: the batch, or one image.
#include "cpu/isa.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"

#include <numeric>

namespace engine::cpu {
namespace {

// The two sweeps over a batch. Each set is cut into blocks, whose sums are added in a fixed order.
class Sweeps {
public:
    // `gate` is the forward pass's record, if the gradient passes a ReLU first.
    Sweeps(const Tensor &x, Place dy, size_t set_count, const Record *gate)
        : sets(set_count), channels(x.size.channels), pixels(x.pixels() / sets), x_(x.data), dy_(dy),
          gate_(gate), width_(row_width()), rows_(pieces(pixels * channels, width_)),
          blocks_(std::clamp<size_t>(pixels * channels / 16384, 1,
                                     std::min(rows_, pieces(8 * thread_count(), sets)))),
          sums_stride_(round_up(3 * width_, 16)), terms_stride_(round_up(width_, 16)),
          sums_(std::make_shared<Memory>(checked_product({sets, blocks_, sums_stride_, sizeof(double)}))),
          terms_(make_floats(checked_product({sets, 5, terms_stride_}))) {}

    // Takes the moments (see Isa) about a centre for each set and channel. Without a gradient it must fit a
    // float.
    void sum(const double *centres) const {
        parallel_ranges(sets * blocks_, rows_ / blocks_ * width_, [&](size_t task, size_t end) {
            for (; task < end; task++) {
                double *first = sums_of(task), *second = first + width_;
                float *centre = reinterpret_cast<float *>(second + width_);
                std::fill_n(first, 2 * width_, 0.0);
                std::copy_n(centres + task / blocks_ * channels, channels, centre);
                repeat(centre);
                Affine gate;
                isa().sum_moments(rows_in(range_of(task), task / blocks_, gate), centre, first, second);
                // From the centres as float32 has them to the true ones.
                for (size_t c = 0; dy_ && c < width_; c++)
                    second[c] += (centre[c] - centres[task / blocks_ * channels + c % channels]) * first[c];
                for (size_t at = channels; at < width_; at += channels)
                    add_sums(first + at, first);
            }
        });
    }

    // The first and the second moments of each channel. It is called once for a set, after sum().
    std::pair<const double *, const double *> collect(size_t set) const {
        double *total = sums_of(set * blocks_);
        for (size_t block = 1; block < blocks_; block++)
            add_sums(sums_of(set * blocks_ + block), total);
        return {total, total + width_};
    }

    // Calls choose(set, terms) for each set, which gives each channel its terms, and then applies them.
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
        // The neuron and the rounding find each piece still in cache.
        const size_t piece = std::max<size_t>(4, 2048 / width_) * width_;
        const bool rectifies = neuron && neuron->type == MPSNN_NEURON_RELU && neuron->a == 0;
        parallel_ranges(sets * blocks_, rows_ / blocks_ * width_, [&](size_t task, size_t end) {
            for (; task < end; task++) {
                const Range block = range_of(task);
                for (size_t at = block.begin; at < block.end; at += piece) {
                    const Range range{at, std::min(block.end, at + piece)};
                    float *values = result.data + at;
                    Affine gate;
                    isa().affine(rows_in(range, task / blocks_, gate), terms_of(*terms_, task / blocks_),
                                 rectifies, values);
                    if (neuron && !rectifies)
                        isa().neuron(*neuron, values, values, range.size());
                    round_in_place(values, range.size(), result.format);
                }
            }
        });
    }

    const std::shared_ptr<Memory> &terms() const { return terms_; }

    const size_t sets, channels, pixels; // the pixels of one set

private:
    // Several pixels make a row, so that few channels still fill whole vectors.
    size_t row_width() const {
        const size_t unit = std::lcm<size_t>(channels, 16);
        return channels >= 128 ? channels : std::min(pixels * channels, round_up(128, unit));
    }

    Range range_of(size_t task) const {
        const size_t block = task % blocks_, length = pixels * channels, start = task / blocks_ * length;
        return {start + rows_ * block / blocks_ * width_,
                start + std::min(length, rows_ * (block + 1) / blocks_ * width_)};
    }
    PixelRows rows_in(Range r, size_t set, Affine &gate) const {
        if (gate_)
            gate = terms_of(*gate_->terms, set);
        // Half precision rounds the smallest negative numbers to a zero, which passes.
        return {x_ + r.begin,
                dy_ ? dy_ + r.begin : nullptr,
                r.size(),
                width_,
                gate_ ? &gate : nullptr,
                gate_ && gate_->format == MPSNN_FORMAT_FLOAT16 ? -0x1p-25f : 0};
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
        for (size_t i = channels; i < width_; i++)
            row[i] = row[i - channels];
    }
    void add_sums(const double *from, double *to) const {
        for (size_t moment : {size_t{0}, width_})
            for (size_t c = moment; c < moment + channels; c++)
                to[c] += from[c];
    }

    Place x_, dy_;
    const Record *gate_;
    size_t width_, rows_, blocks_, sums_stride_, terms_stride_;
    std::shared_ptr<Memory> sums_, terms_;
};

template <class Term>
double mean_over(Range channels, const Term &term) {
    double total = 0;
    for (size_t c = channels.begin; c < channels.end; c++)
        total += term(c);
    return total / static_cast<double>(channels.size());
}

class Normalization {
public:
    explicit Normalization(const Site &site)
        : op_(site.op), layer_(site.model.layers[op_.layer]),
          forward_layer_(op_.is_gradient ? site.model.layers[site.model.ops[op_.forward].layer] : layer_),
          record_(*site.record), x_(site.sources.back()), result_(site.result), neuron_(site.step.neuron),
          sweeps_(x_, op_.is_gradient ? site.sources[0].data : Place(), op_.state_count(x_.batch),
                  site.step.is_gated ? &record_ : nullptr),
          channels_(x_.size.channels),
          group_(op_.kind == MPSNN_NORMALIZATION_GROUP ? channels_ / forward_layer_.groups : 1) {
        if (!op_.is_gradient) {
            record_.terms = sweeps_.terms();
            record_.format = result_.format;
        }
    }

    void operator()(const Run &) const { op_.is_gradient ? backward() : forward(); }

private:
    void forward() const {
        const bool is_stored = op_.uses_stored_statistics();
        if (is_stored) {
            std::copy_n(layer_.mean->floats(), channels_, means(0));
            std::copy_n(layer_.variance->floats(), channels_, variances(0));
        } else {
            for (size_t set = 0; set < sweeps_.sets; set++)
                guess_means(set);
            sweeps_.sum(means(0));
        }
        sweeps_.map(result_, neuron_, [&](size_t set, const Affine &terms) {
            if (!is_stored)
                take_statistics(set);
            const float *gamma = layer_.weights->floats(), *beta = layer_.biases->floats();
            for (size_t c = 0; c < channels_; c++)
                set_terms(terms, set, c, gamma[c] * inverse_deviation(set, c), beta[c]);
        });
        if (!record_.states.empty())
            show(record_.states[0]);
    }

    // Moments about the mean of a few pixels lose nothing to a large mean, and are 0 for a constant.
    void guess_means(size_t set) const {
        constexpr size_t samples = 8;
        const float *x = x_.data + set * sweeps_.pixels * channels_;
        for (size_t c = 0; c < channels_; c++) {
            double total = 0;
            for (size_t i = 0; i < samples; i++)
                total += x[sweeps_.pixels * (1 + 11 * i) / (11 * samples + 1) * channels_ + c];
            means(set)[c] = static_cast<float>(total / samples);
        }
    }

    // The variance divides by the count (graph question 10).
    void take_statistics(size_t set) const {
        const auto [first, second] = sweeps_.collect(set);
        const auto count = static_cast<double>(sweeps_.pixels);
        double *mean = means(set), *variance = variances(set);
        for (size_t c = 0; c < channels_; c++) {
            const double shift = first[c] / count;
            mean[c] += shift;
            variance[c] = std::max(second[c] / count - shift * shift, 0.0);
        }
        for (size_t start = 0; group_ > 1 && start < channels_; start += group_) {
            const Range group{start, start + group_};
            const double centre = mean_over(group, [&](size_t c) { return mean[c]; });
            const double spread = mean_over(
                group, [&](size_t c) { return variance[c] + (mean[c] - centre) * (mean[c] - centre); });
            std::fill_n(mean + start, group_, centre);
            std::fill_n(variance + start, group_, spread);
        }
    }

    // Copies, because an update replaces the layer's values. The states of a batch share these parts.
    void show(const Parts &state) const {
        std::copy_n(layer_.weights->floats(), channels_, state[MPSNN_PART_WEIGHTS]->floats());
        std::copy_n(layer_.biases->floats(), channels_, state[MPSNN_PART_BIASES]->floats());
        if (state[MPSNN_PART_MEAN]) {
            std::copy_n(means(0), channels_, state[MPSNN_PART_MEAN]->floats());
            std::copy_n(variances(0), channels_, state[MPSNN_PART_VARIANCE]->floats());
        }
    }

    void backward() const {
        const bool is_stored = op_.uses_stored_statistics();
        if (!is_stored || op_.updates)
            sweeps_.sum(means(0));
        sweeps_.map(result_, std::nullopt, [&](size_t set, const Affine &terms) {
            const auto [first, second] = sweeps_.collect(set);
            if (op_.updates)
                show_gradients(set, first, second);
            const float *gamma = layer_.weights->floats();
            for (size_t c = 0; c < channels_; c += group_)
                if (is_stored) // they are constants (graph question 11), so the other terms stay 0
                    terms.dy_scale[c] = static_cast<float>(gamma[c] * inverse_deviation(set, c));
                else
                    set_gradient_terms(terms, set, {c, c + group_}, first, second);
        });
    }

    void show_gradients(size_t set, const double *first, const double *second) const {
        const Parts &state = record_.states[set];
        float *for_gamma = state[MPSNN_PART_WEIGHT_GRADIENT]->floats();
        for (size_t c = 0; c < channels_; c++)
            for_gamma[c] = static_cast<float>(second[c] * inverse_deviation(set, c));
        std::copy_n(first, channels_, state[MPSNN_PART_BIAS_GRADIENT]->floats());
    }

    // With g = gamma dy and n the normalized source, dx = (g - mean(g) - n mean(g n)) / deviation.
    void set_gradient_terms(const Affine &terms, size_t set, Range group, const double *first,
                            const double *second) const {
        const float *gamma = layer_.weights->floats();
        const double count = static_cast<double>(sweeps_.pixels),
                     inverse = inverse_deviation(set, group.begin);
        const double level = mean_over(group, [&](size_t c) { return gamma[c] * first[c]; }) / count;
        const double slope = mean_over(group, [&](size_t c) { return gamma[c] * second[c]; }) / count;
        for (size_t c = group.begin; c < group.end; c++) {
            // Centring dy first keeps the cancellation exact where a tiny deviation would magnify it.
            terms.dy_centre[c] = static_cast<float>(first[c] / count);
            terms.dy_scale[c] = static_cast<float>(gamma[c] * inverse);
            set_terms(terms, set, c, -slope * inverse * inverse * inverse,
                      (double{gamma[c]} * terms.dy_centre[c] - level) * inverse);
        }
    }

    // For (x - mean) * scale + offset. What the mean loses in float32 goes into the offset.
    void set_terms(const Affine &terms, size_t set, size_t c, double scale, double offset) const {
        terms.centre[c] = static_cast<float>(means(set)[c]);
        terms.scale[c] = static_cast<float>(scale);
        terms.offset[c] = static_cast<float>(offset + (terms.centre[c] - means(set)[c]) * scale);
    }

    double *means(size_t set) const { return record_.means.data() + set * channels_; }
    double *variances(size_t set) const { return record_.variances.data() + set * channels_; }
    double inverse_deviation(size_t set, size_t c) const {
        return cpu::inverse_deviation(variances(set)[c], forward_layer_.epsilon);
    }

    const Op &op_;
    const Layer &layer_, &forward_layer_;
    Record &record_;
    Tensor x_, result_;
    std::optional<mpsnn_neuron> neuron_;
    Sweeps sweeps_;
    size_t channels_, group_; // the second is how many of them share statistics
};

} // namespace

Kernel build_normalization(const Site &site) { return Normalization(site); }

} // namespace engine::cpu
