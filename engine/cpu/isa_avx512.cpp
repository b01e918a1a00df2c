#if defined(__x86_64__)
#include "cpu/isa.h"

// Set after the headers, so that no inline function shared with other files is built for this target.
#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,avx512f,avx512vl,avx512dq,avx512bw"))),         \
                                 apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,avx512f,avx512vl,avx512dq,avx512bw")
#endif

namespace engine::cpu {
namespace {
constexpr const char *name = "avx512";
constexpr size_t lanes = 16, panel_vectors = 4;
#include "cpu/isa_kernels.inc"
} // namespace
} // namespace engine::cpu

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

engine::cpu::Isa engine::cpu::avx512_isa() { return kernels; }
#endif
