// Copies between images and the caller's memory: read_bytes(), write_bytes(), and reads of a whole batch.
#include "resources/image_transfer.h"

#include "formats.h"

namespace core {
namespace {

uint64_t stride(uint64_t given, uint64_t dense, const char *name) {
    require(given == 0 || given >= dense, name, " is ", given, "; it must be at least ", dense);
    return given ? given : dense;
}

template <class Copy>
void for_each_element(const HostLayout &a, Copy copy) {
    size_t dense = 0;
    for (size_t y = 0; y < a.size.height; y++)
        for (size_t x = 0; x < a.size.width; x++)
            for (size_t c = 0; c < a.size.channels; c++, dense += a.unit)
                copy(y * a.row + x * a.column + c * a.channel, dense);
}

uint64_t checked_count(uint64_t first, uint64_t given, uint64_t whole, const char *name) {
    require(first < whole && given <= whole - first, "the region's ", name, " are ", given, " from ", first,
            "; they must lie within the image's ", whole);
    return given ? given : whole - first;
}

// An mpsnn_image_part that has been checked against an image and a length.
struct ImageCopy {
    ImageCopy(const Image &image, const mpsnn_image_part &part, const void *bytes, size_t length)
        : box(box_of(image.descriptor, part)), images(part.images ? part.images : 1),
          host_layout(box.size, mpsnn_element_bytes(image.descriptor.format), part.layout,
                      part.bytes_per_column, part.bytes_per_row) {
        image.require_cpu_access("the image");
        checked_count(box.image, images, image.descriptor.number_of_images, "images");
        if (images > 1)
            host_layout.image = stride(part.bytes_per_image, host_layout.image, "bytes_per_image");
        const uint64_t needed =
            saturating_sum({saturating_product({images - 1, host_layout.image}), host_layout.byte_length()});
        const bool has_strides = part.bytes_per_column || part.bytes_per_row || part.bytes_per_image;
        require(bytes != nullptr, "data_bytes is null; it must point to ", needed, " bytes");
        require(length == needed || (has_strides && length > needed), "data_bytes has ", length, " bytes; ",
                describe(box.size, image.descriptor.format), " takes ", needed);
    }

    static mpsnn_box box_of(const mpsnn_image_descriptor &d, const mpsnn_image_part &part) {
        const mpsnn_size size{checked_count(part.x, part.width, d.size.width, "columns"),
                              checked_count(part.y, part.height, d.size.height, "rows"),
                              checked_count(part.first_channel, part.channels, d.size.channels, "channels")};
        require(part.first_channel % 4 == 0, "feature_channel_offset is ", part.first_channel,
                "; it must be a multiple of 4");
        require(part.first_channel == 0 || size.channels % 4 == 0, "the number of feature channels is ",
                size.channels, "; after an offset it must be a multiple of 4");
        return {part.first_image, part.x, part.y, part.first_channel, size};
    }

