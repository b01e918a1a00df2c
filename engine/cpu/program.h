// The CPU's program, which builds one kernel for each step of a plan and reuses it in every run.
#pragma once

#include "cpu/workspace.h"
#include "plan/op_context.h"

#include <functional>

namespace engine::cpu {

// A tensor's address, resolved at run time. A run may use the arena or the caller's own images, so a kernel
// must keep this object and not the raw pointer.
class TensorPointer {
public:
    TensorPointer() = default;
    explicit TensorPointer(float *direct) : direct_(direct) {}
    explicit TensorPointer(float *const *indirect) : indirect_(indirect) {}
    operator float *() const { return indirect_ ? *indirect_ : direct_; }

private:
    float *const *indirect_ = nullptr;
    float *direct_ = nullptr;
};

using Tensor = BasicTensor<TensorPointer>;

// What a forward operation saves for its gradient, for weight updates and for exported states.
struct SavedForBackward {
    std::vector<StateParts> states;
    std::vector<double> means, variances; // a normalization's, indexed by state and channel
    std::shared_ptr<Memory> terms;        // a normalization's forward affine terms
};

// Everything that a family needs to build the kernel for one step.
struct OpContext : BasicOpContext<TensorPointer> {
    Workspace &workspace;
    SavedForBackward *saved; // null if there is no forward operation
};

using Kernel = std::function<void(const RunArgs &)>;

class Program final : public engine::Program {
public:
    Program(std::shared_ptr<GraphIR> ir, Plan plan, WorkspaceMode mode);
    void compute(size_t step, const RunArgs &run) override;
    size_t per_run_floats() const override { return workspace_.reserved(); }
    size_t held_bytes() const override { return engine::Program::held_bytes() + workspace_.bytes(); }

private:
    Workspace workspace_;
    std::vector<SavedForBackward> saved_; // indexed by operation
    std::vector<Kernel> kernels_;
};

} // namespace engine::cpu
