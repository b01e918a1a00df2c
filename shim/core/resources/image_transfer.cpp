// Copies between the caller's memory and images, batches of images, or textures.
#include "resources/image_transfer.h"

#include "base/transpose.h"
#include "resources/texture.h"

#include "rules.h"

namespace core {
namespace {

// Nothing steps over a single row or column, so programs pass any stride for it.
uint64_t stride(uint64_t given, uint64_t dense, const char *name, uint64_t count) {
    require(given == 0 || given >= dense || count == 1, name, " is ", given, "; it must be at least ", dense);
    return std::max(given, dense);
}

// Copies an image between the caller's layout and the dense one. `packs` gives the direction.
template <bool packs>
void copy_image(const HostLayout &a, const std::byte *from, std::byte *to) {
    const size_t pixels = a.size.width * a.size.height;
    if (a.column == a.unit && a.row == a.size.width * a.unit && a.channel == pixels * a.unit)
        return transpose(from, to, packs ? a.size.channels : pixels, packs ? pixels : a.size.channels,
                         a.unit);
    size_t dense = 0;
    for (size_t y = 0; y < a.size.height; y++)
        for (size_t x = 0; x < a.size.width; x++)
            for (size_t c = 0; c < a.size.channels; c++, dense += a.unit) {
                const size_t strided = y * a.row + x * a.column + c * a.channel;
                memcpy(to + (packs ? dense : strided), from + (packs ? strided : dense), a.unit);
            }
}

template <bool packs>
void copy_images(const HostLayout &a, const void *from, void *to, size_t count) {
    if (a.is_dense())
        return (void)memcpy(to, from, count * a.dense_bytes());
    for (size_t i = 0; i < count; i++)
        copy_image<packs>(a, static_cast<const std::byte *>(from) + i * a.dense_bytes(),
                          static_cast<std::byte *>(to) + i * a.dense_bytes());
}

// An mpsnn_image_part that has been checked against an image and a length.
struct ImageCopy {
    ImageCopy(const Image &image, const mpsnn_image_part &part, const void *bytes, size_t length)
        : box(box_of(image.descriptor, part)), images(part.images ? part.images : 1),
          host_layout(box.size, mpsnn_element_bytes(image.descriptor.format), part.layout,
                      part.bytes_per_column, part.bytes_per_row) {
        image.require_cpu_access("the image");
        checked_count(box.image, images, image.descriptor.number_of_images, "images");
        host_layout.image = stride(part.bytes_per_image, host_layout.image, "bytes_per_image", images);
        const uint64_t needed =
            saturating_sum({saturating_product({images - 1, host_layout.image}), host_layout.byte_length()});
        const bool has_strides = part.bytes_per_column || part.bytes_per_row || part.bytes_per_image;
        require(bytes != nullptr, "data_bytes is null; it must point to ", needed, " bytes");
        // Programs round a vector of labels up to whole slices.
        const uint64_t one_pixel =
            mpsnn_padded_channels(box.size.channels) * mpsnn_element_bytes(image.descriptor.format);
        const bool is_padded = box.size.width * box.size.height * images == 1 && length == one_pixel;
        if (length < needed || (length > needed && !has_strides && !is_padded))
            fail(MPSNN_ERROR_VALUE, "data_bytes has ", length, " bytes; ",
                 describe(box.size, image.descriptor.format), " takes ", needed);
    }

    static mpsnn_box box_of(const mpsnn_image_descriptor &d, const mpsnn_image_part &part) {
        const mpsnn_size size{checked_count(part.x, part.width, d.size.width, "columns"),
                              checked_count(part.y, part.height, d.size.height, "rows"),
                              checked_count(part.first_channel, part.channels, d.size.channels, "channels")};
        return {part.first_image, part.x, part.y, part.first_channel, size};
    }

