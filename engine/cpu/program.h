// A plan made runnable on the CPU: a kernel for each step, which is built once.
#pragma once

#include "cpu/workspace.h"
#include "plan/op_context.h"

#include <functional>

namespace engine::cpu {

// Where a batch lies: in the arena, or in the caller's own images. Only a run knows, so a kernel keeps this
// and not the pointer.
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

// What a forward operation and its gradient leave for each other, for updates and for exports.
struct SavedForBackward {
    std::vector<StateParts> states;
    std::vector<double> means, variances; // of a normalization, by state and channel
    // What its forward pass mapped with, and the format that it rounded to.
    std::shared_ptr<Memory> terms;
    uint32_t format = 0;
};

// What a family needs to build the kernel of one step.
struct OpContext : BasicOpContext<TensorPointer> {
    Workspace &workspace;
    SavedForBackward *saved; // the forward operation's, if there is one
};

using Kernel = std::function<void(const RunArgs &)>;

class Program final : public engine::Program {
public:
    Program(std::shared_ptr<GraphIR> ir, Plan plan, WorkspaceMode mode);
    void compute(size_t step, const RunArgs &run) override;
    size_t per_run_floats() const override { return workspace_.reserved(); }

private:
    Workspace workspace_;
    std::vector<SavedForBackward> saved_; // by operation
    std::vector<Kernel> kernels_;
};

} // namespace engine::cpu
