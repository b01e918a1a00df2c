// Chooses between an import and a reload for each layer whose values have changed.
#include "graph/import_router.h"

#include "graph/graph.h"
#include "resources/span_ops.h"
#include "runtime/trial.h"

#include <algorithm>
#include <utility>

namespace core {
namespace {

// For each layer, whether one update reaches all the nodes that use it.
std::vector<bool> find_updated(const GraphIR &ir) {
    std::vector<bool> is_updated(ir.layer_count());
    for (const GraphIR::Op &op : ir.ops)
        if (op.flat.updates && !op.has_sibling_gradients &&
            op.flat.layer == ir.ops[op.flat.forward].flat.layer)
            is_updated[op.flat.layer] = true;
    return is_updated;
}

// For each layer, whether a state or a callback can hand out its kernel, through which it can be reloaded.
std::vector<bool> find_handed_out(const GraphIR &ir) {
    std::vector<bool> is_handed_out(ir.layer_count());
    for (const GraphIR::Op &op : ir.ops) {
        const mpsnn_op &flat = op.flat;
        if (!flat.updates && !flat.exports_state && !flat.has_custom_padding &&
            !ir.images[flat.result].has_allocator && !(flat.result == ir.results[0] && ir.results_needed[0]))
            continue;
        for (const mpsnn_op *each = &flat; each && each->layer != MPSNN_NO_INDEX;
             each = each->forward == MPSNN_NO_INDEX ? nullptr : &ir.ops[each->forward].flat)
            is_handed_out[each->layer] = true;
    }
    return is_handed_out;
}

bool reads_stored_statistics(const GraphIR::Op &op) {
    return op.settings.is_batch_norm() &&
           op.flat.parameters.flags == MPSNN_BATCH_NORMALIZATION_FLAGS_CALCULATE_STATISTICS_NEVER;
}

bool can_download(const Ref<ParameterState> &state) {
    return !has_open_writer(state, nullptr) && state->weights.buffer->contents &&
           (!state->biases.buffer || state->biases.buffer->contents);
}

void copy_into(CommandBuffer &commands, const Span &from, const Span &to) {
    if (!to.buffer)
        return;
    commands.keep(from.buffer->storage->native);
    to.buffer->storage->written_by(commands);
    copy_region(commands, view_of(from.rows()), view_of(to.rows()), 1, to.count);
}

} // namespace

bool ImportRouter::Slot::is_due(const CommandBuffer &commands) const {
    return values && is_pending && imported_by != commands.submission;
}

void ImportRouter::set_loaded(const GraphIR::LayerWeights &loaded) {
    if (!is_needed())
        return;
    const GraphIR &ir = graph_.ir_;
    for (const GraphIR::Op &op : ir.ops)
        if (op.flat.updates && reads_stored_statistics(op))
            require_check(*graph_.device, "stored_statistics_gradient",
                          "a batch normalization that is trained with CALCULATE_STATISTICS_NEVER");
    const std::vector<bool> is_updated = find_updated(ir), is_handed_out = find_handed_out(ir);
    loaded_ = loaded;
    is_observed_.resize(loaded.size());
    for (uint32_t layer = 0; layer < loaded.size(); layer++) {
        const bool has_statistics = reads_stored_statistics(ir.owner_of(layer));
        slots_[{layer, MPSNN_GAMMA_AND_BETA}] = {layer, MPSNN_GAMMA_AND_BETA, is_updated[layer]};
        if (has_statistics)
            slots_[{layer, MPSNN_MEAN_AND_VARIANCE}] = {layer, MPSNN_MEAN_AND_VARIANCE, false};
        may_reload_ |=
            (has_statistics || !is_updated[layer]) && (is_handed_out[layer] || graph_.shared_.has(layer));
    }
}

ImportRouter::Slot *ImportRouter::slot_of(const LayerValues &values) {
    const auto found = slots_.find({values.layer, values.pair});
    return found == slots_.end() ? nullptr : &found->second;
}

// A mirror starts with the slot's earlier values, so that it is right even if `commands` is discarded.
void ImportRouter::hold(CommandBuffer &commands, Slot &slot, const Ref<ParameterState> &values,
                        bool may_change) {
    const bool is_shared = values == graph_.ir_.owner_of(slot.layer).settings.weights->shared[slot.pair];
    if (is_shared || !may_change) {
        slot.values = values;
        slot.holder = is_shared ? Holder::DataSource : Holder::Snapshot;
        return;
    }
    if (!slot.values || slot.holder != Holder::Mirror) {
        if (slot.values && slot.holder == Holder::Snapshot)
            download(slot);
        slot.values = upload_pair(graph_.device, *loaded_[slot.layer], slot.pair);
        slot.holder = Holder::Mirror;
    }
    commands.require_open();
    copy_into(commands, values->weights, slot.values->weights);
    copy_into(commands, values->biases, slot.values->biases);
}

void ImportRouter::download(Slot &slot) {
    const ErrorContext error_context(graph_.ir_.owner_of(slot.layer).title.c_str());
    const Ref<const LoadedWeights> before = loaded_[slot.layer];
    loaded_[slot.layer] = download_pair(before, *Ref<ParameterState>(slot.values), slot.pair);
    slot.matches_loaded = slot.matches_loaded && loaded_[slot.layer] == before;
}

void ImportRouter::download_due(const CommandBuffer &commands) {
    std::optional<CommitPause> pause; // so that all the layers come from one training step
    for (auto &[key, slot] : slots_) {
        if (slot.is_updated || !slot.is_due(commands) || !can_download(slot.values))
            continue;
        if (!pause)
            pause.emplace();
        download(slot);
        slot.values = nullptr;
    }
}

void ImportRouter::reload_if_needed(const CommandBuffer &commands) {
    std::vector<bool> is_observed = is_observed_;
    bool is_outdated = false;
    for (const auto &[key, slot] : slots_) {
        is_outdated |= !slot.values && !slot.matches_loaded;
        if (!slot.is_updated && slot.is_due(commands))
            is_observed[slot.layer] = true;
    }
    const bool needs_kernels = is_observed != is_observed_;
    if (!is_outdated && !needs_kernels)
        return;
    for (auto &[key, slot] : slots_) {
        slot.is_pending = true;
        slot.imported_by = nullptr;
    }
    // Work that is encoded but not committed must keep the old values, so it keeps the old graph.
    if (needs_kernels || graph_.work_.has_uncommitted()) {
        is_observed_.swap(is_observed);
        try {
            graph_.build(loaded_);
        } catch (...) {
            is_observed_.swap(is_observed);
            throw;
        }
    } else {
        graph_.work_.wait(Condition::Deadline(-1));
        graph_.reload_backend(loaded_);
    }
    for (auto &[key, slot] : slots_)
        slot.matches_loaded = true;
}

std::vector<LayerValues> ImportRouter::route(CommandBuffer &commands, std::vector<LayerValues> imports) {
    if (!is_needed())
        return imports;
    const auto is_unread = [&](const LayerValues &each) { return !slot_of(each); };
    imports.erase(std::remove_if(imports.begin(), imports.end(), is_unread), imports.end());
    if (!may_reload_)
        return imports;
    for (auto &[key, slot] : slots_)
        if (slot.imported_by && slot.imported_by->stage() >= Submission::Stage::Committed) {
            slot.is_pending = slot.imported_by->has_failed();
            slot.imported_by = nullptr;
        }
    for (const LayerValues &each : std::exchange(imports, {})) {
        Slot &slot = *slot_of(each);
        hold(commands, slot, each.values, has_open_writer(each.values, nullptr));
        slot.is_pending = true;
        slot.imported_by = nullptr;
    }
    download_due(commands);
    reload_if_needed(commands);
    for (auto &[key, slot] : slots_)
        if ((slot.is_in_encode = slot.is_due(commands))) {
            for (const auto &storage : slot.values->storages())
                storage->writers().wait_for_other_queues(*commands.submission);
            imports.push_back({slot.layer, slot.pair, slot.values});
        }
    return imports;
}

void ImportRouter::did_import(const CommandBuffer &commands) {
    for (auto &[key, slot] : slots_)
        if (slot.is_in_encode) {
            slot.matches_loaded = false;
            // Another open command buffer may change the values after this one has imported them.
            slot.imported_by =
                has_open_writer(slot.values, commands.submission.get()) ? nullptr : commands.submission;
        }
}

void ImportRouter::did_fail() {
    for (auto &[key, slot] : slots_)
        if (slot.is_in_encode)
            slot.imported_by = nullptr;
}

void ImportRouter::did_update(CommandBuffer &commands, uint32_t layer, uint32_t pair,
                              const Ref<ParameterState> &values) {
    Slot *const slot = may_reload_ ? slot_of({layer, pair, nullptr}) : nullptr;
    if (!slot)
        return;
    hold(commands, *slot, values, true);
    slot->matches_loaded = false;
    if (slot->is_updated)
        return;
    slot->is_pending = true;
    slot->imported_by = nullptr;
}

// Unless only the graph has the values, a stand-alone kernel exports them, and so rounds them as the graph
// would.
mpsnn_status ImportRouter::export_state(CommandBuffer &commands, uint32_t layer, Ref<ParameterState> due,
                                        mpsnn_state_parts &parts) {
    const Ref<ParameterState> values = due ? due : slots_.at({layer, MPSNN_GAMMA_AND_BETA}).values;
    void *const native = commands.native.get();
    if (!values && !may_reload_)
        if (const mpsnn_status status = backend().graph_export(graph_.native.get(), native, layer, &parts);
            status != MPSNN_ERROR_STATE)
            return status;
    mpsnn_op op = graph_.ir_.owner_of(layer).for_backend();
    op.attributes.is_standalone = true;
    const mpsnn_layer_weights weights = loaded_[layer]->for_backend();
    const Native kernel = make_native(backend().kernel_create, graph_.device->for_mps(), &op, &weights);
    commands.keep(kernel);
    if (values) {
        const mpsnn_weight_buffers buffers = buffers_of(*values, graph_.ir_.specs[layer], commands);
        check(backend().kernel_import(kernel.get(), native, MPSNN_UPDATES_WEIGHTS, &buffers));
    }
    return backend().kernel_export(kernel.get(), native, &parts);
}

} // namespace core
