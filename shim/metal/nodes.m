#import "nodes.h"

// Each family has one function, which makes a forward node, or a gradient node from its explicit arguments.
// There `source` is the forward image, and `gradient` and `state` are nil for a forward node.
typedef struct {
    const mpsnn_op *op;
    MPSNNImageNode *source, *gradient;
    MPSNNGradientStateNode *state;
} PMNInputs;

static id<MPSNNPadding> paddingOf(const mpsnn_op *op) {
    switch (op->padding) {
    case MPSNN_PADDING_TENSORFLOW_SAME: return [MPSNNDefaultPadding paddingForTensorflowAveragePooling];
    case MPSNN_PADDING_TENSORFLOW_VALID_ONLY:
        return [MPSNNDefaultPadding paddingForTensorflowAveragePoolingValidOnly];
    default: return [MPSNNDefaultPadding paddingWithMethod:(MPSNNPaddingMethod)op->padding];
    }
}

static MPSNNFilterNode *convolution(PMNInputs in, PMNWeights *weights, MPSCNNConvolutionNode *forward) {
    const bool isFull = in.op->kind == MPSNN_CONVOLUTION_FULLY_CONNECTED;
    if (in.gradient)
        return [isFull ? [MPSCNNFullyConnectedGradientNode class] : [MPSCNNConvolutionGradientNode class]
              nodeWithSourceGradient:in.gradient
                         sourceImage:in.source
            convolutionGradientState:(MPSCNNConvolutionGradientStateNode *_Nonnull)
                                         forward.convolutionGradientState
                             weights:weights];
    MPSCNNConvolutionNode *node = isFull ? [MPSCNNFullyConnectedNode nodeWithSource:in.source weights:weights]
                                         : [MPSCNNConvolutionNode nodeWithSource:in.source weights:weights];
    node.accumulatorPrecision = (MPSNNConvolutionAccumulatorPrecisionOption)in.op->accumulator_precision;
    if (!isFull)
        node.paddingPolicy = paddingOf(in.op);
    return node;
}

// By class, because the factory that takes a descriptor turns GeLU into a logarithm (graph question 8).
static MPSNNFilterNode *neuron(PMNInputs in) {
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
    case MPSNN_NEURON_PRELU: return [MPSCNNNeuronPReLUNode nodeWithSource:x aData:PMNSlopes(n)];
    case MPSNN_NEURON_RELUN: return [MPSCNNNeuronReLUNNode nodeWithSource:x a:n->a b:n->b];
    case MPSNN_NEURON_POWER: return [MPSCNNNeuronPowerNode nodeWithSource:x a:n->a b:n->b c:n->c];
    case MPSNN_NEURON_EXPONENTIAL: return [MPSCNNNeuronExponentialNode nodeWithSource:x a:n->a b:n->b c:n->c];
    case MPSNN_NEURON_LOGARITHM: return [MPSCNNNeuronLogarithmNode nodeWithSource:x a:n->a b:n->b c:n->c];
    case MPSNN_NEURON_GELU: return [MPSCNNNeuronGeLUNode nodeWithSource:x];
    default: return [MPSCNNNeuronLinearNode nodeWithSource:x a:1 b:0]; // type None has no class
    }
}

static MPSNNFilterNode *dilatedPooling(PMNInputs in, const mpsnn_window *w) {
    if (in.gradient)
        return [MPSCNNDilatedPoolingMaxGradientNode nodeWithSourceGradient:in.gradient sourceImage:in.source
                                                             gradientState:in.state
                                                               kernelWidth:w->kernel_width
                                                              kernelHeight:w->kernel_height
                                                           strideInPixelsX:w->stride_x
                                                           strideInPixelsY:w->stride_y
                                                             dilationRateX:w->dilation_x
                                                             dilationRateY:w->dilation_y];
    return PMNPooled([[MPSCNNDilatedPoolingMaxNode alloc] initWithSource:in.source kernelWidth:w->kernel_width
                                                            kernelHeight:w->kernel_height
                                                         strideInPixelsX:w->stride_x
                                                         strideInPixelsY:w->stride_y
                                                           dilationRateX:w->dilation_x
                                                           dilationRateY:w->dilation_y]);
}

static MPSNNFilterNode *plainPooling(PMNInputs in, const mpsnn_window *w) {
    Class classes[][2] = {
        [MPSNN_POOLING_MAX] = {[MPSCNNPoolingMaxNode class], [MPSCNNPoolingMaxGradientNode class]},
        [MPSNN_POOLING_AVERAGE] = {[MPSCNNPoolingAverageNode class],
                                   [MPSCNNPoolingAverageGradientNode class]},
        [MPSNN_POOLING_L2_NORM] = {[MPSCNNPoolingL2NormNode class], [MPSCNNPoolingL2NormGradientNode class]},
    };
    if (in.gradient)
        return PMNPooled([(MPSCNNPoolingGradientNode *)[classes[in.op->kind][1] alloc]
            initWithSourceGradient:in.gradient
                       sourceImage:in.source
                     gradientState:in.state
                       kernelWidth:w->kernel_width
                      kernelHeight:w->kernel_height
                   strideInPixelsX:w->stride_x
                   strideInPixelsY:w->stride_y
                     paddingPolicy:paddingOf(in.op)]);
    return PMNPooled([(MPSCNNPoolingNode *)[classes[in.op->kind][0] alloc] initWithSource:in.source
                                                                              kernelWidth:w->kernel_width
                                                                             kernelHeight:w->kernel_height
                                                                          strideInPixelsX:w->stride_x
                                                                          strideInPixelsY:w->stride_y]);
}

