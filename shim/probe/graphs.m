// Experiments on nodes, graphs, data sources and temporaries.
#import "probe.h"

static MPSNNFilterNode *layerOf(MPSNNImageNode *source, ProbeWeights *weights) {
    return [MPSCNNConvolutionNode nodeWithSource:source weights:weights];
}

EXPERIMENT(gelu_descriptor) {
    MPSNNNeuronDescriptor *descriptor =
        [MPSNNNeuronDescriptor cnnNeuronDescriptorWithType:MPSCNNNeuronTypeGeLU];
    MPSCNNNeuronNode *node = [MPSCNNNeuronNode nodeWithSource:inputNode() descriptor:descriptor];
    say("%s", node ? NSStringFromClass([node class]).UTF8String : "nil");
}

EXPERIMENT(keep_probability) {
    MPSCNNDropoutNode *node = [MPSCNNDropoutNode nodeWithSource:inputNode() keepProbability:0.9f];
    say("%g", node.keepProbability);
}

EXPERIMENT(stop_gradient) {
    MPSNNFilterNode *first = layerOf(inputNode(), [ProbeWeights weight:2 bias:0]);
    first.resultImage.stopGradient = YES;
    MPSNNFilterNode *second = layerOf(first.resultImage, [ProbeWeights weight:2 bias:0]);
    MPSNNFilterNode *loss = squaredErrorOf(second.resultImage);
    first.label = @"first";
    second.label = @"second";
    loss.label = @"loss";
    NSMutableArray<NSString *> *handled = [NSMutableArray array], *last = [NSMutableArray array];
    MPSGradientNodeBlock handler = ^(MPSNNFilterNode *gradient, MPSNNFilterNode *forward,
                                     UNUSED MPSNNImageNode *source, UNUSED MPSNNImageNode *incoming) {
        NSString *name = forward.label ?: @"unnamed";
        gradient.label = name;
        [handled addObject:name];
    };
    for (MPSNNFilterNode *end in [loss trainingGraphWithSourceGradient:nil nodeHandler:handler])
        [last addObject:end.label ?: @"unnamed"];
    say("handled: %s; last: %s", joined(handled), joined(last));
}

// Prints every call since the last time as a note. Returns only the loads, purges and reads, where a run of
// value getters counts as one "read".
static const char *takeCalls(ProbeSource *weights) {
    say("%s", joined(weights->calls));
    NSMutableArray<NSString *> *steps = [NSMutableArray array];
    for (NSString *call in weights->calls)
        if ([@[ @"load", @"purge" ] containsObject:call])
            [steps addObject:call];
        else if ([@[ @"weights", @"biasTerms", @"gamma", @"beta", @"mean", @"variance" ]
                     containsObject:call] &&
                 ![steps.lastObject isEqual:@"read"])
            [steps addObject:@"read"];
    [weights->calls removeAllObjects];
    return joined(steps);
}

static void sayCalls(MPSNNFilterNode *node, ProbeSource *source) {
    MPSNNGraph *graph = graphOf(node);
    const char *atInit = takeCalls(source);
    [graph reloadFromDataSources];
    say("init: %s; reload: %s", atInit, takeCalls(source));
}

EXPERIMENT(data_source_calls) {
    ProbeWeights *weights = [ProbeWeights weight:2 bias:0];
    sayCalls(layerOf(inputNode(), weights), weights);
}

EXPERIMENT(normalization_calls) {
    ProbeNormalization *source = [[ProbeNormalization new] autorelease];
    sayCalls([MPSCNNBatchNormalizationNode nodeWithSource:inputNode() dataSource:source], source);
}

