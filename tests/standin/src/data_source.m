/* Every message that the stand-in sends to a convolution's data source. */
#import "weights.h"
#import "worker.h"

static struct {
    const char *selector;
    _Atomic unsigned count;
} calls[] = {{"load", 0}, {"purge", 0}, {"updateWithCommandBuffer:gradientState:sourceState:", 0}};
enum { LOAD, PURGE, UPDATE };

unsigned metal_standin_call_count(const char *selector) {
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
        if (!strcmp(calls[i].selector, selector))
            return calls[i].count;
    standin_fail("calls of %s are not counted", selector);
}

/* What the data source autoreleases is gone when this returns. */
static void call_back(void (^messages)(void)) {
    void (^guarded)(void) = ^{
        @autoreleasepool {
            @try {
                messages();
            } @catch (id exception) {
                standin_fail("an exception left a data source: %s", [exception description].UTF8String);
            }
        }
    };
    if (standin_switch("callback-thread"))
        standin_run_elsewhere(guarded);
    else
        guarded();
}

static BOOL while_loaded(id<MPSCNNConvolutionDataSource> source, void (^read)(void)) {
    __block BOOL isLoaded;
    call_back(^{
        calls[LOAD].count++;
        isLoaded = [source load];
        if (!isLoaded)
            return;
        read();
        calls[PURGE].count++;
        [source purge];
    });
    return isLoaded;
}

BOOL standin_touch(id<MPSCNNConvolutionDataSource> source) {
    return while_loaded(source, ^{
        [source descriptor];
        [source label];
    });
}

void standin_maybe_touch(id<MPSCNNConvolutionDataSource> source) {
    if (standin_switch("reload-often"))
        standin_touch(source);
}

static void dequantize(id<MPSCNNConvolutionDataSource> source, float *weights, NSUInteger count,
                       NSUInteger outputs) {
    const uint8_t *levels = [source weights];
    BOOL hasRanges = [source respondsToSelector:@selector(rangesForUInt8Kernel)];
    if ([source respondsToSelector:@selector(weightsQuantizationType)])
        hasRanges = [source weightsQuantizationType] == MPSCNNWeightsQuantizationTypeLinear;
    const float *table =
        hasRanges ? (const float *)[source rangesForUInt8Kernel] : [source lookupTableForUInt8Kernel];
    for (NSUInteger i = 0; i < count; i++) {
        const float *range = table + (hasRanges ? 2 * (i / (count / outputs)) : 0);
        weights[i] = hasRanges ? range[0] + levels[i] / 255.f * (range[1] - range[0]) : table[levels[i]];
    }
}

@implementation StandInLayer

+ (instancetype)layerFrom:(id<MPSCNNConvolutionDataSource>)source {
    StandInLayer *layer = NEW(StandInLayer);
    BOOL isLoaded = while_loaded(source, ^{
        MPSCNNConvolutionDescriptor *descriptor = [source descriptor];
        [layer readDescriptor:descriptor];
        [layer readWeights:source];
        [layer readBiases:source fusing:descriptor];
    });
    return isLoaded ? layer : nil;
}

+ (instancetype)gateFrom:(id<MPSCNNConvolutionDataSource>)source count:(NSUInteger)count {
    StandInLayer *layer = NEW(StandInLayer);
    BOOL isLoaded = while_loaded(source, ^{
        [layer readDescriptor:[source descriptor]];
        if (count)
            layer->_values.weight_count = count;
        [layer readWeights:source];
        const float *biases = [source biasTerms];
        if (biases)
            layer->_biases = [[NSMutableData alloc]
                initWithBytes:biases
                       length:layer->_values.convolution.output_channels * sizeof(float)];
        layer->_values.biases = layer->_biases.bytes;
    });
    return isLoaded ? layer : nil;
}

- (BOOL)isShapedLike:(StandInLayer *)other {
    return !memcmp(&_values.convolution, &other->_values.convolution, offsetof(mpsnn_convolution, neuron)) &&
           !_biases == !other->_biases;
}

