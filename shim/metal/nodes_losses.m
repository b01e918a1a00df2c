// Losses, and the nodes that go with them.
#import "nodes.h"

static MPSCNNLossDescriptor *descriptorOf(const mpsnn_loss *l, id<MTLDevice> device) {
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
    return descriptor;
}

static PMNPlace *labelsHandle(PMNInputs in) { return [PMNPlace place:in.op->labels of:nil]; }

MPSNNFilterNode *PMNLossNode(PMNInputs in) {
    MPSCNNLossNode *node =
        [MPSCNNLossNode nodeWithSource:in.source
                        lossDescriptor:descriptorOf(&in.op->parameters.loss, in.parts->device)];
    node.inputLabels.handle = labelsHandle(in);
    return node;
}

// All four parts must be reduced alike.
static MPSCNNLossDescriptor *partOf(const mpsnn_yolo *yolo, mpsnn_loss part, id<MTLDevice> device) {
    part.reduction = yolo->reduction;
    part.reduce_across_batch = yolo->reduce_across_batch;
    return descriptorOf(&part, device);
}

MPSNNFilterNode *PMNYoloLossNode(PMNInputs in) {
    const mpsnn_yolo *y = &in.op->parameters.yolo;
    id<MTLDevice> device = in.parts->device;
    MPSCNNYOLOLossDescriptor *descriptor = [MPSCNNYOLOLossDescriptor
        cnnLossDescriptorWithXYLossType:(MPSCNNLossType)y->xy.type
                             WHLossType:(MPSCNNLossType)y->wh.type
                     confidenceLossType:(MPSCNNLossType)y->confidence.type
                        classesLossType:(MPSCNNLossType)y->classes.type
                          reductionType:(MPSCNNReductionType)y->reduction
                            anchorBoxes:(NSData *_Nonnull)PMNFloats(in.op->arrays[0])
                    numberOfAnchorBoxes:in.op->arrays[0].count / 2];
    PMNMade(descriptor, "MPSCNNYOLOLossDescriptor", device);
    descriptor.XYLossDescriptor = partOf(y, y->xy, device);
    descriptor.WHLossDescriptor = partOf(y, y->wh, device);
    descriptor.confidenceLossDescriptor = partOf(y, y->confidence, device);
    descriptor.classesLossDescriptor = partOf(y, y->classes, device);
    descriptor.reduceAcrossBatch = y->reduce_across_batch != 0;
    descriptor.rescore = y->rescore != 0;
    descriptor.scaleXY = y->scale_xy;
    descriptor.scaleWH = y->scale_wh;
    descriptor.scaleNoObject = y->scale_no_object;
    descriptor.scaleObject = y->scale_object;
    descriptor.scaleClass = y->scale_class;
    descriptor.minIOUForObjectPresence = y->min_iou_for_object_presence;
    descriptor.maxIOUForObjectAbsence = y->max_iou_for_object_absence;
    MPSCNNYOLOLossNode *node = [MPSCNNYOLOLossNode nodeWithSource:in.source lossDescriptor:descriptor];
    node.inputLabels.handle = labelsHandle(in);
    return node;
}

static PMNFactor *factorOf(PMNInputs in) {
    return in.op->has_callback ? [PMNFactor place:in.parts->place of:in.parts->run] : nil;
}

// The forms with named images, because the header disagrees with itself about the order in a list.
static MPSNNFilterNode *lossGradient(PMNInputs in, MPSCNNLossDescriptor *descriptor) {
    if (in.op->is_derived && !in.op->has_callback)
        return PMNOperandGradient(in);
    NSArray<MPSNNImageNode *> *sources = in.parts->sources;
    MPSNNLossGradientNode *node = PMNPooled([[MPSNNLossGradientNode alloc]
        initWithSourceGradient:in.gradient
                   sourceImage:in.source
                        labels:[sources objectAtIndex:2]
                       weights:sources.count > 3 ? [sources objectAtIndex:3] : nil
                 gradientState:in.state
                lossDescriptor:descriptor
        isLabelsGradientFilter:in.op->operand == 1]);
    node.propertyCallBack = factorOf(in);
    return node;
}

MPSNNFilterNode *PMNForwardLossNode(PMNInputs in) {
    MPSCNNLossDescriptor *descriptor = descriptorOf(&in.op->parameters.loss, in.parts->device);
    if (in.gradient)
        return lossGradient(in, descriptor);
    MPSNNForwardLossNode *node = [MPSNNForwardLossNode nodeWithSources:in.parts->sources
                                                        lossDescriptor:descriptor];
    node.propertyCallBack = factorOf(in);
    return node;
}

MPSNNFilterNode *PMNInitialGradientNode(PMNInputs in) {
    return [MPSNNInitialGradientNode nodeWithSource:in.source];
}

// A gradient takes its alpha from the state, and so from any callback (shim/gram-gradient-alpha).
MPSNNFilterNode *PMNGramMatrixNode(PMNInputs in) {
    const float alpha = in.op->parameters.alpha;
    if (in.gradient)
        return [MPSNNGramMatrixCalculationGradientNode nodeWithSourceGradient:in.gradient
                                                                  sourceImage:in.source
                                                                gradientState:in.state
                                                                        alpha:alpha];
    MPSNNGramMatrixCalculationNode *node = [MPSNNGramMatrixCalculationNode nodeWithSource:in.source
                                                                                    alpha:alpha];
    node.propertyCallBack = factorOf(in);
    return node;
}
