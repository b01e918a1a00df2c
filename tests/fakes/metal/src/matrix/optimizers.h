/* Declares what the three optimizer classes need from MPSNNOptimizer. */
#pragma once

#import "data_source.h"

/* The operands of a step. They are all vectors, or all matrices, or states with arrays of vectors for the
 * moments. */
enum { GRADIENT, VALUES, MOMENTUM, VELOCITY, MAXIMUM, RESULT, OPERAND_COUNT };
typedef struct {
    id at[OPERAND_COUNT];
} Operands;

@interface MPSNNOptimizer ()
- (instancetype)initWithDevice:(id<MTLDevice>)device descriptor:(MPSNNOptimizerDescriptor *)descriptor;
- (mpsnn_optimizer)parameters;
- (void)encodeVectors:(Operands)operands on:(id<MTLCommandBuffer>)commandBuffer;
- (void)encodeMatrices:(Operands)operands on:(id<MTLCommandBuffer>)commandBuffer;
- (void)encodeStates:(Operands)operands withBiases:(BOOL)withBiases on:(id<MTLCommandBuffer>)commandBuffer;
- (void)encodeNormalization:(Operands)operands on:(id<MTLCommandBuffer>)commandBuffer;
@end

/* Defines the two encode methods for a batch normalization. `VECTORS` is the part of the selector between the
 * states and the result. The last three arguments are the momentum, velocity and maximum velocity. */
// clang-format off
#define NORMALIZATION_FORMS(VECTORS, AFTERWARDS, ...) \
    - (void)encodeToCommandBuffer:(id)commands batchNormalizationState:(id)state VECTORS resultState:(id)result { \
        [self encodeNormalization:(Operands){{state, state, __VA_ARGS__, result}} on:commands]; \
        AFTERWARDS; \
    } \
    - (void)encodeToCommandBuffer:(id)commands batchNormalizationGradientState:(id)gradient \
        batchNormalizationSourceState:(id)values VECTORS resultState:(id)result { \
        [self encodeNormalization:(Operands){{gradient, values, __VA_ARGS__, result}} on:commands]; \
        AFTERWARDS; \
    }
// clang-format on