- (void)readDescriptor:(MPSCNNConvolutionDescriptor *)descriptor {
    REQUIRE(descriptor, "a data source has no descriptor");
    mpsnn_neuron neuron = standin_neuron(descriptor.fusedNeuronDescriptor);
    _slopes = [[NSData alloc] initWithBytes:neuron.slopes length:neuron.slope_count * sizeof(float)];
    neuron.slopes = _slopes.bytes;
    _values.weight_count = descriptor.weightCount;
    _values.convolution = (mpsnn_convolution){
        .window = {descriptor.kernelWidth, descriptor.kernelHeight, descriptor.strideInPixelsX,
                   descriptor.strideInPixelsY, descriptor.dilationRateX, descriptor.dilationRateY},
        .input_channels = descriptor.inputFeatureChannels,
        .output_channels = descriptor.outputFeatureChannels,
        .groups = descriptor.groups,
        .neuron = neuron};
    _hasFusedWork = neuron.type != MPSCNNNeuronTypeNone || descriptor->_fusedScales;
}

- (void)readWeights:(id<MPSCNNConvolutionDataSource>)source {
    MPSDataType type = [source dataType], kept = MPSDataTypeFloat16;
    if ([source respondsToSelector:@selector(kernelWeightsDataType)])
        kept = [source kernelWeightsDataType];
    _values.keeps_float32 = kept == MPSDataTypeFloat32;
    REQUIRE(kept == MPSDataTypeFloat16 || (_values.keeps_float32 && type == MPSDataTypeFloat32),
            "kernelWeightsDataType must be Float16, or Float32 for Float32 weights");
    const void *given = [source weights];
    REQUIRE(given, "a data source has no weights");
    NSUInteger count = _values.weight_count;
    _weights = [[NSMutableData alloc] initWithLength:count * sizeof(float)];
    float *weights = _weights.mutableBytes;
    _values.weights = weights;
    switch (type) {
    case MPSDataTypeFloat32: memcpy(weights, given, _weights.length); break;
    case MPSDataTypeFloat16:
        _halves = [[NSData alloc] initWithBytes:given length:count * sizeof(uint16_t)];
        _values.halves = _halves.bytes;
        for (NSUInteger i = 0; i < count; i++)
            weights[i] = standin_element(given, MPSImageFeatureChannelFormatFloat16, i);
        break;
    case MPSDataTypeUInt8: dequantize(source, weights, count, _values.convolution.output_channels); break;
    default: standin_fail("weights cannot have data type %#x", type);
    }
}

- (void)readBiases:(id<MPSCNNConvolutionDataSource>)source fusing:(MPSCNNConvolutionDescriptor *)descriptor {
    const float *given = [source biasTerms];
    const float *scales = descriptor->_fusedScales.bytes, *shifts = descriptor->_fusedShifts.bytes;
    if (!given && !scales)
        return;
    NSUInteger outputs = _values.convolution.output_channels;
    _biases = [[NSMutableData alloc] initWithLength:outputs * sizeof(float)];
    float *biases = _biases.mutableBytes, *weights = _weights.mutableBytes;
    _values.biases = biases;
    BOOL isRounded = standin_switch("graph-6");
    for (NSUInteger i = 0; i < outputs; i++) {
        float bias = (given ? given[i] : 0) * (scales ? scales[i] : 1) + (shifts ? shifts[i] : 0);
        biases[i] = isRounded ? (float)(_Float16)bias : bias;
    }
    for (NSUInteger i = 0; scales && i < _values.weight_count; i++)
        weights[i] *= scales[i / (_values.weight_count / outputs)];
}

@end

/* The engine's buffers as temporaries that share a lease: the weights, then the biases if there are any. */
static NSArray<StandInBuffer *> *adopt_buffers(const mpsnn_layer_buffers *buffers, StandInLayer *layer,
                                               StandInCommandBuffer *commands) {
    StandInLease *lease = [StandInLease leaseOn:commands];
    StandInBuffer *weights = [StandInBuffer adopt:buffers->weights start:buffers->weights_offset
                                           length:layer->_values.weight_count * sizeof(float)
                                               on:commands
                                            lease:lease];
    if (!buffers->biases)
        return @[ weights ];
    NSUInteger length = layer->_values.convolution.output_channels * sizeof(float);
    return @[
        weights, [StandInBuffer adopt:buffers->biases start:buffers->biases_offset length:length on:commands
                                lease:lease]
    ];
}

