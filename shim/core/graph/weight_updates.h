// Carries a back end's update hook to the data sources during one encode of a graph.
#pragma once

#include "graph/cpu_updates.h"
#include "graph/graph_callbacks.h"
#include "graph/shared_layers.h"

#include <exception>

namespace core {

class WeightUpdates {
public:
    // `on_cpu` is null unless some layer of the graph is updated there.
    WeightUpdates(const EncodeContext &ctx, const Shapes &shapes, CpuUpdates *on_cpu, SharedLayers &shared)
        : ctx_(ctx), shapes_(shapes), commands_(*ctx.commands), on_cpu_(on_cpu), shared_(shared) {}

    static void hook(void *context, uint32_t op, uint32_t update_kind, const mpsnn_state_parts *states,
                     size_t count, mpsnn_weight_buffers *result) noexcept;
    // After the encode: counts the reads of the returned states, and schedules the updates on the CPU.
    void finish();
    // Throws the failure of a callback, if there was one.
    void report_failure() const;
    // Whether a data source has encoded any work.
    bool has_encoded() const { return has_encoded_; }

private:
    // What one call of the hook lends.
    struct BorrowedStates {
        std::vector<Ref<GradientState>> states;
        Ref<WeightsState> weights; // of a convolution
        std::vector<Ref<ReadCount>> read_counts;

        bool covers(const Span &span) const;
    };

    // Spans that take the place of the first lent state's.
    struct Replacements {
        Spans spans;
        const GraphIR::Op *origin; // whose statistics they are, if they are any
    };

    // What the nodes that share a data source have computed so far, for one of its updates.
    struct Accumulated {
        size_t nodes = 0;
        Ref<ReadCount> read_count;
        Spans gradients;                                  // their sums
        std::multimap<uint64_t, Replacements> statistics; // by the serial number of the forward node
    };

    BorrowedStates borrow_states(const GraphIR::Op &op, const std::vector<BackendParts> &parts,
                                 const Replacements &replacements) const;
    mpsnn_weight_buffers accumulate(const GraphIR::Op &op, uint32_t update_kind,
                                    const std::vector<BackendParts> &parts);
    mpsnn_weight_buffers update(const GraphIR::Op &op, uint32_t update_kind,
                                const std::vector<BackendParts> &parts, const Replacements &replacements);
    Ref<ParameterState> call_convolution_update(const GraphIR::Op &op, const BorrowedStates &borrowed) const;
    Ref<ParameterState> call_normalization_update(const GraphIR::Op &op, uint32_t pair,
                                                  const BorrowedStates &borrowed) const;

    const EncodeContext &ctx_;
    const Shapes &shapes_;
    CommandBuffer &commands_;
    CpuUpdates *const on_cpu_;
    SharedLayers &shared_;
    std::map<std::pair<const DataSource *, uint32_t>, Accumulated> accumulated_;
    bool has_encoded_ = false;
    std::vector<Ref<ParameterState>> returned_;
    std::vector<CpuUpdates::Job> jobs_;
    std::exception_ptr failure_;
};

} // namespace core
