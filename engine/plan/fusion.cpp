// Dead-code elimination and operator fusion on the graph IR.
#include "plan/fusion.h"

#include "formulas/neuron.h"

#include <cmath>

namespace engine {
namespace {

constexpr uint32_t none = MPSNN_NO_INDEX;

bool may_skip_rounding(const Op &op) {
    return !op.is_gradient && !op.exports_state && !op.has_custom_padding &&
           !(op.padding & MPSNN_PADDING_CUSTOM);
}

// A ReLU without a negative slope commutes with rounding. The ceiling is one that half precision can hold.
bool is_clamp(const Op &op) {
    if (op.family != MPSNN_FAMILY_NEURON)
        return false;
    const mpsnn_neuron &neuron = op.parameters.neuron;
    return neuron.a == 0 && (neuron.type == MPSNN_NEURON_RELU || (neuron.type == MPSNN_NEURON_RELUN &&
                                                                  neuron.b >= 0x1p-14f && neuron.b <= 65504));
}

bool is_plain_relu(const Op &op) { return is_clamp(op) && op.parameters.neuron.type == MPSNN_NEURON_RELU; }

// Only fuse_neuron() changes a result. The other fusions keep every rounding, and save passes over memory.
class Fusion {
public:
    Fusion(const GraphIR &ir, const std::vector<mpsnn_image_shape> &shapes,
           const std::vector<mpsnn_geometry> &geometries)
        : ir_(ir), shapes_(shapes), geometries_(geometries), readers_(ir.images.size()),
          producers_(ir.images.size(), none), state_readers_(ir.ops.size()) {
        find_needed();
    }

    std::vector<Step> fuse() {
        for (auto fusion : {&Fusion::fuse_neuron, &Fusion::fuse_epilogue, &Fusion::fuse_normalization_relu,
                            &Fusion::fuse_pooling_relu}) {
            for (uint32_t index = 0; index < steps_.size(); index++)
                if (steps_[index].op != none)
                    (this->*fusion)(index);
        }
        steps_.erase(
            std::remove_if(steps_.begin(), steps_.end(), [](const Step &step) { return step.op == none; }),
            steps_.end());
        return std::move(steps_);
    }

private:
    // Makes a step for each operation that an output or a side effect needs. An output counts as a reader.
    void find_needed() {
        for (uint32_t image : ir_.outputs)
            readers_[image].push_back(none);
        for (auto index = static_cast<uint32_t>(ir_.ops.size()); index-- > 0;) {
            const Op &op = ir_.ops[index];
            const bool is_read = !readers_[op.result].empty();
            const bool writes_loss = op.family == MPSNN_FAMILY_LOSS || op.family == MPSNN_FAMILY_YOLO_LOSS;
            // Only a normalization's state holds values that its forward step computes.
            const bool writes_state =
                op.family == MPSNN_FAMILY_NORMALIZATION && (op.exports_state || state_readers_[index]);
            if (!is_read && !op.updates && !writes_loss && !writes_state)
                continue;
            Step &step = steps_.emplace_back(
                Step{index, {op.sources, op.sources + op.source_count}, op.result, is_read});
            if (op.family == MPSNN_FAMILY_CONVOLUTION && !op.is_gradient &&
                convolution_of(op).neuron.type != MPSNN_NEURON_NONE)
                step.neuron = convolution_of(op).neuron;
            if (op.attributes.fused_neuron.type != MPSNN_NEURON_NONE)
                step.neuron = neuron_for(op.attributes.fused_neuron, shapes_[op.result].size);
            for (uint32_t source : step.sources)
                readers_[source].push_back(index);
            if (op.is_gradient && op.forward != none)
                state_readers_[op.forward]++;
        }
        std::reverse(steps_.begin(), steps_.end());
        for (uint32_t index = 0; index < steps_.size(); index++)
            producers_[steps_[index].result] = index;
    }

