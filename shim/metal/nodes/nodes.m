// Makes an operation's node through its family's function, and sets the properties that all nodes have.
#import "nodes/nodes.h"

id PMNKeepNode(const PMNNodeSpec *spec, id node) {
    [spec->kept addObject:PMNRequire(node, spec->op->class_name, spec->device)];
    return node;
}

MPSNNFilterNode *PMNPlainGradient(PMNInputs in) {
    return [PMNNodeClass(in.op) nodeWithSourceGradient:in.gradient sourceImage:in.source
                                         gradientState:in.state];
}

// The other gradient nodes stay unused, as when a client leaves out an end of the training graph.
MPSNNFilterNode *PMNOperandGradient(PMNInputs in) {
    NSArray<MPSNNGradientFilterNode *> *all =
        [in.spec->forward gradientFiltersWithSources:[NSArray arrayWithObject:in.gradient]];
    return [PMNKeepNode(in.spec, all) objectAtIndex:in.op->operand];
}

static const uint64_t PMNBuiltInBits =
    ~(uint64_t)(MPSNN_PADDING_CUSTOM | MPSNN_PADDING_CUSTOM_ALLOW_FOR_NODE_FUSION);

id<MPSNNPadding> PMNBuiltInPadding(const mpsnn_op *op) {
    const uint64_t method = op->has_custom_padding ? MPSNN_PADDING_SIZE_SAME : op->padding;
    switch (method) {
    case MPSNN_PADDING_TENSORFLOW_SAME: return [MPSNNDefaultPadding paddingForTensorflowAveragePooling];
    case MPSNN_PADDING_TENSORFLOW_VALID_ONLY:
        return [MPSNNDefaultPadding paddingForTensorflowAveragePoolingValidOnly];
    default: return [MPSNNDefaultPadding paddingWithMethod:(MPSNNPaddingMethod)(method & PMNBuiltInBits)];
    }
}

// A derived gradient is the one that the forward node would make by itself. Most families ask the forward
// node for it, as Apple's clients do. These families need their own code.
static bool makesDerivedGradient(mpsnn_family family) {
    return family == MPSNN_FAMILY_DROPOUT || family == MPSNN_FAMILY_FORWARD_LOSS ||
           family == MPSNN_FAMILY_LOCAL_NORMALIZATION || family == MPSNN_FAMILY_ARITHMETIC ||
           family == MPSNN_FAMILY_CONCATENATION;
}

static MPSNNFilterNode *makeNode(const PMNNodeSpec *spec) {
    const mpsnn_op *op = spec->op;
    PMNInputs in = {spec, op, [spec->sources objectAtIndex:op->is_gradient], nil, nil};
    if (op->is_gradient)
        in.gradient = [spec->sources objectAtIndex:0];
    if (op->is_derived && !makesDerivedGradient(op->family))
        return [spec->forward gradientFilterWithSource:(MPSNNImageNode *_Nonnull)in.gradient];
    if (op->is_gradient && spec->forward)
        in.state = PMNRequire(spec->forward.resultState, "MPSNNGradientStateNode", spec->device);
    return PMNFamilyNode(in);
}

static void setPadding(MPSNNFilterNode *node, const PMNNodeSpec *spec) {
    const mpsnn_op *op = spec->op;
    const bool isConvolution = op->family == MPSNN_FAMILY_CONVOLUTION;
    // A TensorFlow padding preset would give a transposed convolution the wrong edge mode.
    const bool isPresetTranspose =
        isConvolution && op->kind == MPSNN_CONVOLUTION_TRANSPOSE && (op->padding & MPSNN_PADDING_CUSTOM);
    const bool hasStrides = op->family == MPSNN_FAMILY_ARITHMETIC || op->family == MPSNN_FAMILY_DROPOUT;
    if (op->has_custom_padding || hasStrides || isPresetTranspose || PMNIsClipped(op))
        [PMNPaddingPolicy installOn:node op:op index:spec->opIndex context:spec->context];
    else if (op->family == MPSNN_FAMILY_POOLING ||
             (isConvolution && !mpsnn_is_fully_connected(op->family, op->kind)))
        node.paddingPolicy = PMNBuiltInPadding(op);
}

MPSNNFilterNode *PMNNode(const PMNNodeSpec *spec) {
    const mpsnn_op *op = spec->op;
    MPSNNFilterNode *node = PMNKeepNode(spec, makeNode(spec));
    if (op->label)
        node.label = PMNString(op->label);
    if (!op->is_gradient)
        setPadding(node, spec);
    else if (spec->dataSource)
        ((id<MPSNNTrainableNode>)node).trainingStyle =
            op->updates ? MPSNNTrainingStyleUpdateDeviceGPU : MPSNNTrainingStyleUpdateDeviceNone;
    if (op->updates)
        [(PMNDataSource *)spec->dataSource enableUpdates:op->updates at:(uint32_t)spec->opIndex
                                                 context:spec->context];
    return node;
}
