// Experiments on normalization, arithmetic and the other nodes whose behaviour the core corrects or refuses.
#import "probe.h"

static MPSNNImageNode *input(NSString *name) { return named(inputNode(), name); }

// ---- Normalization ----

static MPSCNNBatchNormalizationNode *normalization(ProbeNormalization *source) {
    return [MPSCNNBatchNormalizationNode nodeWithSource:input(@"x") dataSource:source];
}

// The stored statistics would give 0 and 1.
static void sayNormalized(MPSNNFilterNode *node) {
    say("%s", allValues(evaluateNamed(graphOf(node), @{@"x" : rampImage(2, 0, 2)})));
}

EXPERIMENT(null_gamma) {
    MPSCNNBatchNormalizationNode *node = normalization([[ProbeNormalization new] autorelease]);
    node.flags = MPSCNNBatchNormalizationFlagsCalculateStatisticsAlways;
    sayNormalized(node);
}

EXPERIMENT(unused_consumer) {
    MPSNNFilterNode *node = normalization([[ProbeNormalization new] autorelease]);
    [node gradientFilterWithSource:inputNode()];
    sayNormalized(node);
}

EXPERIMENT(normalization_reads) {
    ProbeNormalization *source = [[ProbeNormalization new] autorelease];
    MPSNNGraph *graph = graphOf([normalization(source) gradientFilterWithSource:input(@"g")]);
    evaluateNamed(graph, @{@"x" : rampImage(2, 0, 2), @"g" : rampImage(2, 1, 0)});
    if (source->updated)
        say("%lu", (unsigned long)source->updated.readCount);
    else
        say("no update");
}

EXPERIMENT(default_sizes) {
    MPSCNNCrossChannelNormalizationNode *across =
        [MPSCNNCrossChannelNormalizationNode nodeWithSource:inputNode()];
    MPSCNNSpatialNormalizationNode *spatial = [MPSCNNSpatialNormalizationNode nodeWithSource:inputNode()];
    MPSCNNLocalContrastNormalizationNode *contrast =
        [MPSCNNLocalContrastNormalizationNode nodeWithSource:inputNode()];
    say("%lu %lu %lu", (unsigned long)across.kernelSizeInFeatureChannels, (unsigned long)spatial.kernelWidth,
        (unsigned long)contrast.kernelWidth);
}

// ---- Arithmetic ----

static MPSNNBinaryArithmeticNode *arithmetic(Class kind) {
    return [kind nodeWithLeftSource:input(@"x") rightSource:input(@"y")];
}

static void saySizeOfSum(NSUInteger primary, NSUInteger secondary) {
    MPSImage *sum =
        evaluateNamed(graphOf(arithmetic([MPSNNAdditionNode class])),
                      @{@"x" : onesImage(primary, primary, 1), @"y" : onesImage(secondary, secondary, 1)});
    say("%s", allValues(sum));
    say("%lu x %lu", (unsigned long)sum.width, (unsigned long)sum.height);
}

EXPERIMENT(larger_primary) { saySizeOfSum(4, 3); }
EXPERIMENT(smaller_primary) { saySizeOfSum(3, 4); }

static void sayGradients(Class kind) {
    MPSNNBinaryArithmeticNode *node = arithmetic(kind);
    node.primaryScale = 2;
    node.maximumValue = 1;
    NSDictionary *images = @{@"x" : rampImage(1, 3, 0), @"y" : rampImage(1, 5, 0), @"g" : onePixel()};
    NSArray<MPSNNGradientFilterNode *> *gradients = [node gradientFiltersWithSources:@[ input(@"g") ]];
    const float primary = firstValue(evaluateNamed(graphOf([gradients objectAtIndex:0]), images));
    say("%g %g", primary, firstValue(evaluateNamed(graphOf([gradients objectAtIndex:1]), images)));
}

EXPERIMENT(sum_gradients) { sayGradients([MPSNNAdditionNode class]); }
EXPERIMENT(product_gradients) { sayGradients([MPSNNMultiplicationNode class]); }

EXPERIMENT(sticky_stride) {
    MPSNNGraph *graph = graphOf(arithmetic([MPSNNAdditionNode class]));
    evaluateNamed(graph, @{@"x" : rampImage(2, 0, 0), @"y" : onePixel()});
    say("%s", allValues(evaluateNamed(graph, @{@"x" : rampImage(2, 0, 0), @"y" : rampImage(2, 1, 1)})));
}

// ---- Others ----

EXPERIMENT(scale_8_channels) {
    MPSNNFilterNode *node = [MPSNNBilinearScaleNode nodeWithSource:input(@"x")
                                                        outputSize:MTLSizeMake(2, 1, 8)];
    say("%s", allValues(evaluateNamed(graphOf(node), @{@"x" : onesImage(1, 1, 8)})));
}

EXPERIMENT(gram_gradient_alpha) {
    MPSNNImageNode *source = input(@"x");
    MPSNNFilterNode *forward = [MPSNNGramMatrixCalculationNode nodeWithSource:source alpha:2];
    MPSNNFilterNode *gradient = [MPSNNGramMatrixCalculationGradientNode
        nodeWithSourceGradient:input(@"g")
                   sourceImage:source
                 gradientState:(MPSNNGradientStateNode *_Nonnull)forward.resultState
                         alpha:3];
    say("%s", allValues(evaluateNamed(graphOf(gradient), @{@"x" : onePixel(), @"g" : onePixel()})));
}
