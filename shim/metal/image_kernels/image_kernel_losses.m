// The loss kernels, the initial gradient kernel and the Gram matrix kernel.
#import "image_kernels/image_kernel.h"
#import "soft_max_loss.h"

// A forward loss and its gradient declare their constructors alike.
static id lossOf(Class kind, id<MTLDevice> device, MPSCNNLossDescriptor *descriptor) {
    return PMNAutorelease([(MPSCNNLoss *)[kind alloc] initWithDevice:device lossDescriptor:descriptor]);
}

static id makeLoss(PMNKernelSpec in) {
    return lossOf([MPSCNNLoss class], in.device,
                  PMNLabelledLossDescriptor(&in.op->parameters.loss, in.device));
}

static id makeYoloLoss(PMNKernelSpec in) {
    MPSCNNYOLOLossDescriptor *descriptor = PMNYoloDescriptor(in.op, in.device);
    return PMNAutorelease([[MPSCNNYOLOLoss alloc] initWithDevice:in.device lossDescriptor:descriptor]);
}

// A YOLO loss has the same method.
static void encodeWithLabels(PMNKernelCall call) {
    PMNConfigure(call);
    [(MPSCNNLoss *)call.kernel encodeBatchToCommandBuffer:call.commands sourceImages:call.primaries
                                                   labels:(MPSCNNLossLabelsBatch *)call.sourceStates
                                        destinationImages:call.destinations];
}

const PMNKernelFamily PMNLossKernels = {makeLoss, NULL, encodeWithLabels};
const PMNKernelFamily PMNYoloLossKernels = {makeYoloLoss, NULL, encodeWithLabels};

static id makeForwardLoss(PMNKernelSpec in) {
    return lossOf(PMNKernelClass(in.op), in.device, PMNLossDescriptor(&in.op->parameters.loss, in.device));
}

// Sets only the properties that the loss type uses, because a loss descriptor's setters abort on the others.
static void setForwardLoss(PMNKernelCall call) {
    const mpsnn_loss *l = &call.op->parameters.loss;
    MPSNNForwardLoss *kernel = call.kernel; // MPSNNLossGradient has the same four properties
    kernel.weight = l->weight;
    if (l->type == MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY || l->type == MPSNN_LOSS_SIGMOID_CROSS_ENTROPY)
        kernel.labelSmoothing = l->label_smoothing;
    if (l->type == MPSNN_LOSS_LOG)
        kernel.epsilon = l->epsilon;
    if (l->type == MPSNN_LOSS_HUBER)
        kernel.delta = l->delta;
    if (call.op->is_gradient)
        ((MPSNNLossGradient *)call.kernel).computeLabelGradients = call.op->operand == 1;
}

static void encodeSoftMaxGradient(PMNKernelCall call) {
    PMNEncodeOps(call.commands, ^(PMNOpBuilder *builder) {
        const mpsnn_kernel_invocation *invocation = call.encoding->invocation;
        MPSImageBatch *incoming = PMNSliceChannels(builder, call.primaries, &invocation->source_regions[0]);
        MPSImageBatch *gradients =
            PMNSoftMaxLossGradient(builder, &call.op->parameters.loss, incoming, PMNSources(call, 1),
                                   PMNSources(call, 2), PMNSources(call, 3));
        MPSCNNNeuron *copy = PMNLinearKernel(call.commands.device, 1, 0);
        copy.destinationFeatureChannelOffset = invocation->clip.first_channel;
        copy.clipRect = MTLRegionMake3D(0, 0, 0, invocation->clip.size.width, invocation->clip.size.height,
                                        gradients.count);
        [copy encodeBatchToCommandBuffer:call.commands sourceImages:gradients
                       destinationImages:call.destinations];
    });
}

static void encodeForwardLoss(PMNKernelCall call) {
    if (PMNIsSoftMaxGradient(call.op)) {
        encodeSoftMaxGradient(call);
        return;
    }
    PMNConfigure(call);
    if (call.op->is_gradient)
        [(MPSNNLossGradient *)call.kernel encodeBatchToCommandBuffer:call.commands
                                                     sourceGradients:call.primaries
                                                        sourceImages:PMNSources(call, 1)
                                                              labels:PMNSources(call, 2)
                                                             weights:PMNSources(call, 3)
                                                        sourceStates:call.sourceStates
                                                destinationGradients:call.destinations];
    else
        [(MPSNNForwardLoss *)call.kernel encodeBatchToCommandBuffer:call.commands sourceImages:call.primaries
                                                             labels:PMNSources(call, 1)
                                                            weights:PMNSources(call, 2)
                                                  destinationStates:call.destinationStates
                                                  destinationImages:call.destinations];
}

const PMNKernelFamily PMNForwardLossKernels = {makeForwardLoss, setForwardLoss, encodeForwardLoss};

const PMNKernelFamily PMNInitialGradientKernels = {PMNPlainKernel, NULL, NULL};

static void setGramMatrix(PMNKernelCall call) { // its gradient has the same property
    ((MPSNNGramMatrixCalculation *)call.kernel).alpha = call.op->parameters.alpha;
}

const PMNKernelFamily PMNGramMatrixKernels = {PMNPlainKernel, setGramMatrix, NULL};
