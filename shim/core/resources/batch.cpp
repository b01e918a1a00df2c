// Splitting a batch into its elements, and the ABI functions that create and read batches of images.
#include "resources/batch.h"

#include "resources/image_transfer.h"

namespace core {
namespace {

const char *class_of(const Resource &element) {
    return element.kind == MPSNN_KIND_IMAGE ? "MPSImageBatch" : "MPSCNNLossLabelsBatch";
}

template <class T>
Batch::Elements upcast(const std::vector<Ref<T>> &objects) {
    return {objects.begin(), objects.end()};
}

} // namespace

Batch::Batch(Ref<Resource> whole, size_t its_count)
    : DeviceObject(MPSNN_KIND_BATCH, class_of(*whole), whole->device), count(its_count),
      whole_(std::move(whole)) {}

Batch::Batch(Elements elements)
    : DeviceObject(MPSNN_KIND_BATCH, class_of(*elements[0]), elements[0]->device), count(elements.size()),
      elements_(std::move(elements)) {}

const Batch::Elements &Batch::elements() {
    if (!whole_)
        return elements_;
    if (whole_->kind == MPSNN_KIND_IMAGE)
        elements_ = upcast(Image::split(std::static_pointer_cast<Image>(whole_)));
    else
        elements_ =
            upcast(static_cast<Labels &>(*whole_).split(losses()->elements_as<Image>("a loss image")));
    whole_ = nullptr;
    return elements_;
}

const Ref<Batch> &Batch::losses() {
    if (!losses_ && whole_)
        losses_ = std::make_shared<Batch>(static_cast<Labels &>(*whole_).loss, count);
    if (!losses_) {
        Elements images;
        for (const Ref<Resource> &each : elements_)
            images.push_back(static_cast<Labels &>(*each).loss);
        losses_ = std::make_shared<Batch>(std::move(images));
    }
    return losses_;
}

Value Batch::get(mpsnn_property property) {
    const bool has_images = first().kind == MPSNN_KIND_IMAGE;
    if (property == MPSNN_PROPERTY_SHAPE && has_images) {
        const mpsnn_image_descriptor &d = static_cast<const Image &>(first()).descriptor;
        return Tuple{count,   whole_ ? 1 : d.number_of_images, d.size.height, d.size.width, d.size.channels,
                     d.format};
    }
    if (property == MPSNN_PROPERTY_LOSS_IMAGE && !has_images)
        return losses();
    return property == MPSNN_PROPERTY_ELEMENTS ? elements() : DeviceObject::get(property);
}

void Batch::read(std::byte *destination, uint32_t layout, const Condition::Deadline &deadline) {
    const Images images = whole_ ? Images{cast<Image>(whole_, "batch")} : elements_as<Image>("batch");
    const bool is_whole = whole_ != nullptr;
    std::vector<Ref<Storage>> storages;
    for (const Ref<Image> &image : images) {
        const ErrorContext error_context(image->class_name);
        image->require_cpu_access("it");
        storages.push_back(image->storage);
    }
    {
        const ErrorContext error_context(images[0]->class_name);
        Storage::wait_readable(storages, deadline);
    }
    require_alike(images);
    is_whole ? read_whole_batch(*images[0], layout, destination) : read_images(images, destination, layout);
}

mpsnn_image_descriptor checked_array(const mpsnn_array &array, const Device &device, const char *name) {
    const mpsnn_array_type &type = pointee(array.type, "type");
    const mpsnn_image_descriptor d = default_descriptor(type.shape);
    require(type.count > 0, "the batch is empty; it needs at least one image");
    require_range(type.count, 1, UINT32_MAX, "count");
    require_layout(type.layout);
    require_descriptor(d, device, type.count);
    const uint64_t total = type.count * bytes_of_one(d);
    require(array.bytes && array.length == total, name, " has ", array.bytes ? array.length : 0,
            " bytes; it must have ", total);
    return d;
}

Ref<Batch> create_image_batch(const Ref<Device> &device, const mpsnn_array &array) {
    const mpsnn_array_type type = *array.type;
    const mpsnn_image_descriptor d = default_descriptor(type.shape);
    if (backend().batch_create)
        return std::make_shared<Batch>(create_whole_batch(device, d, type.count, array.bytes, type.layout),
                                       type.count);
    return std::make_shared<Batch>(
        upcast(images_from_bytes(Owner(device), d, array.bytes, type.count, type.layout)));
}

std::vector<Ref<Resource>> find_resources(const mpsnn_handle *handles, size_t count, bool keeps_whole) {
    std::vector<Ref<Resource>> found;
    for (const Ref<Object> &object : find_all<Object>(handles, count, "resource")) {
        Batch *batch = object->kind == MPSNN_KIND_BATCH ? static_cast<Batch *>(object.get()) : nullptr;
        if (!batch)
            found.push_back(cast<Resource>(object, "resource"));
        else if (keeps_whole && batch->whole())
            found.push_back(batch->whole());
        else
            found.insert(found.end(), batch->elements().begin(), batch->elements().end());
    }
    return found;
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_image_batch_create(mpsnn_device device, const mpsnn_array_type *type, const void *bytes,
                                      size_t length, mpsnn_batch *batch) {
    return create("MPSImage", batch, [&] {
        const auto owner = find<Device>(device, "device");
        const mpsnn_array array{type, const_cast<void *>(bytes), length};
        checked_array(array, *owner, "the data");
        return create_image_batch(owner, array);
    });
}

mpsnn_status mpsnn_image_batch_read(mpsnn_batch handle, void *bytes, size_t length, double seconds) {
    return call("MPSImageBatch", [&] {
        const Condition::Deadline deadline(seconds);
        const auto batch = find<Batch>(handle, "batch");
        if (batch->first().kind != MPSNN_KIND_IMAGE)
            fail(MPSNN_ERROR_TYPE, "batch is an ", batch->class_name, "; it must be an MPSImageBatch");
        const mpsnn_image_descriptor &d = static_cast<const Image &>(batch->first()).descriptor;
        const uint64_t total = (batch->whole() ? 1 : batch->count) * d.number_of_images * bytes_of_one(d);
        require(bytes && length == total, "the destination has ", bytes ? length : 0, " bytes; it must have ",
                total);
        batch->read(static_cast<std::byte *>(bytes), MPSNN_DATA_LAYOUT_HEIGHT_X_WIDTH_X_FEATURE_CHANNELS,
                    deadline);
    });
}
