// Loading data sources, and the ABI functions that create and describe them.
#include "ops/data_source.h"

#include "ops/shared_weights.h"

namespace core {
namespace {

constexpr const char *convolution_source_class = "MPSCNNConvolutionDataSource",
                     *normalization_source_class = "MPSCNNNormalizationDataSource";

// Calls load, then `copy`, then purge, all without the lock.
template <class Values, class Callbacks, class Copy>
Ref<const LoadedWeights> load_with(const Callbacks &callbacks, const Copy &copy) {
    Values given{};
    run_callback("the data source's load", [&] { return callbacks.load(callbacks.context, &given); });
    const auto purge = [&] { return callbacks.purge ? callbacks.purge(callbacks.context) : 0; };
    Ref<const LoadedWeights> layer;
    try {
        layer = unlocked([&] { return copy(given); });
    } catch (...) {
        unlocked(purge);
        throw;
    }
    run_callback("the data source's purge", purge);
    return layer;
}

template <class Values, class Callbacks>
mpsnn_status create_source(const char *error_context, const Values *values, const Callbacks *given,
                           mpsnn_data_source *source) {
    return create(error_context, source, [&] {
        const auto callbacks = given ? *given : Callbacks{};
        require_zeros(callbacks.reserved);
        require(!values != !callbacks.load,
                values ? "both weights and a load callback are" : "neither weights nor a load callback is",
                " given; give exactly one");
        // Once the source exists, its destructor calls `release`, so nothing after that point may fail.
        reserve_handles(1);
        return std::make_shared<DataSource>(values ? std::make_shared<const LoadedWeights>(*values) : nullptr,
                                            callbacks);
    });
}

template <class Values>
mpsnn_status describe_source(const char *error_context, mpsnn_data_source handle, Values *values) {
    return call(error_context, [&] {
        const auto source = find<DataSource>(handle, "source");
        source->require_kind(std::is_same_v<Values, mpsnn_normalization>, "source");
        require(!source->has_load_callback() && !source->trainer, "source has a ",
                source->trainer ? "trainer" : "load callback",
                "; describe its mpsnn_data_source_snapshot() instead");
        source->load()->describe(pointee(values, "the description"));
    });
}

} // namespace

DataSource::DataSource(Ref<const LoadedWeights> stored, const mpsnn_data_source_callbacks &given)
    : Object(MPSNN_KIND_DATA_SOURCE, convolution_source_class), is_normalization(false), callbacks(given),
      stored_(std::move(stored)) {}

DataSource::DataSource(Ref<const LoadedWeights> stored, const mpsnn_normalization_callbacks &given)
    : Object(MPSNN_KIND_DATA_SOURCE, normalization_source_class), is_normalization(true),
      normalization_callbacks(given), stored_(std::move(stored)) {}

DataSource::~DataSource() {
    if (const auto release = is_normalization ? normalization_callbacks.release : callbacks.release)
        unlocked([&] { release(is_normalization ? normalization_callbacks.context : callbacks.context); });
}

Ref<const LoadedWeights> DataSource::current_stored() const {
    Ref<const LoadedWeights> values = stored_;
    if (!stored_ || !trainer)
        return values;
    const CommitPause pause; // so that both pairs come from one training step
    for (uint32_t pair = 0; pair < shared.size(); pair++)
        if (const Ref<ParameterState> state = shared[pair])
            values = download_pair(values, *state, pair);
    return values;
}

Ref<const LoadedWeights> DataSource::load(const std::function<void(mpsnn_weights &)> &adjust) const {
    const Ref<const LoadedWeights> stored = current_stored();
    if (stored && !adjust)
        return stored;
    if (is_normalization)
        return load_with<mpsnn_normalization>(normalization_callbacks, [](const mpsnn_normalization &given) {
            return std::make_shared<const LoadedWeights>(given);
        });
    const auto copy = [&](mpsnn_weights &given) {
        if (adjust)
            adjust(given);
        return std::make_shared<const LoadedWeights>(given);
    };
    if (!stored_)
        return load_with<mpsnn_weights>(callbacks, copy);
    mpsnn_weights given;
    stored->describe(given);
    return copy(given);
}

uint32_t DataSource::updates(uint32_t style) const {
    const auto bits = [](bool weights, bool statistics) {
        return (weights ? uint32_t{MPSNN_UPDATES_WEIGHTS} : 0) |
               (statistics ? uint32_t{MPSNN_UPDATES_STATISTICS} : 0);
    };
    const mpsnn_normalization_callbacks &n = normalization_callbacks;
    if (style == MPSNN_TRAINING_STYLE_UPDATE_DEVICE_CPU)
        return bits(callbacks.update_on_cpu || n.update_on_cpu[0], n.update_on_cpu[1]);
    return style == MPSNN_TRAINING_STYLE_UPDATE_DEVICE_GPU
               ? bits(callbacks.update || n.update[0] || trained_pairs & 1, n.update[1] || trained_pairs & 2)
               : 0;
}

uint32_t DataSource::style_for(uint32_t style) const {
    const bool falls_back = is_shared() && style == MPSNN_TRAINING_STYLE_UPDATE_DEVICE_CPU && !updates(style);
    return falls_back ? uint32_t{MPSNN_TRAINING_STYLE_UPDATE_DEVICE_GPU} : style;
}

void DataSource::require_kind(bool of_normalization, const char *name) const {
    if (of_normalization != is_normalization)
        fail(MPSNN_ERROR_TYPE, name, " is an ", class_name, "; it must be an ",
             of_normalization ? normalization_source_class : convolution_source_class);
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_data_source_create(const mpsnn_weights *weights,
                                      const mpsnn_data_source_callbacks *callbacks,
                                      mpsnn_data_source *source) {
    return create_source(convolution_source_class, weights, callbacks, source);
}

mpsnn_status mpsnn_normalization_source_create(const mpsnn_normalization *values,
                                               const mpsnn_normalization_callbacks *callbacks,
                                               mpsnn_data_source *source) {
    return create_source(normalization_source_class, values, callbacks, source);
}

mpsnn_status mpsnn_data_source_describe(mpsnn_data_source source, mpsnn_weights *weights) {
    return describe_source(convolution_source_class, source, weights);
}

mpsnn_status mpsnn_normalization_source_describe(mpsnn_data_source source, mpsnn_normalization *values) {
    return describe_source(normalization_source_class, source, values);
}

mpsnn_status mpsnn_data_source_snapshot(mpsnn_data_source handle, mpsnn_data_source *snapshot) {
    return create("mpsnn_data_source_snapshot", snapshot, [&] {
        const auto source = find<DataSource>(handle, "source");
        const ErrorContext error_context(source->class_name);
        const auto made = source->is_normalization
                              ? std::make_shared<DataSource>(source->load(), mpsnn_normalization_callbacks{})
                              : std::make_shared<DataSource>(source->load(), mpsnn_data_source_callbacks{});
        made->label = source->label;
        return made;
    });
}
