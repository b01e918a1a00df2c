// The body of each isa_*.cpp, which sets `name`, `lanes` and `panel_vectors`. The matrix kernel is written in
// vectors; the other loops are plain, and the compiler vectorizes them for the target.

constexpr size_t panel = lanes * panel_vectors;
// A typedef, because in an alias declaration clang ignores the lower alignment.
typedef float Vector __attribute__((vector_size(lanes * sizeof(float)), aligned(alignof(float)), may_alias));

#include "cpu/isa_arithmetic.inc"
#include "cpu/isa_channels.inc"
#include "cpu/isa_matrix.inc"
#include "cpu/isa_pointwise.inc"
#include "cpu/isa_pooling.inc"
// This one uses the neurons.
#include "cpu/isa_cells.inc"

constexpr Isa kernels = {name,
                         false,
                         lanes,
                         panel,
                         pack,
                         multiply,
                         store,
                         round_all,
                         add,
                         neuron,
                         neuron_gradient,
                         pool_row,
                         pool_gradient_row,
                         optimize,
                         cell_stage,
                         sum_moments,
                         affine,
                         depthwise_gather,
                         depthwise_scatter,
                         arithmetic};
