// Runs the families' shape rules over a graph IR, and checks each gradient against its forward operation.
#include "nodes/shape_inference.h"

#include "resources/image.h"

namespace core {
namespace {

using Op = GraphIR::Op;

// Applies the family's shape rule to the operation's sources from index `first` on.
OutputShape infer_shape(const GraphIR &ir, const Shapes &shapes, const Op &op, size_t first) {
    const NodeSettings &s = op.settings;
    if (!s.family->infer_shape)
        return {shapes.size(op.sources[first]), {}};
    InputShapes inputs{s, s.padding_method(), ir.spec_of(op), {}, {}};
    for (size_t i = first; i < op.sources.size(); i++)
        inputs.sources.push_back(shapes.size(op.sources[i]));
    if (!op.flat.is_gradient && op.flat.forward != MPSNN_NO_INDEX)
        inputs.reversed = {shapes.size(ir.ops[op.flat.forward].sources[0]),
                           shapes.geometries[op.flat.forward]};
    return s.family->infer_shape(inputs);
}

void require_forward_size(const mpsnn_size &given, const char *name, const mpsnn_size &wanted,
                          const char *whose) {
    require(given == wanted, "its ", name, " is ", with_axes(given), "; it must be the forward ", whose,
            "'s ", wanted);
}

OutputShape infer_gradient_shape(const GraphIR &ir, const Shapes &shapes, const Op &op) {
    const NodeSettings &s = op.settings;
    const mpsnn_size &incoming = shapes.size(op.sources[0]), &image = shapes.size(op.sources[1]);
    if (s.is(MPSNN_FAMILY_FORWARD_LOSS))
        require_forward_size(incoming, "source_gradient", infer_shape(ir, shapes, op, 1).size, "result");
    if (op.flat.forward == MPSNN_NO_INDEX)
        return {image, {}};
    const Op &forward = ir.ops[op.flat.forward];
    const OutputShape output{shapes.size(forward.sources[op.flat.operand]),
                             shapes.geometries[op.flat.forward]};
    require_forward_size(incoming, "source_gradient", shapes.size(forward.flat.result), "result");
    require_forward_size(image, "source_image",
                         shapes.size(forward.sources[s.source_for_gradient(op.flat.operand)]), "source");
    if (s.is(MPSNN_FAMILY_ARITHMETIC))
        require_every_element_read(output.size, output.geometry.strides[op.flat.operand]);
    if (s.is(MPSNN_FAMILY_NEURON))
        infer_shape(ir, shapes, op, 1); // checks the gradient's own PReLU slopes
    return output;
}

} // namespace

Shapes::Shapes(const GraphIR &ir, const std::vector<mpsnn_image_shape> &source_shapes, uint32_t format,
               const Adjust &adjust)
    : images(ir.images.size()) {
    for (size_t i = 0; i < ir.sources.size(); i++)
        images[ir.sources[i]] = source_shapes[i];
    for (const Op &op : ir.ops) {
        const ErrorContext error_context(op.title.c_str());
        const OutputShape output =
            op.flat.is_gradient ? infer_gradient_shape(ir, *this, op) : infer_shape(ir, *this, op, 0);
        const uint32_t own = ir.images[op.flat.result].format;
        images[op.flat.result] = {output.size, own == MPSNN_FORMAT_NONE ? format : own};
        geometries.push_back(output.geometry);
        if (op.flat.has_custom_padding && !op.flat.is_gradient)
            adjust(*this, static_cast<uint32_t>(geometries.size() - 1));
        const mpsnn_size &result = size(op.flat.result);
        require(result.width > 0 && result.height > 0, "its source is ", size(op.sources[0]),
                ", which leaves a result of ", result,
                op.flat.has_custom_padding ? "; its padding_policy must give at least one pixel"
                                           : "; the source must be at least as large as the kernel");
        require_image_size(result, 1, "its result");
    }
}

} // namespace core