static MPSCNNConvolutionGradientState *gradient_state(NSArray<StandInBuffer *> *buffers, StandInLayer *layer,
                                                      mpsnn_size sourceSize) {
    StandInBuffer *weights = buffers.firstObject;
    /* A layer without biases still has a buffer for their gradient. */
    if (buffers.count == 1)
        buffers = [buffers
            arrayByAddingObject:[StandInBuffer
                                    bufferOn:weights.device
                                      length:layer->_values.convolution.output_channels * sizeof(float)
                                        mode:MTLStorageModePrivate
                                       lease:weights->_lease]];
    MPSCNNConvolutionGradientState *state =
        [ALLOC(MPSCNNConvolutionGradientState) initWithStandInResources:buffers lease:weights->_lease];
    state->_gradientForWeights = [weights retain];
    state->_gradientForBiases = [buffers.lastObject retain];
    state->_sourceWidth = sourceSize.width;
    state->_sourceHeight = sourceSize.height;
    return [state autorelease];
}

static MPSCNNConvolutionWeightsAndBiasesState *source_state(NSArray<StandInBuffer *> *buffers) {
    MPSCNNConvolutionWeightsAndBiasesState *state = [ALLOC(MPSCNNConvolutionWeightsAndBiasesState)
        initWithWeights:buffers.firstObject
                 biases:buffers.count == 2 ? buffers.lastObject : nil];
    state->_lease = [buffers.firstObject->_lease retain];
    return [state autorelease];
}

static mpsnn_layer_buffers read_result(MPSCNNConvolutionWeightsAndBiasesState *state, StandInLayer *layer,
                                       StandInCommandBuffer *commands) {
    REQUIRE([state isKindOfClass:[MPSCNNConvolutionWeightsAndBiasesState class]], "an update returned a %s",
            object_getClassName(state));
    StandInRows weights = {(StandInBuffer *)state.weights, state.weightsOffset, 1,
                           layer->_values.weight_count, 0};
    StandInRows biases = {layer->_values.biases ? (StandInBuffer *)state.biases : nil, state.biasesOffset, 1,
                          layer->_values.convolution.output_channels, 0};
    REQUIRE(state->_weightCount >= weights.columns && (!biases.buffer || state->_biasCount >= biases.columns),
            "an update returned too few weights or biases");
    mpsnn_rows used[] = {standin_use_rows(weights, commands), standin_use_rows(biases, commands)};
    [state->_lease countRead];
    return (mpsnn_layer_buffers){used[0].buffer, used[1].buffer, used[0].offset, used[1].offset};
}

void standin_update(id<MPSCNNConvolutionDataSource> source, StandInLayer *layer, mpsnn_size sourceSize,
                    id<MTLCommandBuffer> commandBuffer, const mpsnn_layer_buffers *gradient,
                    const mpsnn_layer_buffers *inUse, mpsnn_layer_buffers *result) {
    StandInCommandBuffer *commands = standin_commands(commandBuffer);
    MPSCNNConvolutionGradientState *gradientState =
        gradient_state(adopt_buffers(gradient, layer, commands), layer, sourceSize);
    MPSCNNConvolutionWeightsAndBiasesState *sourceState = source_state(adopt_buffers(inUse, layer, commands));
    call_back(^{
        calls[UPDATE].count++;
        MPSCNNConvolutionWeightsAndBiasesState *updated = [source updateWithCommandBuffer:commandBuffer
                                                                            gradientState:gradientState
                                                                              sourceState:sourceState];
        if (updated)
            *result = read_result(updated, layer, standin_commands(commandBuffer));
    });
    REQUIRE(gradientState.readCount == 0 && sourceState.readCount == 0,
            "an update left a read count on its gradient state or its source state");
}
