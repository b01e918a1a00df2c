// What every processor of the architecture has: NEON on 64-bit Arm, and SSE2 on x86-64.
#include "cpu/isa.h"

namespace engine::cpu {
namespace {
constexpr size_t lanes = 4;
#if defined(__aarch64__)
constexpr const char *name = "neon";
constexpr size_t panel_vectors = 4;
#else
constexpr const char *name = "baseline";
constexpr size_t panel_vectors = 2;
#endif
#include "cpu/isa_kernels.inc"
} // namespace

Isa baseline_isa() { return kernels; }

} // namespace engine::cpu
