/* The convolution, fully connected, transposed and binary convolution nodes, and their gradients. */
#import "nodes/nodes.h"

static const char *const gradientClasses[] = {
    [MPSNN_CONVOLUTION_PLAIN] = "MPSCNNConvolutionGradientNode",
    [MPSNN_CONVOLUTION_FULLY_CONNECTED] = "MPSCNNFullyConnectedGradientNode",
    [MPSNN_CONVOLUTION_TRANSPOSE] = "MPSCNNConvolutionTransposeGradientNode"};

@interface MPSCNNConvolutionGradientNode ()
- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                                 state:(MPSNNStateNode *)state
                               weights:(id<MPSCNNConvolutionDataSource>)weights;
@end

@implementation MPSCNNConvolutionNode

GENERATED_MPSCNNConvolutionNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source
                       weights:(id<MPSCNNConvolutionDataSource>)weights
                          kind:(uint32_t)kind {
    REQUIRE(weights, "a convolution node's weights are nil");
    self = [self initWithSource:source family:MPSNN_FAMILY_CONVOLUTION kind:kind];
    _dataSource = [weights retain];
    _trainingStyle = MPSNNTrainingStyleUpdateDeviceGPU;
    _accumulatorPrecision = MPSNNConvolutionAccumulatorPrecisionOptionFloat;
    if (kind != MPSNN_CONVOLUTION_TRANSPOSE)
        _convolutionGradientState = (MPSCNNConvolutionGradientStateNode *)[_resultState retain];
    if (standin_is_fully_connected(&_op))
        self.paddingPolicy = standin_padding(MPSNNPaddingMethodSizeValidOnly);
    standin_maybe_extra_load(weights);
    return self;
}

- (instancetype)initWithSource:(MPSNNImageNode *)source weights:(id<MPSCNNConvolutionDataSource>)weights {
    REQUIRE(![self isKindOfClass:[MPSCNNBinaryConvolutionNode class]],
            "a binary convolution needs its type and flags");
    return [self initWithSource:source weights:weights kind:MPSNN_CONVOLUTION_PLAIN];
}

- (void)completeWithForward:(MPSNNFilterNode *)forward {
    _op.accumulator_precision = _accumulatorPrecision;
}

- (MPSNNGradientFilterNode *)newGradientWithSource:(MPSNNImageNode *)gradient operand:(uint32_t)operand {
    MPSCNNConvolutionGradientNode *node = [objc_getClass(gradientClasses[_op.kind]) alloc];
    node = [node initWithSourceGradient:gradient sourceImage:_sources.firstObject state:_resultState
                                weights:nil];
    node.trainingStyle = _trainingStyle;
    return node;
}

@end

@implementation MPSCNNFullyConnectedNode

GENERATED_MPSCNNFullyConnectedNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source weights:(id<MPSCNNConvolutionDataSource>)weights {
    return [self initWithSource:source weights:weights kind:MPSNN_CONVOLUTION_FULLY_CONNECTED];
}

@end

@implementation MPSCNNConvolutionTransposeNode

GENERATED_MPSCNNConvolutionTransposeNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source weights:(id<MPSCNNConvolutionDataSource>)weights {
    return [self initWithSource:source convolutionGradientState:nil weights:weights];
}

- (instancetype)initWithSource:(MPSNNImageNode *)source
      convolutionGradientState:(MPSCNNConvolutionGradientStateNode *)state
                       weights:(id<MPSCNNConvolutionDataSource>)weights {
    self = [self initWithSource:source weights:weights kind:MPSNN_CONVOLUTION_TRANSPOSE];
    if (state) {
        const mpsnn_op *original = &[self consume:state]->_op;
        REQUIRE(original->family == MPSNN_FAMILY_CONVOLUTION && original->kind != MPSNN_CONVOLUTION_TRANSPOSE,
                "a transposed convolution was given the state of a %s", original->class_name);
    }
    return self;
}

@end

@implementation MPSCNNBinaryConvolutionNode

