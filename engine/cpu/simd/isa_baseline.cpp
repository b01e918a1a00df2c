// The inner loops, compiled for what every processor has: NEON on 64-bit Arm, and SSE2 on x86-64.
#include "cpu/simd/isa.h"

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace engine::cpu {
namespace {
typedef float Lanes __attribute__((vector_size(16)));

inline Lanes load_first(const float *from, size_t count) {
    return Lanes{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
}

inline void store_first(float *to, Lanes value, size_t count) {
    for (size_t lane = 0; lane < 4; lane++)
        if (lane < count)
            to[lane] = value[lane];
}

#if defined(__aarch64__)
constexpr const char *name = "neon";
constexpr size_t panel_vectors = 4;
inline Lanes rounded_to_half(Lanes value) { return vcvt_f32_f16(vcvt_f16_f32(value)); }
#else
constexpr const char *name = "baseline";
constexpr size_t panel_vectors = 2;
inline Lanes rounded_to_half(Lanes value) {
    return Lanes{round_to_half(value[0]), round_to_half(value[1]), round_to_half(value[2]),
                 round_to_half(value[3])};
}
#endif
#include "cpu/simd/isa_kernels.inc"
} // namespace

Isa baseline_isa() { return kernels; }

} // namespace engine::cpu