// With weights of 2, each of two images gives each layer a gradient of 16.
EXPERIMENT(shared_weights) {
    NSMutableArray<MPSCNNConvolutionWeightsAndBiasesState *> *results = [NSMutableArray array];
    ProbeTrainedWeights *weights = [ProbeTrainedWeights weight:2 bias:0];
    weights->update = ^(id<MTLCommandBuffer> commands, MPSCNNConvolutionGradientState *gradient,
                        MPSCNNConvolutionWeightsAndBiasesState *source) {
        MPSCNNConvolutionWeightsAndBiasesState *result = prefilledState();
        [results addObject:result];
        [sgdWithRate(1) encodeToCommandBuffer:commands convolutionGradientState:gradient
                       convolutionSourceState:source
                         inputMomentumVectors:zeroMoments(2)
                                  resultState:result];
    };
    MPSNNFilterNode *second = layerOf(layerOf(inputNode(), weights).resultImage, weights);
    evaluate(graphOf(trainingOf(second)), @[ onePixel(), onePixel() ], @[ zeroLabel(), zeroLabel() ]);
    weights->update = NULL;
    NSMutableArray<NSString *> *gradients = [NSMutableArray array];
    for (MPSCNNConvolutionWeightsAndBiasesState *result in results)
        [gradients addObject:[NSString stringWithFormat:@"%g", 2 - valuesOf(result.weights)[0]]];
    say("%s", joined(gradients));
}

EXPERIMENT(no_update_method) {
    MPSNNGraph *graph = graphOf(trainingOf(layerOf(inputNode(), [ProbeWeights weight:2 bias:0])));
    const float first = firstValue(evaluate(graph, @[ onePixel() ], @[ zeroLabel() ]).firstObject);
    say("%g %g", first, firstValue(evaluate(graph, @[ onePixel() ], @[ zeroLabel() ]).firstObject));
}

static MPSNNImageNode *exported(MPSNNFilterNode *node, NSString *name) {
    node.resultImage.exportFromGraph = YES;
    return named(node.resultImage, name);
}

static MPSNNImageNode *lossNamed(MPSNNImageNode *source, NSString *labels, NSString *name) {
    MPSCNNLossNode *loss = squaredErrorOf(source);
    loss.inputLabels.handle = [ProbeName named:labels];
    return named(loss.resultImage, name);
}

static const char *namesOf(NSArray<id<MPSHandle>> *handles) {
    NSMutableArray<NSString *> *names = [NSMutableArray array];
    for (id<MPSHandle> handle in handles)
        [names addObject:[handle label] ?: @"unnamed"];
    return joined(names);
}

// The branches are made in reverse, so that creation order cannot be mistaken for the order of the results.
EXPERIMENT(handle_order) {
    MPSNNFilterNode *forward = reluOf(named(inputNode(), @"c"));
    MPSNNImageNode *c = named([forward gradientFilterWithSource:named(inputNode(), @"g")].resultImage, @"C");
    MPSNNImageNode *b = lossNamed(named(inputNode(), @"b"), @"lb", @"B");
    MPSNNImageNode *middle = exported(reluOf(exported(reluOf(named(inputNode(), @"a")), @"a1")), @"a2");
    BOOL needed[] = {YES, YES, YES};
    MPSNNGraph *graph = [MPSNNGraph graphWithDevice:device
                                       resultImages:@[ lossNamed(middle, @"la", @"A"), b, c ]
                                   resultsAreNeeded:needed];
    say("sources: %s; states: %s; others: %s; result: %s", namesOf(graph.sourceImageHandles),
        namesOf(graph.sourceStateHandles), namesOf(graph.intermediateImageHandles),
        ([graph.resultHandle label] ?: @"unnamed").UTF8String);
}

// Exports both the image and the state.
static MPSNNImageNode *sideOf(MPSNNImageNode *top, NSString *input, NSString *name) {
    MPSNNFilterNode *node = [MPSNNAdditionNode nodeWithLeftSource:top rightSource:named(inputNode(), input)];
    node.resultState.handle = [ProbeName named:name];
    node.resultState.exportFromGraph = YES;
    return exported(node, name);
}

