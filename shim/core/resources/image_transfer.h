// The arrangement of an image's elements in a caller's memory. Back ends only see the dense one.
#pragma once

#include "resources/image.h"

namespace core {

struct HostLayout {
    // A stride of 0 is the dense one.
    HostLayout(const mpsnn_size &box, size_t element_bytes, uint32_t layout, uint64_t bytes_per_column = 0,
               uint64_t bytes_per_row = 0);

    bool is_dense() const {
        return channel == unit && column == size.channels * unit && row == size.width * column;
    }
    uint64_t dense_bytes() const { return size.width * size.height * size.channels * unit; }
    // From the first element to the end of the last.
    uint64_t span() const;
    void gather(const void *strided, void *dense) const;
    void scatter(const void *dense, void *strided) const;

    mpsnn_size size;
    uint64_t unit, channel, column, row, image;
};

} // namespace core
