// Images and their views.
#pragma once

#include "resources/resource.h"

namespace core {

// Metal's limits on a texture, which every image of a graph must meet too.
constexpr uint64_t max_image_side = 16384, max_slices = 2048, max_channels = 4 * max_slices;

void require_image_size(const mpsnn_size &size, uint64_t images, const char *name);
void require_format(uint64_t format, const char *name);
void require_layout(uint32_t layout);
// With Apple's defaults.
mpsnn_image_descriptor default_descriptor(const mpsnn_image_shape &shape);
std::string describe(const mpsnn_size &size, uint32_t format);

class Image;
using Images = std::vector<Ref<Image>>;

class Image final : public Resource {
public:
    static constexpr const char *expected_type = "an MPSImage";

    // Takes an image that the back end made. It is a temporary unless `its_read_count` is null.
    Image(Ref<Device> owner, Native object, const mpsnn_image_descriptor &given,
          Ref<ReadCount> its_read_count, Ref<Image> its_parent = nullptr, uint64_t slice_of_parent = 0);
    // Without contents. A back end can do better for images that an encode is about to fill.
    static Images create(const Owner &owner, mpsnn_image_descriptor descriptor, size_t count,
                         bool will_be_filled);
    // One that the back end made by itself, with Apple's defaults.
    static Ref<Image> made_by_backend(const Owner &owner, Native object);
    // A temporary without reads or storage, which shows a callback a size and a format.
    static Ref<Image> placeholder(const Ref<Device> &owner, const mpsnn_image_shape &shape);

    Value get(mpsnn_property property) override;
    std::vector<Ref<Storage>> storages() const override { return {storage}; }
    uint64_t resource_size() const override;
    uint64_t slices() const;
    void require_contents(const char *name) const;
    // Whether work in this command buffer may read it.
    void require_readable(CommandBuffer &commands, const char *name) const;
    // The same for work that needs only its size.
    void require_bindable(const CommandBuffer &commands, const char *name) const;
    // The same for work that takes one image from each.
    void require_source(CommandBuffer &commands, const char *name) const;
    void require_destination(const CommandBuffer &commands, const char *name) const;

    const mpsnn_image_descriptor descriptor;
    const Native native;
    const Ref<Image> parent;
    const Ref<Storage> storage; // a view shares its parent's
    const uint64_t first_slice; // in that storage

private:
    uint64_t pixel_size() const;
    void require_usage(uint32_t bit, const char *bit_name, const char *name) const;
};

} // namespace core