    mpsnn_box box;
    uint64_t images;
    HostLayout host_layout;
};

void read(const Image &image, const mpsnn_image_part &part, void *bytes, size_t length) {
    ImageCopy t(image, part, bytes, length);
    image.require_contents("the image");
    image.storage->fetch();
    std::vector<std::byte> staging(t.host_layout.is_dense() ? 0 : t.host_layout.dense_bytes());
    for (uint64_t i = 0; i < t.images; i++, t.box.image++) {
        std::byte *to = static_cast<std::byte *>(bytes) + i * t.host_layout.image;
        check(backend().image_read(image.native.get(), &t.box, staging.empty() ? to : staging.data()));
        if (!staging.empty())
            t.host_layout.unpack(staging.data(), to);
    }
}

} // namespace

HostLayout::HostLayout(const mpsnn_size &box, size_t element_bytes, uint32_t layout,
                       uint64_t bytes_per_column, uint64_t bytes_per_row)
    : size(box), unit(element_bytes) {
    require_layout(layout);
    const bool planar = layout == MPSNN_DATA_LAYOUT_FEATURE_CHANNELS_X_HEIGHT_X_WIDTH;
    column = stride(bytes_per_column, planar ? unit : size.channels * unit, "bytes_per_column");
    row = stride(bytes_per_row, saturating_product({size.width, column}), "bytes_per_row");
    const uint64_t plane = saturating_product({size.height, row});
    channel = planar ? plane : unit;
    image = planar ? saturating_product({size.channels, plane}) : plane;
}

uint64_t HostLayout::byte_length() const {
    return saturating_sum({saturating_product({size.height - 1, row}),
                           saturating_product({size.width - 1, column}),
                           saturating_product({size.channels - 1, channel}), unit});
}

void HostLayout::pack(const void *strided, void *dense) const {
    for_each_element(*this, [&](size_t from, size_t to) {
        memcpy(static_cast<std::byte *>(dense) + to, static_cast<const std::byte *>(strided) + from, unit);
    });
}

void HostLayout::unpack(const void *dense, void *strided) const {
    for_each_element(*this, [&](size_t to, size_t from) {
        memcpy(static_cast<std::byte *>(strided) + to, static_cast<const std::byte *>(dense) + from, unit);
    });
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_image_read(mpsnn_image image, const mpsnn_image_part *part, void *bytes, size_t length) {
    return call("MPSImage.read_bytes",
                [&] { read(*find<Image>(image, "image"), pointee(part, "part"), bytes, length); });
}

mpsnn_status mpsnn_image_write(mpsnn_image handle, const mpsnn_image_part *part, const void *bytes,
                               size_t length) {
    return call("MPSImage.write_bytes", [&] {
        const auto image = find<Image>(handle, "image");
        ImageCopy t(*image, pointee(part, "part"), bytes, length);
        // A texture is written a whole slice at a time.
        require(t.box.size.channels % 4 == 0 || t.box.size.channels == image->descriptor.size.channels,
                "the number of feature channels is ", t.box.size.channels,
                "; it must be a multiple of 4, or all ", image->descriptor.size.channels);
        std::vector<std::byte> staging(t.host_layout.is_dense() ? 0 : t.host_layout.dense_bytes());
        image->storage->prepare_cpu_write(!image->parent && t.box.size == image->descriptor.size &&
                                          t.images == image->descriptor.number_of_images);
        for (uint64_t i = 0; i < t.images; i++, t.box.image++) {
            const std::byte *from = static_cast<const std::byte *>(bytes) + i * t.host_layout.image;
            if (!staging.empty())
                t.host_layout.pack(from, staging.data());
            check(
                backend().image_write(image->native.get(), &t.box, staging.empty() ? from : staging.data()));
        }
        image->storage->written_by_cpu();
    });
}

mpsnn_status mpsnn_images_read(const mpsnn_image *handles, size_t count, void *bytes, size_t length) {
    return call("MPSImageBatch", [&] {
        const auto images = find_all<Image>(handles, count, "image");
        require(count > 0, "the batch is empty; it needs at least one image");
        const mpsnn_image_descriptor &first = images[0]->descriptor;
        for (size_t i = 0; i < count; i++) {
            const mpsnn_image_descriptor &d = images[i]->descriptor;
            require(d.size == first.size && d.format == first.format, "image ", i, " is ",
                    describe(d.size, d.format), "; it must be like the first, ",
                    describe(first.size, first.format));
            require(d.number_of_images == first.number_of_images, "image ", i, " has number_of_images ",
                    d.number_of_images, "; it must have the first's, ", first.number_of_images);
            images[i]->require_cpu_access("an image");
            images[i]->require_contents("an image");
        }
        const uint64_t each =
            HostLayout(first.size, mpsnn_element_bytes(first.format), 0).image * first.number_of_images;
        require(bytes && length == saturating_product({count, each}), "the destination has ",
                bytes ? length : 0, " bytes; it must have ", saturating_product({count, each}));
        std::vector<Ref<Storage>> stale;
        for (const auto &image : images)
            if (image->storage->is_stale())
                stale.push_back(image->storage);
        Storage::fetch(stale);
        mpsnn_image_part part{};
        part.images = first.number_of_images;
        for (size_t i = 0; i < count; i++)
            read(*images[i], part, static_cast<std::byte *>(bytes) + i * each, each);
    });
}
