// The updates of one layer that need no callback. See mpsnn_trainer_create().
#pragma once

#include "training/optimizer.h"

namespace core {

class Trainer final : public Kernel {
public:
    static constexpr const char *expected_type = "a trainer";
    // What one state brings to an update: two gradients, of which the second may be absent, or a batch's mean
    // and variance.
    using Terms = std::array<Operand, 2>;

    Trainer(Ref<Optimizer> leader, const mpsnn_trainer &given);
    Value get(mpsnn_property property) override;
    bool set(mpsnn_property property, const Value &value) override;

    // Steps with the sum of the terms, or moves the running averages of `samples` values for each channel.
    void update(CommandBuffer &commands, uint32_t pair, const Terms *terms, size_t count,
                const ParameterState &values, uint64_t samples);
    void step(CommandBuffer &commands, const Operand *gradients, const Operand *values, size_t count);
    void collect(std::vector<Operand> totals, std::vector<Operand> averages, float scale);
    // Whether a step is just the optimizer's own encode.
    bool is_plain() const { return weight_decay_ == 0 && !is_collecting(); }

    // The source with values of its own that this trains, if any. A second would share its moments.
    mpsnn_handle sole_source = 0;

private:
    bool is_collecting() const { return !totals_.empty() || !averages_.empty(); }
    void average(CommandBuffer &commands, const Terms &statistics, const Terms &running, uint64_t samples);
    void make_moments(const Operand *values, size_t count);
    // Encodes result = values - rate * (rescale * gradient + pull * values), with an optimizer made on
    // demand.
    void descend(CommandBuffer &commands, Ref<Optimizer> &optimizer, float rate, float rescale, float pull,
                 const Operand &gradient, const Operand &values, const Operand &result);

    const Ref<Optimizer> leader_, own_;
    const bool has_momentum_, has_velocity_, is_unbiased_;
    float average_momentum_;
    double weight_decay_ = 0;
    std::vector<Operand> moments_;
    // While the trainer collects.
    std::vector<Operand> totals_, averages_;
    float scale_ = 1;
    uint32_t collected_ = 0;
    Ref<Optimizer> decayer_, adder_, averagers_[2];
};

} // namespace core
