// The products of a convolution's three passes.
#include "cuda/gemm/gemm_dispatch.cuh"

namespace engine::cuda {

void multiply(const Product &product, const AlongInner<Patches> &a, const AlongInner<Strided> &b) {
    multiply_any(product, a, b);
}
void multiply(const Product &product, const AlongInner<Patches> &a, const AlongOuter<Strided> &b) {
    multiply_any(product, a, b);
}
void multiply(const Product &product, const AlongOuter<Strided> &a, const AlongOuter<Patches> &b) {
    multiply_any(product, a, b);
}

} // namespace engine::cuda
