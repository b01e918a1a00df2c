// Instantiates the implicit GEMM kernels for a convolution's forward, backward data and backward weights.
#include "cuda/gemm/gemm_dispatch.cuh"

namespace engine::cuda {

void run_gemm(const Gemm &gemm, const KMajor<Im2col> &a, const KMajor<Strided> &b) {
    dispatch_gemm(gemm, a, b);
}
void run_gemm(const Gemm &gemm, const KMajor<Im2col> &a, const MNMajor<Strided> &b) {
    dispatch_gemm(gemm, a, b);
}
void run_gemm(const Gemm &gemm, const MNMajor<Strided> &a, const MNMajor<Im2col> &b) {
    dispatch_gemm(gemm, a, b);
}

} // namespace engine::cuda
