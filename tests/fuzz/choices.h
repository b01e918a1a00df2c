// Values drawn from the fuzzer's input. Most are small and valid. A few are "wild": extreme or invalid.
#pragma once

#include "mpsnn.h"

#include <initializer_list>
#include <memory>
#include <vector>

namespace fuzz {

// Whether allocations may fail, which the Metal stand-in does not survive. If not, a wild size is either
// small or too large to be accepted.
extern bool may_fail_allocations;

void start_input(const uint8_t *bytes, size_t length);
bool has_input();
// Decides how often the values of the next scenario are wild.
void choose_wild_rate();

uint32_t below(uint32_t end); // `end` is at most 256; the result is never wild
inline bool one_in(uint32_t n) { return below(n) == n - 1; }
bool wild();

template <class T>
T one_of(std::initializer_list<T> values) {
    return values.begin()[below(static_cast<uint32_t>(values.size()))];
}

uint64_t wild_number();
// Each of these returns a valid value, unless it draws a wild one.
uint64_t number(uint64_t usual);
uint64_t between(uint32_t lowest, uint32_t highest);
uint32_t choice(uint32_t count);
float real(float usual);
float fraction();
// The length of an array that really exists, so even a wild result stays small.
size_t fuzzed_count(size_t usual);

// Sizes that reach the remainders of vector loops, and sometimes the paths for large problems.
uint64_t some_side();
uint64_t some_channels();
mpsnn_size some_size();
mpsnn_size altered(mpsnn_size size);
size_t elements(const mpsnn_size &size); // capped at the length of the fuzzer's largest array

// The block has exactly that length, so the sanitizer sees any overrun. It lasts until the scenario ends.
void *scratch(size_t length);
using Scratch = std::vector<std::shared_ptr<void>>;
Scratch &scratch_in_use();

template <class T>
T *array(size_t count) {
    return static_cast<T *>(scratch(count * sizeof(T)));
}

float *floats(size_t count, bool are_positive = false);
mpsnn_floats optional_floats(size_t count, bool are_positive = false);

} // namespace fuzz
