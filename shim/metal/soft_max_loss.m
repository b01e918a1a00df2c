// With a = weights * smoothed labels, the derivative is softmax * sum(a) - a. Apple's squared error, whose
// slope is certain, finds `a`, so that labels and weights are read exactly as any loss of Apple's reads them.
#import "soft_max_loss.h"

// Too small to change a sum of labels, yet it can be divided by.
static const float PMNTiny = 0x1p-80f;

static float evenShare(const mpsnn_loss *loss) {
    return loss->label_smoothing / (float)loss->number_of_classes;
}

static mpsnn_loss squaredErrorLike(const mpsnn_loss *loss) {
    return (mpsnn_loss){.type = MPSNN_LOSS_MEAN_SQUARED_ERROR,
                        .reduction = loss->reduction,
                        .reduce_across_batch = loss->reduce_across_batch,
                        .weight = loss->weight};
}

// ---- Forward losses ----

id PMNSoftMaxLossGradient(PMNAlgebra *algebra, const mpsnn_loss *loss, id incoming, id prediction, id labels,
                          id weights) {
    // The error is half the smoothed label. The incoming gradient and the divisor join the weights.
    const mpsnn_loss squares = squaredErrorLike(loss);
    id beyond = PMNLinear(algebra, labels, 1 + (1 - loss->label_smoothing) / 2, evenShare(loss) / 2);
    id a = PMNLossGradient(algebra, &squares, incoming, beyond, labels, weights);
    if (loss->reduction == MPSNN_REDUCTION_MEAN) // a softmax's does not divide by the channels
        a = PMNArithmetic(algebra, MPSNN_ARITHMETIC_MULTIPLY, a,
                          PMNChannelSum(algebra, PMNLinear(algebra, labels, 0, 1)), true);
    id spread = PMNArithmetic(algebra, MPSNN_ARITHMETIC_MULTIPLY, PMNSoftMax(algebra, prediction),
                              PMNChannelSum(algebra, a), true);
    return PMNArithmetic(algebra, MPSNN_ARITHMETIC_SUBTRACT, spread, a, false);
}

// ---- Losses with labels states ----

static mpsnn_loss asAppleSmooths(const mpsnn_loss *loss) {
    mpsnn_loss given = *loss;
    if (loss->type == MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY && loss->label_smoothing == 1)
        given.label_smoothing = 0;
    return given;
}

MPSCNNLossDescriptor *PMNLabelledLossDescriptor(const mpsnn_loss *loss, id<MTLDevice> device) {
    const mpsnn_loss given = asAppleSmooths(loss);
    return PMNLossDescriptor(&given, device);
}

static NSArray<MPSCNNLossLabels *> *batchOf(void *const *states, const mpsnn_softmax_labels *use) {
    return [NSArray arrayWithObjects:(const id *)states count:use->count];
}

// Of the prediction's size.
static MPSImageBatch *zerosFor(PMNAlgebra *algebra, const mpsnn_softmax_labels *use) {
    const mpsnn_size size = use->prediction;
    PMNAlgebra permanent = {.commands = algebra->commands, .keepsResults = true};
    MPSImage *image = [PMNNewImages(&permanent, size, 1) objectAtIndex:0];
    NSData *bytes = [NSMutableData dataWithLength:size.width * size.height * size.channels * sizeof(float)];
    [image writeBytes:bytes.bytes dataLayout:MPSDataLayoutHeightxWidthxFeatureChannels imageIndex:0];
    NSMutableArray<MPSImage *> *batch = [NSMutableArray arrayWithCapacity:use->count];
    while (batch.count < use->count)
        [batch addObject:image];
    return batch;
}

