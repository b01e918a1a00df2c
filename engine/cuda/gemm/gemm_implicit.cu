// The products of a convolution's three passes.
#include "cuda/gemm/gemm_dispatch.cuh"

namespace engine::cuda {

void multiply(const Gemm &gemm, const AlongInner<Patches> &a, const AlongInner<Strided> &b) {
    multiply_any(gemm, a, b);
}
void multiply(const Gemm &gemm, const AlongInner<Patches> &a, const AlongOuter<Strided> &b) {
    multiply_any(gemm, a, b);
}
void multiply(const Gemm &gemm, const AlongOuter<Strided> &a, const AlongOuter<Patches> &b) {
    multiply_any(gemm, a, b);
}

} // namespace engine::cuda
