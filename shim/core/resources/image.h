// MPSImage and MPSTemporaryImage, and views of them.
#pragma once

#include "resources/resource.h"

namespace core {

// Metal's limits on a texture, which every image of a graph must meet too.
constexpr uint64_t max_image_side = 16384, max_slices = 2048, max_channels = 4 * max_slices;

void require_image_size(const mpsnn_size &size, uint64_t images, const char *name);
void require_format(uint64_t format, const char *name);
void require_layout(uint32_t layout);
// `subject` starts the message, as in "scale_transform has".
void require_transform(const mpsnn_transform &t, const char *subject);
// The extent of a region on one axis, where 0 means up to the edge. Fails if it ends beyond `whole`.
uint64_t checked_count(uint64_t first, uint64_t given, uint64_t whole, const char *name);
uint32_t storage_mode_for(const Owner &owner, uint32_t wanted);
void require_descriptor(const mpsnn_image_descriptor &descriptor, const Device &device, size_t count);
// A descriptor with Apple's defaults.
mpsnn_image_descriptor default_descriptor(const mpsnn_image_shape &shape);
uint64_t bytes_of_one(const mpsnn_image_descriptor &descriptor);
std::string describe(const mpsnn_size &size, uint32_t format);

class Image;
class Texture;
using Images = std::vector<Ref<Image>>;

class Image final : public Resource {
public:
    static constexpr const char *expected_type = "an MPSImage";

    // Wraps an image of the back end. The image is temporary if it has a read count.
    Image(Ref<Device> owner, Native object, const mpsnn_image_descriptor &given,
          Ref<ReadCount> its_read_count, Ref<Image> its_parent = nullptr, uint64_t slice_of_parent = 0);
    // Wraps an image of the back end that shares the memory of a texture.
    Image(const Texture &memory, Native object, const mpsnn_image_descriptor &given);
    // Creates uninitialized images. A back end can allocate them faster if an encode is about to fill them.
    static Images create(const Owner &owner, mpsnn_image_descriptor descriptor, size_t count,
                         bool will_be_filled);
    // The single images of a whole batch; see batch.h.
    static Images split(const Ref<Image> &whole);
    // Wraps an image that the back end created during one of its own calls.
    static Ref<Image> made_by_backend(const Owner &owner, Native object, uint64_t number_of_images = 1);
    // A view of slices that the caller has checked. Messages call the parent `name`.
    static Ref<Image> view(const Ref<Image> &parent, const mpsnn_image_descriptor &descriptor,
                           uint64_t first_slice, const char *name);
    // A temporary with no storage and a read count of 0. It shows a callback a size and a format.
    static Ref<Image> placeholder(const Ref<Device> &owner, const mpsnn_image_shape &shape);

    Value get(mpsnn_property property) override;
    std::vector<Ref<Storage>> storages() const override { return {storage}; }
    uint64_t resource_size() const override;
    uint64_t slices() const;
    // The texture is made on first use, and has exactly this image's slices.
    const Ref<Texture> &texture();
    void set_texture(Ref<Texture> given);
    bool is_view() const { return native != storage->native; }
    bool has_texture() const { return texture_ != nullptr; }
    void require_contents(const char *name) const;
    // Fails unless work in `commands` may read the image.
    void require_readable(CommandBuffer &commands, const char *name) const;
    // The same check for work that needs only the image's size.
    void require_bindable(const CommandBuffer &commands, const char *name) const;
    void require_destination(const CommandBuffer &commands, const char *name) const;

    const mpsnn_image_descriptor descriptor;
    const Native native;
    const Ref<Image> parent;
    const Ref<Storage> storage; // a view shares its parent's storage
    const uint64_t first_slice; // an index into `storage`
    uint32_t pixel_format;
    // Whether the program described the texture. Its pixels may then have more channels than the image.
    bool has_given_texture = false;

private:
    uint64_t pixel_size() const;
    uint32_t texture_type() const;
    void require_usage(uint32_t bit, const char *bit_name, const char *name) const;

    Ref<Texture> texture_;
};

} // namespace core
