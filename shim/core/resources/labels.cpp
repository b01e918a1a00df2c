// MPSCNNLossLabels: the targets of a loss, their weights, and the image that receives the loss.
#include "formats.h"
#include "resources/batch.h"
#include "resources/image_transfer.h"
#include "resources/texture.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace core {
namespace {

constexpr mpsnn_size scalar{1, 1, 1};

void require_data(const mpsnn_loss_data &data, size_t images, const char *name) {
    require_image_size(data.size, 1, "size");
    require_layout(data.layout);
    const uint64_t wanted =
        saturating_product({images, data.size.width, data.size.height, data.size.channels});
    require(data.values && data.value_count == wanted, name, " has ", data.values ? data.value_count : 0,
            " float32 values; size ", data.size, " needs ", wanted);
}

mpsnn_labels_source checked_sizes(const mpsnn_size *loss_size, const mpsnn_size &labels,
                                  const mpsnn_size *weights) {
    const mpsnn_size loss = loss_size ? *loss_size : scalar;
    require_image_size(loss, 1, "loss_image_size");
    require(loss.width <= labels.width && loss.height <= labels.height && loss.channels <= labels.channels,
            "loss_image_size is ", loss, "; it must not exceed the labels' ", labels);
    if (weights)
        require(*weights == labels, "the weights are ", *weights, "; they must have the labels' size, ",
                labels);
    return {labels, loss, nullptr, nullptr, nullptr, nullptr, nullptr};
}

// Computes Labels::min_normalized_channels.
uint64_t min_normalized_channels(const mpsnn_labels_source &source) {
    const size_t channels = source.size.channels, count = element_count(source.size);
    size_t used = 0;
    for (size_t first = 0; first < count; first += channels) {
        const float *labels = source.labels + first,
                    *weights = source.weights ? source.weights + first : nullptr;
        if (weights && !std::equal(weights + 1, weights + channels, weights))
            return UINT64_MAX;
        if (weights && weights[0] == 0)
            continue;
        if (!(std::fabs(std::accumulate(labels, labels + channels, 0.0) - 1) <= 1e-6))
            return UINT64_MAX;
        for (size_t i = used; i < channels; i++)
            used = labels[i] != 0 ? i + 1 : used;
    }
    return used;
}

Ref<Labels> create_labels(const Ref<Device> &device, const mpsnn_labels_source &source, Ref<Image> labels,
                          Ref<Image> weights, Ref<Image> loss = nullptr) {
    mpsnn_labels_objects made{};
    const auto create = [&, owner = device->for_mps()] {
        return backend().labels_create(owner, &source, &made);
    };
    check(source.labels ? unlocked(create) : create()); // only copying values takes long
    const auto natives =
        adopt_all(std::array{made.state, made.loss_image, made.labels_image, made.weights_image});
    const auto image = [&](const Native &native) { return Image::made_by_backend(Owner(device), native); };
    if (source.labels)
        (labels = image(natives[2]))->storage->written_by_cpu();
    if (source.weights)
        (weights = image(natives[3]))->storage->written_by_cpu();
    auto state = std::make_shared<Labels>(natives[0], loss ? loss : image(natives[1]), labels, weights);
    if (source.labels && backend().labels_substitute)
        state->min_normalized_channels = min_normalized_channels(source);
    return state;
}

// For a back end that has whole batches. `weights` may be null.
Ref<Labels> join_images(const Ref<Image> &loss, const Ref<Image> &labels, const Ref<Image> &weights) {
    mpsnn_labels_source source = checked_sizes(&loss->descriptor.size, labels->descriptor.size, nullptr);
    source.labels_image = labels->native.get();
    source.weights_image = weights ? weights->native.get() : nullptr;
    source.loss_image = loss->native.get();
    return create_labels(loss->device, source, labels, weights, loss);
}

// No header says whether a loss counts a read of its labels, so they hold a plain image over a temporary's
// texture.
Ref<Image> image_for_labels(const Ref<Image> &image, const Device &device, const char *name) {
    const mpsnn_image_descriptor &d = image->descriptor;
    image->require_device(device, name);
    require(d.number_of_images == 1, name, " has number_of_images ", d.number_of_images,
            "; it must be one image");
    return image->read_count ? image->texture()->new_image(d.size.channels, name) : image;
}

// Returns one image's values in HWC order.
const float *dense_values(const mpsnn_loss_data &data, size_t image, std::vector<float> &staging) {
    const HostLayout host_layout(data.size, sizeof(float), data.layout);
    const size_t each = host_layout.dense_bytes() / sizeof(float);
    if (host_layout.is_dense())
        return data.values + image * each;
    staging.resize(each);
    host_layout.pack(data.values + image * each, staging.data());
    return staging.data();
}

// Returns null if the count is 0.
Ref<Batch> create_batch(mpsnn_device handle, const mpsnn_size *loss_size, const mpsnn_loss_data *labels,
                        const mpsnn_loss_data *weights, size_t count) {
    const auto device = find<Device>(handle, "device");
    require_data(pointee(labels, "labels"), count, "labels");
    if (weights)
        require_data(*weights, count, "weights");
    mpsnn_labels_source source = checked_sizes(loss_size, labels->size, weights ? &weights->size : nullptr);
    if (count == 0)
        return nullptr;
    if (backend().batch_create) {
        const auto whole = [&](const mpsnn_size &size, const mpsnn_loss_data *data) {
            return create_whole_batch(device, default_descriptor({size, MPSNN_FORMAT_FLOAT32}), count,
                                      data ? data->values : nullptr, data ? data->layout : 0);
        };
        return std::make_shared<Batch>(join_images(whole(source.loss_size, nullptr),
                                                   whole(source.size, labels),
                                                   weights ? whole(source.size, weights) : nullptr),
                                       count);
    }
    Batch::Elements states;
    std::vector<float> staging[2];
    for (size_t i = 0; i < count; i++) {
        source.labels = dense_values(*labels, i, staging[0]);
        source.weights = weights ? dense_values(*weights, i, staging[1]) : nullptr;
        states.push_back(create_labels(device, source, nullptr, nullptr));
    }
    return std::make_shared<Batch>(std::move(states));
}

} // namespace

