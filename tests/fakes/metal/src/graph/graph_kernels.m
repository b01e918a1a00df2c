/* Makes the kernel objects of a graph. They have their properties, but cannot be encoded on their own. */
#import "graph/graph_ir.h"
#import "kernels/kernels.h"

/* Apple's two TensorFlow padding presets clamp to the edge. All pooling nodes are assumed to clamp too. */
static MPSImageEdgeMode edge_mode(const mpsnn_op *op) {
    if (op->family == MPSNN_FAMILY_PAD)
        return op->parameters.pad.edge_mode;
    if (op->padding & MPSNNPaddingMethodCustom && !op->has_custom_padding)
        return MPSImageEdgeModeClamp;
    BOOL seesZeros = op->kind >= MPSNN_POOLING_L2_NORM && standin_switch("graph-4");
    return op->family == MPSNN_FAMILY_POOLING && !seesZeros ? MPSImageEdgeModeClamp : MPSImageEdgeModeZero;
}

static MPSKernel *kernel_of(MPSNNFilterNode *filter, NSArray<StandInLayer *> *layers, id<MTLDevice> device) {
    const mpsnn_op *op = &filter->_op;
    Class kind = standin_kernel_class(op);
    if (!kind) /* Apple's class for this operation is private */
        kind = op->is_gradient ? [MPSCNNGradientKernel class] : [MPSCNNKernel class];
    MPSKernel *kernel = standin_alloc(kind);
    kernel->_op = *op;
    if (op->layer != MPSNN_NO_INDEX) {
        kernel->_layer = [[layers objectAtIndex:op->layer] retain];
        kernel->_reloads = [NSMutableArray new];
        kernel->_layerSource = [filter->_dataSource retain];
        kernel->_op.attributes.epsilon = kernel->_layer->_values.normalization.epsilon;
    }
    kernel = [[kernel initFromOperationOn:device] autorelease];
    kernel.padding = filter.paddingPolicy;
    if (filter.label)
        kernel.label = filter.label;
    if ([kernel isKindOfClass:[MPSCNNKernel class]])
        ((MPSCNNKernel *)kernel).edgeMode = edge_mode(op);
    return kernel;
}

NSArray<MPSKernel *> *standin_kernels(StandInGraphIR *ir, NSArray<StandInLayer *> *layers,
                                      id<MTLDevice> device) {
    NSMutableArray *kernels = [NSMutableArray array];
    for (MPSNNFilterNode *filter in ir->_filters)
        [kernels addObject:kernel_of(filter, layers, device)];
    return kernels;
}