EXPERIMENT(diamond) {
    MPSNNImageNode *top = reluOf(named(inputNode(), @"a")).resultImage;
    MPSNNImageNode *right = sideOf(top, @"c", @"right"), *left = sideOf(top, @"b", @"left");
    MPSNNImageNode *second = named(reluOf(right).resultImage, @"B");
    MPSNNImageNode *first =
        named([MPSNNAdditionNode nodeWithLeftSource:left rightSource:right].resultImage, @"A");
    BOOL needed[] = {YES, YES};
    MPSNNGraph *graph = [MPSNNGraph graphWithDevice:device resultImages:@[ first, second ]
                                   resultsAreNeeded:needed];
    say("sources: %s; others: %s; exported states: %s; result: %s", namesOf(graph.sourceImageHandles),
        namesOf(graph.intermediateImageHandles), namesOf(graph.resultStateHandles),
        ([graph.resultHandle label] ?: @"unnamed").UTF8String);
}

EXPERIMENT(exported_state) {
    MPSNNFilterNode *node = layerOf(inputNode(), [ProbeWeights weight:2 bias:0]);
    node.resultState.exportFromGraph = YES;
    MPSNNGraph *graph = graphOf(node);
    graph.outputStateIsTemporary = YES;
    run(^(id<MTLCommandBuffer> commands) {
        NSMutableArray<MPSStateBatch *> *batches = [NSMutableArray array];
        [graph encodeBatchToCommandBuffer:commands sourceImages:@[ @[ onePixel(), onePixel() ] ]
                             sourceStates:nil
                       intermediateImages:nil
                        destinationStates:batches];
        MPSStateBatch *states = batches.firstObject;
        say("%s; count %lu", states.firstObject == states.lastObject ? "shared" : "separate",
            (unsigned long)((MPSState *)states.firstObject).readCount);
        for (MPSState *state in states)
            if (state.readCount > 0)
                state.readCount = 0;
    });
}

EXPERIMENT(nil_handle) {
    MPSNNGraph *graph = graphOf([reluOf(named(inputNode(), @"x")) gradientFilterWithSource:inputNode()]);
    say("%s", namesOf(graph.sourceImageHandles));
}

EXPERIMENT(unneeded_loss) {
    MPSNNFilterNode *tripled = [MPSCNNNeuronLinearNode nodeWithSource:inputNode() a:3 b:0];
    MPSNNGraph *graph = [MPSNNGraph graphWithDevice:device
                                        resultImage:squaredErrorOf(tripled.resultImage).resultImage
                                resultImageIsNeeded:NO];
    MPSCNNLossLabels *labels = zeroLabel();
    evaluate(graph, @[ onePixel() ], @[ labels ]);
    say("%g", firstValue([labels lossImage]));
}

EXPERIMENT(plain_command_buffer) {
    run(^(id<MTLCommandBuffer> commands) {
        [graphOf(reluOf(inputNode())) encodeToCommandBuffer:commands
                                               sourceImages:@[ onesImage(512, 512, 16) ]];
        say("%s",
            commands.status == MTLCommandBufferStatusNotEnqueued ? "uncommitted" : "enqueued or committed");
    });
}

EXPERIMENT(view_read_count) {
    run(^(id<MTLCommandBuffer> commands) {
        MPSTemporaryImage *parent = temporaryImage(commands, 8);
        MPSTemporaryImage *view = [[[MPSTemporaryImage alloc] initWithParentImage:parent
                                                                       sliceRange:NSMakeRange(1, 1)
                                                                  featureChannels:4] autorelease];
        const unsigned long withView = parent.readCount;
        view.readCount = 5;
        const unsigned long withReads = parent.readCount;
        view.readCount = 0;
        say("%lu %lu %lu", withView, withReads, (unsigned long)parent.readCount);
        if (parent.readCount > 0)
            parent.readCount = 0;
    });
}

EXPERIMENT(large_read_count) {
    run(^(id<MTLCommandBuffer> commands) {
        const long count = 1 << 30;
        MPSTemporaryImage *image = temporaryImage(commands, 1);
        image.readCount = count;
        [graphOf(reluOf(inputNode())) encodeToCommandBuffer:commands sourceImages:@[ image ]];
        say("%ld", count - (long)image.readCount);
        image.readCount = 0;
    });
}
