// Experiments that each make one mistake, to learn which mistakes abort in Apple's framework. If making an
// object might succeed, the experiment also uses the object.
#import "probe.h"

#include <unistd.h>

static void buildAndRun(MPSNNFilterNode *node) { evaluate(graphOf(node), @[ onePixel() ], nil); }

static void encodeRelu(id<MTLCommandBuffer> commands, MPSImage *image) {
    [graphOf(reluOf(inputNode())) encodeToCommandBuffer:commands sourceImages:@[ image ]];
}

static ProbeWeights *someWeights(void) { return [ProbeWeights weight:2 bias:0]; }

static MPSNNFilterNode *convolution(ProbeWeights *weights) {
    return [MPSCNNConvolutionNode nodeWithSource:inputNode() weights:weights];
}

// ---- Command buffers ----

static id<MTLCommandBuffer> committed(void) {
    id<MTLCommandBuffer> commands = [queue commandBuffer];
    [commands commit];
    return commands;
}

EXPERIMENT(commit_twice) { [committed() commit]; }
EXPERIMENT(encode_after_commit) { encodeRelu(committed(), onePixel()); }

EXPERIMENT(handler_after_commit) {
    [committed() addCompletedHandler:^(UNUSED id<MTLCommandBuffer> finished){
    }];
}

EXPERIMENT(wait_uncommitted) {
    say("SIGALRM means that it was still waiting");
    alarm(3); // a hang is expected, so it need not last the whole time limit
    [[queue commandBuffer] waitUntilCompleted];
}

// ---- Encodes ----

EXPERIMENT(missing_image) { buildAndRun([reluOf(inputNode()) gradientFilterWithSource:inputNode()]); }
EXPERIMENT(missing_state) { buildAndRun(squaredErrorOf(inputNode())); }

EXPERIMENT(short_state_batch) {
    evaluate(graphOf(squaredErrorOf(inputNode())), @[ onePixel(), onePixel() ], @[ zeroLabel() ]);
}

EXPERIMENT(mixed_shapes) { evaluate(graphOf(reluOf(inputNode())), @[ onePixel(), onesImage(2, 3, 1) ], nil); }
EXPERIMENT(empty_batch) { evaluate(graphOf(reluOf(inputNode())), @[], nil); }
EXPERIMENT(wrong_channels) { evaluate(graphOf(convolution(someWeights())), @[ onesImage(1, 1, 5) ], nil); }

EXPERIMENT(wrong_size) {
    MPSNNFilterNode *node = [MPSCNNFullyConnectedNode nodeWithSource:inputNode() weights:someWeights()];
    evaluate(graphOf(node), @[ onesImage(2, 2, 1) ], nil);
}

EXPERIMENT(empty_result) {
    MPSNNFilterNode *node = [MPSCNNPoolingMaxNode nodeWithSource:inputNode() filterSize:3];
    node.paddingPolicy = [MPSNNDefaultPadding paddingWithMethod:MPSNNPaddingMethodSizeValidOnly];
    buildAndRun(node);
}

// ---- Temporaries ----

EXPERIMENT(spent_temporary) {
    run(^(id<MTLCommandBuffer> commands) {
        MPSTemporaryImage *image = temporaryImage(commands, 1);
        image.readCount = 0;
        encodeRelu(commands, image);
    });
}

EXPERIMENT(foreign_temporary) {
    run(^(id<MTLCommandBuffer> owner) {
        MPSTemporaryImage *image = temporaryImage(owner, 1);
        run(^(id<MTLCommandBuffer> other) {
            encodeRelu(other, image);
        });
    });
}

EXPERIMENT(read_temporary) {
    run(^(id<MTLCommandBuffer> commands) {
        MPSTemporaryImage *image = temporaryImage(commands, 1);
        firstValue(image);
        image.readCount = 0;
    });
}

EXPERIMENT(unread_temporary) {
    run(^(id<MTLCommandBuffer> commands) {
        temporaryImage(commands, 1);
    });
}

