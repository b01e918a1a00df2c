/* The local normalization nodes (cross-channel, spatial and local contrast), and their gradients. */
#import "nodes/nodes.h"

static const NSUInteger defaultSize = 5; /* an assumed default */
static const mpsnn_local_normalization responseDefaults = {.alpha = 1, .beta = 5, .delta = 1};
static const mpsnn_local_normalization contrastDefaults = {
    .alpha = 1, .beta = 0.5f, .delta = 1.f / 1024, .p0 = 1, .ps = 1};

static const char *const classes[] = {[MPSNN_LOCAL_CROSS_CHANNEL] = "MPSCNNCrossChannelNormalizationNode",
                                      [MPSNN_LOCAL_SPATIAL] = "MPSCNNSpatialNormalizationNode",
                                      [MPSNN_LOCAL_CONTRAST] = "MPSCNNLocalContrastNormalizationNode"};

static void set_parameters(MPSNNFilterNode *node, mpsnn_local_normalization local) {
    REQUIRE(local.kernel_width > 0, "a local normalization has a kernel size of 0");
    REQUIRE(local.kernel_width == local.kernel_height, "a local normalization's window is not square");
    node->_op.parameters.local = local;
}

/* These copy between any two nodes or structs that have the named fields. */
#define COPY_COEFFICIENTS(to, from)                                                                          \
    ((to).alpha = (from).alpha, (to).beta = (from).beta, (to).delta = (from).delta)
#define COPY_CONTRAST_COEFFICIENTS(to, from)                                                                 \
    (COPY_COEFFICIENTS(to, from), (to).p0 = (from).p0, (to).pm = (from).pm, (to).ps = (from).ps)

@implementation MPSCNNNormalizationNode

GENERATED_MPSCNNNormalizationNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source {
    self = [self initWithSource:source family:MPSNN_FAMILY_LOCAL_NORMALIZATION kind:KIND_OF(self, classes)];
    COPY_COEFFICIENTS(self, responseDefaults);
    return self;
}

@end

@implementation MPSCNNCrossChannelNormalizationNode

GENERATED_MPSCNNCrossChannelNormalizationNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source {
    return [self initWithSource:source kernelSize:defaultSize];
}

- (instancetype)initWithSource:(MPSNNImageNode *)source kernelSize:(NSUInteger)size {
    _kernelSizeInFeatureChannels = size;
    return [super initWithSource:source];
}

- (void)completeWithForward:(MPSNNFilterNode *)forward {
    set_parameters(self,
                   (mpsnn_local_normalization){_kernelSizeInFeatureChannels, _kernelSizeInFeatureChannels,
                                               _alpha, _beta, _delta, 0, 0, 0});
}

- (MPSNNGradientFilterNode *)newGradientWithSource:(MPSNNImageNode *)gradient operand:(uint32_t)operand {
    return [[MPSCNNCrossChannelNormalizationGradientNode alloc]
        initWithSourceGradient:gradient
                   sourceImage:_sources.firstObject
                 gradientState:standin_state_of(self)
                    kernelSize:_kernelSizeInFeatureChannels];
}

@end

@implementation MPSCNNCrossChannelNormalizationGradientNode

GENERATED_MPSCNNCrossChannelNormalizationGradientNode;

- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                         gradientState:(MPSNNGradientStateNode *)state
                            kernelSize:(NSUInteger)size {
    _kernelSize = size;
    return [self initWithSourceGradient:gradient sourceImage:source state:state
                                 family:MPSNN_FAMILY_LOCAL_NORMALIZATION
                                   kind:MPSNN_LOCAL_CROSS_CHANNEL];
}

/* This class has no alpha, beta or delta properties, so those values can only come from the state. */
- (void)completeWithForward:(MPSNNFilterNode *)forward {
    mpsnn_local_normalization local = forward->_op.parameters.local;
    local.kernel_width = local.kernel_height = _kernelSize;
    set_parameters(self, local);
}

@end

@implementation MPSCNNSpatialNormalizationNode

GENERATED_MPSCNNSpatialNormalizationNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source {
    return [self initWithSource:source kernelSize:defaultSize];
}

