// GEMM blocking, packing, prefetching and threading. The microkernels are in simd/isa_gemm.inc.
#include "cpu/gemm/gemm.h"

#include "base/command.h"
#include "base/memory_limit.h"
#include "cpu/gemm/prefetch.h"

namespace engine::cpu {
namespace {

// A block of C and its slices of A and B stay in the L2 cache, which is fast enough for the microkernel. Deep
// slices amortize loading and storing the sums.
constexpr size_t block_rows = 16 * tile_rows, block_columns = 256;
constexpr size_t packed_depth = 384, packing_depth = 192;
constexpr size_t longest_split = 512 * max_summed_terms; // a longer float32 sum would drift
static_assert((2 * block_rows + packing_depth) * block_columns <= scratch_floats);

// Estimates the cycles of a GEMM whose A has `m` rows: multiplying, reading A, packing B and storing C.
double cost(const Isa &set, size_t m, const Axis &a_columns, const Axis &b_columns, const Axis &c_columns,
            bool packs) {
    const size_t k = a_columns.size(), n = b_columns.size(), vectors = ceil_div(n, set.lanes);
    const auto moving = [&](const Axis &axis, size_t elements) {
        return (axis.run >= set.lanes ? 0.3 : 2.0) * static_cast<double>(elements);
    };
    // A narrow tile has too few accumulators to hide the latency of a multiply-add.
    const double multiplying =
        std::max(0.5 * static_cast<double>(m * vectors),
                 4.0 * static_cast<double>(ceil_div(m, tile_rows) * ceil_div(n, set.panel)));
    // The hardware prefetcher cannot follow a row of A that changes page with every element.
    const bool a_is_scattered = k > 1 && a_columns.offsets[1] >= 1024;
    return multiplying * static_cast<double>(k) + (a_is_scattered ? moving(a_columns, m * k) : 0) +
           (packs ? moving(b_columns, k * n) : 0) + moving(c_columns, m * n);
}

template <class Element>
IndirectMatrix<Element> submatrix(Element *data, const Layout &layout, Range rows, Range columns) {
    return {data,
            layout.rows.offsets.data() + rows.begin,
            layout.columns.offsets.data() + columns.begin,
            rows.size(),
            columns.size(),
            layout.columns.run,
            columns.begin};
}

// An operand this large does not fit the L2 cache, so it is prefetched if it is used only once.
constexpr size_t prefetch_threshold = 128 * 1024;

void prefetch_submatrix(PrefetchList &list, const float *data, const Layout &layout, Range rows,
                        Range columns) {
    const bool by_rows = layout.columns.run >= PrefetchList::line_floats;
    const Axis &outer = by_rows ? layout.rows : layout.columns,
               &inner = by_rows ? layout.columns : layout.rows;
    const Range slow = by_rows ? rows : columns, fast = by_rows ? columns : rows;
    if (inner.run < PrefetchList::line_floats)
        return;
    for (size_t start = fast.begin, end; start < fast.end; start = end) {
        end = std::min(fast.end, (start / inner.run + 1) * inner.run);
        for (size_t i = slow.begin; i < slow.end; i++)
            list.add(data + outer.offsets[i] + inner.offsets[start], end - start);
    }
}

bool has_many_zeros(const float *row, size_t count) {
    uint32_t zeros = 0;
    for (size_t i = 0; i < count; i++)
        zeros += row[i] == 0;
    return zeros > count / 4;
}

size_t list_terms(const float *row, const Axis &columns, bool skips_zeros, SparseEntry *terms) {
    const ptrdiff_t *offsets = columns.offsets.data();
    size_t count = 0;
    for (uint32_t column = 0, end = static_cast<uint32_t>(columns.size()); column < end; column++) {
        const float value = row[offsets[column]];
        terms[count] = {column, value};
        count += value != 0 || !skips_zeros;
    }
    return count;
}

bool needs_partial_sums(size_t depth) { return depth > 4 * max_summed_terms; }

} // namespace

Axis::Axis(std::initializer_list<Loop> loops) : offsets{0} {
    bool consecutive = true;
    for (auto loop = std::rbegin(loops); loop != std::rend(loops); ++loop) {
        const size_t inner = offsets.size();
        is_even = is_even && (inner == 1 || loop->count == 1);
        // A convolution has an offset for each pixel.
        if (!can_allocate(inner * loop->count * sizeof(ptrdiff_t)))
            throw std::bad_alloc();
        offsets.resize(inner * loop->count);
        for (size_t i = inner; i < offsets.size(); i++)
            offsets[i] = offsets[i - inner] + static_cast<ptrdiff_t>(loop->stride);
        consecutive = consecutive && (loop->count == 1 || loop->stride == inner);
        run = consecutive ? offsets.size() : run;
    }
}

Gemm::Gemm(Layout a, Layout b, Layout c, Traits traits, Workspace &workspace)
    : a_(std::move(a)), b_(std::move(b)), c_(std::move(c)), traits_(traits), workspace_(workspace) {
    if ((gemv_ = choose_gemv()) != GemvKind::None) {
        packs_ahead_ = gemv_ == GemvKind::Packed;
        workspace.reserve(Workspace::Partial,
                          gemv_tasks() * a_.columns.size() * sizeof(SparseEntry) / sizeof(float));
        return;
    }
    // Only B is packed. If B is large and used once, it is cheaper to compute the transposed GEMM.
    transposed_ = !traits_.overlap &&
                  cost(isa_, b_.columns.size(), b_.rows, a_.rows, c_.rows, true) <
                      cost(isa_, a_.rows.size(), a_.columns, b_.columns, c_.columns, !traits_.b_is_prepacked);
    if (transposed_) {
        std::swap(a_, b_);
        for (Layout *layout : {&a_, &b_, &c_})
            std::swap(layout->rows, layout->columns);
        traits_.b_is_prepacked = false;
    }
    divide_work();
    stores_tiles_ = !traits_.overlap && !needs_partial_sums(a_.columns.size()) &&
                    (c_.columns.run == c_.columns.size() || c_.columns.run % isa_.lanes == 0);
    // A convolution's patches overlap, so most of their values are already in cache.
    const size_t values = a_.rows.size() * a_.columns.size();
    prefetches_a_ = values >= prefetch_threshold && a_.rows.reach() + a_.columns.reach() + 1 >= values;
    if (packs_ahead_ && !traits_.b_is_prepacked)
        workspace.reserve(Workspace::Packed, packed_floats());
    if (splits_ > 1)
        workspace.reserve(Workspace::Partial,
                          (needs_partial_sums(ceil_div(a_.columns.size(), splits_)) ? 2 : 1) * splits_ *
                              c_.rows.size() * round_up(c_.columns.size(), isa_.lanes));
}

Gemm::GemvKind Gemm::choose_gemv() const {
    const size_t k = a_.columns.size(), n = b_.columns.size();
    if (a_.rows.size() != 1 || traits_.overlap || k < 2 || k > UINT32_MAX)
        return GemvKind::None;
    if (traits_.b_is_prepacked)
        return GemvKind::Packed;
    if (a_.columns.run == k && b_.rows.run == k)
        return GemvKind::ByColumns;
    const bool has_even_rows = b_.rows.offsets[1] > 0 && b_.rows.is_even;
    return has_even_rows && b_.columns.run == n && n % isa_.lanes == 0 ? GemvKind::ByRows : GemvKind::None;
}

void Gemm::divide_work() {
    const size_t m = a_.rows.size(), k = a_.columns.size(), n = b_.columns.size();
    // Several tasks for each thread balance the load, but each task must be large enough to be worth it.
    const size_t wanted =
        std::clamp<size_t>(m * n * k / 200'000, 1, thread_count() == 1 ? 1 : 8 * thread_count());
    task_rows_ = block_rows;
    task_columns_ = block_columns;
    if (traits_.overlap) {
        task_rows_ = round_up(traits_.overlap, block_rows);
        task_columns_ = n;
    } else if (k >= 2048 && k >= 4 * std::max(m, n) && m * n <= 64 * 1024) {
        // Split-K, for a small result with a long sum, such as a weight gradient.
        splits_ = std::min(wanted, k / 512);
        splits_ *= ceil_div(k, splits_ * longest_split);
    }
    const auto tasks = [&] { return ceil_div(m, task_rows_) * ceil_div(n, task_columns_); };
    if (splits_ == 1 && !traits_.overlap) {
        while (tasks() < wanted && m <= block_rows && task_columns_ > std::max<size_t>(isa_.panel, 128))
            task_columns_ /= 2;
        while (tasks() < wanted && m > block_rows && task_rows_ > 4 * tile_rows)
            task_rows_ /= 2;
        while (tasks() < wanted && task_columns_ > isa_.panel)
            task_columns_ /= 2;
    }
    packs_ahead_ = traits_.b_is_prepacked || (splits_ == 1 && m > std::min(task_rows_, block_rows));
}

size_t Gemm::packed_floats() const { return b_.rows.size() * round_up(b_.columns.size(), isa_.lanes); }

void Gemm::pack_all(const float *b, float *packed) const {
    const size_t k = b_.rows.size(), n = b_.columns.size(), bands = ceil_div(k, block_columns);
    parallel_ranges(bands * ceil_div(n, isa_.panel), std::min(k, block_columns) * isa_.panel,
                    [&](size_t i, size_t end) {
                        for (; i < end; i++) {
                            const size_t top = i % bands * block_columns, left = i / bands * isa_.panel;
                            const Range rows{top, std::min(k, top + block_columns)},
                                columns{left, std::min(n, left + isa_.panel)};
                            isa_.pack(submatrix(b, b_, rows, columns),
                                      packed + left * k + top * round_up(columns.size(), isa_.lanes), k);
                        }
                    });
}

// A long sum is split into spans, for accuracy. Each span after the first accumulates in `later_sums`, which
// has the layout of `sums`, and is then added to them.
void Gemm::accumulate(const Operands &operands, Range rows, Range columns, Range depth, float *sums,
                      float *later_sums, size_t stride, float *packing_space,
                      const GemmResult *result) const {
    const size_t k = a_.columns.size();
    // With one row of tiles no panel is reused, so a shorter depth would gain nothing.
    const size_t longest = !operands.packed           ? packing_depth
                           : rows.size() <= tile_rows ? max_summed_terms
                                                      : packed_depth;
    const size_t step = ceil_div(depth.size(), ceil_div(depth.size(), longest));
    const size_t span = needs_partial_sums(depth.size()) ? max_summed_terms / step * step : depth.size();
    const bool streams_b =
        operands.packed && packed_floats() >= prefetch_threshold && a_.rows.size() <= 4 * block_rows;
    for (size_t first = depth.begin; first < depth.end; first += step) {
        const Range part{first, std::min(depth.end, first + step)},
            next{part.end, std::min(depth.end, part.end + step)};
        PrefetchList list;
        if (prefetches_a_)
            prefetch_submatrix(list, operands.a, a_, rows, next);
        if (!operands.packed && b_.rows.size() * b_.columns.size() >= prefetch_threshold)
            prefetch_submatrix(list, operands.b, b_, next, columns);
        for (size_t left = columns.begin; streams_b && left < columns.end; left += isa_.panel) {
            const size_t width = std::min(isa_.panel, round_up(columns.end - left, isa_.lanes));
            list.add(operands.packed + left * k + next.begin * width, next.size() * width);
        }
        if (splits_ == 1 && next.size() == 0 && c_.rows.size() * c_.columns.size() >= prefetch_threshold)
            prefetch_submatrix(list, operands.c, c_, rows, columns);

        const size_t done = first - depth.begin;
        const bool continues = done % span > 0;
        float *to = done < span ? sums : later_sums;
        const GemmResult *finished = next.size() == 0 ? result : nullptr;
        const auto a = submatrix(operands.a, a_, rows, part);
        if (operands.packed)
            isa_.gemm_packed(a, operands.packed + columns.begin * k, k, first, columns.size(), to, stride,
                             continues, list.prefetches, finished);
        else {
            isa_.pack(submatrix(operands.b, b_, part, columns), packing_space, part.size());
            isa_.gemm_packed(a, packing_space, part.size(), 0, columns.size(), to, stride, continues,
                             list.prefetches, finished);
        }
        if (to != sums && (next.size() == 0 || (done + step) % span == 0))
            for (size_t row = 0; row < rows.size(); row++)
                isa_.add(to + row * stride, sums + row * stride, round_up(columns.size(), isa_.lanes));
    }
}

void Gemm::store(const float *sums, size_t stride, Range rows, Range columns, float *c,
                 const FusedEpilogue &epilogue) const {
    isa_.store(sums, stride, submatrix(c, c_, rows, columns), epilogue);
}

void Gemm::run_block(const Operands &operands, Range rows, Range columns, float *c,
                     const FusedEpilogue &epilogue, float *scratch) const {
    for (size_t top = rows.begin; top < rows.end; top += block_rows)
        for (size_t left = columns.begin; left < columns.end; left += block_columns) {
            const Range down{top, std::min(rows.end, top + block_rows)};
            const Range across{left, std::min(columns.end, left + block_columns)};
            const size_t stride = round_up(across.size(), isa_.lanes);
            const GemmResult result{submatrix(c, c_, down, across), epilogue};
            accumulate(operands, down, across, {0, a_.columns.size()}, scratch,
                       scratch + (block_rows + packing_depth) * block_columns, stride,
                       scratch + block_rows * block_columns, stores_tiles_ ? &result : nullptr);
            if (!stores_tiles_)
                store(scratch, stride, down, across, c, epilogue);
        }
}

void Gemm::run_split(const Operands &operands, float *c, const FusedEpilogue &epilogue) const {
    const size_t m = a_.rows.size(), k = a_.columns.size(), n = b_.columns.size();
    const size_t stride = round_up(n, isa_.lanes);
    float *partial = workspace_[Workspace::Partial];
    parallel_tasks(splits_, [&](size_t split, float *scratch) {
        const Range depth{k * split / splits_, k * (split + 1) / splits_};
        for (size_t left = 0; left < n; left += block_columns) {
            float *sums = partial + split * m * stride + left;
            accumulate(operands, {0, m}, {left, std::min(n, left + block_columns)}, depth, sums,
                       needs_partial_sums(depth.size()) ? sums + splits_ * m * stride : nullptr, stride,
                       scratch);
        }
    });
    parallel_ranges(m, splits_ * stride / 4, [&](size_t top, size_t bottom) {
        for (size_t split = 1; split < splits_; split++)
            isa_.add(partial + (split * m + top) * stride, partial + top * stride, (bottom - top) * stride);
        store(partial + top * stride, stride, {top, bottom}, {0, n}, c, epilogue);
    });
}

size_t Gemm::gemv_tasks() const {
    const size_t least_columns = ceil_div(32 * 1024, a_.columns.size() * isa_.panel) * isa_.panel;
    return std::min(ceil_div(b_.columns.size(), least_columns), thread_count());
}

// A GEMV is bound by reading B. After a ReLU many values of A are zero, and their rows of B are skipped.
void Gemm::run_gemv(const Operands &operands, bool skips_zeros, float *c,
                    const FusedEpilogue &epilogue) const {
    profile_notes.fast_paths |= MPSNN_FAST_PATH_GEMV;
    const size_t k = a_.columns.size(), n = b_.columns.size();
    const size_t panels = ceil_div(n, isa_.panel), tasks = gemv_tasks();
    const float *row = operands.a + a_.rows.offsets[0];
    const bool is_sparse = skips_zeros && a_.columns.run == k && has_many_zeros(row, k);
    parallel_tasks(tasks, [&](size_t task, float *sums) {
        // Each task lists the terms itself, since sharing a list between cores costs more than making it.
        auto *terms = reinterpret_cast<SparseEntry *>(workspace_[Workspace::Partial]) + task * k;
        const bool lists = gemv_ != GemvKind::ByColumns && (is_sparse || a_.columns.run != k);
        const size_t count = lists ? list_terms(row, a_.columns, skips_zeros, terms) : k;
        for (size_t panel = panels * task / tasks; panel < panels * (task + 1) / tasks; panel++) {
            const size_t left = panel * isa_.panel;
            const Range columns{left, std::min(n, left + isa_.panel)};
            const size_t width = round_up(columns.size(), isa_.lanes);
            const bool is_packed = gemv_ == GemvKind::Packed;
            const float *b = is_packed ? operands.packed + left * k : operands.b + left;
            const size_t stride = gemv_ == GemvKind::ByRows ? static_cast<size_t>(b_.rows.offsets[1]) : width;
            if (lists)
                isa_.sparse_gemv(terms, count, b, stride, width, sums);
            else if (gemv_ != GemvKind::ByColumns)
                isa_.gemv(row, k, b, stride, width, sums);
            else
                for (size_t j = left; j < columns.end; j++)
                    sums[j - left] = isa_.dot(operands.a, operands.b + b_.columns.offsets[j], k);
            store(sums, 0, {0, 1}, columns, c, epilogue);
        }
    });
}

void Gemm::run(const float *a, const float *b, float *c, const FusedEpilogue &epilogue, PrepackedMatrix *copy,
               uint64_t b_version) const {
    Operands operands{transposed_ ? b : a, transposed_ ? a : b, nullptr, c};
    if (packs_ahead_) {
        float *packed = copy ? copy->memory->floats() : workspace_[Workspace::Packed];
        if (!copy || copy->version != b_version)
            pack_all(operands.b, packed);
        if (copy && std::exchange(copy->version, b_version) != b_version) {
            copy->is_finite.reset();
            profile_notes.has_prepacked = true;
        }
        if (copy && !copy->is_finite && gemv_ == GemvKind::Packed)
            copy->is_finite = std::all_of(packed, packed + packed_floats(),
                                          [](float value) { return std::isfinite(value); });
        operands.packed = packed;
    }
    if (gemv_ != GemvKind::None)
        return run_gemv(operands, copy && copy->is_finite.value_or(false), c, epilogue);
    if (splits_ > 1)
        return run_split(operands, c, epilogue);

    // If rows of C overlap, only neighbouring bands conflict, so the even bands run before the odd ones.
    const size_t m = a_.rows.size(), n = b_.columns.size(), passes = traits_.overlap ? 2 : 1;
    const size_t bands = ceil_div(m, task_rows_), across = ceil_div(n, task_columns_);
    for (size_t pass = 0; pass < passes; pass++)
        parallel_tasks(ceil_div(bands - pass, passes) * across, [&](size_t task, float *scratch) {
            const size_t top = (task / across * passes + pass) * task_rows_,
                         left = task % across * task_columns_;
            run_block(operands, {top, std::min(m, top + task_rows_)},
                      {left, std::min(n, left + task_columns_)}, c, epilogue, scratch);
        });
}

} // namespace engine::cpu
