// A transposition in tiles, with loops that the compiler vectorizes for the few channels of a picture.
#include "base/transpose.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace core {
namespace {

constexpr size_t tile = 16;

// A size other than 0 in the template replaces the argument.
template <class Word, size_t fixed_rows, size_t fixed_columns>
void copy_tiles(const std::byte *__restrict from, std::byte *__restrict to, size_t given_rows,
                size_t given_columns) {
    const size_t rows = fixed_rows ? fixed_rows : given_rows,
                 columns = fixed_columns ? fixed_columns : given_columns;
    const size_t tile_rows = fixed_columns ? rows : tile, tile_columns = fixed_rows ? columns : tile;
    const auto move = [&](size_t row, size_t column) {
        std::memcpy(to + (column * rows + row) * sizeof(Word), from + (row * columns + column) * sizeof(Word),
                    sizeof(Word));
    };
    for (size_t left = 0; left < columns; left += tile_columns)
        for (size_t top = 0; top < rows; top += tile_rows)
            for (size_t column = left; column < std::min(columns, left + tile_columns); column++)
                for (size_t row = top; row < std::min(rows, top + tile_rows); row++)
                    move(row, column);
}

template <class Word>
void copy(const std::byte *from, std::byte *to, size_t rows, size_t columns) {
    (rows == 3      ? copy_tiles<Word, 3, 0>
     : rows == 4    ? copy_tiles<Word, 4, 0>
     : columns == 3 ? copy_tiles<Word, 0, 3>
                    : copy_tiles<Word, 0, 0>)(from, to, rows, columns);
}

} // namespace

void transpose(const std::byte *from, std::byte *to, size_t rows, size_t columns, size_t unit) {
    (unit == 4 ? copy<uint32_t> : unit == 2 ? copy<uint16_t> : copy<uint8_t>)(from, to, rows, columns);
}

} // namespace core
