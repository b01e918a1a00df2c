/* Image and state nodes, and what all filter nodes do. */
#import "nodes.h"

MPSNNFilterNode *standin_producer(StandInOrigin origin) {
    REQUIRE(!origin.isFreed, "a node was used after the filter node that makes it was deallocated");
    return (MPSNNFilterNode *)origin.filter;
}

@implementation MPSNNImageNode

MECHANICAL_MPSNNImageNode;

- (instancetype)initWithHandle:(NSObject<MPSHandle> *)handle {
    self = [super init];
    _handle = [handle retain];
    _imageAllocator = [[MPSTemporaryImage defaultAllocator] retain];
    return self;
}

+ (instancetype)exportedNodeWithHandle:(NSObject<MPSHandle> *)handle {
    MPSNNImageNode *node = [self nodeWithHandle:handle];
    node.exportFromGraph = YES;
    return node;
}

@end

@implementation MPSNNStateNode

MECHANICAL_MPSNNStateNode;

@end

@implementation MPSNNGradientStateNode
@end

@implementation MPSCNNConvolutionGradientStateNode
@end

@implementation MPSNNLabelsNode
@end

static MPSNNImageNode *checked(MPSNNImageNode *node) {
    REQUIRE([node isKindOfClass:[MPSNNImageNode class]], "an image node was expected, not %s",
            object_getClassName(node));
    standin_producer(node->_origin);
    return node;
}

@implementation MPSNNFilterNode

MECHANICAL_MPSNNFilterNode;

- (instancetype)init {
    standin_fail("%s is abstract, or was made without a source", object_getClassName(self));
}

- (instancetype)initWithSources:(NSArray<MPSNNImageNode *> *)sources
                         family:(mpsnn_family)family
                           kind:(uint32_t)kind {
    self = [super init];
    _sources = [sources retain];
    _op.family = family;
    _op.kind = kind;
    _paddingPolicy = [standin_padding(MPSNNPaddingMethodSizeSame) retain];
    _resultImage = [ALLOC(MPSNNImageNode) initWithHandle:nil];
    _resultImage.format = sources.firstObject.format;
    _resultImage->_origin.filter = self;
    return self;
}

- (void)dealloc {
    /* A graph's private clone shares these nodes, and is not their maker. */
    if (_resultImage->_origin.filter == self) {
        _resultImage->_origin = (StandInOrigin){.isFreed = YES};
        if (_resultState)
            _resultState->_origin = _resultImage->_origin;
    }
    [super dealloc];
}

- (NSArray<MPSNNStateNode *> *)resultStates {
    return _resultState ? @[ _resultState ] : nil;
}

- (MPSNNGradientFilterNode *)gradientFilterWithSource:(MPSNNImageNode *)gradient {
    REQUIRE([self respondsToSelector:@selector(newGradientWithSource:)], "%s has no gradient node",
            object_getClassName(self));
    REQUIRE(!([_paddingPolicy paddingMethod] & MPSNNPaddingMethodCustomAllowForNodeFusion),
            "a node whose padding allows fusion has no gradient node");
    MPSNNGradientFilterNode *node = [(id<StandInDifferentiable>)self newGradientWithSource:gradient];
    if (node)
        node->_op.is_derived = true;
    return [node autorelease];
}

- (MPSNNGradientFilterNode *)gradientFilterWithSources:(NSArray<MPSNNImageNode *> *)gradients {
    REQUIRE(gradients.count == 1, "a gradient node takes one incoming gradient, not %lu", gradients.count);
    return [self gradientFilterWithSource:gradients.firstObject];
}

- (NSArray<MPSNNGradientFilterNode *> *)gradientFiltersWithSource:(MPSNNImageNode *)gradient {
    return [self gradientFiltersWithSources:@[ checked(gradient) ]];
}

- (NSArray<MPSNNGradientFilterNode *> *)gradientFiltersWithSources:(NSArray<MPSNNImageNode *> *)gradients {
    MPSNNGradientFilterNode *node = [self gradientFilterWithSources:gradients];
    return node ? @[ node ] : nil;
}

/* The node that the backward pass comes to after this one. */
- (MPSNNFilterNode *)nextBackward {
    MPSNNImageNode *source = _sources.firstObject;
    MPSNNFilterNode *next = source.stopGradient ? nil : standin_producer(source->_origin);
    return next && next->_sources.firstObject.stopGradient && standin_switch("graph-25") ? nil : next;
}

/* Every modelled forward node has one source, so the backward pass is a chain. */
- (NSArray<MPSNNFilterNode *> *)trainingGraphWithSourceGradient:(MPSNNImageNode *)gradient
                                                    nodeHandler:(MPSGradientNodeBlock)handler {
    BOOL isLoss = _op.family == MPSNN_FAMILY_LOSS;
    REQUIRE(!isLoss || !gradient || gradient == _resultImage, "a loss node makes its own source gradient");
    gradient = gradient ? gradient : _resultImage;
    MPSNNFilterNode *last = isLoss ? self : nil;
    for (MPSNNFilterNode *forward = isLoss ? self.nextBackward : self; forward;
         forward = forward.nextBackward) {
        MPSNNImageNode *source = forward->_sources.firstObject;
        if (!(last = [forward gradientFilterWithSource:gradient]))
            return nil;
        if (handler)
            handler(last, forward, source, gradient);
        else
            last.resultImage.handle = source.handle;
        gradient = last.resultImage;
    }
    return @[ last ];
}

@end

@implementation MPSNNFilterNode (StandIn)

- (instancetype)initWithSource:(MPSNNImageNode *)source family:(mpsnn_family)family kind:(uint32_t)kind {
    self = [self initWithSources:@[ checked(source) ] family:family kind:kind];
    if (family != MPSNN_FAMILY_LOSS) {
        BOOL hasWeights = family == MPSNN_FAMILY_CONVOLUTION;
        _resultState =
            [hasWeights ? ALLOC(MPSCNNConvolutionGradientStateNode) : ALLOC(MPSNNGradientStateNode) init];
        _resultState->_origin.filter = self;
    }
    return self;
}

@end

@implementation MPSNNGradientFilterNode
@end

@implementation MPSNNGradientFilterNode (StandIn)

- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                                 state:(MPSNNStateNode *)state
                                family:(mpsnn_family)family
                                  kind:(uint32_t)kind {
    REQUIRE([state isKindOfClass:[MPSNNGradientStateNode class]],
            "a gradient state node was expected, not %s", object_getClassName(state));
    MPSNNFilterNode *forward = standin_producer(state->_origin);
    REQUIRE(forward->_op.family == family && forward->_op.kind == kind, "a %s was given the state of a %s",
            object_getClassName(self), object_getClassName(forward));
    self = [self initWithSources:@[ checked(gradient), checked(source) ] family:family kind:kind];
    _forwardState = [state retain];
    return self;
}

@end
