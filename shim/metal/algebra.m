#import "algebra.h"
#import "scratch.h"

// Apple zeroes the stride of an axis of size 1 and never restores it (graph question 14). The place is the
// right operand's stride in channels.
@interface PMNStrides : PMNPlace <MPSNNPadding>
@end

@implementation PMNStrides

- (NSString *)label {
    return @"pympsnn";
}

- (MPSNNPaddingMethod)paddingMethod {
    return MPSNNPaddingMethodSizeSame | MPSNNPaddingMethodCustom;
}

- (MPSImageDescriptor *)destinationImageDescriptorForSourceImages:(NSArray<MPSImage *> *)sourceImages
                                                     sourceStates:(NSArray<MPSState *> *)sourceStates
                                                        forKernel:(MPSKernel *)kernel
                                              suggestedDescriptor:(MPSImageDescriptor *)descriptor {
    (void)sourceStates;
    MPSCNNArithmetic *arithmetic = (MPSCNNArithmetic *)kernel;
    PMNSetStrides(arithmetic, (mpsnn_size){1, 1, 1}, (mpsnn_size){1, 1, place});
    arithmetic.primaryOffset = arithmetic.secondaryOffset = (MPSOffset){0, 0, 0};
    MPSImage *left = [sourceImages objectAtIndex:0];
    descriptor.width = left.width;
    descriptor.height = left.height;
    descriptor.featureChannels = left.featureChannels;
    return descriptor;
}

@end

void PMNEncodeAlgebra(id<MTLCommandBuffer> commands, void (^body)(PMNAlgebra *)) {
    PMNAlgebra algebra = {.commands = commands, .temporaries = [NSMutableArray array]};
    @try {
        body(&algebra);
    } @finally {
        for (MPSTemporaryImage *image in algebra.temporaries)
            image.readCount = 0;
    }
}

MPSImageBatch *PMNNewImages(PMNAlgebra *algebra, mpsnn_size size, NSUInteger count) {
    NSMutableArray<MPSImage *> *images = [NSMutableArray arrayWithCapacity:count];
    while (images.count < count)
        if (algebra->keepsResults)
            [images addObject:PMNFloatImage(size, algebra->commands.device)];
        else {
            [images addObject:PMNScratchImage(size, algebra->commands)];
            [algebra->temporaries addObject:PMNPinned([images objectAtIndex:images.count - 1])];
        }
    return images;
}

MPSCNNNeuron *PMNLinearKernel(id<MTLDevice> device, float a, float b) {
    const mpsnn_neuron linear = {.type = MPSNN_NEURON_LINEAR, .a = a, .b = b};
    MPSNNNeuronDescriptor *descriptor =
        PMNMade(PMNNeuronDescriptor(&linear), "MPSNNNeuronDescriptor", device);
    return PMNMade(PMNPooled([[MPSCNNNeuron alloc] initWithDevice:device neuronDescriptor:descriptor]),
                   "MPSCNNNeuron", device);
}

static MPSNNImageNode *resultOf(PMNAlgebra *algebra, MPSNNFilterNode *node) {
    algebra->last = PMNKeptNode(algebra->parts, node);
    node.resultImage.format = MPSImageFeatureChannelFormatFloat32;
    return node.resultImage;
}

static id kernelOf(PMNAlgebra *algebra, Class kind) {
    id<MTLDevice> device = algebra->commands.device;
    return PMNMade(PMNPooled([(MPSKernel *)[kind alloc] initWithDevice:device]),
                   NSStringFromClass(kind).UTF8String, device);
}

// With that many channels, or 0 for the same.
static MPSImageBatch *imagesLike(PMNAlgebra *algebra, MPSImageBatch *batch, NSUInteger channels) {
    MPSImage *first = [batch objectAtIndex:0];
    return PMNNewImages(algebra, (mpsnn_size){first.width, first.height, channels ?: first.featureChannels},
                        batch.count);
}

static MPSImageBatch *applied(PMNAlgebra *algebra, MPSCNNKernel *kernel, MPSImageBatch *x,
                              NSUInteger channels) {
    MPSImageBatch *result = imagesLike(algebra, x, channels);
    [kernel encodeBatchToCommandBuffer:algebra->commands sourceImages:x destinationImages:result];
    return result;
}

