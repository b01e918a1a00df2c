// Half-open index ranges, and helpers that split a range into chunks.
#pragma once

#include "formats.h"

#include <algorithm>
#include <cstddef>

namespace engine {

struct Range {
    size_t begin, end;
    MPSNN_HOST_DEVICE size_t size() const { return end - begin; }
};

MPSNN_HOST_DEVICE inline size_t ceil_div(size_t total, size_t chunk) { return (total + chunk - 1) / chunk; }
inline size_t round_up(size_t value, size_t unit) { return ceil_div(value, unit) * unit; }
inline Range chunk_range(size_t index, size_t chunk, size_t total) {
    return {index * chunk, std::min(total, (index + 1) * chunk)};
}

} // namespace engine
