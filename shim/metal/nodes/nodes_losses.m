// The loss nodes, the initial gradient node and the Gram matrix node.
#import "soft_max_loss.h"

static PMNHandle *labelsHandle(PMNInputs in) { return [PMNHandle handleWithIndex:in.op->labels context:nil]; }

MPSNNFilterNode *PMNLossNode(PMNInputs in) {
    MPSCNNLossNode *node =
        [MPSCNNLossNode nodeWithSource:in.source
                        lossDescriptor:PMNLabelledLossDescriptor(&in.op->parameters.loss, in.spec->device)];
    node.inputLabels.handle = labelsHandle(in);
    return node;
}

MPSNNFilterNode *PMNYoloLossNode(PMNInputs in) {
    MPSCNNYOLOLossNode *node = [MPSCNNYOLOLossNode nodeWithSource:in.source
                                                   lossDescriptor:PMNYoloDescriptor(in.op, in.spec->device)];
    node.inputLabels.handle = labelsHandle(in);
    return node;
}

static PMNScalarCallback *scalarCallbackOf(PMNInputs in) {
    return in.op->has_callback ? [PMNScalarCallback handleWithIndex:in.spec->opIndex context:in.spec->context]
                               : nil;
}

// Uses the initializer with named images, because Apple's header contradicts itself about the order of an
// array of sources.
static MPSNNFilterNode *lossGradient(PMNInputs in, MPSCNNLossDescriptor *descriptor) {
    if (in.op->is_derived && !in.op->has_callback)
        return PMNOperandGradient(in);
    NSArray<MPSNNImageNode *> *sources = in.spec->sources;
    MPSNNLossGradientNode *node = PMNAutorelease([[MPSNNLossGradientNode alloc]
        initWithSourceGradient:in.gradient
                   sourceImage:in.source
                        labels:[sources objectAtIndex:2]
                       weights:sources.count > 3 ? [sources objectAtIndex:3] : nil
                 gradientState:in.state
                lossDescriptor:descriptor
        isLabelsGradientFilter:in.op->operand == 1]);
    node.propertyCallBack = scalarCallbackOf(in);
    return node;
}

static MPSNNFilterNode *softMaxGradient(PMNInputs in) {
    PMNOpBuilder builder = {.spec = in.spec};
    NSArray<MPSNNImageNode *> *sources = in.spec->sources;
    MPSNNImageNode *incoming = in.gradient;
    // This gradient reads no state, so Apple could prune the forward node and its exports. Multiplying by
    // ones that depend on the forward node keeps that node in the graph.
    if (in.spec->forward) {
        MPSNNFilterNode *ones =
            PMNKeepNode(in.spec, [MPSNNInitialGradientNode nodeWithSource:in.spec->forward.resultImage]);
        incoming = PMNArithmetic(&builder, MPSNN_ARITHMETIC_MULTIPLY, incoming, ones.resultImage, false);
    }
    PMNSoftMaxLossGradient(&builder, &in.op->parameters.loss, incoming, in.source, [sources objectAtIndex:2],
                           sources.count > 3 ? [sources objectAtIndex:3] : nil);
    return builder.last;
}

MPSNNFilterNode *PMNForwardLossNode(PMNInputs in) {
    if (PMNIsSoftMaxGradient(in.op))
        return softMaxGradient(in);
    MPSCNNLossDescriptor *descriptor = PMNLossDescriptor(&in.op->parameters.loss, in.spec->device);
    if (in.gradient)
        return lossGradient(in, descriptor);
    MPSNNForwardLossNode *node = [MPSNNForwardLossNode nodeWithSources:in.spec->sources
                                                        lossDescriptor:descriptor];
    node.propertyCallBack = scalarCallbackOf(in);
    return node;
}

MPSNNFilterNode *PMNInitialGradientNode(PMNInputs in) {
    return [MPSNNInitialGradientNode nodeWithSource:in.source];
}

// The gradient node is assumed to take its alpha from the state, and so from any callback. The conform
// experiment shim/gram-gradient-alpha checks that.
MPSNNFilterNode *PMNGramMatrixNode(PMNInputs in) {
    const float alpha = in.op->parameters.alpha;
    if (in.gradient)
        return [MPSNNGramMatrixCalculationGradientNode nodeWithSourceGradient:in.gradient
                                                                  sourceImage:in.source
                                                                gradientState:in.state
                                                                        alpha:alpha];
    MPSNNGramMatrixCalculationNode *node = [MPSNNGramMatrixCalculationNode nodeWithSource:in.source
                                                                                    alpha:alpha];
    node.propertyCallBack = scalarCallbackOf(in);
    return node;
}