EXPERIMENT(synchronize_temporary_state) {
    run(^(id<MTLCommandBuffer> commands) {
        MPSState *state = [MPSState temporaryStateWithCommandBuffer:commands bufferSize:16];
        [state synchronizeOnCommandBuffer:commands];
        state.readCount = 0;
    });
}

EXPERIMENT(permanent_read_count) { zeroLabel().readCount = 1; }

// ---- Nodes ----

EXPERIMENT(freed_producer) {
    MPSNNImageNode *orphan;
    @autoreleasepool {
        orphan = [reluOf(inputNode()).resultImage retain];
    }
    buildAndRun(reluOf([orphan autorelease]));
}

EXPERIMENT(nil_source) { buildAndRun(reluOf(hiddenNil())); }
EXPERIMENT(no_sources) { buildAndRun([MPSNNConcatenationNode nodeWithSources:@[]]); }
EXPERIMENT(nil_weights) { buildAndRun(convolution(hiddenNil())); }
EXPERIMENT(abstract_node) { buildAndRun([MPSCNNPoolingNode nodeWithSource:inputNode() filterSize:1]); }
EXPERIMENT(zero_window) {
    buildAndRun([MPSCNNPoolingMaxNode nodeWithSource:inputNode() filterSize:0 stride:1]);
}

EXPERIMENT(zero_kernel) {
    ProbeWeights *weights = someWeights();
    [weights descriptor].kernelWidth = 0;
    buildAndRun(convolution(weights));
}

EXPERIMENT(zero_stride) {
    ProbeWeights *weights = someWeights();
    [weights descriptor].strideInPixelsX = 0;
    buildAndRun(convolution(weights));
}

// Both operands are the same input.
static id arithmetic(Class kind) {
    MPSNNImageNode *source = inputNode();
    return [kind nodeWithLeftSource:source rightSource:source];
}

EXPERIMENT(long_stride) {
    MPSNNAdditionNode *node = arithmetic([MPSNNAdditionNode class]);
    node.primaryStrideInPixelsX = 2;
    buildAndRun(node);
}

EXPERIMENT(bad_groups) {
    MPSCNNConvolutionDescriptor *descriptor = [someWeights() descriptor];
    descriptor.inputFeatureChannels = descriptor.outputFeatureChannels = 4;
    descriptor.groups = 2;
}

static void keep(float probability) {
    buildAndRun([MPSCNNDropoutNode nodeWithSource:inputNode() keepProbability:probability seed:1
                               maskStrideInPixels:MTLSizeMake(1, 1, 1)]);
}

EXPERIMENT(keep_nothing) { keep(0); }
EXPERIMENT(keep_too_much) { keep(1.5f); }

EXPERIMENT(prelu_without_slopes) {
    MPSNNNeuronDescriptor *descriptor =
        [MPSNNNeuronDescriptor cnnNeuronDescriptorWithType:MPSCNNNeuronTypePReLU a:0.5f];
    buildAndRun([MPSCNNNeuronNode nodeWithSource:inputNode() descriptor:descriptor]);
}

// ---- Gradients and padding ----

static void differentiate(MPSNNFilterNode *node) {
    say("%s", [node gradientFilterWithSource:inputNode()] ? "a node" : "nil");
}

EXPERIMENT(gradient_of_loss) { differentiate(squaredErrorOf(inputNode())); }
EXPERIMENT(gradient_of_gradient) {
    differentiate([reluOf(inputNode()) gradientFilterWithSource:inputNode()]);
}

EXPERIMENT(gradient_of_initial) { differentiate([MPSNNInitialGradientNode nodeWithSource:inputNode()]); }
EXPERIMENT(gradient_of_reduction) { differentiate([MPSNNReductionRowSumNode nodeWithSource:inputNode()]); }
EXPERIMENT(one_gradient_of_sum) { differentiate(arithmetic([MPSNNAdditionNode class])); }

EXPERIMENT(gradient_of_scale) {
    differentiate([MPSNNBilinearScaleNode nodeWithSource:inputNode() outputSize:MTLSizeMake(2, 2, 1)]);
}

