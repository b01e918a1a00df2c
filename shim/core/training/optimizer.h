// MPSNNOptimizer, whose work is steps over rows of float32 values.
#pragma once

#include "resources/matrix.h"
#include "resources/state.h"
#include "runtime/commit_counter.h"
#include "runtime/kernel.h"

namespace core {

struct Operand {
    static Operand of(const Span &span, const char *name) { return {name, span.buffer, span.rows()}; }
    // Checks an ABI argument. The null handle gives an absent operand.
    static Operand of(mpsnn_handle handle, uint32_t kind, const CommandBuffer *commands, const char *name);
    explicit operator bool() const { return rows.buffer != nullptr; }
    void require_like(const Operand &gradient) const;

    const char *name = "";
    Ref<Buffer> buffer; // null if absent, and for a back end's own buffer, which nothing else can overlap
    mpsnn_rows rows{};
};

// The operands stay the caller's. Only the moments may be null.
struct OptimizerStep {
    const Operand *gradient, *values, *momentum, *velocity, *maximum_velocity, *result;
};

class Optimizer final : public Kernel {
public:
    static constexpr const char *expected_type = "an MPSNNOptimizer";

    Optimizer(const Ref<Device> &owner, const mpsnn_optimizer &given);
    Value get(mpsnn_property property) override;
    bool set(mpsnn_property property, const Value &value) override;

    // The current settings, with the time step that the next encode has.
    mpsnn_optimizer parameters() const;
    // Takes the settings that can change, except the time step.
    void follow(const Optimizer &leader);
    void set_learning_rate(float rate) { p_.learning_rate = rate; }
    float learning_rate() const { return p_.learning_rate; }
    uint32_t rule() const { return p_.kind; } // MPSNN_OPTIMIZER_
    // Checks the operands' sizes and overlaps. All the steps together count as one time step.
    void encode(CommandBuffer &commands, const OptimizerStep *steps, size_t count);

private:
    void encode_one(CommandBuffer &commands, const OptimizerStep &step, const mpsnn_rows &result) const;
    Span scales_at_commit(CommandBuffer &commands) const;
    void encode_rescaled(CommandBuffer &commands, const OptimizerStep &step, const Span &scales) const;

    mpsnn_optimizer p_;
    const Ref<CommitCounter> steps_;
};

} // namespace core
