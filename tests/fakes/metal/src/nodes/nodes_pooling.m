/* The pooling nodes and their gradients. */
#import "nodes/nodes.h"

static const char *const forwardClasses[] = {[MPSNN_POOLING_MAX] = "MPSCNNPoolingMaxNode",
                                             [MPSNN_POOLING_AVERAGE] = "MPSCNNPoolingAverageNode",
                                             [MPSNN_POOLING_L2_NORM] = "MPSCNNPoolingL2NormNode",
                                             [MPSNN_POOLING_DILATED_MAX] = "MPSCNNDilatedPoolingMaxNode"};
static const char *const gradientClasses[] = {[MPSNN_POOLING_MAX] = "MPSCNNPoolingMaxGradientNode",
                                              [MPSNN_POOLING_AVERAGE] = "MPSCNNPoolingAverageGradientNode",
                                              [MPSNN_POOLING_L2_NORM] = "MPSCNNPoolingL2NormGradientNode",
                                              [MPSNN_POOLING_DILATED_MAX] =
                                                  "MPSCNNDilatedPoolingMaxGradientNode"};

static id with_window(MPSNNFilterNode *node, mpsnn_window window) {
    REQUIRE(window.kernel_width && window.kernel_height && window.stride_x && window.stride_y &&
                window.dilation_x && window.dilation_y,
            "a pooling node has a kernel size, stride or dilation of 0");
    node->_op.parameters.pooling = window;
    return node;
}

static id init_forward(MPSNNFilterNode *node, MPSNNImageNode *source, mpsnn_window window) {
    return with_window([node initWithSource:source family:MPSNN_FAMILY_POOLING
                                       kind:KIND_OF(node, forwardClasses)],
                       window);
}

@implementation MPSCNNPoolingGradientNode

GENERATED_MPSCNNPoolingGradientNode;

- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                                 state:(MPSNNStateNode *)state
                                window:(mpsnn_window)window {
    self = [self initWithSourceGradient:gradient sourceImage:source state:state family:MPSNN_FAMILY_POOLING
                                   kind:KIND_OF(self, gradientClasses)];
    REQUIRE(!memcmp(&window, &standin_producer(state->_origin)->_op.parameters.pooling, sizeof window),
            "a pooling gradient's window differs from its forward node's");
    _kernelWidth = window.kernel_width;
    _kernelHeight = window.kernel_height;
    _strideInPixelsX = window.stride_x;
    _strideInPixelsY = window.stride_y;
    return with_window(self, window);
}

- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                         gradientState:(MPSNNGradientStateNode *)state
                           kernelWidth:(NSUInteger)width
                          kernelHeight:(NSUInteger)height
                       strideInPixelsX:(NSUInteger)strideX
                       strideInPixelsY:(NSUInteger)strideY
                         paddingPolicy:(id<MPSNNPadding>)policy {
    self = [self initWithSourceGradient:gradient sourceImage:source state:state
                                 window:(mpsnn_window){width, height, strideX, strideY, 1, 1}];
    if (policy)
        self.paddingPolicy = policy;
    return self;
}

@end

@implementation MPSCNNPoolingMaxGradientNode
@end

@implementation MPSCNNPoolingAverageGradientNode
@end

@implementation MPSCNNPoolingL2NormGradientNode
@end

@implementation MPSCNNDilatedPoolingMaxGradientNode

GENERATED_MPSCNNDilatedPoolingMaxGradientNode;

- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                                 state:(MPSNNStateNode *)state
                                window:(mpsnn_window)window {
    _dilationRateX = window.dilation_x;
    _dilationRateY = window.dilation_y;
    return [super initWithSourceGradient:gradient sourceImage:source state:state window:window];
}

- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                         gradientState:(MPSNNGradientStateNode *)state
                           kernelWidth:(NSUInteger)width
                          kernelHeight:(NSUInteger)height
                       strideInPixelsX:(NSUInteger)strideX
                       strideInPixelsY:(NSUInteger)strideY
                         dilationRateX:(NSUInteger)dilationX
                         dilationRateY:(NSUInteger)dilationY {
    return
        [self initWithSourceGradient:gradient sourceImage:source state:state
                              window:(mpsnn_window){width, height, strideX, strideY, dilationX, dilationY}];
}

@end

static MPSNNGradientFilterNode *new_gradient(MPSNNFilterNode *forward, MPSNNImageNode *gradient) {
    MPSCNNPoolingGradientNode *node = [objc_getClass(gradientClasses[forward->_op.kind]) alloc];
    return [node initWithSourceGradient:gradient sourceImage:forward->_sources.firstObject
                                  state:forward.resultState
                                 window:forward->_op.parameters.pooling];
}

@implementation MPSCNNPoolingNode

GENERATED_MPSCNNPoolingNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source filterSize:(NSUInteger)size {
    return [self initWithSource:source filterSize:size stride:size];
}

- (instancetype)initWithSource:(MPSNNImageNode *)source
                    filterSize:(NSUInteger)size
                        stride:(NSUInteger)stride {
    return [self initWithSource:source kernelWidth:size kernelHeight:size strideInPixelsX:stride
                strideInPixelsY:stride];
}

- (instancetype)initWithSource:(MPSNNImageNode *)source
                   kernelWidth:(NSUInteger)width
                  kernelHeight:(NSUInteger)height
               strideInPixelsX:(NSUInteger)strideX
               strideInPixelsY:(NSUInteger)strideY {
    _kernelWidth = width;
    _kernelHeight = height;
    _strideInPixelsX = strideX;
    _strideInPixelsY = strideY;
    return init_forward(self, source, (mpsnn_window){width, height, strideX, strideY, 1, 1});
}

- (MPSNNGradientFilterNode *)newGradientWithSource:(MPSNNImageNode *)gradient operand:(uint32_t)operand {
    return new_gradient(self, gradient);
}

@end

@implementation MPSCNNPoolingMaxNode
@end

@implementation MPSCNNPoolingAverageNode
@end

@implementation MPSCNNPoolingL2NormNode
@end

@implementation MPSCNNDilatedPoolingMaxNode

GENERATED_MPSCNNDilatedPoolingMaxNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source filterSize:(NSUInteger)size {
    return [self initWithSource:source filterSize:size stride:size dilationRate:size];
}

- (instancetype)initWithSource:(MPSNNImageNode *)source
                    filterSize:(NSUInteger)size
                        stride:(NSUInteger)stride
                  dilationRate:(NSUInteger)dilation {
    return [self initWithSource:source kernelWidth:size kernelHeight:size strideInPixelsX:stride
                strideInPixelsY:stride
                  dilationRateX:dilation
                  dilationRateY:dilation];
}

- (instancetype)initWithSource:(MPSNNImageNode *)source
                   kernelWidth:(NSUInteger)width
                  kernelHeight:(NSUInteger)height
               strideInPixelsX:(NSUInteger)strideX
               strideInPixelsY:(NSUInteger)strideY
                 dilationRateX:(NSUInteger)dilationX
                 dilationRateY:(NSUInteger)dilationY {
    _dilationRateX = dilationX;
    _dilationRateY = dilationY;
    return init_forward(self, source, (mpsnn_window){width, height, strideX, strideY, dilationX, dilationY});
}

- (MPSNNGradientFilterNode *)newGradientWithSource:(MPSNNImageNode *)gradient operand:(uint32_t)operand {
    return new_gradient(self, gradient);
}

@end
