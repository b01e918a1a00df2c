#include "cpu/statistics.h"

#include "cpu/kernels.h"

namespace engine::cpu {
namespace {

template <class Term>
double mean_over(Range channels, const Term &term) {
    double total = 0;
    for (size_t c = channels.begin; c < channels.end; c++)
        total += term(c);
    return total / static_cast<double>(channels.size());
}

// For (x - mean) * scale + offset. What the mean loses in float32 goes into the offset.
void set_terms(const Affine &terms, size_t c, double mean, double scale, double offset) {
    terms.centre[c] = static_cast<float>(mean);
    terms.scale[c] = static_cast<float>(scale);
    terms.offset[c] = static_cast<float>(offset + (terms.centre[c] - mean) * scale);
}

} // namespace

// Moments about the mean of a few pixels lose nothing to a large mean, and are 0 for a constant.
void Statistics::guess(const float *x, size_t pixels) const {
    constexpr size_t samples = 8;
    for (size_t c = 0; c < channels; c++) {
        double total = 0;
        for (size_t i = 0; i < samples; i++)
            total += x[pixels * (1 + 11 * i) / (11 * samples + 1) * channels + c];
        means[c] = static_cast<float>(total / samples);
    }
}

// The variance divides by the count (graph question 10).
void Statistics::take(Sums sums, size_t pixels) const {
    const auto count = static_cast<double>(pixels);
    for (size_t c = 0; c < channels; c++) {
        const double shift = sums.first[c] / count;
        means[c] += shift;
        variances[c] = std::max(sums.second[c] / count - shift * shift, 0.0);
    }
    for (size_t start = 0; group > 1 && start < channels; start += group) {
        const Range members{start, start + group};
        const double centre = mean_over(members, [&](size_t c) { return means[c]; });
        const double spread = mean_over(
            members, [&](size_t c) { return variances[c] + (means[c] - centre) * (means[c] - centre); });
        std::fill_n(means + start, group, centre);
        std::fill_n(variances + start, group, spread);
    }
}

void Statistics::set_forward_terms(const Affine &terms, const float *gamma, const float *beta) const {
    for (size_t c = 0; c < channels; c++)
        set_terms(terms, c, means[c], gamma[c] * inverse_deviation(variances[c], epsilon), beta[c]);
}

// With g = gamma dy and n the normalized source, dx = (g - mean(g) - n mean(g n)) / deviation.
void Statistics::set_gradient_terms(const Affine &terms, const float *gamma, Sums sums, double count) const {
    for (size_t start = 0; start < channels; start += group) {
        const Range members{start, start + group};
        const double inverse = inverse_deviation(variances[start], epsilon);
        for (size_t c = members.begin; c < members.end; c++) {
            terms.dy_scale[c] = static_cast<float>(gamma[c] * inverse);
            terms.centre[c] = terms.scale[c] = terms.offset[c] = terms.dy_centre[c] = 0;
        }
        if (count == 0)
            continue;
        const double level = mean_over(members, [&](size_t c) { return gamma[c] * sums.first[c]; }) / count;
        const double slope = mean_over(members, [&](size_t c) { return gamma[c] * sums.second[c]; }) / count;
        for (size_t c = members.begin; c < members.end; c++) {
            // Centring dy first keeps the cancellation exact where a tiny deviation would magnify it.
            terms.dy_centre[c] = static_cast<float>(sums.first[c] / count);
            set_terms(terms, c, means[c], -slope * inverse * inverse * inverse,
                      (double{gamma[c]} * terms.dy_centre[c] - level) * inverse);
        }
    }
}

void Statistics::show(const Parts &state) const {
    if (!state[MPSNN_PART_MEAN])
        return;
    std::copy_n(means, channels, state[MPSNN_PART_MEAN]->floats());
    std::copy_n(variances, channels, state[MPSNN_PART_VARIANCE]->floats());
}

void Statistics::show_gradients(const Parts &state, Sums sums) const {
    if (!state[MPSNN_PART_WEIGHT_GRADIENT])
        return;
    float *for_gamma = state[MPSNN_PART_WEIGHT_GRADIENT]->floats();
    for (size_t c = 0; c < channels; c++)
        for_gamma[c] = static_cast<float>(sums.second[c] * inverse_deviation(variances[c], epsilon));
    std::copy_n(sums.first, channels, state[MPSNN_PART_BIAS_GRADIENT]->floats());
}

void show_gamma_and_beta(const Layer &layer, const Parts &state) {
    const size_t channels = layer.weights->float_count();
    std::copy_n(layer.weights->floats(), channels, state[MPSNN_PART_WEIGHTS]->floats());
    std::copy_n(layer.biases->floats(), channels, state[MPSNN_PART_BIASES]->floats());
}

} // namespace engine::cpu
