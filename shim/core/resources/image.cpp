// Creating images and views, their properties, and the checks before an encode uses them.
#include "resources/image.h"

#include "resources/texture.h"

#include <cmath>
#include <utility>

namespace core {
namespace {

Ref<Image> create_image(const Owner &owner, const mpsnn_image_descriptor &descriptor) {
    Ref<ReadCount> read_count = owner.new_read_count();
    Native native =
        make_native(backend().image_create, owner.device->for_mps(), owner.native_commands(), &descriptor);
    return std::make_shared<Image>(owner.device, std::move(native), descriptor, std::move(read_count));
}

} // namespace

void require_image_size(const mpsnn_size &size, uint64_t images, const char *name) {
    require(size.width >= 1 && size.height >= 1 && size.channels >= 1, name, " is ", size,
            " (width x height x feature_channels); each must be at least 1");
    require(size.width <= max_image_side && size.height <= max_image_side, name, " is ", size,
            "; width and height must be at most ", max_image_side);
    require(images >= 1, "number_of_images is 0; it must be at least 1");
    require(size.channels <= max_channels &&
                saturating_product({images, mpsnn_slices(size.channels)}) <= max_slices,
            name, " has ", size.channels, " feature_channels and number_of_images ", images,
            "; it must fit in ", max_slices, " slices of 4 channels");
}

void require_format(uint64_t format, const char *name) {
    require(format >= MPSNN_FORMAT_UNORM8 && format <= MPSNN_FORMAT_FLOAT32, name, " is ", format,
            "; it must be UNORM8, UNORM16, FLOAT16 or FLOAT32");
}

void require_transform(const mpsnn_transform &t, const char *subject) {
    const auto most = static_cast<double>(max_image_side);
    for (const double scale : {t.scale_x, t.scale_y})
        require(std::abs(scale) >= 1 / most && std::abs(scale) <= most, subject, " a scale of ", scale,
                "; its magnitude must be from 1/", max_image_side, " to ", max_image_side);
    for (const double shift : {t.translate_x, t.translate_y})
        require(std::abs(shift) <= most * most, subject, " a translation of ", shift, "; it must be within ",
                max_image_side * max_image_side, " pixels");
}

void require_layout(uint32_t layout) {
    require_range(layout, 0, MPSNN_DATA_LAYOUT_FEATURE_CHANNELS_X_HEIGHT_X_WIDTH, "data_layout");
}

uint64_t checked_count(uint64_t first, uint64_t given, uint64_t whole, const char *name) {
    require(first < whole && given <= whole - first, "the region's ", name, " are ", given, " from ", first,
            "; they must lie within the image's ", whole);
    return given ? given : whole - first;
}

uint32_t storage_mode_for(const Owner &owner, uint32_t wanted) {
    if (owner.commands)
        return MPSNN_STORAGE_MODE_PRIVATE;
    // The core keeps managed storage coherent, so it can stand in where a GPU has no shared textures.
    const bool is_missing =
        wanted == MPSNN_STORAGE_MODE_SHARED && !owner.device->properties.allows_shared_images;
    return is_missing ? MPSNN_STORAGE_MODE_MANAGED : wanted;
}

void require_descriptor(const mpsnn_image_descriptor &d, const Device &device, size_t count) {
    require_image_size(d.size, d.number_of_images, "the image");
    require_format(d.format, "channel_format");
    require_range(d.cpu_cache_mode, 0, MPSNN_CPU_CACHE_MODE_WRITE_COMBINED, "cpu_cache_mode");
    require_bits(d.usage,
                 MPSNN_TEXTURE_USAGE_SHADER_READ | MPSNN_TEXTURE_USAGE_SHADER_WRITE |
                     MPSNN_TEXTURE_USAGE_RENDER_TARGET | MPSNN_TEXTURE_USAGE_PIXEL_FORMAT_VIEW,
                 "usage");
    require(d.storage_mode <= MPSNN_STORAGE_MODE_PRIVATE, "storage_mode is ", d.storage_mode,
            "; it must be shared, managed or private");
    const uint64_t total = saturating_product({count, d.number_of_images, bytes_of_one(d)});
    if (total > device.properties.working_set_size)
        fail(MPSNN_ERROR_MEMORY, count, " of ", describe(d.size, d.format), " take ", total,
             " bytes; the device has ", device.properties.working_set_size);
}

mpsnn_image_descriptor default_descriptor(const mpsnn_image_shape &shape) {
    return {shape.size,
            1,
            shape.format,
            MPSNN_STORAGE_MODE_MANAGED,
            0,
            MPSNN_TEXTURE_USAGE_SHADER_READ | MPSNN_TEXTURE_USAGE_SHADER_WRITE};
}

uint64_t bytes_of_one(const mpsnn_image_descriptor &d) {
    return element_count(d.size) * mpsnn_element_bytes(d.format);
}

std::string describe(const mpsnn_size &size, uint32_t format) {
    static constexpr const char *names[] = {"NONE", "UNORM8", "UNORM16", "FLOAT16", "FLOAT32"};
    return text(size, " ", names[format]);
}

Image::Image(Ref<Device> owner, Native object, const mpsnn_image_descriptor &given,
             Ref<ReadCount> its_read_count, Ref<Image> its_parent, uint64_t slice_of_parent)
    : Resource(MPSNN_KIND_IMAGE, its_read_count ? "MPSTemporaryImage" : "MPSImage", std::move(owner)),
      descriptor(given), native(std::move(object)), parent(std::move(its_parent)),
      storage(parent ? parent->storage
                     : std::make_shared<Storage>(Storage::Kind::Image, native,
                                                 its_read_count ? MPSNN_STORAGE_MODE_PRIVATE
                                                                : given.storage_mode)),
      first_slice(parent ? parent->first_slice + slice_of_parent : 0),
      pixel_format(parent ? parent->pixel_format : mpsnn_pixel_format_of(given.format, given.size.channels)) {
    read_count = std::move(its_read_count);
    if (parent) {
        has_given_texture = parent->has_given_texture;
        owner_read_count = parent->owner_read_count;
    }
    if (const Ref<ReadCount> &count = read_count ? read_count : owner_read_count; count && native)
        count->attach(native, nullptr);
}

Image::Image(const Texture &memory, Native object, const mpsnn_image_descriptor &given)
    : Resource(MPSNN_KIND_IMAGE, "MPSImage", memory.device), descriptor(given), native(std::move(object)),
      storage(memory.storage), first_slice(memory.first_slice), pixel_format(memory.descriptor.pixel_format),
      has_given_texture(true) {
    if ((owner_read_count = memory.owner_read_count))
        owner_read_count->attach(native, nullptr);
}

Images Image::create(const Owner &owner, mpsnn_image_descriptor d, size_t count, bool will_be_filled) {
    d.storage_mode = storage_mode_for(owner, d.storage_mode);
    require_descriptor(d, *owner.device, count);
    Images images;
    images.reserve(count);
    if (will_be_filled && d.number_of_images == 1 && backend().destinations_create) {
        std::vector<void *> made(count);
        check(backend().destinations_create(owner.device->for_mps(), owner.native_commands(), &d, count,
                                            made.data()));
        for (Native &native : adopt_all(made))
            images.push_back(
                std::make_shared<Image>(owner.device, std::move(native), d, owner.new_read_count()));
    }
    while (images.size() < count)
        images.push_back(create_image(owner, d));
    return images;
}

Images Image::split(const Ref<Image> &whole) {
    mpsnn_image_descriptor d = whole->descriptor;
    std::vector<void *> made(std::exchange(d.number_of_images, 1));
    if (made.size() == 1)
        return {whole};
    check(backend().batch_split(whole->native.get(), made.size(), made.data()));
    Images images;
    for (Native &native : adopt_all(made))
        whole->storage->add_part(
            images.emplace_back(std::make_shared<Image>(whole->device, std::move(native), d, nullptr))
                ->storage);
    return images;
}

Ref<Image> Image::made_by_backend(const Owner &owner, Native object, uint64_t number_of_images) {
    // The shape is queried, so that a wrong assumption about MPS cannot become a read of the wrong length.
    mpsnn_image_shape shape{};
    check(backend().image_shape(object.get(), &shape));
    require_format(shape.format, "the format that the device chose");
    mpsnn_image_descriptor descriptor = default_descriptor(shape);
    descriptor.number_of_images = number_of_images;
    return std::make_shared<Image>(owner.device, std::move(object), descriptor, owner.new_read_count());
}

Ref<Image> Image::view(const Ref<Image> &parent, const mpsnn_image_descriptor &d, uint64_t first_slice,
                       const char *name) {
    if (parent->owner_read_count)
        parent->owner_read_count->require_live(name);
    Ref<ReadCount> read_count;
    if (parent->read_count) {
        parent->read_count->require_live(name);
        read_count = ReadCount::create(parent->read_count->scope(), parent->read_count);
    }
    Native native = make_native(backend().image_view, parent->native.get(), first_slice,
                                d.number_of_images * mpsnn_slices(d.size.channels), d.size.channels);
    return std::make_shared<Image>(parent->device, std::move(native), d, std::move(read_count), parent,
                                   first_slice);
}

Ref<Image> Image::placeholder(const Ref<Device> &owner, const mpsnn_image_shape &shape) {
    Ref<ReadCount> read_count = ReadCount::create(std::make_shared<TemporaryScope>());
    read_count->add(-1);
    return std::make_shared<Image>(owner, nullptr, default_descriptor(shape), std::move(read_count));
}

const Ref<Texture> &Image::texture() {
    if (!texture_) {
        const mpsnn_image_descriptor &d = descriptor;
        const mpsnn_texture_descriptor same{d.size.width,   d.size.height, slices(),      1,
                                            texture_type(), pixel_format,  storage->mode, d.cpu_cache_mode,
                                            d.usage};
        texture_ = std::make_shared<Texture>(device, same, storage, first_slice,
                                             read_count ? read_count : owner_read_count);
    }
    return texture_;
}

void Image::set_texture(Ref<Texture> given) {
    texture_ = std::move(given);
    pixel_format = texture_->descriptor.pixel_format;
    has_given_texture = true;
}

uint32_t Image::texture_type() const {
    return texture_ ? texture_->descriptor.texture_type : usual_texture_type(slices());
}

uint64_t Image::pixel_size() const { return mpsnn_pixel_bytes(pixel_format); }

uint64_t Image::resource_size() const {
    const mpsnn_size &size = descriptor.size;
    return is_view() ? 0 : size.width * size.height * slices() * pixel_size();
}

uint64_t Image::slices() const {
    return descriptor.number_of_images * mpsnn_slices(descriptor.size.channels);
}

Value Image::get(mpsnn_property property) {
    static constexpr uint64_t bits_of_precision[] = {0, 8, 16, 11, 24};
    switch (property) {
    case MPSNN_PROPERTY_WIDTH: return descriptor.size.width;
    case MPSNN_PROPERTY_HEIGHT: return descriptor.size.height;
    case MPSNN_PROPERTY_FEATURE_CHANNELS: return descriptor.size.channels;
    case MPSNN_PROPERTY_NUMBER_OF_IMAGES: return descriptor.number_of_images;
    case MPSNN_PROPERTY_FEATURE_CHANNEL_FORMAT: return descriptor.format;
    case MPSNN_PROPERTY_PRECISION: return bits_of_precision[descriptor.format];
    case MPSNN_PROPERTY_PIXEL_SIZE: return pixel_size();
    case MPSNN_PROPERTY_USAGE: return descriptor.usage;
    case MPSNN_PROPERTY_STORAGE_MODE: return storage->mode;
    case MPSNN_PROPERTY_PARENT: return parent;
    case MPSNN_PROPERTY_TEXTURE: return texture();
    case MPSNN_PROPERTY_PIXEL_FORMAT: return pixel_format;
    case MPSNN_PROPERTY_TEXTURE_TYPE: return texture_type();
    default: return Resource::get(property);
    }
}

void Image::require_contents(const char *name) const {
    // Programs read textures that they never wrote, such as a camera's before its first frame.
    const bool is_permanent_texture = has_given_texture && !read_count && !owner_read_count;
    require_state(storage->has_contents() || is_permanent_texture, name,
                  " has never been written; write its bytes or encode into it first");
}

void Image::require_usage(uint32_t bit, const char *bit_name, const char *name) const {
    // The back ends give a texture both usages, because programs often keep the default of SHADER_READ.
    require(storage->allows_any_usage || descriptor.usage == 0 || descriptor.usage & bit, name, " has usage ",
            Hex{descriptor.usage}, "; it must include ", bit_name);
}

void Image::require_destination(const CommandBuffer &commands, const char *name) const {
    require_usable(commands, name);
    require_usage(MPSNN_TEXTURE_USAGE_SHADER_WRITE, "SHADER_WRITE", name);
    // A view inherits its parent's usage, so a linear view of an sRGB texture is not writable either.
    if (has_given_texture && !device->properties.has_full_srgb &&
        (storage->is_srgb || mpsnn_pixel_info_of(pixel_format)->is_srgb))
        fail(MPSNN_ERROR_UNSUPPORTED, name,
             " has an sRGB pixel format, or views a texture that has one, which kernels cannot write on '",
             device->properties.name, "'; create the texture with a linear format");
}

void Image::require_bindable(const CommandBuffer &commands, const char *name) const {
    require_usable(commands, name);
    require_usage(MPSNN_TEXTURE_USAGE_SHADER_READ, "SHADER_READ", name);
}

void Image::require_readable(CommandBuffer &commands, const char *name) const {
    require_bindable(commands, name);
    require_contents(name);
    if (storage->has_contents() && !storage->has_contents_for(*commands.submission))
        commands.commit_after(name, [awaited = storage](const Submission &reader) {
            return awaited->has_contents_for(reader);
        });
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_image_view(mpsnn_image handle, uint64_t first_slice, uint64_t slice_count,
                              uint64_t channels, mpsnn_image *out) {
    return create("MPSImage", out, [&] {
        const auto parent = find<Image>(handle, "parent_image");
        mpsnn_image_descriptor d = parent->descriptor;
        const uint64_t slices = parent->slices();
        require(slice_count > 0 && saturating_sum({first_slice, slice_count}) <= slices, "slice_range is (",
                first_slice, ", ", slice_count, "); it must be a part of the parent's ", slices, " slices");
        d.number_of_images = images_in(slice_count, parent->pixel_format, channels, "slice_range");
        d.size.channels = channels;
        return Image::view(parent, d, first_slice, "parent_image");
    });
}
