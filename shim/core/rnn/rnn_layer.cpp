// Creating recurrent layers, their properties, and the checks on a stack of layers.
#include "rnn/rnn_layer.h"

#include <algorithm>

namespace core {
namespace {

uint64_t layers_made = 0;

// Layers that feed one another: the whole stack, or the layers of one direction.
struct Chain {
    uint64_t width = 0; // 0 if it has no layer
    std::string mismatch;
};

Chain chain_of(const std::vector<LoadedCell> &cells, std::optional<uint32_t> direction) {
    Chain chain;
    for (size_t i = 0; i < cells.size() && chain.mismatch.empty(); i++) {
        const mpsnn_rnn_descriptor &d = cells[i].settings;
        if (direction && d.direction != *direction)
            continue;
        const uint64_t incoming = chain.width ? chain.width : cells[0].settings.input_channels;
        if (d.input_channels != incoming)
            chain.mismatch = text(ArgumentName("rnn_descriptors", i), " has ", d.input_channels,
                                  " input_feature_channels; it must have the ", incoming, " that reach it",
                                  direction ? " in its own direction" : " in a chain of all the layers");
        chain.width = d.output_channels;
    }
    return chain;
}

// A stack must be valid for at least one of the two encodes, unidirectional or bidirectional.
void require_stack(const std::vector<LoadedCell> &cells) {
    const Chain whole = chain_of(cells, {}), forward = chain_of(cells, MPSNN_RNN_SEQUENCE_DIRECTION_FORWARD),
                backward = chain_of(cells, MPSNN_RNN_SEQUENCE_DIRECTION_BACKWARD);
    if (whole.mismatch.empty())
        return;
    require(forward.width && backward.width, whole.mismatch);
    for (const Chain *chain : {&forward, &backward})
        require(chain->mismatch.empty(), chain->mismatch);
}

std::vector<mpsnn_rnn_cell> flatten(const std::vector<LoadedCell> &cells) {
    std::vector<mpsnn_rnn_cell> flat;
    for (const LoadedCell &cell : cells)
        flat.push_back(cell.for_backend());
    return flat;
}

} // namespace

Ref<Matrix> BackendMatrix::matrix(const Ref<Device> &device, const Ref<ReadCount> &read_count) const {
    if (!made.view.buffer)
        return nullptr;
    auto holder =
        std::make_shared<Buffer>(device, buffer, made.length, read_count, made.storage_mode, made.contents);
    return std::make_shared<Matrix>(MPSNN_KIND_MATRIX, std::move(holder), made.view.offset, made.view.shape,
                                    nullptr);
}

RecurrentLayer::RecurrentLayer(const Ref<Device> &owner, std::vector<LoadedCell> its_cells,
                               std::vector<Ref<Matrix>> *weights)
    : Kernel(weights ? training : inference, owner), id(++layers_made), is_training(weights),
      cells(std::move(its_cells)) {
    require_stack(cells);
    const std::vector<mpsnn_rnn_cell> flat = flatten(cells);
    mpsnn_backend_matrix made[MPSNN_RNN_MOST_WEIGHTS];
    std::vector<BackendMatrix> owned;
    owned.reserve(std::size(made));
    size_t count = 0;
    void *object = nullptr;
    const mpsnn_status status = backend().rnn_create(owner->for_mps(), flat.data(), flat.size(),
                                                     weights ? made : nullptr, &count, &object);
    take_each(count + 1, [&](size_t i) {
        if (i < count)
            owned.push_back(BackendMatrix(made[i]));
        else if (status == MPSNN_OK)
            native = adopt(object);
    });
    check(status);
    for (const BackendMatrix &each : owned)
        layout.push_back(weights->emplace_back(each.matrix(owner))->descriptor);
}

// Apple's layer cannot reload its weights, so new weights need a new layer.
void RecurrentLayer::refresh_weights() {
    if (is_training || std::none_of(cells.begin(), cells.end(), std::mem_fn(&LoadedCell::is_stale)))
        return;
    std::vector<LoadedCell> fresh = cells;
    for (LoadedCell &cell : fresh)
        cell.refresh(inference);
    size_t count = 0;
    native = make_native(backend().rnn_create, device->for_mps(), flatten(fresh).data(), fresh.size(),
                         nullptr, &count);
    cells = std::move(fresh);
}

bool *RecurrentLayer::flag(mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_STORE_ALL_INTERMEDIATE_STATES: return &stores_all_states;
    case MPSNN_PROPERTY_RECURRENT_OUTPUT_IS_TEMPORARY: return &outputs_are_temporary;
    case MPSNN_PROPERTY_TRAINING_STATE_IS_TEMPORARY:
        return is_training ? &training_states_are_temporary : nullptr;
    case MPSNN_PROPERTY_ACCUMULATE_WEIGHT_GRADIENTS: return is_training ? &accumulates : nullptr;
    default: return nullptr;
    }
}