// 2 * weights * (y - labels), without any padded channels. It overwrites the loss images.
static MPSImageBatch *squaresSlope(PMNAlgebra *algebra, const mpsnn_softmax_labels *use,
                                   NSArray<MPSCNNLossLabels *> *states, MPSImageBatch *y) {
    id<MTLDevice> device = algebra->commands.device;
    mpsnn_loss squares = squaredErrorLike(&use->loss);
    if (squares.reduction != MPSNN_REDUCTION_NONE)
        squares.reduction = MPSNN_REDUCTION_SUM; // which divides no slope (graph question 23)
    MPSCNNLoss *kernel = PMNPooled([[MPSCNNLoss alloc] initWithDevice:device
                                                       lossDescriptor:PMNLossDescriptor(&squares, device)]);
    PMNMade(kernel, "MPSCNNLoss", device);
    MPSImageBatch *slope = PMNNewImages(algebra, use->prediction, use->count);
    [kernel encodeBatchToCommandBuffer:algebra->commands sourceImages:y labels:states
                     destinationImages:slope];
    return slope;
}

// The slope grows by the weights when the prediction goes from 0 to a half.
static MPSImageBatch *weightsOf(PMNAlgebra *algebra, const mpsnn_softmax_labels *use,
                                NSArray<MPSCNNLossLabels *> *states, MPSImageBatch *zeros,
                                MPSImageBatch *atZero) {
    MPSImageBatch *atHalf = squaresSlope(algebra, use, states, PMNLinear(algebra, zeros, 1, 0.5f));
    return PMNArithmetic(algebra, MPSNN_ARITHMETIC_SUBTRACT, atHalf, atZero, false);
}

// Each pixel gets the weight sum(a) and the labels a / sum(a), less the smoothing that Apple will apply.
static NSArray<MPSCNNLossLabels *> *substitutesOf(PMNAlgebra *algebra, const mpsnn_softmax_labels *use,
                                                  NSArray<MPSCNNLossLabels *> *states) {
    const mpsnn_loss *loss = &use->loss, apples = asAppleSmooths(loss);
    MPSImageBatch *zeros = zerosFor(algebra, use), *atZero = squaresSlope(algebra, use, states, zeros);
    MPSImageBatch *a = PMNLinear(algebra, atZero, (loss->label_smoothing - 1) / 2, 0);
    if (loss->label_smoothing > 0)
        a = PMNArithmetic(
            algebra, MPSNN_ARITHMETIC_ADD, a,
            PMNLinear(algebra, weightsOf(algebra, use, states, zeros, atZero), evenShare(loss), 0), false);
    MPSImageBatch *sum = PMNLinear(algebra, PMNChannelSum(algebra, a), 1, PMNTiny);
    MPSImageBatch *shares = PMNArithmetic(algebra, MPSNN_ARITHMETIC_DIVIDE, a, sum, true);
    algebra->keepsResults = true;
    const float stretch = 1 / (1 - apples.label_smoothing);
    MPSImageBatch *labels = PMNLinear(algebra, shares, stretch, -evenShare(&apples) * stretch);
    MPSImageBatch *weights = PMNArithmetic(algebra, MPSNN_ARITHMETIC_ADD, zeros, sum, true);

    id<MTLDevice> device = algebra->commands.device;
    NSMutableArray<MPSCNNLossLabels *> *made = [NSMutableArray arrayWithCapacity:use->count];
    for (NSUInteger i = 0; i < use->count; i++) {
        const bool reduces = loss->reduction != MPSNN_REDUCTION_NONE;
        MPSCNNLossLabels *state = PMNPooled([[MPSCNNLossLabels alloc]
            initWithDevice:device
             lossImageSize:reduces ? MTLSizeMake(1, 1, 1) : PMNSize(use->prediction)
               labelsImage:[labels objectAtIndex:i]
              weightsImage:[weights objectAtIndex:i]]);
        [made addObject:PMNMade(state, "MPSCNNLossLabels", device)];
    }
    return made;
}

static mpsnn_status labelsNormalize(void *commands, const mpsnn_softmax_labels *use, void *const *states,
                                    void **out) {
    return PMNGuard(^{
        PMNEncodeAlgebra(commands, ^(PMNAlgebra *algebra) {
            void **next = out;
            for (MPSCNNLossLabels *state in substitutesOf(algebra, use, batchOf(states, use)))
                *next++ = PMNHandOver(state);
        });
    });
}

