#include "span_ops.h"

#include "matrix_kernel.h"

namespace core {
namespace {

mpsnn_view view_of(const mpsnn_rows &r) {
    return {r.buffer,
            r.offset,
            {r.rows, r.columns, 1, r.row_bytes, r.rows * r.row_bytes, MPSNN_DATA_TYPE_FLOAT32},
            0,
            0};
}

Span new_span(uint64_t count, const Owner &owner, const Ref<Lease> &lease) {
    return {Buffer::create(owner, count * sizeof(float), lease), 0, count};
}

} // namespace

Span copy_of(Commands &commands, const Span &span, const Owner &owner, const Ref<Lease> &lease) {
    if (!span.buffer)
        return {};
    Span copy = new_span(span.count, owner, lease);
    commands.keep(span.buffer->storage->native);
    copy.buffer->storage->written_by(commands);
    copy_window(commands, view_of(span.rows()), view_of(copy.rows()), 1, span.count);
    return copy;
}

void add_up(Commands &commands, const std::vector<Span> &terms, Span &total, const Owner &owner,
            const Ref<Lease> &lease) {
    if (terms.size() < 2) { // Apple's sum needs two
        total = terms.empty() ? Span{} : copy_of(commands, terms[0], owner, lease);
        return;
    }
    if (!total.buffer)
        total = new_span(terms[0].count, owner, lease);
    std::vector<mpsnn_rows> rows;
    for (const Span &term : terms) {
        commands.keep(term.buffer->storage->native);
        rows.push_back(term.rows());
    }
    total.buffer->storage->written_by(commands);
    weighted_sum(commands, rows, {}, total.rows());
}

void weighted_sum(Commands &commands, const std::vector<mpsnn_rows> &terms, const mpsnn_rows &scales,
                  const mpsnn_rows &total) {
    mpsnn_matrix_kernel parameters{};
    parameters.kind = MPSNN_MATRIX_SUM;
    parameters.count = terms.size();
    parameters.rows = total.rows;
    parameters.columns = total.columns;
    const MatrixKernel kernel(commands.device, parameters);
    commands.keep(kernel.native);
    std::vector<mpsnn_view> sources;
    for (const mpsnn_rows &term : terms)
        sources.push_back(view_of(term));
    const mpsnn_view result = view_of(total);
    mpsnn_matrix_work work = kernel.work(total.rows, total.columns);
    work.sources = sources.data();
    work.source_count = sources.size();
    work.results = &result;
    if (scales.buffer)
        work.scales = view_of(scales);
    kernel.run(commands, work);
}

} // namespace core