id PMNLinear(PMNAlgebra *algebra, id x, float a, float b) {
    if (algebra->parts)
        return resultOf(algebra, [MPSCNNNeuronLinearNode nodeWithSource:x a:a b:b]);
    return applied(algebra, PMNLinearKernel(algebra->commands.device, a, b), x, 0);
}

MPSImageBatch *PMNChannelsRead(PMNAlgebra *algebra, MPSImageBatch *x, const mpsnn_source_region *reading) {
    if (reading->channels == reading->shape.size.channels)
        return x;
    MPSCNNNeuron *copy = PMNLinearKernel(algebra->commands.device, 1, 0);
    copy.sourceFeatureChannelOffset = reading->first_channel;
    copy.sourceFeatureChannelMaxCount = reading->channels;
    return applied(algebra, copy, x, reading->channels);
}

id PMNSoftMax(PMNAlgebra *algebra, id x) {
    if (algebra->parts)
        return resultOf(algebra, [MPSCNNSoftMaxNode nodeWithSource:x]);
    return applied(algebra, kernelOf(algebra, [MPSCNNSoftMax class]), x, 0);
}

id PMNChannelSum(PMNAlgebra *algebra, id x) {
    if (algebra->parts)
        return resultOf(algebra, PMNPooled([[MPSNNReductionFeatureChannelsSumNode alloc] initWithSource:x]));
    return applied(algebra, kernelOf(algebra, [MPSNNReduceFeatureChannelsSum class]), x, 1);
}

id PMNArithmetic(PMNAlgebra *algebra, uint32_t kind, id left, id right, bool hasOneChannel) {
    Class classes[][2] = {
        [MPSNN_ARITHMETIC_ADD] = {[MPSNNAdditionNode class], [MPSCNNAdd class]},
        [MPSNN_ARITHMETIC_SUBTRACT] = {[MPSNNSubtractionNode class], [MPSCNNSubtract class]},
        [MPSNN_ARITHMETIC_MULTIPLY] = {[MPSNNMultiplicationNode class], [MPSCNNMultiply class]},
        [MPSNN_ARITHMETIC_DIVIDE] = {[MPSNNDivisionNode class], [MPSCNNDivide class]},
    };
    if (algebra->parts) {
        MPSNNBinaryArithmeticNode *node = [classes[kind][0] nodeWithLeftSource:left rightSource:right];
        node.secondaryStrideInFeatureChannels = !hasOneChannel;
        node.paddingPolicy = [PMNStrides place:!hasOneChannel of:nil];
        return resultOf(algebra, node);
    }
    MPSCNNArithmetic *kernel = kernelOf(algebra, classes[kind][1]);
    MPSImageBatch *result = imagesLike(algebra, left, 0);
    kernel.secondaryStrideInFeatureChannels = !hasOneChannel;
    [kernel encodeBatchToCommandBuffer:algebra->commands primaryImages:left secondaryImages:right
                     destinationImages:result];
    return result;
}

id PMNLossGradient(PMNAlgebra *algebra, const mpsnn_loss *loss, id incoming, id prediction, id labels,
                   id weights) {
    const PMNNodeParts *parts = algebra->parts;
    id<MTLDevice> device = parts ? parts->device : algebra->commands.device;
    MPSCNNLossDescriptor *descriptor = PMNLossDescriptor(loss, device);
    if (parts) {
        MPSNNLossGradientNode *node =
            PMNPooled([[MPSNNLossGradientNode alloc] initWithSourceGradient:incoming sourceImage:prediction
                                                                     labels:labels
                                                                    weights:weights
                                                              gradientState:nil
                                                             lossDescriptor:descriptor
                                                     isLabelsGradientFilter:NO]);
        if (parts->op->has_callback)
            node.propertyCallBack = [PMNFactor place:parts->place of:parts->run];
        return resultOf(algebra, node);
    }
    MPSNNLossGradient *kernel = PMNPooled([[MPSNNLossGradient alloc] initWithDevice:device
                                                                     lossDescriptor:descriptor]);
    PMNMade(kernel, "MPSNNLossGradient", device);
    MPSImageBatch *result = imagesLike(algebra, prediction, 0);
    [kernel encodeBatchToCommandBuffer:algebra->commands sourceGradients:incoming sourceImages:prediction
                                labels:labels
                               weights:weights
                          sourceStates:nil
                  destinationGradients:result];
    return result;
}
