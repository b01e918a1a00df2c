// MPSCNNLossNode, and the code that all the losses share.
#include "cpu/ops/loss.h"

#include "cpu/kernels.h"
#include "cpu/simd/isa.h"

#include <cstring>
#include <numeric>
#include <utility>

namespace engine::cpu {

// The arguments are copied, so that the compiler knows that no store changes them.
void evaluate_loss(const mpsnn_loss loss, const LossOperands operands, float *terms, GradientOf operand,
                   float *gradients) {
    const size_t channels = operands.channels;
    constexpr size_t block = 2048;
    if (loss.type != MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY || channels > block) {
        for (size_t first = 0; first < operands.count; first += channels)
            evaluate_pixel(SingleThread{}, loss, operands, first, terms, operand, gradients);
        return;
    }
    // A pixel may have too few classes to fill a vector, so the exponentials of several are taken together.
    alignas(64) float shares[block];
    for (size_t start = 0, end; start < operands.count; start = end) {
        end = operands.count - start <= block ? operands.count : start + block / channels * channels;
        for (size_t first = start; first < end; first += channels) {
            const float top = largest(SingleThread{}, operands.y + first, channels);
            for (size_t i = first; i < first + channels; i++)
                terms[i] = operands.y[i] - top;
        }
        isa().negative_exp(terms + start, shares, end - start);
        for (size_t first = start; first < end; first += channels) {
            const float *own = shares + (first - start);
            const double total = std::accumulate(own, own + channels, 0.0);
            const auto divisor = static_cast<float>(std::log(total)), factor = static_cast<float>(1 / total);
            for (size_t i = first; i < first + channels; i++)
                terms[i] -= divisor;
            finish_pixel(SingleThread{}, loss, operands, first, terms, operand, gradients,
                         [=](size_t i) { return own[i - first] * factor; });
        }
    }
}

void LossTotals::record(size_t image, const float *terms, size_t non_zero_weights) {
    totals_[image] = terms ? std::accumulate(terms, terms + elements(size_), 0.0) : 0;
    divisors_[image] = loss_divisor(loss_, size_, static_cast<double>(non_zero_weights));
}

void LossTotals::combine() {
    if (loss_.reduce_across_batch)
        for (size_t image = 1; image < totals_.size(); image++) {
            totals_[0] += std::exchange(totals_[image], 0);
            divisors_[0] += divisors_[image];
        }
}

double LossTotals::divisor(size_t image) const { return final_divisor(loss_, divisors_[holder(image)]); }

void LabelsBatch::load(const RunArgs &run) {
    each_ = run.each;
    states_ = &run.labels[index_ * (y_.batch / each_)];
    load(labels_, &Labels::labels);
    load(weights_, &Labels::weights);
}

void LabelsBatch::load(Values &values, Image Labels::*part) const {
    bool has_any = false;
    for (size_t state = 0; state < y_.batch / each_; state++)
        if (const auto &memory = (states_[state].*part).memory) {
            memory->bytes(); // allocates deferred memory now, since a task cannot throw
            has_any = true;
        }
    const bool is_one = has_any && each_ == y_.batch;
    values.first = is_one ? Batch{&(states_->*part), 1, 0, each_}.as_floats(y_.size) : nullptr;
    if (values.first || !has_any)
        return;
    values.copy.resize(y_.count());
    values.first = values.copy.data();
    // The box drops any channels that the prediction does not have.
    parallel_ranges(y_.batch, y_.per_image(), [&](size_t image, size_t end) {
        for (; image < end; image++)
            if (const Image &given = state_of(image).*part; given.memory)
                given.load({each_ > 1 ? image : 0, 0, 0, 0, y_.size}, &values.copy[image * y_.per_image()]);
    });
}

LossOperands LabelsBatch::operands(size_t image) const {
    const size_t at = image * y_.per_image();
    return {y_.data + at, labels_.first + at, state_of(image).weights.memory ? weights_.first + at : nullptr,
            y_.per_image(), y_.size.channels};
}

void LabelsBatch::fill_loss(const LossTotals &totals, size_t image, const mpsnn_size &size, float *values) {
    const size_t channels = y_.size.channels;
    if (elements(size) > 1)
        std::fill_n(values, elements(size), 0.0f);
    if (totals.reduces())
        values[0] = totals.value(image);
    else if (elements(size) == 1) // docs/fidelity.md, graph-30
        values[0] = static_cast<float>(std::accumulate(terms(image), terms(image) + y_.per_image(), 0.0));
    else
        for (size_t pixel = 0; pixel < y_.size.width * y_.size.height; pixel++)
            std::copy_n(terms(image) + pixel * channels, channels, values + pixel * size.channels);
}

void LabelsBatch::publish(const LossTotals &totals) {
    // Go backwards, so that a state that is listed twice ends up with the first image's loss.
    for (size_t state = y_.batch / each_; state-- > 0;) {
        const Image &destination = states_[state].loss;
        float *values = destination.as_floats(0); // a loss image is always plain float32
        for (size_t i = 0; i < each_; i++)
            fill_loss(totals, state * each_ + i, destination.size, values + i * elements(destination.size));
    }
}

// Writes each image's loss into its labels' loss image. The step's result is the gradient, which the
// reduction does not divide (docs/fidelity.md, graph-23).
Kernel build_loss(const OpContext &context) {
    const mpsnn_loss &loss = context.op.parameters.loss;
    return [loss, labels = LabelsBatch(context), totals = LossTotals(loss, context.sources[0]),
            out = context.result](const RunArgs &run) mutable {
        labels.load(run);
        const size_t each = out.per_image();
        parallel_ranges(out.batch, loss_cost * each, [&](size_t image, size_t end) {
            for (; image < end; image++) {
                const LossOperands operands = labels.operands(image);
                float *gradient = out.data ? out.data + image * each : nullptr;
                evaluate_loss(loss, operands, labels.terms(image), GradientOf::Prediction, gradient);
                if (gradient)
                    round_in_place(gradient, each, out.format);
                totals.record(image, labels.terms(image), operands.non_zero_weights(loss));
            }
        });
        totals.combine();
        labels.publish(totals);
    };
}

} // namespace engine::cpu
