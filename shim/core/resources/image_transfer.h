// The layout of an image's elements in the caller's memory. Back ends see only the dense HWC layout.
#pragma once

#include "resources/image.h"

namespace core {

struct HostLayout {
    // A stride of 0 selects the dense stride.
    HostLayout(const mpsnn_size &box, size_t element_bytes, uint32_t layout, uint64_t bytes_per_column = 0,
               uint64_t bytes_per_row = 0);

    bool is_dense() const {
        return (channel == unit || size.channels == 1) && column == size.channels * unit &&
               row == size.width * column;
    }
    uint64_t dense_bytes() const { return element_count(size) * unit; }
    // The number of bytes from the first element to the end of the last.
    uint64_t byte_length() const;
    // Several `images` follow one another without gaps on both sides.
    void pack(const void *strided, void *dense, size_t images = 1) const;
    void unpack(const void *dense, void *strided, size_t images = 1) const;

    mpsnn_size size;
    // The size of one element, and the strides, in bytes.
    uint64_t unit, channel, column, row, image;
};

// Fails unless the images have contents that the CPU can read, and all have one size and format.
void require_alike(const Images &images);
// Copies such images out, densely and one after another. It may drop the lock.
void read_images(const Images &images, std::byte *destination, uint32_t layout = 0);
// The same for a whole batch whose host copy is current; see batch.h.
void read_whole_batch(Image &whole, uint32_t layout, std::byte *destination);

// Both functions take a checked descriptor, and dense values or null. They may drop the lock.
Images images_from_bytes(const Owner &owner, const mpsnn_image_descriptor &descriptor, const void *bytes,
                         size_t count, uint32_t layout = 0);
Ref<Image> create_whole_batch(const Ref<Device> &device, mpsnn_image_descriptor descriptor, size_t count,
                              const void *bytes, uint32_t layout);

} // namespace core