Value RecurrentLayer::get(mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_INPUT_FEATURE_CHANNELS: return cells.front().settings.input_channels;
    case MPSNN_PROPERTY_OUTPUT_FEATURE_CHANNELS: return cells.back().settings.output_channels;
    case MPSNN_PROPERTY_NUMBER_OF_LAYERS: return is_training ? Value() : cells.size();
    case MPSNN_PROPERTY_BIDIRECTIONAL_COMBINE_MODE: return is_training ? Value() : combine_mode;
    default: return flag(property) ? *flag(property) : Kernel::get(property);
    }
}

bool RecurrentLayer::set(mpsnn_property property, const Value &value) {
    if (property == MPSNN_PROPERTY_BIDIRECTIONAL_COMBINE_MODE) {
        require_range(value.uint(), 0, MPSNN_RNN_BIDIRECTIONAL_COMBINE_MODE_CONCATENATE,
                      "bidirectional_combine_mode");
        combine_mode = static_cast<uint32_t>(value.uint());
    } else if (flag(property))
        *flag(property) = value.uint() != 0;
    else
        return Kernel::set(property, value);
    return true;
}

void RecurrentLayer::require_training() const {
    if (!is_training)
        fail(MPSNN_ERROR_TYPE, "layer keeps its weights to itself; it must be an ", training);
}

uint64_t RecurrentLayer::output_channels(std::optional<uint32_t> direction) const {
    const Chain chain = chain_of(cells, direction);
    require(chain.width || !chain.mismatch.empty(), "no descriptor has the layer_sequence_direction ",
            direction == MPSNN_RNN_SEQUENCE_DIRECTION_FORWARD ? "FORWARD" : "BACKWARD",
            "; a bidirectional encode needs a layer of each");
    require(chain.mismatch.empty(), chain.mismatch);
    return chain.width;
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_rnn_inference_create(mpsnn_device device, const mpsnn_rnn_descriptor *descriptors,
                                        size_t count, mpsnn_kernel *layer) {
    return create(RecurrentLayer::inference, layer, [&] {
        const auto owner = find<Device>(device, "device");
        require_array(descriptors, count, "rnn_descriptors");
        require(count > 0, "rnn_descriptors has 0 entries; it must have at least one");
        std::vector<LoadedCell> cells;
        for (size_t i = 0; i < count; i++)
            cells.emplace_back(descriptors[i],
                               text(RecurrentLayer::inference,
                                    count > 1 ? text(", ", ArgumentName("rnn_descriptors", i)) : ""));
        return std::make_shared<RecurrentLayer>(owner, std::move(cells), nullptr);
    });
}

mpsnn_status mpsnn_rnn_training_create(mpsnn_device device, const mpsnn_rnn_descriptor *descriptor,
                                       mpsnn_matrix *weights, size_t capacity, size_t *count,
                                       mpsnn_kernel *out) {
    return create(RecurrentLayer::training, out, [&] {
        const auto owner = find<Device>(device, "device");
        require_array(weights, capacity, "weights");
        require_range(capacity, MPSNN_RNN_MOST_WEIGHTS, UINT32_MAX, "capacity");
        pointee(count, "count");
        std::vector<LoadedCell> cells{{pointee(descriptor, "rnn_descriptor"), RecurrentLayer::training}};
        std::vector<Ref<Matrix>> weight_list;
        auto layer = std::make_shared<RecurrentLayer>(owner, std::move(cells), &weight_list);
        reserve_handles(weight_list.size() + 1);
        publish_all(weight_list, weights);
        *count = weight_list.size();
        return layer;
    });
}

mpsnn_status mpsnn_rnn_describe(mpsnn_kernel handle, uint64_t index, mpsnn_rnn_descriptor *descriptor) {
    return call_layer(handle, [&](const RecurrentLayer &layer) {
        require_range(index, 0, layer.cells.size() - 1, "index");
        pointee(descriptor, "descriptor");
        *descriptor = layer.cells[index].describe();
    });
}
