#include "graph/weight_updates.h"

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
                   size_t count, mpsnn_weight_buffers *result) noexcept {
    auto &self = *static_cast<Updates *>(context);
    const Locked lock;
    try {
        std::vector<MadeParts> parts;
        take_each(count, [&](size_t i) { parts.push_back(MadeParts(states[i])); });
        const Blueprint::Op &op = self.pass_.blueprint.ops[index];
        if (!self.failure_ && (op.updates & what))
            *result = self.shared_.updaters(op, what) > 1 ? self.gather(op, what, parts)
                                                          : self.update(op, what, parts, {});
    } catch (...) {
        self.failure_ = self.failure_ ? self.failure_ : std::current_exception();
    }
}

Updates::Lent Updates::lend(const Blueprint::Op &op, const std::vector<MadeParts> &parts,
                            const Replacements &replacements) const {
    const Blueprint::Op &forward = pass_.blueprint.ops[op.flat.forward];
    const LayerForm &form = *pass_.blueprint.form_of(op);
    const bool on_cpu = op.updates_on_cpu();
    Lent lent;
    for (const MadeParts &each : parts) {
        const Ref<Lease> lease = lent.leases.emplace_back(Lease::create(commands_.scope));
        Spans spans = each.spans(commands_.device, form, lease);
        for (size_t part = 0; lent.states.empty() && part < spans.size(); part++)
            if (const Ref<Buffer> &own =
                    replacements.spans[part].buffer) { // lent as the back end's parts are
                spans[part] = replacements.spans[part];
                spans[part].buffer = std::make_shared<Buffer>(
                    commands_.device, own->storage->native, own->length, MPSNN_STORAGE_MODE_PRIVATE, nullptr);
                spans[part].buffer->lease = lease;
            }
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
        lent.states.back()->sample_count =
            pass_.sample_count(shapes_.size((replacements.origin ? *replacements.origin : op).sources[1]));
    }
    return lent;
}

// The data source is called only when the last of its nodes comes. The others catch up at the next encode.
mpsnn_weight_buffers Updates::gather(const Blueprint::Op &op, uint32_t what,
                                     const std::vector<MadeParts> &parts) {
    const Owner owner(pass_.commands);
    Gathered &so_far = gathered_[{op.settings.weights.get(), what}];
    if (!so_far.lease)
        so_far.lease = owner.new_lease();
    const bool is_last = ++so_far.nodes == shared_.updaters(op, what);
    const auto spans_of = [&](const MadeParts &each) {
        return each.spans(commands_.device, *pass_.blueprint.form_of(op), so_far.lease);
    };
    mpsnn_weight_buffers result{};
    if (what == MPSNN_UPDATES_STATISTICS) {
        const Spans own = spans_of(parts[0]);
        Spans kept;
        for (size_t part : {MPSNN_PART_MEAN, MPSNN_PART_VARIANCE})
            kept[part] = copy_of(commands_, own[part], owner, so_far.lease);
        so_far.statistics.emplace(pass_.blueprint.ops[op.flat.forward].settings.serial,
                                  Replacements{kept, &op});
        if (is_last)
            for (const auto &[serial, statistics] : so_far.statistics)
                result = update(op, what, parts, statistics);
    } else {
        // The last node's other states reach the data source as they are, and it adds them up.
        std::vector<Spans> terms{so_far.gradients};
        for (size_t i = 0; i < (is_last ? 1 : parts.size()); i++)
            terms.push_back(spans_of(parts[i]));
        for (size_t part : {MPSNN_PART_WEIGHT_GRADIENT, MPSNN_PART_BIAS_GRADIENT}) {
            std::vector<Span> spans;
            for (const Spans &term : terms)
                if (term[part].buffer)
                    spans.push_back(term[part]);
            so_far.gradients[part] = sum_of(commands_, spans, owner, so_far.lease);
        }
        if (is_last)
            result = update(op, what, parts, {so_far.gradients, nullptr});
    }
    if (is_last)
        so_far = {};
    return result;
}

mpsnn_weight_buffers Updates::update(const Blueprint::Op &op, uint32_t what,
                                     const std::vector<MadeParts> &parts, const Replacements &replacements) {
    const Subject subject(op.title.c_str());
    Interlude interlude(commands_);
    const Lent lent = lend(op, parts, replacements);
    interlude.lent = lent.leases;
    if (op.updates_on_cpu()) {
        jobs_.push_back(CpuUpdates::ask_data_source(op, what, lent.states, lent.weights));
        return {};
    }
    // Any encode keeps something alive, and it may come before an exception.
    const size_t kept = commands_.submission->kept.size();
    const auto note_work = [&] { has_encoded_ |= commands_.submission->kept.size() != kept; };
    Ref<LayerState> result;
    try {
        result = lent.weights ? ask_convolution(op, lent) : ask_normalization(op, pair_of(what), lent);
    } catch (...) {
        note_work();
        throw;
    }
    note_work();
    if (!result)
        return {};
    returned_.push_back(result);
    if (!shared_.did_update(op, pair_of(what), result, commands_) && on_cpu_)
        jobs_.push_back(CpuUpdates::follow(commands_, op.flat.layer, what, *result));
    return buffers_of(*result, *pass_.blueprint.form_of(op), commands_);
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
