/* The batch, instance, group and local normalization kernels, and their gradients. */
#import "kernels/kernels.h"

static mpsnn_neuron fused(MPSKernel *kernel, MPSNNNeuronDescriptor *descriptor) {
    return descriptor ? [kernel keepNeuron:descriptor] : (mpsnn_neuron){0};
}

static void load(MPSKernel *kernel, mpsnn_op *op, id source) {
    [kernel loadLayerFrom:source];
    if (kernel->_layer)
        op->attributes.epsilon = kernel->_layer->_values.normalization.epsilon;
}

static void set_window(mpsnn_op *op, NSUInteger width, NSUInteger height) {
    REQUIRE(width > 0, "a local normalization has a kernel size of 0");
    REQUIRE(width == height, "a local normalization's window is not square");
    op->parameters.local.kernel_width = op->parameters.local.kernel_height = width;
}

// clang-format off
#define DATA_SOURCE_METHODS \
    LINKS(LINK(_epsilon, attributes.epsilon)) \
    - (instancetype)initWithDevice:(id<MTLDevice>)device dataSource:(id)source { \
        return [self initWithDevice:device preparing:^(mpsnn_op *op) { load(self, op, source); }]; \
    } \
    - (id)dataSource { return _layerSource; } \
    - (void)reloadGammaAndBetaFromDataSource { [self reload:MPSNN_UPDATES_WEIGHTS]; } \
    - (void)reloadGammaAndBetaWithCommandBuffer:(id)commands gammaAndBetaState:(id)state { \
        [self reload:MPSNN_UPDATES_WEIGHTS from:state on:commands]; \
    }

#define FUSED_INITIALIZER \
    - (instancetype)initWithDevice:(id<MTLDevice>)device fusedNeuronDescriptor:(MPSNNNeuronDescriptor *)neuron { \
        return [self initWithDevice:device preparing:^(mpsnn_op *op) { op->attributes.fused_neuron = fused(self, neuron); }]; \
    }

#define LACKS(condition) - (BOOL)lacksSelector:(const char *)selector { return !strncmp(selector, "encode", 6) && (condition); }

#define BATCH_FORMS(Batch, s) \
    - (void)encode##Batch##ToCommandBuffer:(id)commands sourceImage##s:(id)source batchNormalizationState:(id)state \
        destinationImage##s:(id)destination { \
        ENCODE(.sources = {source}, .sharedState = state, .destinations = destination); \
    }

#define BATCH_GRADIENT_FORMS(Batch, s) \
    - (id)encode##Batch##ToCommandBuffer:(id)commands sourceGradient##s:(id)gradient sourceImage##s:(id)source \
        batchNormalizationState:(id)state { \
        return ENCODE(.sources = {gradient, source}, .sharedState = state); \
    } \
    - (void)encode##Batch##ToCommandBuffer:(id)commands sourceGradient##s:(id)gradient sourceImage##s:(id)source \
        batchNormalizationState:(id)state destinationGradient##s:(id)destination { \
        ENCODE(.sources = {gradient, source}, .sharedState = state, .destinations = destination); \
    }

#define LINK_COEFFICIENTS \
    LINK(_alpha, parameters.local.alpha), LINK(_beta, parameters.local.beta), LINK(_delta, parameters.local.delta); \
    REQUIRE(toProperties || _alpha >= 0, "a local normalization's alpha is negative")

#define SQUARE_INITIALIZER \
    - (instancetype)initWithDevice:(id<MTLDevice>)device kernelWidth:(NSUInteger)width kernelHeight:(NSUInteger)height { \
        return [self initWithDevice:device preparing:^(mpsnn_op *op) { set_window(op, width, height); }]; \
    }
#define SPATIAL_METHODS SQUARE_INITIALIZER LINKS(LINK_COEFFICIENTS)
#define CONTRAST_METHODS \
    SQUARE_INITIALIZER \
    LINKS(LINK_COEFFICIENTS; LINK(_p0, parameters.local.p0), LINK(_pm, parameters.local.pm), LINK(_ps, parameters.local.ps))
