// The copy between the channels-first and the channels-last layout.
#pragma once

#include <cstddef>

namespace core {

// `from` has dense rows of `columns` elements, each of `unit` bytes: 1, 2 or 4. Neither side need be aligned.
void transpose(const std::byte *from, std::byte *to, size_t rows, size_t columns, size_t unit);

} // namespace core
