// A threaded matrix product C = A B, planned once for the layouts of its three operands.
#pragma once

#include "base/thread_pool.h"
#include "cpu/simd/isa.h"
#include "cpu/workspace.h"

#include <cstdlib>
#include <initializer_list>
#include <vector>

namespace engine::cpu {

// The offsets of a matrix's rows, or of its columns.
struct Axis {
    struct Loop {
        size_t count, stride; // a negated stride runs backwards
    };
    // Nested loops, the outermost first.
    Axis(std::initializer_list<Loop> loops);
    size_t size() const { return offsets.size(); }
    size_t reach() const { return offsets.empty() ? 0 : static_cast<size_t>(std::abs(offsets.back())); }

    std::vector<ptrdiff_t> offsets;
    size_t run = 1;      // offsets are consecutive in stretches of this length
    bool is_even = true; // at most one of its loops goes round
};

struct Layout {
    Axis rows, columns;
};

// A packed copy of B that is kept until B changes.
struct PrepackedMatrix {
    std::shared_ptr<Memory> memory;
    uint64_t version = 0;
    bool is_finite = false; // known only where that lets zeros of A be skipped
};

class Gemm {
public:
    struct Traits {
        bool b_is_prepacked = false; // it changes so rarely that a packed copy is worth keeping
        // If not 0, elements of C may coincide, though never those of rows this far apart. C is then added
        // to.
        size_t overlap = 0;
    };

    Gemm(Layout a, Layout b, Layout c, Traits traits, Workspace &workspace);

    // A product may be computed as its transpose, and then an epilogue's arrays would run the wrong way.
    bool keeps_columns() const { return !transposed_; }
    // What to pass to run() for each different B.
    PrepackedMatrix make_prepacked() const;
    void run(const float *a, const float *b, float *c, const FusedEpilogue &epilogue,
             PrepackedMatrix *copy = nullptr, uint64_t b_version = 0) const;

private:
    struct Operands {
        const float *a, *b, *packed; // without `packed`, each task packs its own part of B
        const float *c;
    };

    // How a product with one row reads B, since it is too short to repay any packing of its own.
    enum class GemvKind { None, Packed, ByRows, ByColumns };

    GemvKind choose_gemv() const;
    void divide_work();
    size_t packed_floats() const;
    void pack_all(const float *b, float *packed) const;
    void accumulate(const Operands &operands, Range rows, Range columns, Range depth, float *sums,
                    float *later_sums, size_t stride, float *packing_space) const;
    void store(const float *sums, size_t stride, Range rows, Range columns, float *c,
               const FusedEpilogue &epilogue) const;
    void run_block(const Operands &operands, Range rows, Range columns, float *c,
                   const FusedEpilogue &epilogue, float *scratch) const;
    void run_gemv(const Operands &operands, bool skips_zeros, float *c, const FusedEpilogue &epilogue) const;
    void run_split(const Operands &operands, float *c, const FusedEpilogue &epilogue) const;

    const Isa &isa_ = isa();
    Layout a_, b_, c_;
    Traits traits_;
    const Workspace &workspace_;
    GemvKind gemv_ = GemvKind::None;
    bool transposed_ = false, packs_ahead_ = false, prefetches_a_ = false;
    size_t task_rows_ = 0, task_columns_ = 0, splits_ = 1;
};

} // namespace engine::cpu