// No weight of a substitute is 0, so its loss lacks this divisor: the share of the true weights that are not.
static MPSImageBatch *nonZeroShare(PMNAlgebra *algebra, const mpsnn_softmax_labels *use,
                                   NSArray<MPSCNNLossLabels *> *states) {
    id<MTLDevice> device = algebra->commands.device;
    MPSImageBatch *zeros = zerosFor(algebra, use);
    MPSImageBatch *weights =
        weightsOf(algebra, use, states, zeros, squaresSlope(algebra, use, states, zeros));
    MPSImageBatch *flags = PMNNewImages(algebra, use->prediction, use->count);
    MPSCNNMultiply *square =
        PMNMade(PMNPooled([[MPSCNNMultiply alloc] initWithDevice:device]), "MPSCNNMultiply", device);
    square.primaryScale = square.secondaryScale = 0x1p60f;
    square.maximumValue = 1;
    [square encodeBatchToCommandBuffer:algebra->commands primaryImages:weights secondaryImages:weights
                     destinationImages:flags];

    mpsnn_loss mean = squaredErrorLike(&use->loss);
    mean.reduction = MPSNN_REDUCTION_MEAN;
    mean.weight = 1;
    MPSNNForwardLoss *kernel =
        PMNPooled([[MPSNNForwardLoss alloc] initWithDevice:device
                                            lossDescriptor:PMNLossDescriptor(&mean, device)]);
    PMNMade(kernel, "MPSNNForwardLoss", device);
    MPSImageBatch *share = PMNNewImages(algebra, (mpsnn_size){1, 1, 1}, use->count);
    [kernel encodeBatchToCommandBuffer:algebra->commands sourceImages:flags labels:zeros weights:nil
                     destinationStates:nil
                     destinationImages:share];
    return PMNLinear(algebra, share, 1, 0x1p-60f); // where all weights are 0, so is the loss
}

static bool areDistinctAndAlike(MPSImageBatch *images) {
    MPSImage *first = [images objectAtIndex:0];
    for (MPSImage *image in images)
        if (image.width != first.width || image.height != first.height ||
            image.featureChannels != first.featureChannels)
            return false;
    return [NSSet setWithArray:images].count == images.count;
}

static mpsnn_status labelsTakeLoss(void *commands, const mpsnn_softmax_labels *use, void *const *states,
                                   void *const *substitutes) {
    return PMNGuard(^{
        PMNEncodeAlgebra(commands, ^(PMNAlgebra *algebra) {
            id<MTLDevice> device = algebra->commands.device;
            NSMutableArray<MPSImage *> *found = [NSMutableArray array], *own = [NSMutableArray array];
            for (size_t i = 0; i < use->count; i++) {
                [found addObject:PMNMade([(MPSCNNLossLabels *)substitutes[i] lossImage],
                                         "MPSImage for the loss", device)];
                [own addObject:PMNMade([(MPSCNNLossLabels *)states[i] lossImage], "MPSImage for the loss",
                                       device)];
            }
            MPSImageBatch *losses = found;
            if (use->loss.reduction == MPSNN_REDUCTION_SUM_BY_NON_ZERO_WEIGHTS)
                losses = PMNArithmetic(algebra, MPSNN_ARITHMETIC_DIVIDE, found,
                                       nonZeroShare(algebra, use, batchOf(states, use)), false);
            // Backwards, so that a state listed twice ends with the first image's loss.
            MPSCNNNeuron *copy = PMNLinearKernel(device, 1, 0);
            const NSUInteger step = areDistinctAndAlike(own) ? own.count : 1;
            for (NSUInteger end = own.count; end > 0; end -= step) {
                const NSRange part = NSMakeRange(end - step, step);
                [copy encodeBatchToCommandBuffer:algebra->commands
                                    sourceImages:[losses subarrayWithRange:part]
                               destinationImages:[own subarrayWithRange:part]];
            }
        });
    });
}

void PMNAddSoftMaxLoss(mpsnn_backend_table *table) {
    table->labels_normalize = labelsNormalize;
    table->labels_take_loss = labelsTakeLoss;
}
