/* What the optimizers need of their base class. */
#pragma once

#import "data_source.h"

/* The operands of a step: vectors, or matrices, or states with arrays of vectors between them. */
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

/* The two forms for a batch normalization. `VECTORS` are their parameters between the states and the result,
 * and the rest is the three operands that those fill. */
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
