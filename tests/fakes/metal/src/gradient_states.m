/* The gradient state classes, which graphs and stand-alone kernels share. */
#import "kernels/kernels.h"

BOOL standin_serves_whole_batch(const mpsnn_op *op) {
    return op->family == MPSNN_FAMILY_CONVOLUTION ||
           (op->family == MPSNN_FAMILY_NORMALIZATION && op->kind == MPSNN_NORMALIZATION_BATCH);
}

@implementation MPSState (StandInParts)

- (void)takeParts:(StandInBuffer *const *)parts {
    NSMutableArray *resources = [NSMutableArray array];
    for (int i = 0; i < MPSNN_STATE_PART_COUNT; i++)
        if (parts[i])
            [resources addObject:parts[i]];
    ASSIGN(_resources, resources);
}

- (StandInTask *)takeMaskOf:(StandInEngineObject *)engineState on:(id<MTLDevice>)device {
    size_t length;
    standin_check(ENGINE->dropout_mask(engineState->_pointer, NULL, 0, &length));
    StandInBuffer *mask = [StandInBuffer bufferOn:device length:length mode:MTLStorageModeManaged
                                          counter:_readCounter];
    REQUIRE(mask, "there is no memory for a dropout mask");
    ASSIGN(_resources, @[ mask ]);
    return [StandInTask taskWithBlock:^{
        size_t copied;
        standin_check(ENGINE->dropout_mask(engineState->_pointer, mask->_gpuBytes, length, &copied));
    }];
}

@end

PLAIN_CLASS(MPSNNGradientState);
PLAIN_CLASS(MPSNNBinaryGradientState);
PLAIN_CLASS(MPSNNMultiaryGradientState);
PLAIN_CLASS(MPSCNNArithmeticGradientState);

@implementation MPSCNNDropoutGradientState

- (NSData *)maskData {
    StandInBuffer *mask = _resources.firstObject;
    REQUIRE(mask, "a dropout state has no mask before its encode");
    return [NSData dataWithBytes:mask.contents length:mask.length];
}

@end

@implementation MPSCNNConvolutionGradientState

GENERATED_MPSCNNConvolutionGradientState;

- (void)takeParts:(StandInBuffer *const *)parts {
    ASSIGN(_gradientForWeights, parts[MPSNN_PART_WEIGHT_GRADIENT]);
    ASSIGN(_gradientForBiases, parts[MPSNN_PART_BIAS_GRADIENT]);
    [super takeParts:parts];
}

@end

@implementation MPSCNNConvolutionTransposeGradientState

GENERATED_MPSCNNConvolutionTransposeGradientState;

@end

#define TAKE_GAMMA_AND_BETA                                                                                  \
    [super takeParts:parts];                                                                                 \
    ASSIGN(_gamma, parts[MPSNN_PART_WEIGHTS]);                                                               \
    ASSIGN(_beta, parts[MPSNN_PART_BIASES]);                                                                 \
    ASSIGN(_gradientForGamma, parts[MPSNN_PART_WEIGHT_GRADIENT]);                                            \
    ASSIGN(_gradientForBeta, parts[MPSNN_PART_BIAS_GRADIENT])

@implementation MPSCNNInstanceNormalizationGradientState

GENERATED_MPSCNNInstanceNormalizationGradientState;

- (void)takeParts:(StandInBuffer *const *)parts {
    TAKE_GAMMA_AND_BETA;
}

@end

@implementation MPSCNNGroupNormalizationGradientState

GENERATED_MPSCNNGroupNormalizationGradientState;

- (void)takeParts:(StandInBuffer *const *)parts {
    TAKE_GAMMA_AND_BETA;
}

@end

@implementation MPSCNNBatchNormalizationState

GENERATED_MPSCNNBatchNormalizationState;

- (void)takeParts:(StandInBuffer *const *)parts {
    TAKE_GAMMA_AND_BETA;
    ASSIGN(_mean, parts[MPSNN_PART_MEAN]);
    ASSIGN(_variance, parts[MPSNN_PART_VARIANCE]);
}

- (id<MTLBuffer>)gamma {
    return _gamma;
}

- (id<MTLBuffer>)beta {
    return _beta;
}

- (id<MTLBuffer>)mean {
    return _mean;
}

- (id<MTLBuffer>)variance {
    return _variance;
}

- (id<MTLBuffer>)gradientForGamma {
    return !_record || _record->_hasGradients ? _gradientForGamma : nil;
}

- (id<MTLBuffer>)gradientForBeta {
    return !_record || _record->_hasGradients ? _gradientForBeta : nil;
}

- (void)reset {
    REQUIRE(_record, "a reset of a graph's state is not modelled");
    _record->_isWritten = _record->_hasGradients = NO;
    _record->_lastKernel = Nil;
}

@end

static MPSState *convolution_state(uint32_t kind, id kernel, mpsnn_size sourceSize) {
    MPSCNNConvolutionGradientState *state;
    if (kind == MPSNN_CONVOLUTION_TRANSPOSE) {
        MPSCNNConvolutionTransposeGradientState *transposed = ALLOC(MPSCNNConvolutionTransposeGradientState);
        transposed->_convolutionTranspose = [kernel retain];
        state = transposed;
    } else {
        state = ALLOC(MPSCNNConvolutionGradientState);
        state->_convolution = [kernel retain];
    }
    state->_sourceWidth = sourceSize.width;
    state->_sourceHeight = sourceSize.height;
    return state;
}

static MPSState *normalization_state(uint32_t kind, id kernel) {
    if (kind == MPSNN_NORMALIZATION_INSTANCE) {
        MPSCNNInstanceNormalizationGradientState *state = ALLOC(MPSCNNInstanceNormalizationGradientState);
        state->_instanceNormalization = [kernel retain];
        return state;
    }
    if (kind == MPSNN_NORMALIZATION_GROUP) {
        MPSCNNGroupNormalizationGradientState *state = ALLOC(MPSCNNGroupNormalizationGradientState);
        state->_groupNormalization = [kernel retain];
        return state;
    }
    MPSCNNBatchNormalizationState *state = ALLOC(MPSCNNBatchNormalizationState);
    state->_batchNormalization = [kernel retain];
    return state;
}

MPSState *standin_state_for(const mpsnn_op *op, MPSKernel *kernel, mpsnn_size sourceSize,
                            StandInReadCounter *counter) {
    MPSState *state;
    switch (op->family) {
    case MPSNN_FAMILY_CONVOLUTION: state = convolution_state(op->kind, kernel, sourceSize); break;
    case MPSNN_FAMILY_NORMALIZATION: state = normalization_state(op->kind, kernel); break;
    case MPSNN_FAMILY_DROPOUT: state = ALLOC(MPSCNNDropoutGradientState); break;
    case MPSNN_FAMILY_ARITHMETIC: state = ALLOC(MPSCNNArithmeticGradientState); break;
    default: state = ALLOC(MPSNNGradientState);
    }
    return [[state initWithStandInResources:nil counter:counter] autorelease];
}
