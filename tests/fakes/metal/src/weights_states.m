/* The states that carry a layer's values. */
#import "data_source.h"

static NSUInteger count_of(int part, const mpsnn_layer_weights *layer) {
    if (layer->normalization.channels)
        return layer->normalization.channels;
    return part == MPSNN_PART_WEIGHTS || part == MPSNN_PART_WEIGHT_GRADIENT
               ? layer->weight_count
               : layer->convolution.output_channels;
}

NSUInteger standin_part_length(int part, const mpsnn_layer_weights *layer) {
    return count_of(part, layer) * sizeof(float);
}

StandInBuffer *standin_adopt_part(const mpsnn_state_parts *parts, int part, const mpsnn_layer_weights *layer,
                                  id<MTLDevice> device, StandInReadCounter *counter) {
    mpsnn_state_part given = parts->parts[part];
    mpsnn_backend_matrix made = {
        .view = {.buffer = given.buffer,
                 .offset = given.offset,
                 .shape = {.rows = 1, .row_bytes = standin_part_length(part, layer)}},
        .contents = given.contents};
    return given.buffer ? [StandInBuffer adopt:&made on:device counter:counter] : nil;
}

static StandInRows rows_of(id<MTLBuffer> buffer, NSUInteger offset, NSUInteger count) {
    REQUIRE(!buffer || offset + count * sizeof(float) <= buffer.length,
            "a state has too few values for the layer");
    return (StandInRows){(StandInBuffer *)buffer, offset, 1, count, 0};
}

mpsnn_weight_buffers standin_read_values(MPSState *state, uint32_t updateKind,
                                         const mpsnn_layer_weights *layer, StandInCommandBuffer *commands) {
    NSUInteger channels = layer->normalization.channels;
    Class wanted = !channels                             ? [MPSCNNConvolutionWeightsAndBiasesState class]
                   : updateKind == MPSNN_UPDATES_WEIGHTS ? [MPSCNNNormalizationGammaAndBetaState class]
                                                         : [MPSCNNNormalizationMeanAndVarianceState class];
    REQUIRE([state isKindOfClass:wanted], "a %s cannot give the layer these values",
            object_getClassName(state));
    StandInRows first, second;
    if (channels) {
        first = rows_of(state->_resources.firstObject, 0, channels);
        second = rows_of(state->_resources.lastObject, 0, channels);
    } else {
        MPSCNNConvolutionWeightsAndBiasesState *values = (MPSCNNConvolutionWeightsAndBiasesState *)state;
        first = rows_of(values.weights, values.weightsOffset, layer->weight_count);
        second = rows_of(layer->biases ? values.biases : nil, values.biasesOffset,
                         layer->convolution.output_channels);
        REQUIRE(values->_weightCount >= first.columns &&
                    (!second.buffer || values->_biasCount >= second.columns),
                "a state has too few values for the layer");
    }
    mpsnn_rows used[] = {standin_use_rows(first, commands), standin_use_rows(second, commands)};
    [state->_readCounter countRead];
    return (mpsnn_weight_buffers){used[0].buffer, used[1].buffer, used[0].offset, used[1].offset};
}

@implementation MPSCNNConvolutionWeightsAndBiasesState

GENERATED_MPSCNNConvolutionWeightsAndBiasesState;

- (instancetype)initWithWeights:(id<MTLBuffer>)weights biases:(id<MTLBuffer>)biases {
    NSArray *buffers =
        [NSArray arrayWithObjects:standin_buffer(weights), biases ? standin_buffer(biases) : nil, nil];
    self = [self initWithStandInResources:buffers counter:nil];
    _weights = [weights retain];
    _biases = [biases retain];
    _weightCount = weights.length / sizeof(float);
    _biasCount = biases.length / sizeof(float);
    return self;
}