    const mpsnn_convolution &convolution_of(const Op &op) const { return ir_.layers[op.layer].convolution; }
    const Op &op_of(const Step &step) const { return ir_.ops[step.op]; }
    // The unorm formats also clamp, so a fusion cannot skip them.
    bool is_float(uint32_t image) const { return shapes_[image].format >= MPSNN_FORMAT_FLOAT16; }
    bool have_one_format(uint32_t a, uint32_t b) const {
        return is_float(a) && shapes_[a].format == shapes_[b].format;
    }

    // The step that produces `image`, if the image has exactly this many readers and the step has no neuron.
    Step *fusable_producer(uint32_t image, size_t readers = 1) {
        Step *step = producers_[image] == none ? nullptr : &steps_[producers_[image]];
        return step && step->op != none && !step->neuron && readers_[image].size() == readers ? step
                                                                                              : nullptr;
    }

    bool is_plain_convolution(const Op &op) const {
        return op.family == MPSNN_FAMILY_CONVOLUTION && !op.is_gradient &&
               convolution_of(op).sub_pixel_scale_factor == 1;
    }

    void absorb(Step &producer, Step &reader) {
        producers_[reader.result] = producers_[producer.result];
        producer.result = reader.result;
        reader.op = none;
    }

    // Fuses a neuron that is the only reader of a convolution, or of a batch normalization with stored
    // statistics. This skips the rounding between the two (docs/fidelity.md, graph-2).
    void fuse_neuron(uint32_t index) {
        Step &step = steps_[index];
        const Op &op = op_of(step);
        Step *producer = op.family == MPSNN_FAMILY_NEURON && may_skip_rounding(op)
                             ? fusable_producer(step.sources[0])
                             : nullptr;
        if (!producer || !is_float(producer->result) || !may_skip_rounding(op_of(*producer)) ||
            !(is_plain_convolution(op_of(*producer)) || op_of(*producer).uses_stored_statistics()))
            return;
        producer->neuron = neuron_for(op.parameters.neuron, shapes_[step.result].size);
        absorb(*producer, step);
    }

    bool is_plain_sum(const Step &step) const {
        const Op &op = op_of(step);
        const mpsnn_arithmetic &p = op.parameters.arithmetic;
        if (!op.is(MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_ADD) || op.is_gradient)
            return false;
        const auto is_whole = [&](size_t operand) {
            return elements(geometries_[step.op].strides[operand]) == 1 &&
                   elements(shapes_[step.sources[operand]].size) == elements(shapes_[step.result].size);
        };
        return p.primary_scale == 1 && p.secondary_scale == 1 && p.bias == 0 &&
               p.minimum_value == -INFINITY && p.maximum_value == INFINITY && is_whole(0) && is_whole(1);
    }

    // Fuses a normalization with stored statistics, a residual add or a ReLU into a convolution's epilogue.
    void fuse_epilogue(uint32_t index) {
        Step &step = steps_[index];
        const Op &op = op_of(step);
        const bool sums = is_plain_sum(step);
        // Fuse into the later producer, so that the other operand exists by then. `none + 1` wraps to 0.
        const size_t fused_operand =
            sums && producers_[step.sources[1]] + 1 > producers_[step.sources[0]] + 1;
        Step *producer = op.is_gradient ? nullptr : fusable_producer(step.sources[fused_operand]);
        if (!producer || !is_plain_convolution(op_of(*producer)) ||
            op_of(*producer).is_binary_convolution() || !have_one_format(producer->result, step.result))
            return;
        const bool has_addend = producer->addend != none;
        if (op.uses_stored_statistics() && !op.exports_state && !state_readers_[step.op] && !has_addend &&
            producer->normalization == none && (!step.neuron || is_rectifier(*step.neuron))) {
            producer->normalization = step.op;
            producer->neuron = step.neuron;
        } else if (sums && !has_addend)
            producer->addend = step.sources[1 - fused_operand];
        else if (is_clamp(op))
            producer->neuron = op.parameters.neuron;
        else
            return;
        absorb(*producer, step);
    }

