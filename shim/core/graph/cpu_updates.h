// UPDATE_DEVICE_CPU: updates that run when a command buffer completes, and the reload that follows them.
// It lives in the core, over the ordinary update hook, so that no back end has a second way to train.
#pragma once

#include "kernels/gradient_state.h"
#include "matrix/span_ops.h"

namespace core {

class CpuUpdates : public std::enable_shared_from_this<CpuUpdates> {
public:
    // Runs under the lock, once the command buffer has succeeded.
    struct Job {
        bool calls_data_source; // if so, it is left out after another has failed
        std::function<void(CpuUpdates &)> run;
    };

    explicit CpuUpdates(GraphIR::LayerWeights loaded) { start_from(std::move(loaded)); }
    void start_from(GraphIR::LayerWeights loaded);

    // The states are permanent copies.
    static Job data_source_update(const GraphIR::Op &op, uint32_t update_kind,
                                  std::vector<Ref<GradientState>> states, Ref<WeightsState> weights);
    // A reload replaces every layer, so those that are trained on the GPU are followed here.
    static Job track_gpu_update(CommandBuffer &commands, uint32_t layer, uint32_t update_kind,
                                const ParameterState &values);
    // A permanent copy that the CPU can read on completion.
    static Span copy_for_cpu(CommandBuffer &commands, const Span &span);

    void schedule(CommandBuffer &commands, std::vector<Job> jobs);
    // Waits for the last encode, and throws what its updates threw unless a wait already has.
    void wait();
    // Loads the layers whose updates succeeded. Returns null if there are none.
    const GraphIR::LayerWeights *load_changed(const GraphIR &ir);

private:
    GraphIR::LayerWeights installed_, layers_; // at the last load, and with the GPU's updates since
    std::vector<bool> is_changed_;
    Ref<Submission> last_;
};

} // namespace core
