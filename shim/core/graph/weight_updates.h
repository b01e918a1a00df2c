// Turns the back end's calls of the update hook into calls of the data sources, during one encode of a graph.
#pragma once

#include "graph/cpu_updates.h"
#include "graph/graph_callbacks.h"
#include "graph/import_router.h"
#include "training/trainer.h"

#include <exception>

namespace core {

class WeightUpdates {
public:
    // `cpu_updates` is null unless some layer of the graph is updated on the CPU.
    WeightUpdates(const EncodeContext &ctx, const Shapes &shapes, CpuUpdates *cpu_updates,
                  SharedLayers &shared, ImportRouter &router)
        : ctx_(ctx), shapes_(shapes), commands_(*ctx.commands), cpu_updates_(cpu_updates), shared_(shared),
          router_(router) {}

    static void hook(void *context, uint32_t op, uint32_t update_kind, const mpsnn_state_parts *states,
                     size_t count, mpsnn_weight_buffers *result) noexcept;
    // Call it after the encode. It counts the reads of the returned states, and schedules the CPU updates.
    void finish();
    // Throws the failure of a callback, if there was one.
    void report_failure() const;
    // Whether a data source has encoded any work.
    bool has_encoded() const { return has_encoded_; }

private:
    // The states that one update callback may use until it returns.
    struct BorrowedStates {
        BorrowedStates() = default;
        BorrowedStates(BorrowedStates &&) = default;
        ~BorrowedStates(); // they expire, whatever the callback did to their read counts

        std::vector<Ref<GradientState>> states;
        Ref<WeightsState> weights; // null for a normalization
        std::vector<Ref<ReadCount>> read_counts;

        bool covers(const Span &span) const;
    };

    // Spans that replace those of the first borrowed state.
    struct Replacements {
        Spans spans;
        const GraphIR::Op *origin; // the operation that computed the statistics, or null for gradients
    };

    // What the nodes that share a data source have computed so far, for one kind of update.
    struct Accumulated {
        size_t nodes = 0;
        Ref<ReadCount> read_count;
        Spans gradients;                                  // summed over the nodes
        std::multimap<uint64_t, Replacements> statistics; // by the serial number of the forward node
    };

    BorrowedStates borrow_states(const GraphIR::Op &op, const Replacements *replacements) const;
    uint64_t sample_count(const GraphIR::Op &op, const Replacements *replacements) const;
    mpsnn_weight_buffers accumulate(const GraphIR::Op &op, uint32_t update_kind);
    mpsnn_weight_buffers update(const GraphIR::Op &op, uint32_t update_kind,
                                const Replacements *replacements);
    Ref<ParameterState> call_trainer(const GraphIR::Op &op, uint32_t pair, const Replacements *replacements);
    Ref<ParameterState> call_data_source(const GraphIR::Op &op, uint32_t update_kind,
                                         const Replacements *replacements);
    Ref<ParameterState> call_convolution_update(const GraphIR::Op &op, const BorrowedStates &borrowed) const;
    Ref<ParameterState> call_normalization_update(const GraphIR::Op &op, uint32_t pair,
                                                  const BorrowedStates &borrowed) const;
    void require_own_parts(const ParameterState &state, const BorrowedStates &borrowed) const;
    // Encodes a temporary copy.
    Ref<ParameterState> copy_of(const ParameterState &state) const;

    const EncodeContext &ctx_;
    const Shapes &shapes_;
    CommandBuffer &commands_;
    CpuUpdates *const cpu_updates_;
    SharedLayers &shared_;
    ImportRouter &router_;
    std::map<std::pair<const DataSource *, uint32_t>, Accumulated> accumulated_;
    std::vector<BackendParts> parts_;   // the states of the hook's current call
    std::vector<Trainer::Terms> terms_; // kept for its capacity
    bool has_encoded_ = false;
    std::vector<Ref<ParameterState>> returned_;
    std::vector<CpuUpdates::Job> jobs_;
    std::exception_ptr failure_;
};

} // namespace core