    mpsnn_box box;
    uint64_t images;
    HostLayout host_layout;
};

enum class Copy { Write, Read, ReadAsRgba };

// Apple's readBytes and writeBytes take whole slices, or channels from the first one on. Nothing says what a
// write does to the rest of a slice, or what either does with a texture's spare channels. Every other copy
// goes through the texture, one slice at a time.
bool needs_texture(const Image &image, const mpsnn_box &box, Copy copy) {
    const bool has_whole_slices = box.first_channel % 4 == 0 && box.size.channels % 4 == 0;
    const bool is_prefix =
        copy == Copy::Write ? box.size.channels == image.descriptor.size.channels : box.first_channel == 0;
    return image.has_given_texture || !(has_whole_slices || is_prefix);
}

// The image over the texture's pixels, or null if the copy does not need it.
Ref<Image> pixels_for(Image &image, const mpsnn_box &box, Copy copy) {
    return needs_texture(image, box, copy) ? image.texture()->pixels("the image") : nullptr;
}

void copy_through_texture(const Image &image, const Ref<Image> &pixels, const mpsnn_box &box,
                          std::byte *dense, Copy copy) {
    const uint64_t lanes = pixels->descriptor.size.channels,
                   unit = mpsnn_element_bytes(image.descriptor.format);
    const bool swaps = copy == Copy::ReadAsRgba && mpsnn_pixel_info_of(image.pixel_format)->is_bgra;
    const uint64_t count = box.size.width * box.size.height, end = box.first_channel + box.size.channels;
    std::vector<std::byte> staging(count * lanes * unit);
    for (uint64_t slice = box.first_channel / 4; slice < mpsnn_slices(end); slice++) {
        const uint64_t first = std::max(4 * slice, box.first_channel), last = std::min(4 * slice + 4, end);
        const mpsnn_box plane{box.image * mpsnn_slices(image.descriptor.size.channels) + slice,
                              box.x,
                              box.y,
                              0,
                              {box.size.width, box.size.height, lanes}};
        if (copy != Copy::Write || last - first < lanes)
            check(backend().texture_read(pixels->native.get(), &plane, staging.data()));
        for (uint64_t pixel = 0; pixel < count; pixel++)
            for (uint64_t channel = first; channel < last; channel++) {
                std::byte *ours = &staging[(pixel * lanes + mpsnn_stored_channel(swaps, channel % 4)) * unit],
                          *theirs = dense + (pixel * box.size.channels + channel - box.first_channel) * unit;
                copy == Copy::Write ? memcpy(ours, theirs, unit) : memcpy(theirs, ours, unit);
            }
        if (copy == Copy::Write)
            check(backend().texture_write(pixels->native.get(), &plane, staging.data()));
    }
}

// Both functions call copy(dense bytes), and use a staging copy only if the caller's layout is not dense.
template <class Body>
void read_into(const HostLayout &layout, void *bytes, Body copy) {
    std::vector<std::byte> staging(layout.is_dense() ? 0 : layout.dense_bytes());
    copy(staging.empty() ? static_cast<std::byte *>(bytes) : staging.data());
    if (!staging.empty())
        layout.unpack(staging.data(), bytes);
}

template <class Body>
void write_from(const HostLayout &layout, const void *bytes, Body copy) {
    std::vector<std::byte> staging(layout.is_dense() ? 0 : layout.dense_bytes());
    if (!staging.empty())
        layout.pack(bytes, staging.data());
    copy(staging.empty() ? static_cast<const std::byte *>(bytes) : staging.data());
}

void read(Image &image, const mpsnn_image_part &part, void *bytes, size_t length, Copy copy) {
    ImageCopy t(image, part, bytes, length);
    if (copy == Copy::Read) // read_images() downloads all its images together
        image.storage->fetch();
    // A new image has read as zeros on one Mac, and the read has aborted on another.
    const bool is_new = !image.storage->has_contents();
    const Ref<Image> pixels = is_new ? nullptr : pixels_for(image, t.box, copy);
    const auto fill = [&](std::byte *to) {
        if (is_new)
            memset(to, 0, t.host_layout.dense_bytes());
        else if (pixels)
            copy_through_texture(image, pixels, t.box, to, copy);
        else
            check(backend().image_read(image.native.get(), &t.box, to));
    };
    image.storage->copy_unlocked([&] {
        for (uint64_t i = 0; i < t.images; i++, t.box.image++)
            read_into(t.host_layout, static_cast<std::byte *>(bytes) + i * t.host_layout.image, fill);
    });
}

Images create_filled(const Ref<Device> &device, const mpsnn_image_descriptor &descriptor, const void *bytes,
                     size_t count) {
    std::vector<void *> made(count);
    void *owner = device->for_mps();
    check(unlocked([&] { return backend().images_create(owner, &descriptor, bytes, count, made.data()); }));
    Images images;
    for (Native &native : adopt_all(made))
        images.emplace_back(std::make_shared<Image>(device, std::move(native), descriptor, nullptr))
            ->storage->written_by_cpu();
    return images;
}

uint64_t dense_bytes(const Image &image) {
    return bytes_of_one(image.descriptor) * image.descriptor.number_of_images;
}

// The layout of a region of a texture in the caller's memory, which is checked against its length.
HostLayout layout_of(const Texture &texture, const mpsnn_box &box, uint64_t bytes_per_row, const void *bytes,
                     size_t length, const char *name) {
    texture.require_cpu_access("the texture");
    const HostLayout layout(box.size, mpsnn_element_bytes(texture.info().format), 0, 0, bytes_per_row);
    require_range(length, 0, size_limit, "length");
    require(bytes && length >= layout.byte_length(), name, " has ", bytes ? length : 0, " bytes; ",
            box.size.height, " rows of ", box.size.width, " pixels take ", layout.byte_length());
    return layout;
}

} // namespace

HostLayout::HostLayout(const mpsnn_size &box, size_t element_bytes, uint32_t layout,
                       uint64_t bytes_per_column, uint64_t bytes_per_row)
    : size(box), unit(element_bytes) {
    require_layout(layout);
    const bool planar = layout == MPSNN_DATA_LAYOUT_FEATURE_CHANNELS_X_HEIGHT_X_WIDTH;
    column = stride(bytes_per_column, planar ? unit : size.channels * unit, "bytes_per_column", size.width);
    row = stride(bytes_per_row, saturating_product({size.width, column}), "bytes_per_row",
                 size.height * (planar ? size.channels : 1));
    const uint64_t plane = saturating_product({size.height, row});
    channel = planar ? plane : unit;
    image = planar ? saturating_product({size.channels, plane}) : plane;
}

uint64_t HostLayout::byte_length() const {
    return saturating_sum({saturating_product({size.height - 1, row}),
                           saturating_product({size.width - 1, column}),
                           saturating_product({size.channels - 1, channel}), unit});
}

void HostLayout::pack(const void *strided, void *dense, size_t images) const {
    copy_images<true>(*this, strided, dense, images);
}

void HostLayout::unpack(const void *dense, void *strided, size_t images) const {
    copy_images<false>(*this, dense, strided, images);
}

void require_alike(const Images &images) {
    const mpsnn_image_descriptor &first = images[0]->descriptor;
    for (size_t i = 0; i < images.size(); i++) {
        const mpsnn_image_descriptor &d = images[i]->descriptor;
        if (!(d.size == first.size) || d.format != first.format)
            fail(MPSNN_ERROR_VALUE, "image ", i, " is ", describe(d.size, d.format),
                 "; it must be like the first, ", describe(first.size, first.format));
        require(d.number_of_images == first.number_of_images, "image ", i, " has number_of_images ",
                d.number_of_images, "; it must have the first's, ", first.number_of_images);
        images[i]->require_cpu_access("an image");
        images[i]->require_contents("an image");
    }
}

void read_images(const Images &images, std::byte *destination, uint32_t layout) {
    std::vector<Ref<Storage>> stale;
    for (const auto &image : images)
        if (image->storage->needs_fetch())
            stale.push_back(image->storage);
    Storage::fetch(stale);
    mpsnn_image_part part{};
    part.layout = layout;
    part.images = images[0]->descriptor.number_of_images;
    const uint64_t each = dense_bytes(*images[0]);
    for (size_t i = 0; i < images.size(); i++)
        read(*images[i], part, destination + i * each, each, Copy::ReadAsRgba);
}

void read_whole_batch(Image &whole, uint32_t layout, std::byte *destination) {
    const mpsnn_image_descriptor &d = whole.descriptor;
    const HostLayout host_layout(d.size, mpsnn_element_bytes(d.format), layout);
    const void *bytes = nullptr;
    check(backend().batch_contents(whole.native.get(), &bytes));
    whole.storage->copy_unlocked([&] { host_layout.unpack(bytes, destination, d.number_of_images); });
}

Ref<Image> create_whole_batch(const Ref<Device> &device, mpsnn_image_descriptor d, size_t count,
                              const void *bytes, uint32_t layout) {
    const struct Source {
        HostLayout layout;
        const std::byte *bytes;
    } source{{d.size, mpsnn_element_bytes(d.format), layout}, static_cast<const std::byte *>(bytes)};
    const mpsnn_batch_fill fill = [](const void *context, void *destination, size_t first, size_t images) {
        const Source &from = *static_cast<const Source *>(context);
        from.layout.pack(from.bytes + first * from.layout.dense_bytes(), destination, images);
    };
    d.number_of_images = count;
    void *owner = device->for_mps();
    Native native = unlocked(
        [&] { return make_native(backend().batch_create, owner, &d, bytes ? fill : nullptr, &source); });
    auto whole = std::make_shared<Image>(device, std::move(native), d, nullptr);
    if (bytes)
        whole->storage->written_by_cpu();
    return whole;
}

Images images_from_bytes(const Owner &owner, const mpsnn_image_descriptor &d, const void *bytes, size_t count,
                         uint32_t layout) {
    const bool is_batch =
        bytes && count > 0 && d.number_of_images == 1 && d.storage_mode != MPSNN_STORAGE_MODE_PRIVATE;
    if (is_batch && backend().batch_create)
        return Image::split(create_whole_batch(owner.device, d, count, bytes, layout));
    std::vector<std::byte> staging;
    if (const HostLayout given(d.size, mpsnn_element_bytes(d.format), layout); !given.is_dense()) {
        staging.resize(count * given.dense_bytes());
        unlocked([&] { given.pack(bytes, staging.data(), count); });
        bytes = staging.data();
    }
    if (is_batch && backend().images_create)
        return create_filled(owner.device, d, bytes, count);
    const Images images = Image::create(owner, d, count, false);
    const auto *next = static_cast<const std::byte *>(bytes);
    for (const Ref<Image> &image : images)
        for (mpsnn_box box{0, 0, 0, 0, d.size}; bytes && box.image < d.number_of_images;
             box.image++, next += bytes_of_one(d)) {
            image->require_cpu_access("an image made from bytes");
            check(unlocked([&] { return backend().image_write(image->native.get(), &box, next); }));
            image->storage->written_by_cpu();
        }
    return images;
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_images_create(mpsnn_handle owner_handle, const mpsnn_image_descriptor *given,
                                 const void *bytes, size_t length, mpsnn_image *handles, size_t count) {
    return call("MPSImage", [&] {
        const Owner owner(owner_handle);
        const ErrorContext error_context(owner.commands ? "MPSTemporaryImage" : "MPSImage");
        mpsnn_image_descriptor d = pointee(given, "image_descriptor");
        d.storage_mode = storage_mode_for(owner, d.storage_mode);
        require_array(handles, count, "images");
        require_descriptor(d, *owner.device, count);
        const uint64_t total = saturating_product({count, d.number_of_images, bytes_of_one(d)});
        require(length == (bytes ? total : 0), "the data has ", length, " bytes; it must have ",
                bytes ? total : 0);

        publish_all(images_from_bytes(owner, d, bytes, count), handles);
    });
}

mpsnn_status mpsnn_image_read(mpsnn_image image, const mpsnn_image_part *part, void *bytes, size_t length) {
    return call("MPSImage.read_bytes", [&] {
        read(*find<Image>(image, "image"), pointee(part, "part"), bytes, length, Copy::Read);
    });
}

mpsnn_status mpsnn_image_write(mpsnn_image handle, const mpsnn_image_part *part, const void *bytes,
                               size_t length) {
    return call("MPSImage.write_bytes", [&] {
        const auto image = find<Image>(handle, "image");
        ImageCopy t(*image, pointee(part, "part"), bytes, length);
        const bool is_whole = !image->is_view() && !image->has_texture() &&
                              t.box.size == image->descriptor.size &&
                              t.images == image->descriptor.number_of_images;
        image->storage->prepare_cpu_write(is_whole && !image->device->properties.writes_need_download);
        const Ref<Image> pixels = pixels_for(*image, t.box, Copy::Write);
        const auto store = [&](const std::byte *from) {
            pixels ? copy_through_texture(*image, pixels, t.box, const_cast<std::byte *>(from), Copy::Write)
                   : check(backend().image_write(image->native.get(), &t.box, from));
        };
        image->storage->copy_unlocked([&] {
            for (uint64_t i = 0; i < t.images; i++, t.box.image++)
                write_from(t.host_layout, static_cast<const std::byte *>(bytes) + i * t.host_layout.image,
                           store);
        });
        image->storage->written_by_cpu();
    });
}

mpsnn_status mpsnn_images_read(const mpsnn_image *handles, size_t count, void *bytes, size_t length) {
    return call("MPSImageBatch", [&] {
        const auto images = find_all<Image>(handles, count, "image");
        require(count > 0, "the batch is empty; it needs at least one image");
        require_alike(images);
        const uint64_t total = saturating_product({count, dense_bytes(*images[0])});
        require(bytes && length == total, "the destination has ", bytes ? length : 0, " bytes; it must have ",
                total);
        read_images(images, static_cast<std::byte *>(bytes));
    });
}

mpsnn_status mpsnn_texture_read(mpsnn_texture handle, const mpsnn_texture_region *region,
                                uint64_t bytes_per_row, void *bytes, size_t length) {
    return call("MTLTexture.get_bytes", [&] {
        const auto texture = find<Texture>(handle, "texture");
        const mpsnn_box box = texture->box_of(pointee(region, "region"), "");
        const HostLayout layout = layout_of(*texture, box, bytes_per_row, bytes, length, "pixel_bytes");
        void *native = texture->pixels("the texture")->native.get();
        texture->storage->fetch();
        texture->storage->copy_unlocked([&] {
            read_into(layout, bytes, [&](std::byte *to) { check(backend().texture_read(native, &box, to)); });
        });
    });
}

mpsnn_status mpsnn_texture_write(mpsnn_texture handle, const mpsnn_texture_region *region,
                                 uint64_t bytes_per_row, const void *bytes, size_t length) {
    return call("MTLTexture.replace_region", [&] {
        const auto texture = find<Texture>(handle, "texture");
        const mpsnn_box box = texture->box_of(pointee(region, "region"), "");
        const HostLayout layout = layout_of(*texture, box, bytes_per_row, bytes, length, "bytes");
        void *native = texture->pixels("the texture")->native.get();
        texture->storage->prepare_cpu_write(false);
        texture->storage->copy_unlocked([&] {
            write_from(layout, bytes,
                       [&](const std::byte *from) { check(backend().texture_write(native, &box, from)); });
        });
        texture->storage->written_by_cpu();
    });
}
