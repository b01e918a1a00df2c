// Wraps the back end's gradients in states, calls each data source's update, and checks the returned state.
#include "graph/weight_updates.h"

#include <algorithm>

namespace core {
namespace {

constexpr const char *returned = "the state that update returned";

} // namespace

WeightUpdates::BorrowedStates::~BorrowedStates() {
    for (const Ref<ReadCount> &read_count : read_counts)
        read_count->add(INT64_MIN);
}

bool WeightUpdates::BorrowedStates::covers(const Span &span) const {
    return span.buffer &&
           std::find(read_counts.begin(), read_counts.end(), span.buffer->read_count) != read_counts.end();
}

void WeightUpdates::hook(void *context, uint32_t index, uint32_t update_kind, const mpsnn_state_parts *states,
                         size_t count, mpsnn_weight_buffers *result) noexcept {
    auto &self = *static_cast<WeightUpdates *>(context);
    const Locked lock;
    try {
        take_each(count, [&](size_t i) { self.parts_.push_back(BackendParts(states[i])); });
        const GraphIR::Op &op = self.ctx_.ir.ops[index];
        if (!self.failure_ && (op.updates & update_kind))
            *result = self.shared_.updaters(op, update_kind) > 1 ? self.accumulate(op, update_kind)
                                                                 : self.update(op, update_kind, nullptr);
    } catch (...) {
        self.failure_ = self.failure_ ? self.failure_ : std::current_exception();
    }
    self.terms_.clear();
    self.parts_.clear();
}

uint64_t WeightUpdates::sample_count(const GraphIR::Op &op, const Replacements *replacements) const {
    return ctx_.sample_count(
        shapes_.size((replacements && replacements->origin ? *replacements->origin : op).sources[1]));
}

WeightUpdates::BorrowedStates WeightUpdates::borrow_states(const GraphIR::Op &op,
                                                           const Replacements *replacements) const {
    const GraphIR::Op &forward = ctx_.ir.ops[op.flat.forward];
    const WeightsSpec &spec = *ctx_.ir.spec_of(op);
    const bool on_cpu = op.updates_on_cpu();
    BorrowedStates borrowed;
    borrowed.read_counts.reserve(2);
    for (const BackendParts &each : parts_) {
        const Ref<ReadCount> read_count =
            borrowed.read_counts.emplace_back(ReadCount::create(commands_.scope));
        Spans spans = each.spans(commands_.device, spec, read_count);
        for (size_t part = 0; replacements && borrowed.states.empty() && part < spans.size(); part++)
            // The replacement gets a new wrapper, so that it expires with the back end's parts.
            if (const Ref<Buffer> &own = replacements->spans[part].buffer) {
                spans[part] = replacements->spans[part];
                spans[part].buffer =
                    std::make_shared<Buffer>(commands_.device, own->storage->native, own->length, read_count);
            }
        for (size_t part = 0; on_cpu && part < spans.size(); part++)
            spans[part] = CpuUpdates::copy_for_cpu(commands_, spans[part]);
        if (!spec.is_normalization()) {
            const Ref<ReadCount> own =
                on_cpu ? nullptr : borrowed.read_counts.emplace_back(ReadCount::create(commands_.scope));
            borrowed.weights =
                std::make_shared<WeightsState>(spans[MPSNN_PART_WEIGHTS], spans[MPSNN_PART_BIASES], own);
            for (const auto &buffer : borrowed.weights->parts)
                buffer->read_count = own;
        }
        borrowed.states.push_back(std::make_shared<GradientState>(
            forward.settings, ctx_.kernels.of(op.flat.forward, shapes_), shapes_.size(op.sources[1]),
            std::move(spans), on_cpu ? nullptr : read_count));
        borrowed.states.back()->sample_count = sample_count(op, replacements);
    }
    return borrowed;
}

// Only the last node that shares a data source calls it. The others import the result at the next encode.
mpsnn_weight_buffers WeightUpdates::accumulate(const GraphIR::Op &op, uint32_t update_kind) {
    const Owner owner(ctx_.commands);
    Accumulated &so_far = accumulated_[{op.settings.weights.get(), update_kind}];
    if (!so_far.read_count)
        so_far.read_count = owner.new_read_count();
    const bool is_last = ++so_far.nodes == shared_.updaters(op, update_kind);
    const auto spans_of = [&](const BackendParts &each) {
        return each.spans(commands_.device, *ctx_.ir.spec_of(op), so_far.read_count);
    };
    mpsnn_weight_buffers result{};
    if (update_kind == MPSNN_UPDATES_STATISTICS) {
        const Spans own = spans_of(parts_[0]);
        Spans kept;
        for (size_t part : {MPSNN_PART_MEAN, MPSNN_PART_VARIANCE})
            kept[part] = copy_span(commands_, own[part], owner, so_far.read_count);
        so_far.statistics.emplace(ctx_.ir.ops[op.flat.forward].settings.serial, Replacements{kept, &op});
        if (is_last)
            for (const auto &[serial, statistics] : so_far.statistics)
                result = update(op, update_kind, &statistics);
    } else {
        // An instance or group normalization has a state for each image. The last node passes on all but its
        // first state unchanged, and the data source sums them.
        std::vector<Spans> terms{so_far.gradients};
        for (size_t i = 0; i < (is_last ? 1 : parts_.size()); i++)
            terms.push_back(spans_of(parts_[i]));
        for (size_t part : {MPSNN_PART_WEIGHT_GRADIENT, MPSNN_PART_BIAS_GRADIENT}) {
            std::vector<Span> spans;
            for (const Spans &term : terms)
                if (term[part].buffer)
                    spans.push_back(term[part]);
            so_far.gradients[part] = sum_spans(commands_, spans, owner, so_far.read_count);
        }
        if (const Replacements sums{so_far.gradients, nullptr}; is_last)
            result = update(op, update_kind, &sums);
    }
    if (is_last)
        so_far = {};
    return result;
}

Ref<ParameterState> WeightUpdates::call_trainer(const GraphIR::Op &op, uint32_t pair,
                                                const Replacements *replacements) {
    const DataSource &source = *op.settings.weights;
    const WeightsSpec &spec = *ctx_.ir.spec_of(op);
    const Ref<Trainer> trainer = source.trainer;
    trainer->require_device(*commands_.device, "the optimizer of its data source");
    Ref<ParameterState> values = trained_values(source, pair, *commands_.device);
    require_shared_fit(*values, pair, spec);
    commands_.require_open();
    commands_.require_no_encoder();
    constexpr const char *name = "the gradient state";
    const size_t first = pair == MPSNN_MEAN_AND_VARIANCE ? MPSNN_PART_MEAN : MPSNN_PART_WEIGHT_GRADIENT;
    terms_.resize(parts_.size());
    for (size_t state = 0; state < parts_.size(); state++)
        for (size_t i = 0; i < 2; i++)
            terms_[state][i] = replacements && state == 0 && replacements->spans[first + i].buffer
                                   ? Operand::of(replacements->spans[first + i], name)
                                   : Operand{name, nullptr, parts_[state].rows(first + i, spec, commands_)};
    require_state(terms_[0][0] && (terms_[0][1] || !spec.is_normalization()), "the device gave no ",
                  pair == MPSNN_MEAN_AND_VARIANCE ? "batch statistics" : "gradients", " for its update");
    trainer->update(commands_, pair, terms_.data(), terms_.size(), *values, sample_count(op, replacements));
    return values;
}

Ref<ParameterState> WeightUpdates::call_data_source(const GraphIR::Op &op, uint32_t update_kind,
                                                    const Replacements *replacements) {
    const BorrowedStates borrowed = borrow_states(op, replacements);
    if (op.updates_on_cpu()) {
        jobs_.push_back(CpuUpdates::data_source_update(op, update_kind, borrowed.states, borrowed.weights));
        return nullptr;
    }
    Ref<ParameterState> result = borrowed.weights
                                     ? call_convolution_update(op, borrowed)
                                     : call_normalization_update(op, pair_of(update_kind), borrowed);
    if (result && result->read_count)
        returned_.push_back(result);
    return result;
}

mpsnn_weight_buffers WeightUpdates::update(const GraphIR::Op &op, uint32_t update_kind,
                                           const Replacements *replacements) {
    const ErrorContext error_context(op.title.c_str());
    const uint32_t pair = pair_of(update_kind), forward = ctx_.ir.ops[op.flat.forward].flat.layer;
    const bool on_cpu = op.updates_on_cpu(),
               has_trainer = !on_cpu && op.settings.weights->trained_pairs >> pair & 1;
    // Every encode adds to `kept`, which shows whether the update encoded work, even if it then failed.
    const size_t kept = commands_.submission->kept.size();
    const auto note_work = [&] { has_encoded_ |= !on_cpu && commands_.submission->kept.size() != kept; };
    Ref<ParameterState> result;
    try {
        result = has_trainer ? call_trainer(op, pair, replacements)
                             : call_data_source(op, update_kind, replacements);
    } catch (...) {
        note_work();
        throw;
    }
    note_work();
    if (!result)
        return {};
    shared_.did_update(op, pair, result, commands_);
    router_.did_update(commands_, op.flat.layer, pair, result);
    if (forward != op.flat.layer)
        router_.did_update(commands_, forward, pair, result);
    return buffers_of(*result, *ctx_.ir.spec_of(op), commands_);
}

Ref<ParameterState> WeightUpdates::call_convolution_update(const GraphIR::Op &op,
                                                           const BorrowedStates &borrowed) const {
    const BorrowedHandle commands(ctx_.given_commands), gradient(borrowed.states[0]),
        source(borrowed.weights);
    const mpsnn_data_source_callbacks &callbacks = op.settings.weights->callbacks;
    mpsnn_state handle = 0;
    if (callbacks.update) // or else a trainer has stopped updating the source
        run_callback("the data source's update", [&] {
            return callbacks.update(callbacks.context, commands, gradient, source, &handle);
        });
    const auto result = find_optional<WeightsState>(handle, returned);
    // source_state holds the live weights on the engine and a copy on Metal. Writing it without returning it
    // would therefore give different results on the two.
    for (const auto part : {&WeightsState::weights, &WeightsState::biases})
        if (const Ref<Buffer> &buffer = (*borrowed.weights.*part).buffer)
            require(!buffer->storage->has_contents() || (result && (*result.*part).buffer == buffer),
                    "update wrote into source_state and did not return it; ",
                    "return it, or write into a state of your own");
    if (!result || result == borrowed.weights)
        return result;
    const WeightsSpec &spec = *ctx_.ir.spec_of(op);
    require_own_parts(*result, borrowed);
    result->require_counts(spec.weights(), spec.bias_count(), returned);
    return borrowed.covers(result->weights) || borrowed.covers(result->biases) ? copy_of(*result) : result;
}

// A borrowed buffer stays valid until the callback's caller returns, even if its read count has reached 0.
void WeightUpdates::require_own_parts(const ParameterState &state, const BorrowedStates &borrowed) const {
    if (!borrowed.covers(state.weights) && !borrowed.covers(state.biases))
        return state.require_usable(commands_, returned);
    for (const Span *span : {&state.weights, &state.biases})
        if (span->buffer && !borrowed.covers(*span))
            span->buffer->require_usable(commands_, returned);
}

Ref<ParameterState> WeightUpdates::copy_of(const ParameterState &state) const {
    const Owner owner(ctx_.commands);
    const Ref<ReadCount> read_count = owner.new_read_count();
    return std::make_shared<ParameterState>(
        state.class_name, copy_span(commands_, state.weights, owner, read_count),
        copy_span(commands_, state.biases, owner, read_count), read_count);
}

Ref<ParameterState> WeightUpdates::call_normalization_update(const GraphIR::Op &op, uint32_t pair,
                                                             const BorrowedStates &borrowed) const {
    const BorrowedHandle commands(ctx_.given_commands);
    const BorrowedHandles states(borrowed.states);
    const mpsnn_normalization_callbacks &callbacks = op.settings.weights->normalization_callbacks;
    mpsnn_state handle = 0;
    if (callbacks.update[pair])
        run_callback("the data source's update", [&] {
            return callbacks.update[pair](callbacks.context, commands, states.data(), borrowed.states.size(),
                                          &handle);
        });
    for (const auto &state : borrowed.states)
        for (size_t part = 0; part < MPSNN_PART_WEIGHT_GRADIENT; part++)
            require(!state->spans[part].buffer || !state->spans[part].buffer->storage->has_contents(),
                    "update wrote into the gamma, beta, mean or variance of the state that it was given; "
                    "write into a state of your own");
    const auto result = find_optional<NormalizationState>(handle, returned);
    if (!result)
        return nullptr;
    require_own_parts(*result, borrowed);
    result->require_fit(pair, ctx_.ir.spec_of(op)->outputs(), returned);
    // A callback may return the batch's own statistics. Those buffers expire now, so they are copied.
    return borrowed.covers(result->weights) || borrowed.covers(result->biases) ? copy_of(*result) : result;
}

void WeightUpdates::finish() {
    for (const auto &state : returned_)
        count_reads({state.get()});
    if (cpu_updates_)
        cpu_updates_->schedule(commands_, std::move(jobs_));
}

void WeightUpdates::report_failure() const {
    if (failure_)
        std::rethrow_exception(failure_);
}

} // namespace core
