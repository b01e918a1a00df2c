#include "matrix/span_ops.h"

#include "matrix/matrix_kernel.h"

namespace core {
namespace {

mpsnn_matrix_view view_of(const mpsnn_rows &r) {
    return {r.buffer,
            r.offset,
            {r.rows, r.columns, 1, r.row_bytes, r.rows * r.row_bytes, MPSNN_DATA_TYPE_FLOAT32},
            0,
            0};
}

Span new_span(uint64_t count, const Owner &owner, const Ref<ReadCount> &read_count) {
    return {Buffer::create(owner, count * sizeof(float), read_count), 0, count};
}

void weighted_sum(CommandBuffer &commands, const std::vector<mpsnn_rows> &terms, const mpsnn_rows &scales,
                  const mpsnn_rows &total) {
    mpsnn_matrix_kernel parameters{};
    parameters.kind = MPSNN_MATRIX_SUM;
    parameters.count = terms.size();
    parameters.rows = total.rows;
    parameters.columns = total.columns;
    const MatrixKernel kernel(commands.device, parameters);
    commands.keep(kernel.native);
    std::vector<mpsnn_matrix_view> sources;
    for (const mpsnn_rows &term : terms)
        sources.push_back(view_of(term));
    const mpsnn_matrix_view result = view_of(total);
    mpsnn_matrix_encoding work = kernel.work(total.rows, total.columns);
    work.sources = sources.data();
    work.source_count = sources.size();
    work.results = &result;
    if (scales.buffer)
        work.scales = view_of(scales);
    kernel.run(commands, work);
}

} // namespace

Span copy_of(CommandBuffer &commands, const Span &span, const Owner &owner,
             const Ref<ReadCount> &read_count) {
    if (!span.buffer)
        return {};
    Span copy = new_span(span.count, owner, read_count);
    commands.keep(span.buffer->storage->native);
    copy.buffer->storage->written_by(commands);
    copy_window(commands, view_of(span.rows()), view_of(copy.rows()), 1, span.count);
    return copy;
}

Span sum_of(CommandBuffer &commands, const std::vector<Span> &terms, const Owner &owner,
            const Ref<ReadCount> &read_count) {
    if (terms.size() < 2) // Apple's sum needs two
        return terms.empty() ? Span{} : copy_of(commands, terms[0], owner, read_count);
    Span total = new_span(terms[0].count, owner, read_count);
    std::vector<mpsnn_rows> rows;
    for (const Span &term : terms) {
        commands.keep(term.buffer->storage->native);
        rows.push_back(term.rows());
    }
    total.buffer->storage->written_by(commands);
    weighted_sum(commands, rows, {}, total.rows());
    return total;
}

void blend(const Owner &temporary, const mpsnn_rows &first, const mpsnn_rows &second,
           const mpsnn_rows &scales, const mpsnn_rows &result) {
    // Apple's header does not promise a sum in place.
    const Workspace total(temporary, result);
    weighted_sum(*temporary.commands, {first, second}, scales, total.rows);
    copy_window(*temporary.commands, view_of(total.rows), view_of(result), result.rows, result.columns);
}

Workspace::Workspace(const Owner &temporary, const mpsnn_rows &like)
    : buffer(new_span(like.rows * like.columns, temporary, temporary.new_read_count()).buffer),
      rows{buffer->storage->native.get(), 0, like.rows, like.columns, like.columns * sizeof(float)} {
    temporary.commands->keep(buffer->storage->native);
}

} // namespace core
