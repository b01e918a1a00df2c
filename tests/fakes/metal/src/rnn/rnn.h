/* Declares what the recurrent inference layer and the recurrent training layer share. */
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

/* Where the values of one matrix id lie in a weight list. */
typedef struct {
    mpsnn_cell_part values;
    NSUInteger matrix, row, column;
} StandInWeightLocation;

/* The layout of a training layer's weight lists. It differs from the engine's on purpose, so that tests catch
 * a client that relies on either layout. */
@interface StandInWeightLayout : StandInObject {
    StandInCell *_cell;
    StandInWeightLocation _locations[MATRIX_IDS];
    mpsnn_cell_part _shapes[MATRIX_IDS];
    NSUInteger _count;
}
+ (instancetype)layoutOf:(StandInCell *)cell;
/* Makes a weight list. A `type` of 0 means the weights' own types. With a command buffer, the matrices are
 * temporary and are not cleared. */
- (NSArray<MPSMatrix *> *)weightListOn:(id<MTLDevice>)device
                                  type:(MPSDataType)type
                         commandBuffer:(id<MTLCommandBuffer>)commandBuffer;
/* Copies the data sources' values into a new weight list. */
- (void)fill:(NSArray<MPSMatrix *> *)weightList;
- (StandInWeightLocation)locationOf:(MPSRNNMatrixId)matrixId in:(NSArray<MPSMatrix *> *)weightList;
/* Checks a weight list, writes a view for each matrix id that is present, in ascending order, and returns the
 * number of views. */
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

/* Returns autoreleased views of a sequence. No step may have more rows than the step before. */
const mpsnn_matrix_view *standin_source_views(StandInSequence sequence, NSUInteger columns,
                                              StandInCommandBuffer *commands);
/* Does the same for a sequence that must have as many rows as the encoding's sources. Returns null for a nil
 * array. */
const mpsnn_matrix_view *standin_matching_views(StandInSequence sequence, NSUInteger columns,
                                                const mpsnn_rnn_encoding *encoding,
                                                StandInCommandBuffer *commands);
/* Counts one read for each entry, so a matrix that is listed twice is read twice. */
void standin_count_entries(NSArray<MPSMatrix *> *matrices);
/* Completes the encoding with the recurrent states, and gives it to the engine. */
void standin_run_layer(MPSKernel *layer, NSUInteger depth, mpsnn_rnn_encoding encoding, StandInCarry carry,
                       StandInCommandBuffer *commands);

#pragma GCC visibility pop
