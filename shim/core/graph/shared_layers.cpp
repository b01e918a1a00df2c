// Works out which shared weights a graph must import at each encode.
#include "graph/shared_layers.h"

namespace core {

SharedLayers::SharedLayers(const GraphIR &ir, const PendingWork &work)
    : ir_(ir), work_(work), copies_(ir.layer_count()) {
    for (uint32_t layer = 0; layer < ir.layer_count(); layer++)
        if (const DataSource &source = *ir.owner_of(layer).settings.weights; source.is_shared())
            copies_[layer].emplace().will_load(source);
    for (const GraphIR::Op &op : ir.ops)
        for (uint32_t update_kind : {MPSNN_UPDATES_WEIGHTS, MPSNN_UPDATES_STATISTICS})
            if ((op.updates & update_kind) && has(op.flat.layer))
                updaters_[{op.settings.weights.get(), update_kind}]++;
    for (auto each = updaters_.begin(); each != updaters_.end();)
        each = each->second > 1 ? std::next(each) : updaters_.erase(each);
}

size_t SharedLayers::updaters(const GraphIR::Op &op, uint32_t update_kind) const {
    const auto found = updaters_.find({op.settings.weights.get(), update_kind});
    return found == updaters_.end() ? 1 : found->second;
}

SharedLayers::Imports SharedLayers::imports_for(CommandBuffer &commands) const {
    Imports imports;
    for (uint32_t layer = 0; layer < copies_.size(); layer++) {
        if (!copies_[layer])
            continue;
        const WeightsCopy &copy = *copies_[layer];
        const GraphIR::Op &op = ir_.owner_of(layer);
        const DataSource &source = *op.settings.weights;
        const WeightsSpec &spec = ir_.specs[layer];
        const size_t before = imports.list.size();
        for (uint32_t pair = 0; pair < pair_count(op.settings); pair++) {
            if (!copy.is_stale(source, pair, commands))
                continue;
            const ErrorContext error_context(op.title.c_str());
            // The version is taken first, so that a change during the load still counts as a change.
            WeightsCopy after = imports.list.size() > before ? imports.copies.back() : copy;
            after.did_copy(source, pair, commands, work_);
            imports.copies.push_back(after);
            imports.list.push_back({layer, pair, shared_values(source, pair, spec, commands)});
        }
    }
    return imports;
}

void SharedLayers::did_import(const Imports &imports) {
    for (size_t i = 0; i < imports.list.size(); i++)
        copies_.at(imports.list[i].layer) = imports.copies[i];
}

void SharedLayers::did_update(const GraphIR::Op &op, uint32_t pair, const Ref<ParameterState> &values,
                              const CommandBuffer &commands) {
    const DataSource &source = *op.settings.weights;
    if (WeightsCopy *copy = copy_of(op.flat.layer); copy && values == source.shared[pair])
        copy->did_copy(source, pair, commands, work_);
}

void SharedLayers::invalidate() {
    for (auto &copy : copies_)
        if (copy)
            copy->invalidate();
}

} // namespace core
