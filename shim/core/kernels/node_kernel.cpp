// The properties of a graph's kernels, and the few that a padding callback may change.
#include "kernels/node_kernel.h"

namespace core {
namespace {

bool has_two_sources(const GraphIR::Op &op) {
    return op.flat.is_gradient || op.settings.is(MPSNN_FAMILY_ARITHMETIC);
}

const char *class_of(const GraphIR::Op &op) {
    const NodeSettings &s = op.settings;
    if (has_two_sources(op))
        return "MPSCNNBinaryKernel";
    if (s.is(MPSNN_FAMILY_NORMALIZATION) || s.is(MPSNN_FAMILY_POOLING, MPSNN_POOLING_AVERAGE))
        return kernel_classes(s.family->id, s.kind).forward;
    if (!s.is(MPSNN_FAMILY_CONVOLUTION) || s.kind >= MPSNN_CONVOLUTION_BINARY)
        return "MPSCNNKernel";
    return s.kind == MPSNN_CONVOLUTION_TRANSPOSE ? "MPSCNNConvolutionTranspose" : "MPSCNNConvolution";
}

KernelSettings settings_for(const GraphIR::Op &op, const WeightsSpec *spec) {
    KernelSettings k(op.settings, has_two_sources(op) ? 2 : 1);
    k.has_two_sources = has_two_sources(op);
    if (spec && !k.has_two_sources)
        k.set_weights_spec(*spec);
    return k;
}

std::string to_string(const Value &value) {
    if (const auto *real = std::get_if<double>(&value.held))
        return text(*real);
    const auto *tuple = std::get_if<Tuple>(&value.held);
    std::string joined;
    for (uint64_t field : tuple ? *tuple : Tuple{value.uint()})
        joined += text(joined.empty() ? "" : ", ", static_cast<int64_t>(field));
    return tuple ? "(" + joined + ")" : joined;
}

} // namespace

NodeKernel::NodeKernel(Ref<Device> owner, const GraphIR::Op &op, const WeightsSpec *spec)
    : CnnKernel(class_of(op), std::move(owner), settings_for(op, spec)), title_(op.title),
      has_window_(!settings.has_two_sources && has_sliding_window(op.flat.family, op.flat.kind)) {
    label = op.label;
}

void NodeKernel::set_geometry(const mpsnn_geometry &g) {
    if (settings.has_two_sources || g.window.kernel_width == 0)
        return;
    settings.sources[0].window = g.window;
    settings.set_offsets(g);
    if (!edge_mode_was_chosen_)
        settings.sources[0].edge_mode = g.edge_mode;
}

void NodeKernel::read_geometry(mpsnn_geometry &g) const {
    if (has_window_)
        g = settings.geometry();
}

// Makes the change and returns true if a padding callback is allowed to make it.
bool NodeKernel::set_in_callback(mpsnn_property property, const Value &value) {
    if (property % MPSNN_PROPERTY_SECONDARY == MPSNN_PROPERTY_EDGE_MODE) {
        // A node without a window never reads beyond the edge, so the mode is harmless there.
        const uint32_t mode = checked_edge_mode(settings.operation, value.uint(), "edge_mode");
        for (SourceSettings &source : settings.sources)
            source.edge_mode = mode;
        return edge_mode_was_chosen_ = true;
    }
    const bool moves = property == MPSNN_PROPERTY_KERNEL_OFFSET_X ||
                       property == MPSNN_PROPERTY_KERNEL_OFFSET_Y ||
                       (property == MPSNN_PROPERTY_KERNEL_OFFSET && std::get<Tuple>(value.held)[2] == 0);
    if (has_window_ && moves)
        set_offset(property, value);
    return has_window_ && moves;
}

bool NodeKernel::set(mpsnn_property property, const Value &value) {
    const std::string name = writable_property_name(property);
    if (name.empty())
        return Kernel::set(property, value);
    const ErrorContext error_context(title_.c_str());
    const Value rounded =
        property == MPSNN_PROPERTY_EPSILON ? Value(static_cast<float>(value.real())) : value;
    if (!(is_in_padding_callback && set_in_callback(property, value)) && rounded.held != get(property).held)
        fail(MPSNN_ERROR_UNSUPPORTED, name, " cannot become ", to_string(value),
             " in a graph; only a padding policy may change a kernel, and only its edge_mode, or the x and y "
             "offsets of a convolution or a pooling");
    return true;
}

const Ref<NodeKernel> &NodeKernels::of(uint32_t op, const Shapes &shapes) {
    Ref<NodeKernel> &kernel = made_[op];
    if (!kernel)
        kernel = std::make_shared<NodeKernel>(device_, ir_.ops[op], ir_.spec_of(ir_.ops[op]));
    kernel->set_geometry(shapes.geometries[op]);
    return kernel;
}

} // namespace core