#define CROSS_CHANNEL_METHODS \
    LINKS(LINK_COEFFICIENTS; LINK(_kernelSize, parameters.local.kernel_width)) \
    - (instancetype)initWithDevice:(id<MTLDevice>)device kernelSize:(NSUInteger)size { \
        return [self initWithDevice:device preparing:^(mpsnn_op *op) { set_window(op, size, size); }]; \
    }
// clang-format on

@implementation MPSCNNBatchNormalization

GENERATED_MPSCNNBatchNormalization;
DATA_SOURCE_METHODS;
SINGLE_AND_BATCH(BATCH_FORMS);
LACKS(strstr(selector, "destinationState"));

- (instancetype)initWithDevice:(id<MTLDevice>)device
                    dataSource:(id<MPSCNNBatchNormalizationDataSource>)source
         fusedNeuronDescriptor:(MPSNNNeuronDescriptor *)neuron {
    return [self initWithDevice:device preparing:^(mpsnn_op *op) {
        op->attributes.fused_neuron = fused(self, neuron);
        load(self, op, source);
    }];
}

- (NSUInteger)numberOfFeatureChannels {
    return _layer->_values.normalization.channels;
}

- (void)reloadMeanAndVarianceFromDataSource {
    [self reload:MPSNN_UPDATES_STATISTICS];
}

- (void)reloadMeanAndVarianceWithCommandBuffer:(id<MTLCommandBuffer>)commands
                          meanAndVarianceState:(MPSCNNNormalizationMeanAndVarianceState *)state {
    [self reload:MPSNN_UPDATES_STATISTICS from:state on:commands];
}

@end

@implementation MPSCNNBatchNormalizationStatistics

LACKS(!strstr(selector, "batchNormalizationState"));

- (void)encodeBatchToCommandBuffer:(id<MTLCommandBuffer>)commands
                      sourceImages:(MPSImageBatch *)sources
           batchNormalizationState:(MPSCNNBatchNormalizationState *)state {
    ENCODE(.sources = {sources}, .sharedState = state);
}

@end

@implementation MPSCNNBatchNormalizationStatisticsGradient

FUSED_INITIALIZER;
LACKS(!strstr(selector, "batchNormalizationState"));

- (void)encodeBatchToCommandBuffer:(id<MTLCommandBuffer>)commands
                   sourceGradients:(MPSImageBatch *)gradients
                      sourceImages:(MPSImageBatch *)sources
           batchNormalizationState:(MPSCNNBatchNormalizationState *)state {
    ENCODE(.sources = {gradients, sources}, .sharedState = state);
}

@end

@implementation MPSCNNBatchNormalizationGradient

FUSED_INITIALIZER;
SINGLE_AND_BATCH(BATCH_GRADIENT_FORMS);
LACKS(strstr(selector, "primaryImage"));

@end

KERNEL_CLASS(MPSCNNInstanceNormalization, DATA_SOURCE_METHODS);
KERNEL_CLASS(MPSCNNInstanceNormalizationGradient, );
KERNEL_CLASS(MPSCNNGroupNormalization, DATA_SOURCE_METHODS);
KERNEL_CLASS(MPSCNNGroupNormalizationGradient, );

KERNEL_CLASS(MPSCNNSpatialNormalization, SPATIAL_METHODS);
KERNEL_CLASS(MPSCNNSpatialNormalizationGradient, SPATIAL_METHODS);
KERNEL_CLASS(MPSCNNLocalContrastNormalization, CONTRAST_METHODS);
KERNEL_CLASS(MPSCNNLocalContrastNormalizationGradient, CONTRAST_METHODS);
KERNEL_CLASS(MPSCNNCrossChannelNormalization, CROSS_CHANNEL_METHODS);
KERNEL_CLASS(MPSCNNCrossChannelNormalizationGradient, CROSS_CHANNEL_METHODS);
