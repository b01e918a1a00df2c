#import "nodes.h"

@interface MPSCNNConvolutionNode () <StandInDifferentiable>
@end

@implementation MPSCNNConvolutionNode

MECHANICAL_MPSCNNConvolutionNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source weights:(id<MPSCNNConvolutionDataSource>)weights {
    REQUIRE(weights, "a convolution node's weights are nil");
    self = [self initWithSource:source family:MPSNN_FAMILY_CONVOLUTION kind:MPSNN_CONVOLUTION_PLAIN];
    _dataSource = [weights retain];
    _trainingStyle = MPSNNTrainingStyleUpdateDeviceGPU;
    _accumulatorPrecision = MPSNNConvolutionAccumulatorPrecisionOptionFloat;
    _convolutionGradientState = (MPSCNNConvolutionGradientStateNode *)[_resultState retain];
    standin_maybe_touch(weights);
    return self;
}

- (MPSNNGradientFilterNode *)newGradientWithSource:(MPSNNImageNode *)gradient {
    MPSCNNConvolutionGradientNode *node = _op.kind == MPSNN_CONVOLUTION_PLAIN
                                              ? [MPSCNNConvolutionGradientNode alloc]
                                              : [MPSCNNFullyConnectedGradientNode alloc];
    node = [node initWithSourceGradient:gradient sourceImage:_sources.firstObject
               convolutionGradientState:_convolutionGradientState
                                weights:nil];
    node.trainingStyle = _trainingStyle;
    return node;
}

@end

@implementation MPSCNNFullyConnectedNode

MECHANICAL_MPSCNNFullyConnectedNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source weights:(id<MPSCNNConvolutionDataSource>)weights {
    self = [super initWithSource:source weights:weights];
    _op.kind = MPSNN_CONVOLUTION_FULLY_CONNECTED;
    self.paddingPolicy = standin_padding(MPSNNPaddingMethodSizeValidOnly);
    return self;
}

@end

@implementation MPSCNNConvolutionGradientNode

MECHANICAL_MPSCNNConvolutionGradientNode;

- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
              convolutionGradientState:(MPSCNNConvolutionGradientStateNode *)state
                               weights:(id<MPSCNNConvolutionDataSource>)weights {
    BOOL isFullyConnected = [self isKindOfClass:[MPSCNNFullyConnectedGradientNode class]];
    self = [self initWithSourceGradient:gradient sourceImage:source state:state
                                 family:MPSNN_FAMILY_CONVOLUTION
                                   kind:isFullyConnected ? MPSNN_CONVOLUTION_FULLY_CONNECTED
                                                         : MPSNN_CONVOLUTION_PLAIN];
    _dataSource = [weights ? weights : standin_producer(state->_origin)->_dataSource retain];
    _trainingStyle = MPSNNTrainingStyleUpdateDeviceGPU;
    return self;
}

@end

#pragma clang diagnostic ignored "-Wincomplete-implementation" /* it inherits its initializer */
@implementation MPSCNNFullyConnectedGradientNode
@end