    // Fuses a ReLU into the normalization before it, in both passes, so no image is stored between them.
    void fuse_normalization_relu(uint32_t index) {
        Step &step = steps_[index];
        const Op &op = op_of(step);
        if (op.family != MPSNN_FAMILY_NORMALIZATION || !op.is_gradient ||
            step.sources[1] != ir_.ops[op.forward].sources[0])
            return;
        const uint32_t between = ir_.ops[op.forward].result;
        Step *relu_gradient = fusable_producer(step.sources[0]), *forward = fusable_producer(between, 2);
        if (!relu_gradient || !forward || forward->op != op.forward || !is_clamp(op_of(*relu_gradient)) ||
            !op_of(*relu_gradient).is_gradient || relu_gradient->sources[1] != between ||
            relu_gradient->sources[0] == between ||
            !have_one_format(relu_gradient->result, relu_gradient->sources[0]))
            return;
        // The normalization's result has two readers. The one that is not the ReLU's gradient must be the
        // ReLU.
        const uint32_t relu = readers_[between][readers_[between][0] == relu_gradient->op];
        if (relu == none || !is_clamp(ir_.ops[relu]) || ir_.ops[relu].is_gradient ||
            !have_one_format(between, ir_.ops[relu].result))
            return;
        forward->neuron = ir_.ops[relu].parameters.neuron;
        absorb(*forward, steps_[producers_[ir_.ops[relu].result]]);
        step.sources[0] = relu_gradient->sources[0];
        step.relu_gradient =
            ReluRange::of(shapes_[between].format, ceiling_of(op_of(*relu_gradient).parameters.neuron));
        relu_gradient->op = none;
    }

    // Fuses a ReLU into the pooling after it, in both passes, if nothing else reads the ReLU's result.
    void fuse_pooling_relu(uint32_t index) {
        Step &relu_gradient = steps_[index];
        const Op &op = op_of(relu_gradient);
        Step *gradient =
            is_plain_relu(op) && op.is_gradient ? fusable_producer(relu_gradient.sources[0]) : nullptr;
        if (!gradient || op_of(*gradient).family != MPSNN_FAMILY_POOLING || !op_of(*gradient).is_gradient ||
            !have_one_format(relu_gradient.result, gradient->result))
            return;
        const uint32_t source = relu_gradient.sources[1], between = gradient->sources[1];
        const Op &pooling = ir_.ops[op_of(*gradient).forward];
        Step *relu = fusable_producer(between, 2);
        if (!relu || !is_plain_relu(op_of(*relu)) || op_of(*relu).is_gradient || relu->sources[0] != source ||
            pooling.sources[0] != between || producers_[pooling.result] == none ||
            !have_one_format(source, between))
            return;
        Step &forward = steps_[producers_[pooling.result]];
        forward.sources[0] = gradient->sources[1] = source;
        forward.fuses_source_relu = gradient->fuses_source_relu = true;
        relu->op = none;
        absorb(*gradient, relu_gradient);
    }

    const GraphIR &ir_;
    const std::vector<mpsnn_image_shape> &shapes_;
    const std::vector<mpsnn_geometry> &geometries_;
    std::vector<Step> steps_;                    // an absorbed step's `op` is `none`
    std::vector<std::vector<uint32_t>> readers_; // for each image, the operations that read it
    std::vector<uint32_t> producers_;            // for each image, the step that writes it
    std::vector<uint32_t> state_readers_;        // for each operation, how many gradients read its state
};

} // namespace

std::vector<uint32_t> Step::reads() const {
    std::vector<uint32_t> images = sources;
    if (addend != none)
        images.push_back(addend);
    return images;
}

std::vector<Step> choose_steps(const GraphIR &ir, const std::vector<mpsnn_image_shape> &shapes,
                               const std::vector<mpsnn_geometry> &geometries) {
    return Fusion(ir, shapes, geometries).fuse();
}

} // namespace engine
