// Keeps a graph's or a kernel's copy of a shared data source's values up to date.
// See mpsnn_data_source_share().
#pragma once

#include "ops/data_source.h"
#include "resources/state.h"

namespace core {

// Of one layer. It does nothing for a source that is not shared.
class WeightsCopy {
public:
    // Call it just before the load that fills the copy.
    void will_load(const DataSource &source);
    void invalidate() { versions_ = {}; }
    // Whether the source has changed since the copy was last loaded or encoded.
    bool differs(const DataSource &source, uint32_t pair) const;
    // Whether work in `commands` might find other values in the copy than the source's.
    bool is_stale(const DataSource &source, uint32_t pair, const CommandBuffer &commands) const;
    // Work in `commands` gives the copy the source's values. `users` is the work of the graph or the kernel.
    void did_copy(const DataSource &source, uint32_t pair, const CommandBuffer &commands,
                  const PendingWork &users);
    // Work in `commands` gives the copy values of the user's choice, which last until the source changes.
    void did_override(const DataSource &source, uint32_t pair, const CommandBuffer &commands);

private:
    // Which values the copy has. The default matches none.
    struct WeightsVersion {
        uint64_t generation = 0, writes = 0;
        Ref<Submission> by{}; // null after a load
        bool is_override = false;
    };

    static WeightsVersion version_of(const DataSource &source, uint32_t pair);

    std::array<WeightsVersion, 2> versions_{}; // by pair
};

// The source's present values, for work in `commands` to copy. It may drop the lock.
Ref<ParameterState> shared_values(const DataSource &source, uint32_t pair, const WeightsSpec &spec,
                                  CommandBuffer &commands);

// What a back end takes of a state that fits `spec`. The command buffer then keeps it alive.
mpsnn_weight_buffers buffers_of(const ParameterState &state, const WeightsSpec &spec,
                                CommandBuffer &commands);

} // namespace core
