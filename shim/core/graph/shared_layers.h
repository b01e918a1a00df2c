// The layers of one graph whose data sources are shared. See mpsnn_data_source_share().
#pragma once

#include "nodes/graph_ir.h"
#include "ops/shared_weights.h"

#include <map>

namespace core {

// New values for one pair of a layer's arrays.
struct LayerValues {
    uint32_t layer, pair;
    Ref<ParameterState> values;
};

class SharedLayers {
public:
    struct Imports {
        std::vector<LayerValues> list;
        std::vector<WeightsCopy> copies; // for each import, the version that its layer has afterwards
    };

    // Construct it just before the first load of the layers. `work` is the graph's pending work.
    SharedLayers(const GraphIR &ir, const PendingWork &work);

    bool has(size_t layer) const { return layer < copies_.size() && copies_[layer]; }
    WeightsCopy *copy_of(uint32_t layer) { return has(layer) ? &*copies_[layer] : nullptr; }
    bool are_all() const {
        return std::all_of(copies_.begin(), copies_.end(), [](const auto &copy) { return copy.has_value(); });
    }
    // How many of the graph's operations make this kind of update to the data source of `op`, including `op`.
    size_t updaters(const GraphIR::Op &op, uint32_t update_kind) const;

    // The values that have changed since the last encode. This function may drop the lock.
    Imports imports_for(CommandBuffer &commands) const;
    void did_import(const Imports &imports);
    void did_update(const GraphIR::Op &op, uint32_t pair, const Ref<ParameterState> &values,
                    const CommandBuffer &commands);
    void invalidate();

private:
    const GraphIR &ir_;
    const PendingWork &work_;
    std::vector<std::optional<WeightsCopy>> copies_;                     // by layer
    std::map<std::pair<const DataSource *, uint32_t>, size_t> updaters_; // only the counts above 1
};

} // namespace core
