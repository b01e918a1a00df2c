// A plan made runnable: an arena, where each image lies in this run, and the states of its operations.
#pragma once

#include "base/states.h"
#include "plan/memory_plan.h"

namespace engine {

struct Export {
    uint32_t op;
    size_t index; // among the operation's states
    State state;
};

// What differs from one encode to the next. Each list holds one batch after another.
struct RunArgs {
    std::vector<Image> sources, outputs;
    std::vector<Labels> labels;
    std::vector<Export> exports;
    std::vector<State> states; // of a kernel, where they hold anything; one if it serves the batch
    bool continues = false;    // see mpsnn_kernel_encoding
    uint64_t first_image = 0;  // how many images the graph has had before, which keeps dropout's masks apart
    // By operation. Only a scale with a callback has transforms, one for each image.
    std::vector<float> factors;
    std::vector<std::vector<mpsnn_transform>> transforms;
};

template <class Data>
struct BasicOpContext;

class Program {
public:
    // A network has hundreds of kernels' programs, so those borrow their memory for each run.
    enum class WorkspaceMode { Owned, PerRun };

    virtual ~Program() = default;
    const Plan &plan() const { return plan_; }

    // Of a forward operation. Each run writes over their contents.
    const std::vector<StateParts> &states(uint32_t op) const { return states_[op]; }
    // Room for a copy of one of them, which store() fills.
    State make_export(uint32_t op, size_t index, Memory::When when) const;

    void load(const RunArgs &run);
    virtual void compute(size_t step, const RunArgs &run) = 0;
    void store(const RunArgs &run) const;

    // With borrowed room: the one step, on images that lie at these places.
    void compute_at(const std::vector<float *> &pointers, const RunArgs &run);
    virtual size_t per_run_floats() const { return 0; }

protected:
    Program(std::shared_ptr<GraphIR> ir, Plan plan, WorkspaceMode mode);
    // locate(the slot that will hold an image's place) gives a tensor its data. See site.h.
    template <class Data, class Locate>
    BasicOpContext<Data> context_of(const Step &step, const Locate &locate) const;

    const std::shared_ptr<GraphIR> ir_;
    const Plan plan_;
    const WorkspaceMode mode_;

private:
    float *in_arena(uint32_t image) const;

    std::shared_ptr<Memory> arena_;
    std::vector<float *> pointers_;               // by image; load() sets them
    std::vector<std::vector<StateParts>> states_; // by operation
};

} // namespace engine
