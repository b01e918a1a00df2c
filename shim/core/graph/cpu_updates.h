// The training style UPDATE_DEVICE_CPU: weight updates that run when a command buffer completes, and the
// reload that follows. The core builds it on the ordinary update hook, so back ends need no code for it.
#pragma once

#include "kernels/gradient_state.h"
#include "resources/span_ops.h"

namespace core {

class CpuUpdates : public std::enable_shared_from_this<CpuUpdates> {
public:
    // A job runs under the lock, after the command buffer has succeeded.
    struct Job {
        bool calls_data_source; // such a job is skipped once another job has failed
        std::function<void(CpuUpdates &)> run;
    };

    explicit CpuUpdates(GraphIR::LayerWeights loaded) { set_loaded(std::move(loaded)); }
    void set_loaded(GraphIR::LayerWeights loaded);

    // Calls the data source's update on the CPU. The states must be permanent copies.
    static Job data_source_update(const GraphIR::Op &op, uint32_t update_kind,
                                  std::vector<Ref<GradientState>> states, Ref<WeightsState> weights);
    // Copies a GPU update's result to the CPU, because the next reload replaces every layer's weights.
    static Job track_gpu_update(CommandBuffer &commands, uint32_t layer, uint32_t update_kind,
                                const ParameterState &values);
    // Encodes a permanent copy that the CPU can read on completion.
    static Span copy_for_cpu(CommandBuffer &commands, const Span &span);

    void schedule(CommandBuffer &commands, std::vector<Job> jobs);
    // Waits for the last encode, and throws the failure of its updates unless another wait has reported it.
    void wait();
    // Reloads the layers whose updates succeeded, and returns all layers. Returns null if none changed.
    const GraphIR::LayerWeights *load_changed(const GraphIR &ir);

private:
    GraphIR::LayerWeights loaded_, layers_; // as last loaded, and with the GPU's updates since then
    std::vector<bool> is_changed_;
    Ref<Submission> last_;
};

} // namespace core
