// Brings new weights into a graph on a back end without graph_import(), which is Metal.
#pragma once

#include "graph/shared_layers.h"

namespace core {

class Graph;

// Apple's graph has no method that loads one layer on the GPU. New values take the first route that applies:
//
//   1. A layer that the graph updates imports them. The back end returns them from the layer's update.
//   2. If committed work wrote them, they are downloaded, and the graph is reloaded or made again.
//   3. Otherwise the graph is made again with `takes_imports`, and the back end finds the layer's kernels.
//
// Apple's clients take the first two routes. The last two reset every layer, so the router keeps track of
// where each layer's current values are, and imports them again.
class ImportRouter {
public:
    explicit ImportRouter(Graph &graph) : graph_(graph) {}
    static bool is_needed() { return !backend().graph_import; }

    // Call it when the back end's graph has been given these values for all its layers.
    void set_loaded(const GraphIR::LayerWeights &loaded);
    bool takes_imports(size_t layer) const { return layer < is_observed_.size() && is_observed_[layer]; }

    // Reloads the graph if it must, and returns what the encode has to import. It may drop the lock.
    std::vector<LayerValues> route(CommandBuffer &commands, std::vector<LayerValues> imports);
    // Work in `commands` does the imports that route() returned.
    void did_import(const CommandBuffer &commands);
    void did_fail();
    // An update returned these values. This function may drop the lock.
    void did_update(CommandBuffer &commands, uint32_t layer, uint32_t pair,
                    const Ref<ParameterState> &values);
    // Exports a convolution's weights. `due` has values that the layer has yet to import, or is null.
    mpsnn_status export_state(CommandBuffer &commands, uint32_t layer, Ref<ParameterState> due,
                              mpsnn_state_parts &parts);

private:
    enum class Holder { DataSource, Snapshot, Mirror }; // a mirror is a copy that each update overwrites

    // One pair of a layer's arrays.
    struct Slot {
        uint32_t layer, pair;
        bool is_updated;              // route 1 applies
        Ref<ParameterState> values{}; // the current values, or null if `loaded_` has them
        Holder holder = Holder::Snapshot;
        bool matches_loaded = true; // the back end's graph is sure to have the values of `loaded_`
        bool is_pending = false;    // no committed work is known to have imported `values`
        bool is_in_encode = false;
        Ref<Submission> imported_by{};

        bool is_due(const CommandBuffer &commands) const;
    };

    Slot *slot_of(const LayerValues &values);
    void hold(CommandBuffer &commands, Slot &slot, const Ref<ParameterState> &values, bool may_change);
    void download(Slot &slot);
    void download_due(const CommandBuffer &commands);
    void reload_if_needed(const CommandBuffer &commands);

    Graph &graph_;
    GraphIR::LayerWeights loaded_;
    std::map<std::pair<uint32_t, uint32_t>, Slot> slots_; // lacks stored statistics that nothing reads
    std::vector<bool> is_observed_;                       // by layer; route 3 has been taken
    bool may_reload_ = false; // if false, only route 1 is ever taken, and nothing is tracked
};

} // namespace core
