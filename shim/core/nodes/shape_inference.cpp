#include "nodes/shape_inference.h"

#include "ops/padding.h"
#include "resources/image.h"

namespace core {
namespace {

using Op = Blueprint::Op;

// The family's rule, for the operation's sources from `first` on.
Placement place(const Blueprint &b, const Shapes &shapes, const Op &op, size_t first) {
    const NodeSettings &s = op.settings;
    if (!s.family->place)
        return {shapes.size(op.sources[first]), {}};
    Arrival arrival{s, s.custom_padding ? s.padding & ~custom_bits : s.padding, b.form_of(op), {}, {}};
    for (size_t i = first; i < op.sources.size(); i++)
        arrival.sources.push_back(shapes.size(op.sources[i]));
    if (!op.flat.is_gradient && op.flat.forward != MPSNN_NO_INDEX)
        arrival.undone = {shapes.size(b.ops[op.flat.forward].sources[0]), shapes.geometries[op.flat.forward]};
    return s.family->place(arrival);
}

void require_arrival(const mpsnn_size &given, const char *name, const mpsnn_size &wanted, const char *whose) {
    require(given == wanted, "its ", name, " is ", explained(given), "; it must be the forward ", whose,
            "'s ", wanted);
}

Placement place_gradient(const Blueprint &b, const Shapes &shapes, const Op &op) {
    const NodeSettings &s = op.settings;
    const mpsnn_size &incoming = shapes.size(op.sources[0]), &image = shapes.size(op.sources[1]);
    if (s.is(MPSNN_FAMILY_FORWARD_LOSS))
        require_arrival(incoming, "source_gradient", place(b, shapes, op, 1).size, "result");
    if (op.flat.forward == MPSNN_NO_INDEX)
        return {image, {}};
    const Op &forward = b.ops[op.flat.forward];
    const Placement placed{shapes.size(forward.sources[op.flat.operand]), shapes.geometries[op.flat.forward]};
    require_arrival(incoming, "source_gradient", shapes.size(forward.flat.result), "result");
    require_arrival(image, "source_image",
                    shapes.size(forward.sources[s.source_for_gradient(op.flat.operand)]), "source");
    if (s.is(MPSNN_FAMILY_ARITHMETIC))
        require_every_element_read(placed.size, placed.geometry.strides[op.flat.operand]);
    if (s.is(MPSNN_FAMILY_NEURON))
        place(b, shapes, op, 1); // it may have slopes of its own
    return placed;
}

} // namespace

Shapes::Shapes(const Blueprint &b, const std::vector<mpsnn_image_shape> &source_shapes, uint32_t format,
               const Adjust &adjust)
    : images(b.images.size()) {
    for (size_t i = 0; i < b.sources.size(); i++)
        images[b.sources[i]] = source_shapes[i];
    for (const Op &op : b.ops) {
        const Subject subject(op.title.c_str());
        const Placement placed = op.flat.is_gradient ? place_gradient(b, *this, op) : place(b, *this, op, 0);
        const uint32_t own = b.images[op.flat.result].format;
        images[op.flat.result] = {placed.size, own == MPSNN_FORMAT_NONE ? format : own};
        geometries.push_back(placed.geometry);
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