GENERATED_MPSCNNBinaryConvolutionNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source
                       weights:(id<MPSCNNConvolutionDataSource>)weights
                    scaleValue:(float)scale
                          type:(MPSCNNBinaryConvolutionType)type
                         flags:(MPSCNNBinaryConvolutionFlags)flags {
    REQUIRE(type <= MPSCNNBinaryConvolutionTypeAND && flags <= MPSCNNBinaryConvolutionFlagsUseBetaScaling,
            "there is no binary convolution of type %lu with flags %lu", type, flags);
    BOOL isFullyConnected = [self isKindOfClass:[MPSCNNBinaryFullyConnectedNode class]];
    self = [self initWithSource:source weights:weights
                           kind:isFullyConnected ? MPSNN_CONVOLUTION_BINARY_FULLY_CONNECTED
                                                 : MPSNN_CONVOLUTION_BINARY];
    _op.parameters.binary = (mpsnn_binary_convolution){.type = type, .flags = flags, .scale = scale};
    return self;
}

- (instancetype)initWithSource:(MPSNNImageNode *)source
                       weights:(id<MPSCNNConvolutionDataSource>)weights
               outputBiasTerms:(const float *)outputBiases
              outputScaleTerms:(const float *)outputScales
                inputBiasTerms:(const float *)inputBiases
               inputScaleTerms:(const float *)inputScales
                          type:(MPSCNNBinaryConvolutionType)type
                         flags:(MPSCNNBinaryConvolutionFlags)flags {
    self = [self initWithSource:source weights:weights scaleValue:1 type:type flags:flags];
    _op.parameters.binary.has_terms = true;
    BOOL isLoaded = standin_while_loaded(weights, ^{
        MPSCNNConvolutionDescriptor *descriptor = [weights descriptor];
        [self addArray:outputBiases count:descriptor.outputFeatureChannels];
        [self addArray:outputScales count:descriptor.outputFeatureChannels];
        [self addArray:inputBiases count:descriptor.inputFeatureChannels];
        [self addArray:inputScales count:descriptor.inputFeatureChannels];
    });
    if (!isLoaded)
        DESTROY(self);
    return self;
}

@end

@implementation MPSCNNConvolutionGradientNode

GENERATED_MPSCNNConvolutionGradientNode;

- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                                 state:(MPSNNStateNode *)state
                               weights:(id<MPSCNNConvolutionDataSource>)weights {
    uint32_t kind = MPSNN_CONVOLUTION_TRANSPOSE; /* search backwards, so that subclasses match first */
    while (![self isKindOfClass:objc_getClass(gradientClasses[kind])])
        kind--;
    self = [self initWithSourceGradient:gradient sourceImage:source state:state
                                 family:MPSNN_FAMILY_CONVOLUTION
                                   kind:kind];
    _dataSource = [weights ? weights : standin_producer(state->_origin)->_dataSource retain];
    _trainingStyle = MPSNNTrainingStyleUpdateDeviceGPU;
    return self;
}

- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
              convolutionGradientState:(MPSCNNConvolutionGradientStateNode *)state
                               weights:(id<MPSCNNConvolutionDataSource>)weights {
    return [self initWithSourceGradient:gradient sourceImage:source state:state weights:weights];
}

- (void)completeWithForward:(MPSNNFilterNode *)forward {
    _op.accumulator_precision = forward->_op.accumulator_precision;
}

@end

@implementation MPSCNNConvolutionTransposeGradientNode

GENERATED_MPSCNNConvolutionTransposeGradientNode;

- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
     convolutionTransposeGradientState:(MPSCNNConvolutionTransposeGradientStateNode *)state
                               weights:(id<MPSCNNConvolutionDataSource>)weights {
    return [self initWithSourceGradient:gradient sourceImage:source state:state weights:weights];
}

@end

#pragma clang diagnostic ignored "-Wincomplete-implementation" /* they inherit their initializers */
PLAIN_CLASS(MPSCNNFullyConnectedGradientNode);
PLAIN_CLASS(MPSCNNBinaryFullyConnectedNode);
