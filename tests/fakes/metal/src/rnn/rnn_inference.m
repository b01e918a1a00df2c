/* MPSRNNMatrixInferenceLayer. */
#import "rnn/rnn.h"

enum { EITHER_DIRECTION = -1 };

@implementation MPSRNNMatrixInferenceLayer

GENERATED_MPSRNNMatrixInferenceLayer;

- (instancetype)initWithDevice:(id<MTLDevice>)device rnnDescriptor:(const MPSRNNDescriptor *)descriptor {
    REQUIRE(descriptor, "the recurrent descriptor is nil");
    return [self initWithDevice:device rnnDescriptors:@[ (id)descriptor ]];
}

- (instancetype)initWithDevice:(id<MTLDevice>)device
                rnnDescriptors:(NSArray<const MPSRNNDescriptor *> *)descriptors {
    REQUIRE(descriptors.count > 0, "a stack of recurrent layers is empty");
    self = [super initWithDevice:device];
    NSMutableArray<StandInCell *> *cells = [NSMutableArray array];
    NSMutableData *values = [NSMutableData data];
    for (const MPSRNNDescriptor *descriptor in descriptors) {
        StandInCell *cell = [StandInCell cellFrom:descriptor];
        [cells addObject:cell];
        [values appendBytes:&cell->_values length:sizeof cell->_values];
    }
    _cells = [cells retain];
    _numberOfLayers = cells.count;
    _inputFeatureChannels = cells.firstObject->_values.settings.input_channels;
    _outputFeatureChannels = cells.lastObject->_values.settings.output_channels;
    void *pointer;
    size_t weightCount;
    standin_check(
        ENGINE->rnn_create(standin_engine_device(), values.bytes, cells.count, NULL, &weightCount, &pointer));
    _engineKernel = [[StandInEngineObject adopt:pointer] retain];
    return self;
}

/* Checks that the layers of one direction fit together, and returns the last layer's width. */
- (NSUInteger)widthOfChain:(NSInteger)direction {
    NSUInteger width = 0;
    for (StandInCell *cell in _cells) {
        const mpsnn_rnn_descriptor *settings = &cell->_values.settings;
        if (direction != EITHER_DIRECTION && direction != settings->direction)
            continue;
        REQUIRE(settings->input_channels == (width ? width : _inputFeatureChannels),
                "the widths of a stack do not fit");
        width = settings->output_channels;
    }
    REQUIRE(width, "a bidirectional stack lacks a direction");
    return width;
}

- (void)encodeSequenceToCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                       sourceMatrices:(NSArray<MPSMatrix *> *)sources
                        sourceOffsets:(NSUInteger *)sourceOffsets
                  destinationMatrices:(NSArray<MPSMatrix *> *)destinations
                   destinationOffsets:(NSUInteger *)destinationOffsets
                  recurrentInputState:(MPSRNNRecurrentMatrixState *)inputState
                recurrentOutputStates:(NSMutableArray<MPSRNNRecurrentMatrixState *> *)outputStates {
    StandInCommandBuffer *commands = [self beginEncoding:commandBuffer];
    if (sources.count == 0)
        return;
    REQUIRE(destinations, "the destinations are nil");
    mpsnn_rnn_encoding encoding = {.pass = MPSNN_RNN_FORWARD, .steps = sources.count};
    encoding.sources =
        standin_source_views((StandInSequence){sources, sourceOffsets}, _inputFeatureChannels, commands);
    encoding.destinations = standin_matching_views((StandInSequence){destinations, destinationOffsets},
                                                   [self widthOfChain:EITHER_DIRECTION], &encoding, commands);
    StandInCarry carry = {inputState, outputStates, _storeAllIntermediateStates, _recurrentOutputIsTemporary};
    standin_run_layer(self, _numberOfLayers, encoding, carry, commands);
    standin_count_entries(sources);
}

- (void)encodeSequenceToCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                       sourceMatrices:(NSArray<MPSMatrix *> *)sources
                  destinationMatrices:(NSArray<MPSMatrix *> *)destinations
                  recurrentInputState:(MPSRNNRecurrentMatrixState *)inputState
                recurrentOutputStates:(NSMutableArray<MPSRNNRecurrentMatrixState *> *)outputStates {
    [self encodeSequenceToCommandBuffer:commandBuffer sourceMatrices:sources sourceOffsets:NULL
                    destinationMatrices:destinations
                     destinationOffsets:NULL
                    recurrentInputState:inputState
                  recurrentOutputStates:outputStates];
}

- (void)encodeBidirectionalSequenceToCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                                    sourceSequence:(NSArray<MPSMatrix *> *)sources
                        destinationForwardMatrices:(NSArray<MPSMatrix *> *)forward
                       destinationBackwardMatrices:(NSArray<MPSMatrix *> *)backward {
    StandInCommandBuffer *commands = [self beginEncoding:commandBuffer];
    if (sources.count == 0)
        return;
    MPSRNNBidirectionalCombineMode mode = _bidirectionalCombineMode;
    REQUIRE(mode <= MPSRNNBidirectionalCombineModeConcatenate, "there is no combine mode %lu", mode);
    BOOL areSeparate = mode == MPSRNNBidirectionalCombineModeNone;
    REQUIRE(forward && (backward || !areSeparate), "the destinations are nil");
    NSUInteger width = [self widthOfChain:MPSRNNSequenceDirectionForward];
    NSUInteger backwardWidth = [self widthOfChain:MPSRNNSequenceDirectionBackward];
    REQUIRE(areSeparate || width == backwardWidth, "the two directions differ in width");
    if (mode == MPSRNNBidirectionalCombineModeConcatenate)
        width += backwardWidth;
    mpsnn_rnn_encoding encoding = {
        .pass = MPSNN_RNN_BIDIRECTIONAL, .steps = sources.count, .combine_mode = (uint32_t)mode};
    encoding.sources =
        standin_source_views((StandInSequence){sources, NULL}, _inputFeatureChannels, commands);
    encoding.destinations =
        standin_matching_views((StandInSequence){forward, NULL}, width, &encoding, commands);
    if (areSeparate)
        encoding.backward_destinations =
            standin_matching_views((StandInSequence){backward, NULL}, backwardWidth, &encoding, commands);
    standin_run_layer(self, _numberOfLayers, encoding, (StandInCarry){0}, commands);
    standin_count_entries(sources);
}

@end
