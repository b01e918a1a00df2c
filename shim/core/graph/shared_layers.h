// The layers of one graph whose data sources are shared. See mpsnn_data_source_share().
#pragma once

#include "nodes/graph_ir.h"
#include "ops/shared_weights.h"

#include <map>

namespace core {

class SharedLayers {
public:
    struct Imports {
        std::vector<mpsnn_weight_import> list;
        std::vector<WeightsCopy> copies; // for each, what its layer's copy is afterwards
    };

    // Make it just before the layers are first loaded. `work` is the graph's.
    SharedLayers(const GraphIR &ir, const PendingWork &work);

    bool has(size_t layer) const { return copies_.count(static_cast<uint32_t>(layer)) != 0; }
    bool are_all() const { return copies_.size() == ir_.layer_count(); }
    // How many of the graph's operations have this update of the operation's data source, itself included.
    size_t updaters(const GraphIR::Op &op, uint32_t update_kind) const;

    // What has changed since the last encode. It may drop the lock.
    Imports imports_for(CommandBuffer &commands) const;
    void did_import(const Imports &imports);
    // An update has given the operation's layer these values. Returns whether they are its source's own.
    bool did_update(const GraphIR::Op &op, uint32_t pair, const Ref<ParameterState> &values,
                    const CommandBuffer &commands);
    void invalidate();

private:
    const GraphIR &ir_;
    const PendingWork &work_;
    std::map<uint32_t, WeightsCopy> copies_; // by layer
    std::map<std::pair<const DataSource *, uint32_t>, size_t> updaters_;
};

} // namespace core
