// Keeps a graph's or a kernel's copy of the weights up to date with a shared data source. See
// mpsnn_data_source_share().
#pragma once

#include "ops/data_source.h"
#include "resources/state.h"

namespace core {

// Tracks which version of a shared source's values one layer holds. An unshared source is never stale.
// `pair` picks the weights and biases (or gamma and beta), or else a normalization's mean and variance.
class WeightsCopy {
public:
    // Call it just before the load that fills the copy.
    void will_load(const DataSource &source);
    void invalidate() { versions_ = {}; }
    // Whether the source has changed since the copy was last loaded or encoded.
    bool differs(const DataSource &source, uint32_t pair) const;
    // Whether work in `commands` might find values in the copy that differ from the source's.
    bool is_stale(const DataSource &source, uint32_t pair, const CommandBuffer &commands) const;
    // Work in `commands` copies the source's values. `users` is the pending work of the graph or the kernel.
    void did_copy(const DataSource &source, uint32_t pair, const CommandBuffer &commands,
                  const PendingWork &users);
    // Work in `commands` copies other values that the user chose. Those stay until the source changes.
    void did_override(const DataSource &source, uint32_t pair, const CommandBuffer &commands);

private:
    // A default-constructed version matches no shared source.
    struct WeightsVersion {
        uint64_t generation = 0, writes = 0;
        Ref<Submission> copied_by{}; // null after a load
        bool is_override = false;
    };

    static WeightsVersion version_of(const DataSource &source, uint32_t pair);

    std::array<WeightsVersion, 2> versions_{}; // one for each pair
};

// Whether an open command buffer other than `submission` writes the values.
bool has_open_writer(const Ref<ParameterState> &state, const Submission *submission);
// Copies one pair of the values into new buffers.
Ref<ParameterState> upload_pair(const Ref<Device> &device, const LoadedWeights &loaded, uint32_t pair);
// Waits for the state, and returns `loaded` with that pair's values. If they are the same, it is `loaded`
// itself.
Ref<const LoadedWeights> download_pair(const Ref<const LoadedWeights> &loaded, const ParameterState &state,
                                       uint32_t pair);
// Gives a source that has no load callback shared states with its values.
void share_stored_values(DataSource &source, const Ref<Device> &device);
// The shared state that a trainer on this device updates. Fails if there is none.
const Ref<ParameterState> &trained_values(const DataSource &source, uint32_t pair, const Device &device);
// Loads one pair of the source into new buffers. This function drops the lock.
Ref<ParameterState> load_onto(const Ref<Device> &device, const DataSource &source, uint32_t pair,
                              const WeightsSpec &spec);
void require_shared_fit(const ParameterState &state, uint32_t pair, const WeightsSpec &spec);
// The source's current values, for work in `commands` to copy. This function may drop the lock.
Ref<ParameterState> shared_values(const DataSource &source, uint32_t pair, const WeightsSpec &spec,
                                  CommandBuffer &commands);

// The back end's buffers of a state that fits `spec`. The command buffer keeps them alive.
mpsnn_weight_buffers buffers_of(const ParameterState &state, const WeightsSpec &spec,
                                CommandBuffer &commands);

} // namespace core