Labels::Labels(Native object, Ref<Image> its_loss, Ref<Image> its_labels, Ref<Image> its_weights)
    : State("MPSCNNLossLabels", its_loss->device), native(std::move(object)), loss(std::move(its_loss)),
      labels(std::move(its_labels)), weights(std::move(its_weights)) {
    parts = {loss, labels};
    if (weights)
        parts.push_back(weights);
}

std::vector<Ref<Labels>> Labels::split(const Images &losses) const {
    const Images targets = Image::split(labels), factors = weights ? Image::split(weights) : Images();
    std::vector<Ref<Labels>> states;
    for (size_t i = 0; i < losses.size(); i++)
        states.push_back(join_images(losses[i], targets[i], weights ? factors[i] : nullptr));
    return states;
}

Value Labels::get(mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_LOSS_IMAGE: return loss;
    // The caller can now change the image.
    case MPSNN_PROPERTY_LABELS_IMAGE:
    case MPSNN_PROPERTY_WEIGHTS_IMAGE:
        min_normalized_channels = UINT64_MAX;
        return property == MPSNN_PROPERTY_LABELS_IMAGE ? labels : weights;
    default: return State::get(property);
    }
}

void Labels::require_fit(CommandBuffer &commands, const mpsnn_size &prediction) const {
    labels->require_readable(commands, "the labels' image");
    if (weights)
        weights->require_readable(commands, "the labels' weights image");
    const auto covers = [&](const mpsnn_size &size) {
        return size.width == prediction.width && size.height == prediction.height &&
               size.channels >= prediction.channels;
    };
    const mpsnn_size &given = labels->descriptor.size;
    require(covers(given) && mpsnn_slices(given.channels) == mpsnn_slices(prediction.channels),
            "the labels are ", given, " (width x height x channels); they must be the source's ", prediction,
            ", or have its channels padded up to the next multiple of 4");
    const mpsnn_size &size = loss->descriptor.size;
    require(covers(size) || size == scalar, "the labels' loss_image_size is ", size,
            "; it must be 1x1x1 or the source's ", prediction);
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_check_loss_data(const mpsnn_loss_data *data) {
    return call("MPSCNNLossDataDescriptor", [&] { require_data(pointee(data, "data"), 1, "data"); });
}

mpsnn_status mpsnn_labels_create(mpsnn_device handle, const mpsnn_size *loss_size,
                                 const mpsnn_loss_data *labels, const mpsnn_loss_data *weights,
                                 mpsnn_state *states, size_t count) {
    return call("MPSCNNLossLabels", [&] {
        require_array(states, count, "states");
        if (const Ref<Batch> batch = create_batch(handle, loss_size, labels, weights, count))
            publish_all(batch->elements(), states);
    });
}

mpsnn_status mpsnn_labels_batch_create(mpsnn_device device, const mpsnn_size *loss_size,
                                       const mpsnn_loss_data *labels, const mpsnn_loss_data *weights,
                                       size_t count, mpsnn_batch *batch) {
    return create("MPSCNNLossLabels", batch, [&] {
        require_range(count, 1, UINT32_MAX, "count");
        return create_batch(device, loss_size, labels, weights, count);
    });
}

mpsnn_status mpsnn_labels_wrap(mpsnn_device handle, const mpsnn_size *loss_size, mpsnn_image labels_handle,
                               mpsnn_image weights_handle, mpsnn_state *state) {
    return create("MPSCNNLossLabels", state, [&] {
        const auto device = find<Device>(handle, "device");
        const auto given_labels = find<Image>(labels_handle, "labels_image");
        const auto given_weights = find_optional<Image>(weights_handle, "weights_image");
        const auto labels = image_for_labels(given_labels, *device, "labels_image");
        const auto weights =
            given_weights ? image_for_labels(given_weights, *device, "weights_image") : nullptr;
        mpsnn_labels_source source =
            checked_sizes(loss_size, labels->descriptor.size, weights ? &weights->descriptor.size : nullptr);
        // A back end with substitutes reads a temporary itself, as any kernel's source is read.
        const bool takes_temporaries = backend().labels_substitute;
        source.labels_image = (takes_temporaries ? given_labels : labels)->native.get();
        source.weights_image =
            weights ? (takes_temporaries ? given_weights : weights)->native.get() : nullptr;
        const auto made = create_labels(device, source, labels, weights);
        if (takes_temporaries && labels != given_labels)
            made->temporary_labels = given_labels->native;
        if (takes_temporaries && weights != given_weights)
            made->temporary_weights = given_weights->native;
        return made;
    });
}
