/* Small clients of Apple's API that the self-test's cases share. Everything returned is autoreleased. */
#pragma once

#import <Metal/Metal.h>
#import <MetalPerformanceShaders/MetalPerformanceShaders.h>

#include <metal_standin.h>

#define CHECK(condition) ((condition) ? (void)0 : report_failure(__FILE__, __LINE__, #condition))
void report_failure(const char *file, int line, const char *text);

extern id<MTLDevice> device;
extern id<MTLCommandQueue> queue;
/* Runs a case in a pool, with the two globals set. */
void with_device(void (^body)(void));

/* Encodes, commits and waits. */
void run(void (^encode)(MPSCommandBuffer *commands));

MPSImageDescriptor *descriptor_of(NSUInteger width, NSUInteger height, NSUInteger channels);
/* Null values leave the image unwritten. */
MPSImage *image_of(NSUInteger width, NSUInteger height, NSUInteger channels, const float *values);
const float *values_of(MPSImage *image);
/* Whether the values start with these numbers. */
BOOL holds(const float *values, NSArray<NSNumber *> *expected);
MPSVector *vector_of(NSUInteger length, const float *values);
/* Zeros, in tight rows. */
MPSMatrix *matrix_of(NSUInteger rows, NSUInteger columns);
/* An LSTM from 3 to 4 channels with input weights alone, whose set is appended to `weights`. */
MPSRNNMatrixTrainingLayer *lstm_layer(NSMutableArray<MPSMatrix *> *weights);
MPSCNNLossLabels *labels_of(NSUInteger channels, const float *values);
MPSCNNLossNode *loss_of(MPSNNImageNode *source, MPSCNNLossType type, MPSCNNReductionType reduction);
MPSNNImageNode *input(void);
/* A graph that computes in Float32. */
MPSNNGraph *graph_of(MPSNNImageNode *result);
/* The synchronized result of one encode. `labels` may be nil. */
const float *evaluate(MPSNNImageNode *result, MPSImage *source, MPSCNNLossLabels *labels);

/* A handle that is its own name. */
@interface Name : NSObject <MPSHandle> {
    NSString *_label;
}
+ (instancetype)named:(NSString *)label;
@end

/* Random weights that Adam trains on the GPU. */
@interface Weights : NSObject <MPSCNNConvolutionDataSource> {
@public
    MPSCNNConvolutionDescriptor *_descriptor;
    MPSCNNConvolutionWeightsAndBiasesState *_state;
    MPSNNOptimizerAdam *_optimizer;
    NSArray<MPSVector *> *_momentum, *_velocity;
    int _loads;        /* that are not yet purged */
    BOOL _skipsUpdate; /* its update leaves the read counts alone */
}
+ (instancetype)kernel:(NSUInteger)size from:(NSUInteger)inputs to:(NSUInteger)outputs;
@end

/* Each mistake must abort a child process, with its own message. */
void check_misuse(void);

void check_batch_normalization(void);
void check_arithmetic(void);
void check_branches(void);
void check_custom_padding(void);

void check_kernel_settings(void);
void check_kernel_training(void);
void check_kernel_weights(void);
void check_kernel_statistics(void);
void check_kernel_broadcast(void);
