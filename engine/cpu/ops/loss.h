// Labels and reductions, shared by the loss node, the YOLO loss and the forward loss.
#pragma once

#include "cpu/program.h"
#include "formulas/loss.h"

namespace engine::cpu {

constexpr size_t loss_cost = 16; // the weight of one element in parallel_ranges()

// Does what evaluate_pixel() does, for each pixel.
void evaluate_loss(mpsnn_loss loss, LossOperands operands, float *terms, GradientOf operand,
                   float *gradients);

// Sums each image's loss terms, and applies the loss's reduction.
class LossTotals {
public:
    LossTotals(const mpsnn_loss &loss, const Tensor &y)
        : loss_(loss), size_(y.size), totals_(y.batch), divisors_(y.batch) {}

    // Threads may record different images at once. A gradient needs only the divisors, and passes null terms.
    void record(size_t image, const float *terms, size_t non_zero_weights);
    // Call this after every image is recorded.
    void combine();

    bool reduces() const { return loss_.reduction != MPSNN_REDUCTION_NONE; }
    // The image whose result includes this image's terms.
    size_t holder(size_t image) const { return loss_.reduce_across_batch ? 0 : image; }
    double divisor(size_t image) const;
    float value(size_t image) const { return static_cast<float>(totals_[image] / divisor(image)); }

private:
    mpsnn_loss loss_;
    mpsnn_size size_;
    std::vector<double> totals_, divisors_;
};

// One operation's MPSCNNLossLabels. They supply the labels and weights, and receive the loss.
class LabelsBatch {
public:
    explicit LabelsBatch(const OpContext &context)
        : index_(context.op.labels), y_(context.sources[0]), terms_(y_.count()) {}

    // The other methods refer to the run that was loaded last.
    void load(const RunArgs &run);
    LossOperands operands(size_t image) const;
    float *terms(size_t image) { return &terms_[image * y_.per_image()]; }
    void publish(const LossTotals &totals);

private:
    // A batch's labels or weights: the image's own memory where the kernels can read that, or else a copy.
    struct Values {
        const float *first = nullptr;
        std::vector<float> copy;
    };

    const Labels &state_of(size_t image) const { return states_[each_ > 1 ? 0 : image]; }
    void load(Values &values, Image Labels::*part) const;
    void fill_loss(const LossTotals &totals, size_t image, const mpsnn_size &size, float *values);

    size_t index_;
    Tensor y_;
    const Labels *states_ = nullptr;
    size_t each_ = 1; // images in each state
    Values labels_, weights_;
    std::vector<float> terms_;
};

} // namespace engine::cpu
