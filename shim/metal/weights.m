#import "weights.h"

NSData *PMNSlopes(const mpsnn_neuron *neuron) {
    return [NSData dataWithBytes:neuron->slopes length:neuron->slope_count * sizeof(float)];
}

MPSNNNeuronDescriptor *PMNNeuronDescriptor(const mpsnn_neuron *neuron) {
    if (neuron->type == MPSNN_NEURON_PRELU)
        return [MPSNNNeuronDescriptor cnnNeuronPReLUDescriptorWithData:PMNSlopes(neuron) noCopy:false];
    return [MPSNNNeuronDescriptor cnnNeuronDescriptorWithType:(MPSCNNNeuronType)neuron->type a:neuron->a
                                                            b:neuron->b
                                                            c:neuron->c];
}

static void countOneRead(MPSState *state) {
    if (state.isTemporary && state.readCount > 0)
        state.readCount -= 1;
}

@implementation PMNWeights

+ (instancetype)weightsWithLayer:(const mpsnn_layer *)layer device:(id<MTLDevice>)device {
    const mpsnn_convolution *c = &layer->convolution;
    MPSCNNConvolutionDescriptor *descriptor =
        [MPSCNNConvolutionDescriptor cnnConvolutionDescriptorWithKernelWidth:c->window.kernel_width
                                                                kernelHeight:c->window.kernel_height
                                                        inputFeatureChannels:c->input_channels
                                                       outputFeatureChannels:c->output_channels];
    PMNMade(descriptor, "MPSCNNConvolutionDescriptor", device);
    descriptor.strideInPixelsX = c->window.stride_x;
    descriptor.strideInPixelsY = c->window.stride_y;
    descriptor.dilationRateX = c->window.dilation_x;
    descriptor.dilationRateY = c->window.dilation_y;
    if (c->groups > 1)
        descriptor.groups = c->groups;
    descriptor.fusedNeuronDescriptor =
        PMNMade(PMNNeuronDescriptor(&c->neuron), "MPSNNNeuronDescriptor", device);

    PMNWeights *source = PMNPooled([PMNWeights new]);
    source->_descriptor = [source keep:descriptor as:@"descriptor"];
    source->_keepsFloat32 = layer->keeps_float32;
    [source takeValuesOf:layer];
    return source;
}

+ (instancetype)gateWithLayer:(const mpsnn_layer *)layer device:(id<MTLDevice>)device {
    PMNWeights *source = [self weightsWithLayer:layer device:device];
    source->_givesHalves = layer->halves != NULL;
    if (layer->halves)
        source->_weights = [source keep:[NSData dataWithBytes:layer->halves
                                                       length:layer->weight_count * sizeof(uint16_t)]
                                     as:@"weights"];
    return source;
}

- (void)takeValuesOf:(const mpsnn_layer *)layer {
    const NSUInteger biasLength = layer->convolution.output_channels * sizeof(float);
    _weights = [self keep:[NSData dataWithBytes:layer->weights length:layer->weight_count * sizeof(float)]
                       as:@"weights"];
    _biases = [self keep:layer->biases ? [NSData dataWithBytes:layer->biases length:biasLength] : nil
                      as:@"biases"];
}

- (void)endEncoding {
    encoding = NULL;
    updateFailed = false;
    [self keep:nil as:@"result"];
}

- (MPSDataType)dataType {
    return _givesHalves ? MPSDataTypeFloat16 : MPSDataTypeFloat32;
}

- (MPSDataType)kernelWeightsDataType {
    return _keepsFloat32 ? MPSDataTypeFloat32 : MPSDataTypeFloat16;
}

- (MPSCNNConvolutionDescriptor *)descriptor {
    return _descriptor;
}

- (void *)weights {
    return (void *)_weights.bytes;
}

- (float *)biasTerms {
    return (float *)_biases.bytes;
}

- (BOOL)load {
    return YES;
}

- (void)purge {
}

- (NSString *)label {
    return nil;
}

- (MPSCNNConvolutionWeightsAndBiasesState *)stateOver:(const mpsnn_layer_buffers *)buffers {
    id<MTLBuffer> weights = buffers->weights, biases = buffers->biases;
    // The short form, which Apple's sample uses, takes buffers of exactly the right length.
    MPSCNNConvolutionWeightsAndBiasesState *state =
        weights.length == _weights.length && biases.length == _biases.length
            ? PMNPooled([[MPSCNNConvolutionWeightsAndBiasesState alloc] initWithWeights:weights
                                                                                 biases:biases])
            : PMNPooled([[MPSCNNConvolutionWeightsAndBiasesState alloc]
                           initWithWeights:weights
                             weightsOffset:buffers->weights_offset
                                    biases:biases
                              biasesOffset:buffers->biases_offset
                  cnnConvolutionDescriptor:_descriptor]);
    return PMNMade(state, "MPSCNNConvolutionWeightsAndBiasesState", weights.device);
}

// The hook only ever sees the states' buffers, so no kernel counts a read of the states, and that falls to
// us.
- (MPSCNNConvolutionWeightsAndBiasesState *)
    updateWithCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
              gradientState:(MPSCNNConvolutionGradientState *)gradientState
                sourceState:(MPSCNNConvolutionWeightsAndBiasesState *)sourceState {
    (void)commandBuffer; // the one that the core is encoding into
    MPSCNNConvolutionWeightsAndBiasesState *updated = nil, **out = &updated;
    const mpsnn_status status = PMNGuard(^{
        id<MTLBuffer> inUse = sourceState.weights;
        const mpsnn_layer_buffers gradient = {PMNHandOver(gradientState.gradientForWeights),
                                              PMNHandOver(gradientState.gradientForBiases), 0, 0};
        const mpsnn_layer_buffers source = {PMNHandOver(inUse), PMNHandOver(sourceState.biases),
                                            sourceState.weightsOffset, sourceState.biasesOffset};
        mpsnn_layer_buffers result = {0};
        self->encoding->update(self->encoding->context, self->updatingOp, &gradient, &source, &result);
        if (result.weights)
            *out = result.weights == (void *)inUse ? sourceState
                                                   : [self keep:[self stateOver:&result] as:@"result"];
    });
    updateFailed = updateFailed || status != MPSNN_OK;
    countOneRead(gradientState);
    if (updated != sourceState) // else the graph's own read of it is the last
        countOneRead(sourceState);
    return updated;
}

@end
