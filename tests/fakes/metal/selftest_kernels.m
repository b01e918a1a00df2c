/* Self-test cases for the stand-alone image kernels. The inputs are small enough to check on paper. */
#import "selftest_support.h"

#define MAKE(Class, ...) [[[Class alloc] initWithDevice:device __VA_ARGS__] autorelease]
#define FLOATS(...) ((const float[]){__VA_ARGS__})

static BOOL image_holds(MPSImage *image, NSArray<NSNumber *> *expected) {
    run(^(MPSCommandBuffer *commands) {
        [image synchronizeOnCommandBuffer:commands];
    });
    return holds(values_of(image), expected);
}

/* A batch normalization's data source for one channel, with a gamma of 2 and a beta of 1. */
@interface Scales : NSObject <MPSCNNBatchNormalizationDataSource>
@end

// clang-format off
@implementation Scales
- (NSUInteger)numberOfFeatureChannels { return 1; }
- (float *)gamma { static float two = 2; return &two; }
- (float *)beta { static float one = 1; return &one; }
- (float *)mean { return NULL; }
- (float *)variance { return NULL; }
- (BOOL)load { return YES; }
- (void)purge {}
- (NSString *)label { return @"scales"; }
- (id)copyWithZone:(NSZone *)zone { (void)zone; return [self retain]; }
@end
// clang-format on

void check_kernel_settings(void) {
    MPSImage *source = image_of(4, 1, 1, FLOATS(-1, -2, -3, -4)),
             *given = image_of(4, 1, 1, FLOATS(9, 9, 9, 9));
    MPSCNNPoolingMax *pooling = MAKE(MPSCNNPoolingMax, kernelWidth : 2 kernelHeight : 1);
    pooling.offset = (MPSOffset){3, 0, 0};
    pooling.clipRect = MTLRegionMake3D(1, 0, 0, 2, 1, 1);
    run(^(MPSCommandBuffer *commands) {
        [pooling encodeToCommandBuffer:commands sourceImage:source destinationImage:given];
    });
    CHECK(image_holds(given, @[ @9, @-3, @0, @9 ]));

    pooling.padding = [MPSNNDefaultPadding paddingForTensorflowAveragePoolingValidOnly];
    pooling.destinationFeatureChannelOffset = 4;
    MPSImageDescriptor *made = [pooling destinationImageDescriptorForSourceImages:@[ source ]
                                                                     sourceStates:nil];
    CHECK(made.width == 3 && made.featureChannels == 5 && made.channelFormat == source.featureChannelFormat);
    CHECK(pooling.offset.x == 1 && pooling.edgeMode == MPSImageEdgeModeClamp);

    MPSNNPad *pad = MAKE(MPSNNPad, paddingSizeBefore
                         : (MPSImageCoordinate){.x = 2} paddingSizeAfter
                         : (MPSImageCoordinate){0});
    pad.edgeMode = MPSImageEdgeModeMirror;
    run(^(MPSCommandBuffer *commands) {
        MPSTemporaryImage *padded = (MPSTemporaryImage *)[pad encodeToCommandBuffer:commands
                                                                        sourceImage:source];
        CHECK(padded.width == 6 && pad.offset.x == -2 && pad.clipRect.size.width == 6);
        [MAKE(MPSCNNAdd, ) encodeToCommandBuffer:commands primaryImage:padded secondaryImage:padded
                                destinationImage:given];
        CHECK(padded.readCount == 0);
    });
    CHECK(image_holds(given, @[ @-6, @-4, @-2, @-4 ]));
}

/* Trains on a batch of two images, with the calls that Turi Create makes. */
void check_kernel_training(void) {
    Weights *weights = [Weights kernel:1 from:2 to:2];
    MPSCNNConvolution *forward = MAKE(MPSCNNConvolution, weights : weights);
    MPSCNNConvolutionGradient *backward = MAKE(MPSCNNConvolutionGradient, weights : weights);
    MPSCNNLoss *loss =
        MAKE(MPSCNNLoss, lossDescriptor
             : [MPSCNNLossDescriptor cnnLossDescriptorWithType:MPSCNNLossTypeSoftMaxCrossEntropy
                                                 reductionType:MPSCNNReductionTypeMean]);
    MPSImageBatch *images = @[ image_of(1, 1, 2, FLOATS(1, 0)), image_of(1, 1, 2, FLOATS(0, 1)) ];
    MPSCNNLossLabelsBatch *labels = @[ labels_of(2, FLOATS(0, 1)), labels_of(2, FLOATS(1, 0)) ];
    for (int step = 0; step < 80; step++)
        run(^(MPSCommandBuffer *commands) {
            MPSStateBatch *states;
            MPSImageBatch *flow = [forward encodeBatchToCommandBuffer:commands sourceImages:images
                                                    destinationStates:&states
                                          destinationStateIsTemporary:NO];
            CHECK(states.count == 2 && states.firstObject == states.lastObject);
            flow = [loss encodeBatchToCommandBuffer:commands sourceImages:flow labels:labels];
            flow = [backward encodeBatchToCommandBuffer:commands sourceGradients:flow sourceImages:images
                                         gradientStates:states];
            MPSImageBatchIncrementReadCount(flow, -1);
            [weights updateWithCommandBuffer:commands
                               gradientState:(MPSCNNConvolutionGradientState *)states.firstObject
                                 sourceState:weights->_state];
            [forward reloadWeightsAndBiasesWithCommandBuffer:commands state:weights->_state];
            [backward reloadWeightsAndBiasesWithCommandBuffer:commands state:weights->_state];
            MPSStateBatchSynchronize((MPSStateBatch *)labels, commands);
        });
    CHECK(*values_of(labels.firstObject.lossImage) < 0.2f && *values_of(labels.lastObject.lossImage) < 0.2f);
}

