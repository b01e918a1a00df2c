// GEMM of two stored matrices, autotuned between the engine's kernels and cuBLAS.
#include "cuda/gemm/gemm_dispatch.cuh"
#include "cuda/runtime/libraries.h"
#include "cuda/runtime/settings.h"

namespace engine::cuda {
namespace {

template <class A>
void dispatch_on_b(const Gemm &gemm, const A &a, const Strided &b, bool is_b_transposed) {
    is_b_transposed ? dispatch_gemm(gemm, a, KMajor<Strided>{b})
                    : dispatch_gemm(gemm, a, MNMajor<Strided>{b});
}

} // namespace

void apply_epilogue(const Gemm &original) {
    const Gemm gemm = original;
    const Divisor columns(gemm.columns), groups(gemm.groups);
    if (gemm.epilogue.is_empty())
        return;
    for_each_pack(size_t{gemm.rows} * gemm.groups * gemm.columns, gemm.vectorizes_result(),
                  [=] __device__(size_t row, auto pack) {
                      const auto column = uint32_t(columns.divmod(row)), group = uint32_t(groups.divmod(row));
                      gemm.store(group, uint32_t(row), column,
                                 pack.load(gemm.result.address(gemm.result.outer(group, uint32_t(row)),
                                                               gemm.result.inner(column))));
                  });
}

void run_gemm(const Gemm &gemm, const Strided &a, bool is_a_transposed, const Strided &b,
              bool is_b_transposed) {
    const auto with_own_kernel = [&](size_t algorithm) {
        is_a_transposed ? dispatch_on_b(gemm.with_config(algorithm), MNMajor<Strided>{a}, b, is_b_transposed)
                        : dispatch_on_b(gemm.with_config(algorithm), KMajor<Strided>{a}, b, is_b_transposed);
        return true;
    };
    if (!Recorder::should_autotune(gemm.flops()))
        return void(with_own_kernel(0));
    // Autotuning runs the GEMM many times, so the GEMM must not read its own result.
    if (gemm.epilogue.addend == gemm.result.data) {
        const size_t span = (gemm.groups - 1) * size_t(gemm.result.group_stride) +
                            (gemm.rows - 1) * size_t(gemm.result.outer_stride) + gemm.columns;
        const Workspace old(span);
        copy_rounded(gemm.result.data, old, span, MPSNN_FORMAT_FLOAT32);
        Gemm out_of_place = gemm;
        out_of_place.epilogue.addend = old;
        return run_gemm(out_of_place, a, is_a_transposed, b, is_b_transposed);
    }
    const auto strides_of = [](const Strided &s) {
        return PlainGemm::Strides{size_t(s.outer_stride), size_t(s.group_stride)};
    };
    const PlainGemm plain{gemm.groups,
                          gemm.rows,
                          gemm.columns,
                          gemm.depth,
                          strides_of(a),
                          strides_of(b),
                          strides_of(gemm.result),
                          is_a_transposed,
                          is_b_transposed,
                          settings().allows_tf32 && !gemm.forbids_tf32};
    const bool is_plain = a.is_plain() && b.is_plain() && gemm.result.is_plain();
    const std::string key = key_of(plain, is_plain, gemm.epilogue.is_empty());
    recorder().autotune(key, Gemm::config_count + is_plain, [&](size_t algorithm) {
        if (algorithm < Gemm::config_count)
            return with_own_kernel(algorithm);
        return cublas_gemm(plain, a.data, b.data, gemm.result.data) && (apply_epilogue(gemm), true);
    });
}

} // namespace engine::cuda
