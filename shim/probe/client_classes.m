// The probe's handles, padding policy and data sources.
#import "probe.h"

@implementation ProbeName

+ (instancetype)named:(NSString *)label {
    ProbeName *name = [[self new] autorelease];
    name->_label = [label copy];
    return name;
}

- (NSString *)label {
    return _label;
}

+ (BOOL)supportsSecureCoding {
    return YES;
}

- (void)encodeWithCoder:(NSCoder *)coder {
    [coder encodeObject:_label forKey:@"label"];
}

- (instancetype)initWithCoder:(NSCoder *)coder {
    if ((self = [super init]))
        _label = [[coder decodeObjectOfClass:[NSString class] forKey:@"label"] copy];
    return self;
}

- (void)dealloc {
    [_label release];
    [super dealloc];
}

@end

@implementation ProbeFusingPadding

- (MPSNNPaddingMethod)paddingMethod {
    return MPSNNPaddingMethodSizeSame | MPSNNPaddingMethodCustomAllowForNodeFusion;
}

+ (BOOL)supportsSecureCoding {
    return YES;
}

- (void)encodeWithCoder:(NSCoder *)UNUSED coder {
}

- (instancetype)initWithCoder:(NSCoder *)UNUSED coder {
    return [super init];
}

@end

@implementation ProbeSource

- (instancetype)init {
    if ((self = [super init]))
        calls = [NSMutableArray new];
    return self;
}

- (void)dealloc {
    [calls release];
    [super dealloc];
}

- (id)copyWithZone:(NSZone *)UNUSED zone {
    return [self retain]; // so that calls to a copy are logged too
}

// Apple may call from any thread.
- (void)log:(SEL)selector {
    @synchronized(self) {
        [calls addObject:NSStringFromSelector(selector)];
    }
}

- (BOOL)load {
    [self log:_cmd];
    return YES;
}

- (void)purge {
    [self log:_cmd];
}

- (NSString *)label {
    [self log:_cmd];
    return nil;
}

@end

@implementation ProbeNormalization

- (instancetype)init {
    if ((self = [super init]))
        _variance = 4;
    return self;
}

- (void)dealloc {
    [updated release];
    [super dealloc];
}

- (NSUInteger)numberOfFeatureChannels {
    [self log:_cmd];
    return 1;
}

- (float *)gamma {
    [self log:_cmd];
    return NULL;
}

- (float *)beta {
    [self log:_cmd];
    return NULL;
}

- (float *)mean {
    [self log:_cmd];
    return &_mean;
}

- (float *)variance {
    [self log:_cmd];
    return &_variance;
}

- (id)countRead:(MPSState *)state {
    [state retain];
    [updated release];
    updated = state;
    say("an update found a count of %lu", (unsigned long)state.readCount);
    if (state.isTemporary)
        state.readCount -= 1;
    return nil;
}

- (MPSCNNNormalizationGammaAndBetaState *)updateGammaAndBetaWithCommandBuffer:(id<MTLCommandBuffer>)UNUSED
                                          commands
                                                      batchNormalizationState:
                                                          (MPSCNNBatchNormalizationState *)state {
    return [self countRead:state];
}

- (MPSCNNNormalizationMeanAndVarianceState *)
    updateMeanAndVarianceWithCommandBuffer:(id<MTLCommandBuffer>)UNUSED commands
                   batchNormalizationState:(MPSCNNBatchNormalizationState *)state {
    return [self countRead:state];
}

@end

@implementation ProbeWeights

+ (instancetype)weight:(float)weight bias:(float)bias {
    ProbeWeights *made = [[self new] autorelease];
    made->_descriptor = [[MPSCNNConvolutionDescriptor cnnConvolutionDescriptorWithKernelWidth:1 kernelHeight:1
                                                                         inputFeatureChannels:1
                                                                        outputFeatureChannels:1] retain];
    made->_weight = weight;
    made->_bias = bias;
    return made;
}

- (void)dealloc {
    [_descriptor release];
    [super dealloc];
}

- (MPSDataType)dataType {
    [self log:_cmd];
    return MPSDataTypeFloat32;
}

- (MPSCNNConvolutionDescriptor *)descriptor {
    [self log:_cmd];
    return _descriptor;
}

- (void *)weights {
    [self log:_cmd];
    return &_weight;
}

- (float *)biasTerms {
    [self log:_cmd];
    return &_bias;
}

@end

@implementation ProbeTrainedWeights

- (MPSCNNConvolutionWeightsAndBiasesState *)
    updateWithCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
              gradientState:(MPSCNNConvolutionGradientState *)gradientState
                sourceState:(MPSCNNConvolutionWeightsAndBiasesState *)sourceState {
    update(commandBuffer, gradientState, sourceState);
    return nil;
}

@end

void trainOnce(float weight, float bias, ProbeUpdate update) {
    ProbeTrainedWeights *weights = [ProbeTrainedWeights weight:weight bias:bias];
    weights->update = update;
    MPSNNFilterNode *layer = [MPSCNNConvolutionNode nodeWithSource:inputNode() weights:weights];
    evaluate(graphOf(trainingOf(layer)), @[ onePixel() ], @[ zeroLabel() ]);
    weights->update = NULL;
}

MPSCNNConvolutionWeightsAndBiasesState *prefilledState(void) {
    return [[[MPSCNNConvolutionWeightsAndBiasesState alloc] initWithWeights:rampBuffer(1, 9, 0)
                                                                     biases:rampBuffer(1, 9, 0)] autorelease];
}

MPSNNOptimizerStochasticGradientDescent *sgdWithRate(float rate) {
    return [[[MPSNNOptimizerStochasticGradientDescent alloc] initWithDevice:device
                                                               learningRate:rate] autorelease];
}

NSArray<MPSVector *> *zeroMoments(NSUInteger count) {
    NSMutableArray<MPSVector *> *moments = [NSMutableArray array];
    while (moments.count < count)
        [moments addObject:vectorOver(rampBuffer(1, 0, 0), 0, 1, sizeof(float))];
    return moments;
}