void check_kernel_weights(void) {
    Weights *weights = [Weights kernel:1 from:1 to:1];
    MPSCNNConvolution *forward = MAKE(MPSCNNConvolution, weights : weights);
    MPSCNNConvolutionGradient *backward = MAKE(MPSCNNConvolutionGradient, weights : weights);
    *(float *)weights->_state.weights.contents = 3;
    [weights->_state.weights didModifyRange:NSMakeRange(0, sizeof(float))];
    [forward reloadWeightsAndBiasesFromDataSource];
    MPSImage *source = image_of(1, 1, 1, FLOATS(5)), *result = image_of(1, 1, 1, NULL);
    MPSCNNConvolutionGradientState *state = [forward resultStateForSourceImage:source sourceStates:nil
                                                              destinationImage:result];
    __block MPSCNNConvolutionWeightsAndBiasesState *exported;
    run(^(MPSCommandBuffer *commands) {
        [forward encodeToCommandBuffer:commands sourceImage:source destinationState:state
                      destinationImage:result];
        for (int part = 0; part < 2; part++)
            [backward encodeToCommandBuffer:commands sourceGradient:result sourceImage:source
                              gradientState:state
                        destinationGradient:image_of(1, 1, 1, NULL)];
        exported = [forward exportWeightsAndBiasesWithCommandBuffer:commands resultStateCanBeTemporary:NO];
    });
    CHECK(device.hasUnifiedMemory || holds(state.gradientForWeights.contents, @[ @0 ]));
    run(^(MPSCommandBuffer *commands) {
        MPSStateBatchSynchronize(@[ state, exported ], commands);
    });
    CHECK(holds(exported.weights.contents, @[ @3 ]) && holds(state.gradientForWeights.contents, @[ @150 ]));
}

/* The batch {0, 2} is encoded in two parts, and its state is used twice without a reset. */
void check_kernel_statistics(void) {
    MPSCNNBatchNormalization *forward = MAKE(MPSCNNBatchNormalization, dataSource
                                             : [[Scales new] autorelease]);
    MPSImageBatch *images = @[ image_of(1, 1, 1, FLOATS(0)), image_of(1, 1, 1, FLOATS(2)) ];
    MPSImageBatch *results = @[ image_of(1, 1, 1, NULL), image_of(1, 1, 1, NULL) ];
    MPSCNNBatchNormalizationState *state = [forward resultStateForSourceImage:images.firstObject
                                                                 sourceStates:nil
                                                             destinationImage:results.firstObject];
    MPSCNNNormalizationGammaAndBetaState *next =
        [[[MPSCNNNormalizationGammaAndBetaState alloc] initWithGamma:vector_of(1, NULL).data
                                                                beta:vector_of(1, NULL).data] autorelease];
    CHECK([forward.label isEqual:@"scales"] && !state.gradientForGamma);
    for (int step = 0; step < 2; step++)
        run(^(MPSCommandBuffer *commands) {
            for (MPSImage *image in images)
                [MAKE(MPSCNNBatchNormalizationStatistics, ) encodeBatchToCommandBuffer:commands
                                                                          sourceImages:@[ image ]
                                                               batchNormalizationState:state];
            [forward encodeBatchToCommandBuffer:commands sourceImages:images batchNormalizationState:state
                              destinationImages:results];
            [MAKE(MPSCNNBatchNormalizationStatisticsGradient, ) encodeBatchToCommandBuffer:commands
                                                                           sourceGradients:results
                                                                              sourceImages:images
                                                                   batchNormalizationState:state];
            [state synchronizeOnCommandBuffer:commands];
        });
    CHECK(image_holds(results.firstObject, @[ @-1 ]) && holds(state.variance.contents, @[ @1 ]));
    CHECK(holds(state.gradientForGamma.contents, @[ @4 ]) && holds(state.gradientForBeta.contents, @[ @2 ]));
    run(^(MPSCommandBuffer *commands) {
        [MAKE(MPSNNOptimizerStochasticGradientDescent, learningRate : 0.25f) encodeToCommandBuffer:commands
                                                                           batchNormalizationState:state
                                                                              inputMomentumVectors:nil
                                                                                       resultState:next];
        [forward reloadGammaAndBetaWithCommandBuffer:commands gammaAndBetaState:next];
        [forward encodeBatchToCommandBuffer:commands sourceImages:images destinationImages:results];
    });
    CHECK(image_holds(results.lastObject, @[ @2.5 ]));
}

void check_kernel_broadcast(void) {
    MPSImage *row = image_of(2, 1, 1, FLOATS(1, 2)), *one = image_of(1, 1, 1, FLOATS(10));
    MPSCNNSubtract *forward = MAKE(MPSCNNSubtract, );
    MPSCNNSubtractGradient *backward = MAKE(MPSCNNSubtractGradient, isSecondarySourceFilter : YES);
    backward.destinationImageAllocator = [MPSImage defaultAllocator];
    __block MPSImage *gradient;
    run(^(MPSCommandBuffer *commands) {
        MPSState *state;
        MPSImage *result = [forward encodeToCommandBuffer:commands primaryImage:row secondaryImage:one
                                         destinationState:&state
                              destinationStateIsTemporary:YES];
        gradient = [backward encodeToCommandBuffer:commands sourceGradient:result sourceImage:one
                                     gradientState:state];
        CHECK(state.isTemporary && state.readCount == 0);
    });
    CHECK(forward.secondaryStrideInPixelsX == 0 && gradient.width == 1 && image_holds(gradient, @[ @17 ]));
}