static MPSNNFilterNode *pooling(PMNInputs in) {
    const mpsnn_window *window = &in.op->parameters.pooling;
    MPSNNFilterNode *node =
        in.op->kind == MPSNN_POOLING_DILATED_MAX ? dilatedPooling(in, window) : plainPooling(in, window);
    if (!in.gradient)
        node.paddingPolicy = paddingOf(in.op);
    return node;
}

// Always with a seed, because the shorter form ignores its probability (graph question 8).
static MPSNNFilterNode *dropout(PMNInputs in) {
    const mpsnn_dropout *d = &in.op->parameters.dropout;
    if (in.gradient)
        return [MPSCNNDropoutGradientNode nodeWithSourceGradient:in.gradient sourceImage:in.source
                                                   gradientState:in.state
                                                 keepProbability:d->keep_probability
                                                            seed:d->seed
                                              maskStrideInPixels:PMNSize(d->mask_stride)];
    return [MPSCNNDropoutNode nodeWithSource:in.source keepProbability:d->keep_probability seed:d->seed
                          maskStrideInPixels:PMNSize(d->mask_stride)];
}

static MPSNNFilterNode *softMax(PMNInputs in) {
    if (in.op->kind == MPSNN_SOFT_MAX_LOG)
        return in.gradient
                   ? (MPSNNFilterNode *)[MPSCNNLogSoftMaxGradientNode nodeWithSourceGradient:in.gradient
                                                                                 sourceImage:in.source
                                                                               gradientState:in.state]
                   : [MPSCNNLogSoftMaxNode nodeWithSource:in.source];
    return in.gradient ? (MPSNNFilterNode *)[MPSCNNSoftMaxGradientNode nodeWithSourceGradient:in.gradient
                                                                                  sourceImage:in.source
                                                                                gradientState:in.state]
                       : [MPSCNNSoftMaxNode nodeWithSource:in.source];
}

static MPSNNFilterNode *loss(PMNInputs in, id<MTLDevice> device) {
    const mpsnn_loss *l = &in.op->parameters.loss;
    MPSCNNLossDescriptor *descriptor =
        [MPSCNNLossDescriptor cnnLossDescriptorWithType:(MPSCNNLossType)l->type
                                          reductionType:(MPSCNNReductionType)l->reduction];
    PMNMade(descriptor, "MPSCNNLossDescriptor", device);
    descriptor.weight = l->weight;
    descriptor.reduceAcrossBatch = l->reduce_across_batch != 0;
    // These setters abort on a loss type that has no use for them.
    if (l->given & MPSNN_GIVEN_LABEL_SMOOTHING)
        descriptor.labelSmoothing = l->label_smoothing;
    if (l->given & MPSNN_GIVEN_NUMBER_OF_CLASSES)
        descriptor.numberOfClasses = l->number_of_classes;
    if (l->given & MPSNN_GIVEN_EPSILON)
        descriptor.epsilon = l->epsilon;
    if (l->given & MPSNN_GIVEN_DELTA)
        descriptor.delta = l->delta;
    return [MPSCNNLossNode nodeWithSource:in.source lossDescriptor:descriptor];
}

static MPSNNFilterNode *explicitNode(const PMNNodeParts *parts) {
    PMNInputs in = {parts->op, parts->sources.lastObject, nil, nil};
    if (parts->forward) {
        in.gradient = parts->sources.firstObject;
        in.state = PMNMade(parts->forward.resultState, "MPSNNGradientStateNode", parts->device);
    }
    switch (parts->op->family) {
    case MPSNN_FAMILY_CONVOLUTION:
        return convolution(in, parts->weights, (MPSCNNConvolutionNode *)parts->forward);
    case MPSNN_FAMILY_NEURON: return neuron(in);
    case MPSNN_FAMILY_POOLING: return pooling(in);
    case MPSNN_FAMILY_DROPOUT: return dropout(in);
    case MPSNN_FAMILY_SOFT_MAX: return softMax(in);
    case MPSNN_FAMILY_LOSS: break;
    }
    return loss(in, parts->device);
}

MPSNNFilterNode *PMNNode(const PMNNodeParts *parts) {
    const mpsnn_op *op = parts->op;
    // Where it can, the forward node makes its own gradient node, which is the path that Apple's clients
    // take.
    MPSNNFilterNode *node = op->is_derived
                                ? [parts->forward gradientFilterWithSource:[parts->sources objectAtIndex:0]]
                                : explicitNode(parts);
    PMNMade(node, op->class_name, parts->device);
    if (op->label)
        node.label = PMNString(op->label);
    if (parts->forward && parts->weights)
        ((id<MPSNNTrainableNode>)node).trainingStyle =
            op->updates ? MPSNNTrainingStyleUpdateDeviceGPU : MPSNNTrainingStyleUpdateDeviceNone;
    return node;
}