- (instancetype)initWithWeights:(id<MTLBuffer>)weights
                  weightsOffset:(NSUInteger)weightsOffset
                         biases:(id<MTLBuffer>)biases
                   biasesOffset:(NSUInteger)biasesOffset
       cnnConvolutionDescriptor:(MPSCNNConvolutionDescriptor *)descriptor {
    REQUIRE(descriptor, "the convolution descriptor is nil");
    self = [self initWithWeights:weights biases:biases];
    _weightsOffset = weightsOffset;
    _biasesOffset = biasesOffset;
    _weightCount = descriptor.weightCount;
    _biasCount = biases ? descriptor.outputFeatureChannels : 0;
    REQUIRE(weightsOffset + _weightCount * sizeof(float) <= weights.length &&
                (!biases || biasesOffset + _biasCount * sizeof(float) <= biases.length),
            "a buffer is too short for the convolution's weights or biases");
    return self;
}

- (instancetype)initWithDevice:(id<MTLDevice>)device
                    descriptor:(MPSCNNConvolutionDescriptor *)descriptor
                       counter:(StandInReadCounter *)counter {
    REQUIRE(descriptor, "the convolution descriptor is nil");
    NSUInteger counts[] = {descriptor.weightCount, descriptor.outputFeatureChannels};
    StandInBuffer *buffers[2];
    for (int i = 0; i < 2; i++)
        buffers[i] = [StandInBuffer bufferOn:device length:counts[i] * sizeof(float)
                                        mode:MTLStorageModeManaged
                                     counter:counter];
    if (!buffers[0] || !buffers[1]) {
        [self release];
        return nil;
    }
    self = [self initWithWeights:buffers[0] biases:buffers[1]];
    _readCounter = [counter retain];
    return self;
}

- (instancetype)initWithDevice:(id<MTLDevice>)device
      cnnConvolutionDescriptor:(MPSCNNConvolutionDescriptor *)descriptor {
    return [self initWithDevice:device descriptor:descriptor counter:nil];
}

+ (instancetype)
    temporaryCNNConvolutionWeightsAndBiasesStateWithCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                                         cnnConvolutionDescriptor:(MPSCNNConvolutionDescriptor *)descriptor {
    StandInReadCounter *counter = [StandInReadCounter counterOn:standin_commands(commandBuffer)];
    return [[[self alloc] initWithDevice:commandBuffer.device descriptor:descriptor
                                 counter:counter] autorelease];
}

@end

/* A class whose states have a value for each channel in each of two buffers. */
// clang-format off
#define PAIR_STATE(Name, First, first, second) \
    @implementation MPSCNNNormalization##Name##State \
    GENERATED_MPSCNNNormalization##Name##State \
    - (instancetype)initWith##First:(id<MTLBuffer>)a second:(id<MTLBuffer>)b { \
        self = [self initWithStandInResources:@[ standin_buffer(a), standin_buffer(b) ] counter:nil]; \
        _##first = [a retain]; \
        _##second = [b retain]; \
        return self; \
    } \
    + (instancetype)temporaryStateWithCommandBuffer:(id<MTLCommandBuffer>)commandBuffer \
                            numberOfFeatureChannels:(NSUInteger)count { \
        StandInReadCounter *counter = [StandInReadCounter counterOn:standin_commands(commandBuffer)]; \
        MPSState *state = [[self alloc] initWith##First:channel_buffer(commandBuffer, count, counter) \
                                                 second:channel_buffer(commandBuffer, count, counter)]; \
        if (state) \
            state->_readCounter = [counter retain]; \
        return [(id)state autorelease]; \
    } \
    @end
// clang-format on

static StandInBuffer *channel_buffer(id<MTLCommandBuffer> commandBuffer, NSUInteger count,
                                     StandInReadCounter *counter) {
    return [StandInBuffer bufferOn:commandBuffer.device length:count * sizeof(float)
                              mode:MTLStorageModePrivate
                           counter:counter];
}

PAIR_STATE(GammaAndBeta, Gamma, gamma, beta);
PAIR_STATE(MeanAndVariance, Mean, mean, variance);
