// A multithreaded GEMM, C = A B, which is planned once for the layouts of its three operands.
#pragma once

#include "base/thread_pool.h"
#include "cpu/simd/isa.h"
#include "cpu/workspace.h"
#include "ops/weights.h"

#include <cstdlib>
#include <initializer_list>
#include <vector>

namespace engine::cpu {

// The offset of each row, or of each column, of a matrix.
struct Axis {
    struct Loop {
        size_t count, stride; // a negated stride runs backwards
    };
    // Generates the offsets from nested loops, given outermost first.
    Axis(std::initializer_list<Loop> loops);
    size_t size() const { return offsets.size(); }
    size_t reach() const { return offsets.empty() ? 0 : static_cast<size_t>(std::abs(offsets.back())); }

    std::vector<ptrdiff_t> offsets;
    size_t run = 1;      // the offsets are consecutive in runs of this length
    bool is_even = true; // the offsets are evenly spaced
};

struct Layout {
    Axis rows, columns;
};

class Gemm {
public:
    struct Traits {
        bool b_is_prepacked = false; // B changes so rarely that a packed copy is worth keeping
        // If not 0, the GEMM adds to C, whose rows may overlap in memory unless they are this far apart.
        size_t overlap = 0;
    };

    Gemm(Layout a, Layout b, Layout c, Traits traits, Workspace &workspace);

    // False if the GEMM runs transposed, in which case an epilogue cannot use per-column arrays.
    bool keeps_columns() const { return !transposed_; }
    // The size of the `copy` that run() can use, or 0. Its layout depends only on B.
    size_t prepacked_floats() const { return traits_.b_is_prepacked ? packed_floats() : 0; }
    void run(const float *a, const float *b, float *c, const FusedEpilogue &epilogue,
             PrepackedMatrix *copy = nullptr, uint64_t b_version = 0) const;

private:
    struct Operands {
        const float *a, *b, *packed; // without `packed`, each task packs its own part of B
        const float *c;
    };

    // How a GEMV (a GEMM with one row) reads B. A GEMV is too short to be worth packing B for.
    enum class GemvKind { None, Packed, ByRows, ByColumns };

    GemvKind choose_gemv() const;
    void divide_work();
    size_t packed_floats() const;
    void pack_all(const float *b, float *packed) const;
    void accumulate(const Operands &operands, Range rows, Range columns, Range depth, float *sums,
                    float *later_sums, size_t stride, float *packing_space,
                    const GemmResult *result = nullptr) const;
    void store(const float *sums, size_t stride, Range rows, Range columns, float *c,
               const FusedEpilogue &epilogue) const;
    void run_block(const Operands &operands, Range rows, Range columns, float *c,
                   const FusedEpilogue &epilogue, float *scratch) const;
    size_t gemv_tasks() const;
    void run_gemv(const Operands &operands, bool skips_zeros, float *c, const FusedEpilogue &epilogue) const;
    void run_split(const Operands &operands, float *c, const FusedEpilogue &epilogue) const;

    const Isa &isa_ = isa();
    Layout a_, b_, c_;
    Traits traits_;
    const Workspace &workspace_;
    GemvKind gemv_ = GemvKind::None;
    bool transposed_ = false, packs_ahead_ = false, prefetches_a_ = false;
    bool stores_tiles_ = false; // the microkernel applies the epilogue, and writes C itself
    size_t task_rows_ = 0, task_columns_ = 0, splits_ = 1;
};

} // namespace engine::cpu
