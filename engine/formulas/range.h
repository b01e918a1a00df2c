// Stretches of indices.
#pragma once

#include "formats.h"

#include <algorithm>
#include <cstddef>

namespace engine {

struct Range {
    size_t begin, end;
    MPSNN_HOST_DEVICE size_t size() const { return end - begin; }
};

MPSNN_HOST_DEVICE inline size_t pieces(size_t total, size_t piece) { return (total + piece - 1) / piece; }
inline size_t round_up(size_t value, size_t unit) { return pieces(value, unit) * unit; }
inline Range piece_of(size_t index, size_t piece, size_t total) {
    return {index * piece, std::min(total, (index + 1) * piece)};
}

} // namespace engine
