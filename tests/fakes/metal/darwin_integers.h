// On macOS uint64_t is not the type of size_t, so std::min of the two does not compile there. The builds with
// the stand-in read this file first, and then refuse that too.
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
