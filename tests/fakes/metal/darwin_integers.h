// Makes uint64_t a different type from size_t, as it is on macOS. Builds with the stand-in include this file
// first, so code that would not compile on a Mac, such as std::min of the two types, fails on Linux too.
#pragma once

#include <cstdint>

namespace std {
using darwin_uint64_t = unsigned long long;
using darwin_int64_t = long long;
} // namespace std
using std::darwin_int64_t;
using std::darwin_uint64_t;

#define uint64_t darwin_uint64_t
#define int64_t darwin_int64_t
