// A program is a plan with its memory: the arena and the gradient states. Each device implements compute().
#pragma once

#include "base/command.h"
#include "base/states.h"
#include "plan/memory_plan.h"

#include <map>

namespace engine {

struct Export {
    uint32_t op;
    size_t index; // which of the operation's states
    State state;
};

// The arguments that change with each encode. `sources`, `outputs` and `labels` list batch after batch.
struct RunArgs {
    // The batch with this index in `sources` or `outputs`.
    Batch batch_of(const std::vector<Image> &images, size_t index, size_t batch_size) const {
        return {&images[index * (batch_size / each)], batch_size / each, 0, each};
    }
    const std::vector<mpsnn_transform> &transforms_of(size_t op) const {
        static const std::vector<mpsnn_transform> none;
        const auto found = transforms.find(op);
        return found == transforms.end() ? none : found->second;
    }

    size_t each = 1; // the images in each entry of the next three lists: 1, or the whole batch
    std::vector<Image> sources, outputs;
    std::vector<Labels> labels;
    std::vector<Export> exports;
    std::vector<State> states; // a kernel's states that hold values; one if it serves the whole batch
    bool continues = false;    // a statistics kernel accumulates onto its previous encode
    uint64_t first_image = 0;  // the number of images encoded before, which gives dropout fresh masks
    // By operation. A factor is a forward loss's weight or a Gram matrix's alpha. Only a scale node
    // with a callback has transforms, one for each image.
    std::vector<float> factors;
    std::map<size_t, std::vector<mpsnn_transform>> transforms;
};

template <class Data>
struct BasicOpContext;

class Program {
public:
    // A graph owns its workspace. A network has hundreds of stand-alone kernels, so those allocate per run.
    enum class WorkspaceMode { Owned, PerRun };

    virtual ~Program();
    const Plan &plan() const { return plan_; }
    const Cost &cost(size_t step) const { return costs_[step]; }

    // A forward operation's gradient states. Each run overwrites their contents.
    const std::vector<StateParts> &states(uint32_t op) const { return states_[op]; }
    // Handles of those states for an update, with a new reference to each buffer.
    const std::vector<mpsnn_state_parts> &lend_states(uint32_t op);
    // Allocates a copy of one state for the user, which store() fills.
    State make_export(uint32_t op, size_t index, Memory::When when) const;

    void load(const RunArgs &run);
    virtual void compute(size_t step, const RunArgs &run) = 0;
    void store(const RunArgs &run) const;

    // Runs the single step of a PerRun program on the tensors at these addresses.
    void compute_at(const std::vector<float *> &pointers, const RunArgs &run);
    virtual size_t per_run_floats() const { return 0; }
    // The size of the arena and of any workspace, for an Owned program.
    virtual size_t held_bytes() const { return arena_->length(); }

protected:
    Program(std::shared_ptr<GraphIR> ir, Plan plan, WorkspaceMode mode);
    // locate(address of an image's pointer) returns the tensor's `data`. The definition is in op_context.h.
    template <class Data, class Locate>
    BasicOpContext<Data> context_of(const Step &step, const Locate &locate) const;

    const std::shared_ptr<GraphIR> ir_;
    const Plan plan_;
    const WorkspaceMode mode_;

private:
    float *in_arena(uint32_t image) const;

    bool is_new_ = true; // until its first run
    std::shared_ptr<Memory> arena_;
    std::vector<float *> pointers_;                    // indexed by image, and set by load()
    std::vector<std::vector<StateParts>> states_;      // indexed by operation
    std::vector<std::vector<mpsnn_state_parts>> lent_; // likewise; each is empty until it is first lent
    std::vector<Cost> costs_;                          // indexed by step
};

} // namespace engine
