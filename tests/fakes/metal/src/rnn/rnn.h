/* What the two recurrent layers share. */
#pragma once

#import "data_source.h"
#import "matrix/matrix_views.h"

#include "rnn_layout.h"

enum { MATRIX_IDS = MPSRNNMatrixIdGRUOutputGateBiasTerms + 1 };

/* A descriptor, with its data sources read once. */
@interface StandInCell : StandInObject {
    NSMutableArray<StandInLayer *> *_layers;
@public
    mpsnn_rnn_cell _values; /* points into the layers */
}
+ (instancetype)cellFrom:(const MPSRNNDescriptor *)descriptor;
@end

/* Where the values of one matrix id lie in a set of weights. */
typedef struct {
    mpsnn_cell_part values;
    NSUInteger matrix, row, column;
} StandInWeightLocation;

/* The matrices of a training layer's sets. It is unlike the engine's on purpose, so that a client that relies
 * on either is found out. */
@interface StandInWeightLayout : StandInObject {
    StandInCell *_cell;
    StandInWeightLocation _locations[MATRIX_IDS];
    mpsnn_cell_part _shapes[MATRIX_IDS];
    NSUInteger _count;
}
+ (instancetype)layoutOf:(StandInCell *)cell;
/* A type of 0 gives those of the weights. With a command buffer, the matrices are temporary garbage. */
- (NSArray<MPSMatrix *> *)weightListOn:(id<MTLDevice>)device
                                  type:(MPSDataType)type
                         commandBuffer:(id<MTLCommandBuffer>)commandBuffer;
/* Gives a new set the values of the data sources. */
- (void)fill:(NSArray<MPSMatrix *> *)weightList;
- (StandInWeightLocation)locationOf:(MPSRNNMatrixId)matrixId in:(NSArray<MPSMatrix *> *)weightList;
/* Checks a set, writes the window of each id that is present, in ascending order, and counts them. */
- (size_t)view:(NSArray<MPSMatrix *> *)weightList
    asGradients:(BOOL)isGradients
           into:(mpsnn_matrix_view *)views
             on:(StandInCommandBuffer *)commands;
@end

/* A client's array of matrices, and its byte offsets or null. */
typedef struct {
    NSArray<MPSMatrix *> *matrices;
    const NSUInteger *offsets;
} StandInSequence;

/* The recurrent states of one encode. */
typedef struct {
    MPSRNNRecurrentMatrixState *input;
    NSMutableArray<MPSRNNRecurrentMatrixState *> *outputs;
    BOOL storesAll, areTemporary;
} StandInCarry;

#pragma GCC visibility push(hidden)

/* Autoreleased views of a sequence whose rows never grow. */
const mpsnn_matrix_view *standin_source_views(StandInSequence sequence, NSUInteger columns,
                                              StandInCommandBuffer *commands);
/* The same for a sequence with the rows of the encoding's sources. Null if the array is nil. */
const mpsnn_matrix_view *standin_matching_views(StandInSequence sequence, NSUInteger columns,
                                                const mpsnn_rnn_encoding *encoding,
                                                StandInCommandBuffer *commands);
/* One read for each entry. */
void standin_count_entries(NSArray<MPSMatrix *> *matrices);
/* Completes the encoding with the recurrent states, and gives it to the engine. */
void standin_run_layer(MPSKernel *layer, NSUInteger depth, mpsnn_rnn_encoding encoding, StandInCarry carry,
                       StandInCommandBuffer *commands);

#pragma GCC visibility pop
