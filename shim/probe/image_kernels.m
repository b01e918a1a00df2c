// Experiments on the stand-alone image kernels: their defaults, read counts and checks.
#import "probe.h"

static MPSNNNeuronDescriptor *identity(void) {
    return [MPSNNNeuronDescriptor cnnNeuronDescriptorWithType:MPSCNNNeuronTypeLinear a:1 b:0];
}

static MPSCNNKernel *identityKernel(void) {
    return [[[MPSCNNNeuron alloc] initWithDevice:device neuronDescriptor:identity()] autorelease];
}

static MPSCNNPooling *pooling(Class kind) {
    return [[(MPSCNNPooling *)[kind alloc] initWithDevice:device kernelWidth:3 kernelHeight:3
                                          strideInPixelsX:1
                                          strideInPixelsY:1] autorelease];
}

static MPSCNNConvolution *convolution(Class kind) {
    return [[(MPSCNNConvolution *)[kind alloc] initWithDevice:device
                                                      weights:[ProbeWeights weight:2 bias:0]] autorelease];
}

// ---- Defaults ----

EXPERIMENT(bare_edge_modes) {
    MPSCNNKernel *dilated = [[[MPSCNNDilatedPoolingMax alloc] initWithDevice:device kernelWidth:3
                                                                kernelHeight:3
                                                               dilationRateX:2
                                                               dilationRateY:2
                                                             strideInPixelsX:1
                                                             strideInPixelsY:1] autorelease];
    say("%d %d %d %d", (int)pooling([MPSCNNPoolingMax class]).edgeMode,
        (int)pooling([MPSCNNPoolingAverage class]).edgeMode,
        (int)pooling([MPSCNNPoolingL2Norm class]).edgeMode, (int)dilated.edgeMode);
}

static int methodOf(MPSCNNKernel *kernel) { return (int)[kernel.padding paddingMethod]; }

EXPERIMENT(bare_paddings) {
    say("%d %d %d", methodOf(convolution([MPSCNNConvolution class])),
        methodOf(pooling([MPSCNNPoolingMax class])), methodOf(convolution([MPSCNNFullyConnected class])));
}

EXPERIMENT(bare_threshold) {
    MPSNNCompare *kernel = [[[MPSNNCompare alloc] initWithDevice:device] autorelease];
    say("%g", kernel.threshold);
}

EXPERIMENT(made_destination) {
    MPSCNNKernel *kernel = identityKernel();
    kernel.destinationFeatureChannelOffset = 4;
    MPSImageDescriptor *made = [kernel destinationImageDescriptorForSourceImages:@[ onePixel() ]
                                                                    sourceStates:nil];
    say("%s; %lu channels",
        made.channelFormat == MPSImageFeatureChannelFormatFloat32 ? "float32" : "another format",
        (unsigned long)made.featureChannels);
}

EXPERIMENT(batch_range) {
    MPSCNNKernel *kernel = identityKernel();
    kernel.offset = (MPSOffset){0, 0, 1};
    kernel.clipRect = (MTLRegion){{0, 0, 0}, {1, 1, 1}};
    MPSImageBatch *results = @[ rampImage(1, -1, 0), rampImage(1, -1, 0) ];
    run(^(id<MTLCommandBuffer> commands) {
        [kernel encodeBatchToCommandBuffer:commands sourceImages:@[ rampImage(1, 1, 0), rampImage(1, 2, 0) ]
                         destinationImages:results];
        MPSImageBatchSynchronize(results, commands);
    });
    say("%g %g", firstValue([results objectAtIndex:0]), firstValue([results objectAtIndex:1]));
}

// ---- Gradients ----

EXPERIMENT(second_gradient) {
    MPSCNNConvolution *forward = convolution([MPSCNNConvolution class]);
    MPSCNNConvolutionGradient *backward =
        [[[MPSCNNConvolutionGradient alloc] initWithDevice:device weights:forward.dataSource] autorelease];
    MPSImage *source = rampImage(1, 3, 0), *incoming = onePixel(), *result = onePixel();
    MPSCNNConvolutionGradientState *state = [forward resultStateForSourceImage:source sourceStates:nil
                                                              destinationImage:result];
    run(^(id<MTLCommandBuffer> commands) {
        [forward encodeToCommandBuffer:commands sourceImage:source destinationState:state
                      destinationImage:result];
        [backward destinationImageDescriptorForSourceImages:@[ incoming, source ] sourceStates:@[ state ]];
        for (int i = 0; i < 2; i++)
            [backward encodeToCommandBuffer:commands sourceGradient:incoming sourceImage:source
                              gradientState:state
                        destinationGradient:onePixel()];
    });
    say("%g", valuesOf(state.gradientForWeights)[0]);
}

// ---- Read counts ----

enum { InitialCount = 9 };

// Returns how many reads the state has lost, and resets its read count.
static int readsSinceReset(MPSState *state) {
    int count = InitialCount - (int)state.readCount;
    state.readCount = InitialCount;
    return count;
}

