// The body of each isa_*.cpp, which defines `name`, `panel_vectors` and the vector type `Lanes`. GEMMs and
// transforms use explicit vectors. The other loops are scalar code that the compiler vectorizes.

constexpr size_t lanes = sizeof(Lanes) / sizeof(float), panel = lanes * panel_vectors;
// `Lanes` at any alignment. This is a typedef, because clang ignores a lower alignment in a `using` alias.
typedef float Vector __attribute__((vector_size(sizeof(Lanes)), aligned(alignof(float)), may_alias));

#include "cpu/simd/isa_vectors.inc"

#include "cpu/simd/isa_arithmetic.inc"
#include "cpu/simd/isa_depthwise.inc"
#include "cpu/simd/isa_gemm.inc"
#include "cpu/simd/isa_normalization.inc"
#include "cpu/simd/isa_pointwise.inc"
#include "cpu/simd/isa_pooling.inc"
#include "cpu/simd/isa_winograd.inc"
// These two need the neuron loops and the GEMM helpers above.
#include "cpu/simd/isa_cells.inc"
#include "cpu/simd/isa_small_gemm.inc"

constexpr Isa kernels = {name,
                         false,
                         lanes,
                         panel,
                         pack,
                         gemm_packed,
                         sparse_gemv,
                         gemv,
                         dot,
                         store,
                         apply_epilogue,
                         small_gemm,
                         {winograd_transforms<4, 3>, winograd_transforms<2, 3>, winograd_transforms<4, 5>,
                          winograd_transforms<2, 5>},
                         round_all,
                         add,
                         add_rows,
                         are_finite,
                         negative_exp,
                         neuron,
                         neuron_gradient,
                         pool_row,
                         pool_gradient_row,
                         optimize,
                         cell_stage,
                         sum_moments,
                         affine,
                         depthwise_forward_row,
                         depthwise_backward_data_row,
                         depthwise_backward_weights_row,
                         arithmetic};