- (instancetype)initWithSource:(MPSNNImageNode *)source kernelSize:(NSUInteger)size {
    _kernelWidth = _kernelHeight = size;
    return [super initWithSource:source];
}

- (void)completeWithForward:(MPSNNFilterNode *)forward {
    set_parameters(self,
                   (mpsnn_local_normalization){_kernelWidth, _kernelHeight, _alpha, _beta, _delta, 0, 0, 0});
}

- (MPSNNGradientFilterNode *)newGradientWithSource:(MPSNNImageNode *)gradient operand:(uint32_t)operand {
    MPSCNNSpatialNormalizationGradientNode *node =
        [[MPSCNNSpatialNormalizationGradientNode alloc] initWithSourceGradient:gradient
                                                                   sourceImage:_sources.firstObject
                                                                 gradientState:standin_state_of(self)
                                                                    kernelSize:_kernelWidth];
    COPY_COEFFICIENTS(node, self);
    return node;
}

@end

@implementation MPSCNNSpatialNormalizationGradientNode

GENERATED_MPSCNNSpatialNormalizationGradientNode;

- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                         gradientState:(MPSNNGradientStateNode *)state
                            kernelSize:(NSUInteger)size {
    _kernelWidth = _kernelHeight = size;
    COPY_COEFFICIENTS(self, responseDefaults);
    return [self initWithSourceGradient:gradient sourceImage:source state:state
                                 family:MPSNN_FAMILY_LOCAL_NORMALIZATION
                                   kind:MPSNN_LOCAL_SPATIAL];
}

- (void)completeWithForward:(MPSNNFilterNode *)forward {
    set_parameters(self,
                   (mpsnn_local_normalization){_kernelWidth, _kernelHeight, _alpha, _beta, _delta, 0, 0, 0});
}

@end

@implementation MPSCNNLocalContrastNormalizationNode

GENERATED_MPSCNNLocalContrastNormalizationNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source {
    return [self initWithSource:source kernelSize:defaultSize];
}

- (instancetype)initWithSource:(MPSNNImageNode *)source kernelSize:(NSUInteger)size {
    self = [super initWithSource:source];
    _kernelWidth = _kernelHeight = size;
    COPY_CONTRAST_COEFFICIENTS(self, contrastDefaults);
    return self;
}

- (void)completeWithForward:(MPSNNFilterNode *)forward {
    set_parameters(
        self, (mpsnn_local_normalization){_kernelWidth, _kernelHeight, _alpha, _beta, _delta, _p0, _pm, _ps});
}

- (MPSNNGradientFilterNode *)newGradientWithSource:(MPSNNImageNode *)gradient operand:(uint32_t)operand {
    MPSCNNLocalContrastNormalizationGradientNode *node =
        [[MPSCNNLocalContrastNormalizationGradientNode alloc] initWithSourceGradient:gradient
                                                                         sourceImage:_sources.firstObject
                                                                       gradientState:standin_state_of(self)
                                                                         kernelWidth:_kernelWidth
                                                                        kernelHeight:_kernelHeight];
    COPY_CONTRAST_COEFFICIENTS(node, self);
    return node;
}

@end

@implementation MPSCNNLocalContrastNormalizationGradientNode

GENERATED_MPSCNNLocalContrastNormalizationGradientNode;

- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                         gradientState:(MPSNNGradientStateNode *)state
                           kernelWidth:(NSUInteger)width
                          kernelHeight:(NSUInteger)height {
    _kernelWidth = width;
    _kernelHeight = height;
    COPY_CONTRAST_COEFFICIENTS(self, contrastDefaults);
    return [self initWithSourceGradient:gradient sourceImage:source state:state
                                 family:MPSNN_FAMILY_LOCAL_NORMALIZATION
                                   kind:MPSNN_LOCAL_CONTRAST];
}

- (void)completeWithForward:(MPSNNFilterNode *)forward {
    set_parameters(
        self, (mpsnn_local_normalization){_kernelWidth, _kernelHeight, _alpha, _beta, _delta, _p0, _pm, _ps});
}

@end
