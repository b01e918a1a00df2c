// Carries a back end's update hook to the data sources during one encode of a graph.
#pragma once

#include "graph/cpu_updates.h"
#include "graph/graph_callbacks.h"
#include "graph/shared_layers.h"

#include <exception>

namespace core {

class Updates {
public:
    // `on_cpu` is null unless some layer of the graph is updated there.
    Updates(const Pass &pass, const Shapes &shapes, CpuUpdates *on_cpu, SharedLayers &shared)
        : pass_(pass), shapes_(shapes), commands_(*pass.commands), on_cpu_(on_cpu), shared_(shared) {}

    static void hook(void *context, uint32_t op, uint32_t what, const mpsnn_state_parts *states, size_t count,
                     mpsnn_weight_buffers *result) noexcept;
    // After the encode: counts the reads of the returned states, and schedules the updates on the CPU.
    void finish();
    // Throws the failure of a callback, if there was one.
    void report_failure() const;
    // Whether a data source has encoded any work.
    bool has_encoded() const { return has_encoded_; }

private:
    // What one call of the hook lends.
    struct Lent {
        std::vector<Ref<GradientState>> states;
        Ref<WeightsState> weights; // of a convolution
        std::vector<Ref<Lease>> leases;

        bool covers(const Span &span) const;
    };

    // Spans that take the place of the first lent state's.
    struct Replacements {
        Spans spans;
        const Blueprint::Op *origin; // whose statistics they are, if they are any
    };

    // What the nodes that share a data source have computed so far, for one of its updates.
    struct Gathered {
        size_t nodes = 0;
        Ref<Lease> lease;
        Spans gradients;                                  // their sums
        std::multimap<uint64_t, Replacements> statistics; // by the serial number of the forward node
    };

    Lent lend(const Blueprint::Op &op, const std::vector<MadeParts> &parts,
              const Replacements &replacements) const;
    mpsnn_weight_buffers gather(const Blueprint::Op &op, uint32_t what, const std::vector<MadeParts> &parts);
    mpsnn_weight_buffers update(const Blueprint::Op &op, uint32_t what, const std::vector<MadeParts> &parts,
                                const Replacements &replacements);
    Ref<LayerState> ask_convolution(const Blueprint::Op &op, const Lent &lent) const;
    Ref<LayerState> ask_normalization(const Blueprint::Op &op, uint32_t pair, const Lent &lent) const;

    const Pass &pass_;
    const Shapes &shapes_;
    Commands &commands_;
    CpuUpdates *const on_cpu_;
    SharedLayers &shared_;
    std::map<std::pair<const DataSource *, uint32_t>, Gathered> gathered_;
    bool has_encoded_ = false;
    std::vector<Ref<LayerState>> returned_;
    std::vector<CpuUpdates::Job> jobs_;
    std::exception_ptr failure_;
};

} // namespace core
