// The nodes that work on each pixel separately: neurons, dropout, softmax and arithmetic.
#import "nodes/nodes.h"

// Uses each neuron's own class. Because of a bug in Apple's framework, the factory that takes a descriptor
// turns GeLU into a logarithm.
MPSNNFilterNode *PMNNeuronNode(PMNInputs in) {
    const mpsnn_neuron *n = &in.op->parameters.neuron;
    MPSNNImageNode *x = in.source;
    if (in.gradient)
        return [MPSCNNNeuronGradientNode nodeWithSourceGradient:in.gradient sourceImage:x
                                                  gradientState:in.state
                                                     descriptor:PMNNeuronDescriptor(n)];
    switch (n->type) {
    case MPSNN_NEURON_RELU: return [MPSCNNNeuronReLUNode nodeWithSource:x a:n->a];
    case MPSNN_NEURON_LINEAR: return [MPSCNNNeuronLinearNode nodeWithSource:x a:n->a b:n->b];
    case MPSNN_NEURON_SIGMOID: return [MPSCNNNeuronSigmoidNode nodeWithSource:x];
    case MPSNN_NEURON_HARD_SIGMOID: return [MPSCNNNeuronHardSigmoidNode nodeWithSource:x a:n->a b:n->b];
    case MPSNN_NEURON_TANH: return [MPSCNNNeuronTanHNode nodeWithSource:x a:n->a b:n->b];
    case MPSNN_NEURON_ABSOLUTE: return [MPSCNNNeuronAbsoluteNode nodeWithSource:x];
    case MPSNN_NEURON_SOFT_PLUS: return [MPSCNNNeuronSoftPlusNode nodeWithSource:x a:n->a b:n->b];
    case MPSNN_NEURON_SOFT_SIGN: return [MPSCNNNeuronSoftSignNode nodeWithSource:x];
    case MPSNN_NEURON_ELU: return [MPSCNNNeuronELUNode nodeWithSource:x a:n->a];
    case MPSNN_NEURON_PRELU: return [MPSCNNNeuronPReLUNode nodeWithSource:x aData:PMNPReLUSlopes(n)];
    case MPSNN_NEURON_RELUN: return [MPSCNNNeuronReLUNNode nodeWithSource:x a:n->a b:n->b];
    case MPSNN_NEURON_POWER: return [MPSCNNNeuronPowerNode nodeWithSource:x a:n->a b:n->b c:n->c];
    case MPSNN_NEURON_EXPONENTIAL: return [MPSCNNNeuronExponentialNode nodeWithSource:x a:n->a b:n->b c:n->c];
    case MPSNN_NEURON_LOGARITHM: return [MPSCNNNeuronLogarithmNode nodeWithSource:x a:n->a b:n->b c:n->c];
    case MPSNN_NEURON_GELU: return [MPSCNNNeuronGeLUNode nodeWithSource:x];
    default: return [MPSCNNNeuronLinearNode nodeWithSource:x a:1 b:0]; // type None has no class
    }
}

// A dropout is a multiplication by its second source, the mask. See dropout.h.
MPSNNFilterNode *PMNDropoutNode(PMNInputs in) {
    if (in.gradient)
        return PMNOperandGradient(in);
    return [MPSNNMultiplicationNode nodeWithLeftSource:in.source
                                           rightSource:[in.spec->sources objectAtIndex:1]];
}

MPSNNFilterNode *PMNSoftMaxNode(PMNInputs in) {
    return in.gradient ? PMNPlainGradient(in) : [PMNNodeClass(in.op) nodeWithSource:in.source];
}

// ---- Arithmetic ----

static MPSNNFilterNode *forwardArithmetic(PMNInputs in) {
    const mpsnn_arithmetic *a = &in.op->parameters.arithmetic;
    MPSNNBinaryArithmeticNode *node =
        [PMNNodeClass(in.op) nodeWithLeftSource:in.source rightSource:[in.spec->sources objectAtIndex:1]];
    if (in.op->kind == MPSNN_ARITHMETIC_COMPARE)
        ((MPSNNComparisonNode *)node).comparisonType = (MPSNNComparisonType)a->comparison_type;
    node.primaryScale = a->primary_scale;
    node.secondaryScale = a->secondary_scale;
    node.bias = a->bias;
    node.minimumValue = a->minimum_value;
    node.maximumValue = a->maximum_value;
    node.primaryStrideInPixelsX = a->primary_stride.width;
    node.primaryStrideInPixelsY = a->primary_stride.height;
    node.primaryStrideInFeatureChannels = a->primary_stride.channels;
    node.secondaryStrideInPixelsX = a->secondary_stride.width;
    node.secondaryStrideInPixelsY = a->secondary_stride.height;
    node.secondaryStrideInFeatureChannels = a->secondary_stride.channels;
    return node;
}

// Returns the gradient node without the scales. The forward node makes it, unless the gradient reads an image
// that is not the forward node's source.
static MPSNNFilterNode *unscaledGradient(PMNInputs in) {
    const mpsnn_op *forward = &in.spec->graph->ops[in.op->forward];
    const uint32_t read = PMNOperandRead(in.op);
    if (in.op->sources[1] == forward->sources[read])
        return PMNOperandGradient(in);
    MPSNNArithmeticGradientNode *node =
        [PMNNodeClass(in.op) nodeWithSourceGradient:in.gradient sourceImage:in.source
                                      gradientState:(MPSNNBinaryGradientStateNode *)in.state
                            isSecondarySourceFilter:in.op->operand == 1];
    const mpsnn_arithmetic *a = &forward->parameters.arithmetic;
    const mpsnn_size stride = read == 0 ? a->primary_stride : a->secondary_stride;
    node.secondaryStrideInPixelsX = stride.width;
    node.secondaryStrideInPixelsY = stride.height;
    node.secondaryStrideInFeatureChannels = stride.channels;
    return node;
}

// Works around a bug in Apple's framework: arithmetic gradient nodes ignore the forward scales. The header
// does not say how a gradient node's own scales apply, so a linear neuron applies the factor.
MPSNNFilterNode *PMNArithmeticNode(PMNInputs in) {
    if (!in.gradient)
        return forwardArithmetic(in);
    const float scale = PMNGradientScale(in.op);
    MPSNNFilterNode *node = unscaledGradient(in);
    if (scale == 1)
        return node;
    PMNKeepNode(in.spec, node);
    node.resultImage.format = MPSImageFeatureChannelFormatFloat32; // so that only the result is rounded
    return [MPSCNNNeuronLinearNode nodeWithSource:node.resultImage a:scale b:0];
}
