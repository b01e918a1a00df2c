// Turns the fuzzer's input bytes into sizes, enum values and arrays.
#include "choices.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdlib>

namespace fuzz {
namespace {

constexpr uint64_t most_elements = 1 << 15;
const uint8_t *next, *end_of_input;
uint32_t wild_rate; // how many values in 256 are wild

float wild_real() {
    return one_of<float>(
        {0, -0.0f, -1, 2, 1e-40f, 1e9f, -1e9f, 3e19f, FLT_MAX, -FLT_MAX, INFINITY, -INFINITY, NAN});
}

} // namespace

bool may_fail_allocations;

void start_input(const uint8_t *bytes, size_t length) {
    next = bytes;
    end_of_input = bytes + length;
    wild_rate = 0;
}

bool has_input() { return next < end_of_input; }
void choose_wild_rate() { wild_rate = one_of<uint32_t>({0, 0, 1, 2, 3, 5, 8, 20}); }
uint32_t below(uint32_t end) { return has_input() && end > 1 ? *next++ % end : 0; }
bool wild() { return wild_rate > 0 && below(256) >= 256 - wild_rate; }

uint64_t wild_number() {
    if (one_in(2))
        return below(one_in(2) ? 6 : 70);
    const int bits = one_of({0, 8, 11, 14, 14, 16, 24, 31, 32, 32, 48, 61, 62, 63});
    const uint64_t near = (uint64_t{1} << (may_fail_allocations || bits > 32 ? bits : 60)) - 1 + below(3);
    return one_in(4) ? -near : near;
}

uint64_t number(uint64_t usual) {
    return !wild() ? usual : one_in(4) ? usual + one_of<uint64_t>({1, 4, UINT64_MAX}) : wild_number();
}

uint64_t between(uint32_t lowest, uint32_t highest) { return number(lowest + below(highest - lowest + 1)); }
uint32_t choice(uint32_t count) { return static_cast<uint32_t>(number(below(count))); }
float real(float usual) { return wild() ? wild_real() : usual; }
float fraction() { return real(one_of<float>({1, 0.5f, 0.75f, 0.1f})); }

size_t fuzzed_count(size_t usual) {
    return wild() ? one_of<size_t>({0, 1, usual + 1, usual - (usual > 0), 2 * usual}) : usual;
}

uint64_t some_side() { return one_in(10) ? between(8, 24) : between(1, 7); }
uint64_t some_channels() { return one_in(6) ? number(one_of({16, 17, 32, 33, 48, 64})) : between(1, 12); }
mpsnn_size some_size() { return {some_side(), some_side(), some_channels()}; }
mpsnn_size altered(mpsnn_size size) {
    return {number(size.width), number(size.height), number(size.channels)};
}

size_t elements(const mpsnn_size &size) {
    return std::min(size.width * size.height * size.channels, most_elements);
}

Scratch &scratch_in_use() {
    static Scratch blocks;
    return blocks;
}

void *scratch(size_t length) {
    return scratch_in_use().emplace_back(std::calloc(length, 1), std::free).get();
}

// There are too many values to read from the input, so one input byte seeds them all.
float *floats(size_t count, bool are_positive) {
    float *values = array<float>(count);
    for (size_t i = 0, state = below(256); i < count; i++)
        values[i] = static_cast<float>((state = (state * 13 + 7) % 61) + 1) / 32 - (are_positive ? 0 : 1);
    if (count > 0 && wild())
        for (size_t i = below(3) % count, step = 1 + below(4); i < count && i < 40; i += step)
            values[i] = wild_real();
    return values;
}

mpsnn_floats optional_floats(size_t count, bool are_positive) {
    count = fuzzed_count(std::min(count, most_elements));
    return one_in(4) ? mpsnn_floats{} : mpsnn_floats{floats(count, are_positive), count};
}

} // namespace fuzz
