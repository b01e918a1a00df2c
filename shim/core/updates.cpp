#include "updates.h"

#include <algorithm>
#include <thread>

namespace core {
namespace {

constexpr const char *returned = "the state that update returned";

// Lets a callback encode into a command buffer that the back end is in the middle of.
class Interlude {
public:
    explicit Interlude(Commands &commands) : commands_(commands) { commands_.is_busy = false; }

    ~Interlude() {
        // Whatever the callback did with the counts, the lent states end here.
        for (const Ref<Lease> &lease : lent)
            lease->add(INT64_MIN);
        // The callback may have handed the buffer to a thread that is still at it.
        while (commands_.is_busy)
            unlocked([] { std::this_thread::yield(); });
        commands_.is_busy = true;
    }

    std::vector<Ref<Lease>> lent;

private:
    Commands &commands_;
};

} // namespace

bool Updates::Lent::covers(const Span &span) const {
    return span.buffer && std::find(leases.begin(), leases.end(), span.buffer->lease) != leases.end();
}

void Updates::hook(void *context, uint32_t index, uint32_t what, const mpsnn_state_parts *states,
                   size_t count, mpsnn_layer_buffers *result) noexcept {
    auto &self = *static_cast<Updates *>(context);
    const Locked lock;
    try {
        std::vector<MadeParts> parts;
        take_each(count, [&](size_t i) { parts.push_back(MadeParts(states[i])); });
        const Blueprint::Op &op = self.pass_.blueprint.ops[index];
        if (!self.failure_ && (op.updates & what))
            *result = self.update(op, what, parts);
    } catch (...) {
        self.failure_ = self.failure_ ? self.failure_ : std::current_exception();
    }
}

Updates::Lent Updates::lend(const Blueprint::Op &op, const std::vector<MadeParts> &parts) const {
    const Blueprint::Op &forward = pass_.blueprint.ops[op.flat.forward];
    const LayerForm &form = *pass_.blueprint.form_of(op);
    const bool on_cpu = op.updates_on_cpu();
    Lent lent;
    for (const MadeParts &each : parts) {
        const Ref<Lease> lease = lent.leases.emplace_back(Lease::create(commands_.scope));
        Spans spans = each.spans(commands_.device, form, lease);
        for (Span &span : spans)
            span = on_cpu ? CpuUpdates::copy_for_cpu(commands_, span) : span;
        if (!form.is_normalization()) {
            const Ref<Lease> own =
                on_cpu ? nullptr : lent.leases.emplace_back(Lease::create(commands_.scope));
            lent.weights =
                std::make_shared<WeightsState>(spans[MPSNN_PART_WEIGHTS], spans[MPSNN_PART_BIASES], own);
            for (const auto &buffer : lent.weights->parts)
                buffer->lease = own;
        }
        lent.states.push_back(std::make_shared<GradientState>(
            forward.settings, pass_.kernels.of(op.flat.forward, shapes_), shapes_.size(op.sources[1]),
            std::move(spans), on_cpu ? nullptr : lease));
    }
    return lent;
}

mpsnn_layer_buffers Updates::update(const Blueprint::Op &op, uint32_t what,
                                    const std::vector<MadeParts> &parts) {
    const Subject subject(op.title.c_str());
    Interlude interlude(commands_);
    const Lent lent = lend(op, parts);
    interlude.lent = lent.leases;
    if (op.updates_on_cpu()) {
        jobs_.push_back(CpuUpdates::ask_data_source(op, what, lent.states, lent.weights));
        return {};
    }
    const Ref<LayerState> result =
        lent.weights ? ask_convolution(op, lent) : ask_normalization(op, pair_of(what), lent);
    if (!result)
        return {};
    for (const auto &storage : result->storages())
        commands_.keep(storage->native);
    returned_.push_back(result);
    if (on_cpu_)
        jobs_.push_back(CpuUpdates::follow(commands_, op.flat.layer, what, *result));
    return {result->weights.native(),
            pass_.blueprint.form_of(op)->has_biases ? result->biases.native() : nullptr,
            result->weights.offset, result->biases.offset};
}

Ref<LayerState> Updates::ask_convolution(const Blueprint::Op &op, const Lent &lent) const {
    const Loan commands(pass_.given_commands), gradient(lent.states[0]), source(lent.weights);
    const mpsnn_data_source_callbacks &callbacks = op.settings.weights->callbacks;
    mpsnn_state handle = 0;
    run_callback("the data source's update",
                 [&] { return callbacks.update(callbacks.context, commands, gradient, source, &handle); });
    // On the engine these are the weights in use and on Metal a copy, so writing them alone would differ.
    for (const auto &storage : lent.weights->storages())
        require(!storage->has_contents() || handle == source,
                "update wrote into source_state and did not return it; ",
                "return it, or write into a state of your own");
    if (!handle)
        return nullptr;
    const LayerForm &form = *pass_.blueprint.form_of(op);
    const auto result = find<WeightsState>(handle, returned);
    result->require_usable(commands_, returned);
    result->require_counts(form.weights(), form.bias_count(), returned);
    require(result == lent.weights || (!lent.covers(result->weights) && !lent.covers(result->biases)),
            returned,
            " uses a buffer of a state that it was lent; it must have its own, or be source_state itself");
    return result;
}

Ref<LayerState> Updates::ask_normalization(const Blueprint::Op &op, uint32_t pair, const Lent &lent) const {
    const Loan commands(pass_.given_commands);
    const Loans states(lent.states);
    const mpsnn_normalization_callbacks &callbacks = op.settings.weights->normalization_callbacks;
    mpsnn_state handle = 0;
    run_callback("the data source's update", [&] {
        return callbacks.update[pair](callbacks.context, commands, states.data(), lent.states.size(),
                                      &handle);
    });
    for (const auto &state : lent.states)
        for (size_t part = 0; part < MPSNN_PART_WEIGHT_GRADIENT; part++)
            require(!state->spans[part].buffer || !state->spans[part].buffer->storage->has_contents(),
                    "update wrote into the gamma, beta, mean or variance of the state that it was lent; "
                    "write into a state of your own");
    const auto result = find_optional<NormalizationState>(handle, returned);
    if (!result)
        return nullptr;
    result->require_usable(commands_, returned);
    result->require_fit(pair, pass_.blueprint.form_of(op)->outputs(), returned);
    if (!lent.covers(result->weights) && !lent.covers(result->biases))
        return result;
    // Handing back the batch's own statistics is the usual way to keep them, but they end with this call.
    const Owner owner(pass_.commands);
    const Ref<Lease> lease = owner.new_lease();
    return std::make_shared<NormalizationState>(pair, copy_of(commands_, result->weights, owner, lease),
                                                copy_of(commands_, result->biases, owner, lease), lease);
}

void Updates::finish() {
    for (const auto &state : returned_)
        count_reads({state.get()});
    if (on_cpu_)
        on_cpu_->schedule(commands_, std::move(jobs_));
}

void Updates::report_failure() const {
    if (failure_)
        std::rethrow_exception(failure_);
}

} // namespace core
