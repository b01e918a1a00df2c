// MPSCNNLossNode: the loss goes to the labels' loss image, and the gradient is the result.
#include "formulas/loss.h"

#include "cpu/kernels.h"
#include "cpu/threads.h"

#include <utility>

namespace engine::cpu {
namespace {

class Loss {
public:
    explicit Loss(const Site &site)
        : loss_(site.op.parameters.loss), state_(site.op.labels), y_(site.sources[0]), gradient_(site.result),
          totals_(y_.batch), divisors_(y_.batch) {}

    void operator()(const Run &run) {
        const Labels *labels = &run.labels[state_ * y_.batch];
        // Labels may have more channels than the prediction, so their size is only known now.
        size_t each = 0;
        for (size_t image = 0; image < y_.batch; image++)
            each = std::max(each, elements(labels[image].labels.size));
        space_.resize(3 * each * y_.batch);
        parallel_ranges(y_.batch, 16 * each, [&](size_t image, size_t end) {
            for (; image < end; image++) {
                float *space = &space_[3 * each * image];
                evaluate(labels[image], image, space, space + each, space + 2 * each);
            }
        });
        if (loss_.reduce_across_batch)
            for (size_t image = 1; image < y_.batch; image++) {
                totals_[0] += std::exchange(totals_[image], 0);
                divisors_[0] += divisors_[image];
            }
        // Backwards, so that a state listed twice ends with the first image's loss.
        for (size_t image = y_.batch; image-- > 0;)
            publish(labels[image].loss, image, &space_[3 * each * image + 2 * each],
                    &space_[3 * each * image]);
    }

private:
    void evaluate(const Labels &given, size_t image, float *labels, float *weights, float *terms) {
        given.labels.load(labels);
        if (given.weights.memory)
            given.weights.load(weights);
        const size_t channels = y_.size.channels, count = y_.per_image();
        const float *y = y_.data + image * count;
        if (loss_.type == MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY) {
            for (size_t at = 0; at < count; at += channels)
                soft_max(true, y + at, terms + at, channels);
            y = terms;
        }
        float *gradient = gradient_.data ? gradient_.data + image * count : nullptr;
        double total = 0, non_zero = 0;
        for (size_t i = 0; i < count; i++) {
            const size_t at = i / channels * given.labels.size.channels + i % channels;
            // An element's own weight replaces the descriptor's (graph question 22).
            const float weight = given.weights.memory ? weights[at] : loss_.weight;
            const LossTerm term =
                loss_term(loss_, y[i], smoothed_label(loss_, labels[at]), 1 / static_cast<float>(count));
            total += terms[i] = weight * term.value;
            non_zero += weight != 0;
            if (gradient)
                gradient[i] = weight * term.slope;
        }
        if (gradient)
            round_in_place(gradient, count, gradient_.format);
        totals_[image] = total;
        divisors_[image] = loss_divisor(loss_, y_.size, non_zero);
    }

    void publish(const Image &destination, size_t image, const float *terms, float *values) const {
        std::fill_n(values, elements(destination.size), 0.0f);
        const size_t channels = y_.size.channels;
        if (loss_.reduction == MPSNN_REDUCTION_NONE)
            for (size_t pixel = 0; pixel < y_.size.width * y_.size.height; pixel++)
                std::copy_n(terms + pixel * channels, channels, values + pixel * destination.size.channels);
        else {
            const double divisor =
                loss_.reduction == MPSNN_REDUCTION_SUM ? 1 : std::max(divisors_[image], 1.0);
            values[0] = static_cast<float>(totals_[image] / divisor);
        }
        destination.store(values);
    }

    mpsnn_loss loss_;
    size_t state_;
    Tensor y_, gradient_;
    std::vector<double> totals_, divisors_;
    std::vector<float> space_;
};

} // namespace

Kernel build_loss(const Site &site) { return Loss(site); }

} // namespace engine::cpu
