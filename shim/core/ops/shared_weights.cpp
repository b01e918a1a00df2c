// Versions of shared weights, and mpsnn_data_source_share().
#include "ops/shared_weights.h"

#include <cstring>

namespace core {
namespace {

constexpr const char *shared_state = "the state that its data source shares";

// Takes a visitor, so that checking unchanged weights allocates nothing.
template <class Visit>
void for_each_storage(const Ref<ParameterState> &state, const Visit &visit) {
    if (state)
        for (const Span *span : {&state->weights, &state->biases})
            if (span->buffer)
                visit(*span->buffer->storage);
}

Span upload(const Ref<Device> &device, const std::vector<float> &values) {
    if (values.empty())
        return {};
    const uint64_t length = values.size() * sizeof(float);
    const auto buffer = Buffer::create(device, length, MPSNN_RESOURCE_STORAGE_MODE_MANAGED);
    std::memcpy(buffer->contents, values.data(), length);
    buffer->did_modify(0, length);
    return {buffer, 0, values.size()};
}

} // namespace

bool has_open_writer(const Ref<ParameterState> &state, const Submission *submission) {
    bool found = false;
    for_each_storage(state,
                     [&](Storage &storage) { found |= storage.writers().has_uncommitted(submission); });
    return found;
}

Ref<ParameterState> upload_pair(const Ref<Device> &device, const LoadedWeights &loaded, uint32_t pair) {
    const bool is_trainable = pair == MPSNN_GAMMA_AND_BETA;
    return std::make_shared<ParameterState>(
        "MPSState", upload(device, is_trainable ? loaded.weights : loaded.means),
        upload(device, is_trainable ? loaded.biases : loaded.variances), nullptr);
}

Ref<const LoadedWeights> download_pair(const Ref<const LoadedWeights> &loaded, const ParameterState &state,
                                       uint32_t pair) {
    for (const Ref<Resource> &part : state.parts)
        part->require_cpu_access(shared_state);
    Storage::wait_readable(state.storages(), Condition::Deadline(-1));
    const bool is_trainable = pair == MPSNN_GAMMA_AND_BETA;
    Ref<LoadedWeights> changed;
    const auto take = [&](std::vector<float> LoadedWeights::*array, const Span &span) {
        const std::vector<float> &old = *loaded.*array;
        const size_t length = old.size() * sizeof(float);
        if (length == 0)
            return;
        require(span.count >= old.size(), shared_state, " has ", span.count, " values; it must have ",
                old.size());
        const void *bytes = static_cast<const std::byte *>(span.buffer->bytes()) + span.offset;
        if (std::memcmp(old.data(), bytes, length) == 0)
            return;
        if (!changed)
            changed = std::make_shared<LoadedWeights>(*loaded);
        std::memcpy((*changed.*array).data(), bytes, length);
    };
    take(is_trainable ? &LoadedWeights::weights : &LoadedWeights::means, state.weights);
    take(is_trainable ? &LoadedWeights::biases : &LoadedWeights::variances, state.biases);
    if (!changed)
        return loaded;
    changed->halves.clear();
    return changed;
}

void share_stored_values(DataSource &source, const Ref<Device> &device) {
    const Ref<const LoadedWeights> loaded = source.load();
    require(!loaded->spec.is_binary && !loaded->spec.transformed_by, "source has ",
            loaded->spec.is_binary ? "binary weights" : loaded->spec.transformed_by,
            "; it must have plain floating-point weights to be trained");
    std::array<Ref<ParameterState>, 2> states;
    for (uint32_t pair = 0; pair < (source.is_normalization ? 2 : 1); pair++) {
        const Ref<ParameterState> plain = upload_pair(device, *loaded, pair);
        if (source.is_normalization)
            states[pair] = std::make_shared<NormalizationState>(pair, plain->weights, plain->biases, nullptr);
        else
            states[pair] = std::make_shared<WeightsState>(plain->weights, plain->biases, nullptr);
    }
    source.shared = states;
    source.generation++;
}

const Ref<ParameterState> &trained_values(const DataSource &source, uint32_t pair, const Device &device) {
    require_state(source.shared[pair] != nullptr,
                  "the data source shares no state with the values to train; ",
                  "call mpsnn_data_source_share() with one");
    source.shared[pair]->require_device(device, shared_state);
    return source.shared[pair];
}

Ref<ParameterState> load_onto(const Ref<Device> &device, const DataSource &source, uint32_t pair,
                              const WeightsSpec &spec) {
    const auto loaded = source.load();
    WeightsSpec given = loaded->spec;
    given.normalization.epsilon = spec.normalization.epsilon; // a kernel has its own epsilon
    require(given == spec, "its data source now gives ", given.describe(), "; it must keep ",
            spec.describe());
    return upload_pair(device, *loaded, pair);
}

WeightsCopy::WeightsVersion WeightsCopy::version_of(const DataSource &source, uint32_t pair) {
    WeightsVersion version{source.generation};
    for_each_storage(source.shared[pair], [&](Storage &storage) { version.writes += storage.version(); });
    return version;
}

void WeightsCopy::will_load(const DataSource &source) {
    for (uint32_t pair = 0; pair < versions_.size(); pair++)
        versions_[pair] =
            has_open_writer(source.shared[pair], nullptr) ? WeightsVersion{} : version_of(source, pair);
}

bool WeightsCopy::differs(const DataSource &source, uint32_t pair) const {
    const WeightsVersion now = version_of(source, pair);
    return source.is_shared() &&
           (versions_[pair].generation != now.generation || versions_[pair].writes != now.writes);
}

bool WeightsCopy::is_stale(const DataSource &source, uint32_t pair, const CommandBuffer &commands) const {
    if (!source.is_shared())
        return false;
    if (differs(source, pair))
        return true;
    const WeightsVersion &version = versions_[pair];
    if (!version.copied_by || version.copied_by == commands.submission)
        return false;
    const Submission::Stage stage = version.copied_by->stage();
    return stage == Submission::Stage::Open
               ? !version.is_override
               : stage == Submission::Stage::Discarded || version.copied_by->has_failed();
}

void WeightsCopy::did_copy(const DataSource &source, uint32_t pair, const CommandBuffer &commands,
                           const PendingWork &users) {
    // Two open command buffers may be committed in either order, so the copy's version would be unknown.
    const Submission *encoding = commands.submission.get();
    versions_[pair] = {};
    if (!has_open_writer(source.shared[pair], encoding) && !users.has_uncommitted(encoding))
        (versions_[pair] = version_of(source, pair)).copied_by = commands.submission;
}

void WeightsCopy::did_override(const DataSource &source, uint32_t pair, const CommandBuffer &commands) {
    WeightsVersion &version = versions_[pair] = version_of(source, pair);
    version.copied_by = commands.submission;
    version.is_override = true;
}

void require_shared_fit(const ParameterState &state, uint32_t pair, const WeightsSpec &spec) {
    // mpsnn_data_source_share() has checked the class.
    if (spec.is_normalization())
        static_cast<const NormalizationState &>(state).require_fit(pair, spec.outputs(), shared_state);
    else
        static_cast<const WeightsState &>(state).require_counts(spec.weights(), spec.bias_count(),
                                                                shared_state);
}

Ref<ParameterState> shared_values(const DataSource &source, uint32_t pair, const WeightsSpec &spec,
                                  CommandBuffer &commands) {
    require(!spec.is_binary,
            "its data source is shared and has UINT32 weights; binary weights cannot be shared");
    Ref<ParameterState> state = source.shared[pair];
    if (!state || state->device != commands.device)
        return load_onto(commands.device, source, pair, spec);
    require_shared_fit(*state, pair, spec);
    for_each_storage(
        state, [&](Storage &storage) { storage.writers().wait_for_other_queues(*commands.submission); });
    return state;
}

mpsnn_weight_buffers buffers_of(const ParameterState &state, const WeightsSpec &spec,
                                CommandBuffer &commands) {
    for (const Span *span : {&state.weights, &state.biases})
        if (span->buffer)
            commands.keep(span->buffer->storage->native);
    return {state.weights.native(), spec.has_biases ? state.biases.native() : nullptr, state.weights.offset,
            state.biases.offset};
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_data_source_share(mpsnn_data_source handle, mpsnn_state values, mpsnn_state statistics) {
    return call("mpsnn_data_source_share", [&] {
        const auto source = find<DataSource>(handle, "source");
        std::array<Ref<ParameterState>, 2> states;
        if (source->is_normalization)
            states = {find_optional<NormalizationState>(values, "values"),
                      find_optional<NormalizationState>(statistics, "statistics")};
        else
            states[0] = find_optional<WeightsState>(values, "values");
        require(source->is_normalization || !find_optional<NormalizationState>(statistics, "statistics"),
                "statistics is given; only the source of a batch normalization has them");
        for (const auto &state : states)
            if (state)
                for (const auto &part : state->parts)
                    require(!state->read_count && !part->read_count,
                            "a state is a temporary; shared values must be permanent");
        source->shared = states;
        source->generation++;
    });
}