EXPERIMENT(one_gradient_of_concatenation) {
    differentiate([MPSNNConcatenationNode nodeWithSources:@[ inputNode(), inputNode() ]]);
}

static void differentiateBoth(MPSNNFilterNode *node) {
    say("%lu nodes", (unsigned long)[node gradientFiltersWithSources:@[ inputNode() ]].count);
}

EXPERIMENT(gradient_of_division) { differentiateBoth(arithmetic([MPSNNDivisionNode class])); }
EXPERIMENT(gradient_of_comparison) { differentiateBoth(arithmetic([MPSNNComparisonNode class])); }

EXPERIMENT(gradient_with_fusion) {
    MPSNNFilterNode *node = convolution(someWeights());
    node.paddingPolicy = [[ProbeFusingPadding new] autorelease];
    differentiate(node);
}

static void padWith(MPSNNPaddingMethod method) {
    say("%s", [MPSNNDefaultPadding paddingWithMethod:method] ? "a policy" : "nil");
}

EXPERIMENT(custom_method) { padWith(MPSNNPaddingMethodCustom); }
EXPERIMENT(fusion_method) { padWith(MPSNNPaddingMethodCustomAllowForNodeFusion); }
EXPERIMENT(both_alignments) { padWith(MPSNNPaddingMethodAlignTopLeft | MPSNNPaddingMethodAlignBottomRight); }

// ---- Images and buffers ----

EXPERIMENT(zero_channels) { evaluate(graphOf(reluOf(inputNode())), @[ unwrittenImage(1, 1, 0) ], nil); }
EXPERIMENT(too_many_slices) { onesImage(1, 1, 4 * 2049); }
EXPERIMENT(read_unwritten) { firstValue(unwrittenImage(1, 1, 1)); }
EXPERIMENT(convolve_unwritten) {
    evaluate(graphOf(convolution(someWeights())), @[ unwrittenImage(1, 1, 1) ], nil);
}

EXPERIMENT(modify_shared) {
    id<MTLBuffer> buffer = [[device newBufferWithLength:16 options:MTLResourceStorageModeShared] autorelease];
    [buffer didModifyRange:NSMakeRange(0, 16)];
}

// ---- Losses ----

EXPERIMENT(smoothing_of_wrong_loss) { lossDescriptor(MPSCNNLossTypeMeanSquaredError).labelSmoothing = 0; }
EXPERIMENT(smoothing_above_one) { lossDescriptor(MPSCNNLossTypeSoftMaxCrossEntropy).labelSmoothing = 2; }
EXPERIMENT(classes_of_wrong_loss) { lossDescriptor(MPSCNNLossTypeMeanSquaredError).numberOfClasses = 1; }
EXPERIMENT(zero_classes) { lossDescriptor(MPSCNNLossTypeSoftMaxCrossEntropy).numberOfClasses = 0; }
EXPERIMENT(epsilon_of_wrong_loss) { lossDescriptor(MPSCNNLossTypeMeanSquaredError).epsilon = 1e-7f; }
EXPERIMENT(delta_of_wrong_loss) { lossDescriptor(MPSCNNLossTypeMeanSquaredError).delta = 1; }

static void makeLabels(NSUInteger lossChannels, MPSCNNLossDataDescriptor *labels,
                       MPSCNNLossDataDescriptor *weights) {
    [[[MPSCNNLossLabels alloc] initWithDevice:device lossImageSize:MTLSizeMake(1, 1, lossChannels)
                             labelsDescriptor:labels
                            weightsDescriptor:weights] release];
}

EXPERIMENT(long_labels) { makeLabels(1, lossData(2, 3), nil); }
EXPERIMENT(short_labels) { makeLabels(1, lossData(2, 1), nil); }
EXPERIMENT(wrong_label_weights) { makeLabels(1, lossData(2, 2), lossData(3, 3)); }
EXPERIMENT(large_loss_image) { makeLabels(3, lossData(2, 2), nil); }
