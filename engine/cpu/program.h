// A plan made runnable on the CPU: a kernel for each step, which is built once.
#pragma once

#include "cpu/gemm/scratch.h"
#include "plan/op_context.h"

#include <functional>

namespace engine::cpu {

// Where a batch lies: in the arena, or in the caller's own images. Only a run knows, so a kernel keeps this
// and not the pointer.
class Place {
public:
    Place() = default;
    explicit Place(float *fixed) : fixed_(fixed) {}
    explicit Place(float *const *slot) : slot_(slot) {}
    operator float *() const { return slot_ ? *slot_ : fixed_; }

private:
    float *const *slot_ = nullptr;
    float *fixed_ = nullptr;
};

using Tensor = TensorOf<Place>;

// What a forward operation and its gradient leave for each other, for updates and for exports.
struct Record {
    std::vector<Parts> states;
    std::vector<double> means, variances; // of a normalization, by state and channel
    // What its forward pass mapped with, and the format that it rounded to.
    std::shared_ptr<Memory> terms;
    uint32_t format = 0;
};

// What a family needs to build the kernel of one step.
struct Site : SiteOf<Place> {
    Scratch &scratch;
    Record *record; // the forward operation's, if there is one
};

using Kernel = std::function<void(const Run &)>;

class Program final : public engine::Program {
public:
    Program(std::shared_ptr<Model> model, Plan plan, Room room);
    void compute(size_t step, const Run &run) override;
    size_t borrowed_floats() const override { return scratch_.reserved(); }

private:
    Scratch scratch_;
    std::vector<Record> records_; // by operation
    std::vector<Kernel> kernels_;
};

} // namespace engine::cpu