EXPERIMENT(image_read_twice) {
    MPSCNNAdd *sum = [[[MPSCNNAdd alloc] initWithDevice:device] autorelease];
    run(^(id<MTLCommandBuffer> commands) {
        MPSTemporaryImage *image = temporaryImage(commands, 1);
        image.readCount = InitialCount;
        [sum encodeToCommandBuffer:commands primaryImage:image secondaryImage:image
                  destinationImage:onePixel()];
        say("%d", InitialCount - (int)image.readCount);
        image.readCount = 0;
    });
}

static MPSState *stateWithInitialCount(MPSCNNKernel *kernel, id<MTLCommandBuffer> commands) {
    MPSState *state = [kernel temporaryResultStateForCommandBuffer:commands sourceImage:onePixel()
                                                      sourceStates:nil
                                                  destinationImage:onePixel()];
    state.readCount = InitialCount;
    return state;
}

EXPERIMENT(state_reads) {
    MPSCNNKernel *forward = identityKernel();
    MPSCNNGradientKernel *backward = [[[MPSCNNNeuronGradient alloc] initWithDevice:device
                                                                  neuronDescriptor:identity()] autorelease];
    run(^(id<MTLCommandBuffer> commands) {
        MPSState *state = stateWithInitialCount(forward, commands);
        MPSImage *source = onePixel(), *incoming = onePixel();
        [forward encodeToCommandBuffer:commands sourceImage:source destinationState:state
                      destinationImage:onePixel()];
        int first = readsSinceReset(state);
        [backward destinationImageDescriptorForSourceImages:@[ incoming, source ] sourceStates:@[ state ]];
        [backward encodeToCommandBuffer:commands sourceGradient:incoming sourceImage:source
                          gradientState:state
                    destinationGradient:onePixel()];
        say("%d %d", first, readsSinceReset(state));
        state.readCount = 0;
    });
}

EXPERIMENT(pass_reads) {
    MPSCNNBatchNormalization *forward = [[[MPSCNNBatchNormalization alloc]
        initWithDevice:device
            dataSource:[[ProbeNormalization new] autorelease]] autorelease];
    MPSCNNBatchNormalizationStatistics *statistics =
        [[[MPSCNNBatchNormalizationStatistics alloc] initWithDevice:device] autorelease];
    MPSCNNBatchNormalizationStatisticsGradient *sums =
        [[[MPSCNNBatchNormalizationStatisticsGradient alloc] initWithDevice:device
                                                      fusedNeuronDescriptor:nil] autorelease];
    MPSCNNBatchNormalizationGradient *backward =
        [[[MPSCNNBatchNormalizationGradient alloc] initWithDevice:device
                                            fusedNeuronDescriptor:nil] autorelease];
    MPSImageBatch *sources = @[ onePixel() ], *incoming = @[ onePixel() ];
    run(^(id<MTLCommandBuffer> commands) {
        MPSCNNBatchNormalizationState *state = (id)stateWithInitialCount(forward, commands);
        [statistics encodeBatchToCommandBuffer:commands sourceImages:sources batchNormalizationState:state];
        int first = readsSinceReset(state);
        [forward encodeBatchToCommandBuffer:commands sourceImages:sources batchNormalizationState:state
                          destinationImages:@[ onePixel() ]];
        int second = readsSinceReset(state);
        [sums encodeBatchToCommandBuffer:commands sourceGradients:incoming sourceImages:sources
                 batchNormalizationState:state];
        int third = readsSinceReset(state);
        [backward encodeBatchToCommandBuffer:commands sourceGradients:incoming sourceImages:sources
                     batchNormalizationState:state
                        destinationGradients:@[ onePixel() ]];
        say("%d %d %d %d", first, second, third, readsSinceReset(state));
        state.readCount = 0;
    });
}

// ---- Mistakes ----

static void encode(MPSCNNKernel *kernel, MPSImage *source, MPSImage *destination) {
    run(^(id<MTLCommandBuffer> commands) {
        [kernel encodeToCommandBuffer:commands sourceImage:source destinationImage:destination];
    });
}

EXPERIMENT(odd_channel_offset) {
    MPSCNNKernel *kernel = identityKernel();
    kernel.destinationFeatureChannelOffset = 2;
    encode(kernel, onePixel(), onesImage(1, 1, 8));
}

EXPERIMENT(narrow_destination) {
    MPSCNNKernel *kernel = convolution([MPSCNNConvolution class]);
    kernel.destinationFeatureChannelOffset = 4;
    encode(kernel, onePixel(), onesImage(1, 1, 4));
}

EXPERIMENT(in_place) {
    MPSImage *image = onePixel();
    encode(identityKernel(), image, image);
}

EXPERIMENT(mirrored_pooling) {
    MPSCNNKernel *kernel = pooling([MPSCNNPoolingMax class]);
    kernel.edgeMode = MPSImageEdgeModeMirror;
    encode(kernel, onesImage(3, 3, 1), onesImage(3, 3, 1));
}
