// Products of two matrices.
#include "cuda/gemm/gemm_dispatch.cuh"
#include "cuda/runtime/libraries.h"
#include "cuda/runtime/settings.h"

namespace engine::cuda {
namespace {

template <class A>
void multiply_by(const Gemm &gemm, const A &a, const Strided &b, bool is_b_turned) {
    is_b_turned ? multiply_any(gemm, a, AlongInner<Strided>{b})
                : multiply_any(gemm, a, AlongOuter<Strided>{b});
}

} // namespace

void apply_epilogue(const Gemm &given) {
    const Gemm p = given;
    const Divisor columns(p.columns), groups(p.groups);
    if (p.epilogue.is_empty())
        return;
    for_each_pack(
        size_t{p.rows} * p.groups * p.columns, p.result_has_quads(), [=] __device__(size_t row, auto pack) {
            const auto column = uint32_t(columns.take(row)), group = uint32_t(groups.take(row));
            p.store(group, uint32_t(row), column,
                    pack.at(p.result.address(p.result.outer(group, uint32_t(row)), p.result.inner(column))));
        });
}

void multiply(const Gemm &p, const Strided &a, bool is_a_turned, const Strided &b, bool is_b_turned) {
    const auto with_own_kernel = [&](size_t way) {
        is_a_turned ? multiply_by(p.cut_in(way), AlongOuter<Strided>{a}, b, is_b_turned)
                    : multiply_by(p.cut_in(way), AlongInner<Strided>{a}, b, is_b_turned);
        return true;
    };
    if (!Recorder::is_worth_timing(p.flops()))
        return void(with_own_kernel(0));
    if (p.epilogue.addend == p.result.data) { // a way that is timed must not read what it writes
        const size_t span = (p.groups - 1) * size_t(p.result.group_step) +
                            (p.rows - 1) * size_t(p.result.outer_step) + p.columns;
        const Workspace old(span);
        copy_rounded(p.result.data, old, span, MPSNN_FORMAT_FLOAT32);
        Gemm apart = p;
        apart.epilogue.addend = old;
        return multiply(apart, a, is_a_turned, b, is_b_turned);
    }
    const auto steps_of = [](const Strided &s) {
        return PlainGemm::Steps{size_t(s.outer_step), size_t(s.group_step)};
    };
    const PlainGemm plain{p.groups,           p.rows,
                          p.columns,          p.depth,
                          steps_of(a),        steps_of(b),
                          steps_of(p.result), is_a_turned,
                          is_b_turned,        settings().allows_tf32 && !p.refuses_tf32};
    const bool is_plain = a.is_plain() && b.is_plain() && p.result.is_plain();
    recorder().choose(key_of(plain, is_plain, p.epilogue.is_empty()), Gemm::cuts + is_plain, [&](size_t way) {
        return way < Gemm::cuts
                   ? with_own_kernel(way)
                   : multiply_with_cublas(plain, a.data, b.data, p.result.data) && (apply_epilogue(p), true);
    });
}

} // namespace engine::cuda
