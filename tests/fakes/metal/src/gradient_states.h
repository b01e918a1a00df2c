/* Declares the gradient states, which a forward operation leaves for its gradient. */
#pragma once

#import "metal/worker.h"
#import "mps_internal.h"

@interface MPSState (StandInParts)
/* Puts the buffers into the properties of the state's class. `parts` has a buffer or nil for each
 * MPSNN_PART_. */
- (void)takeParts:(StandInBuffer *const *)parts;
/* Gives a dropout state a buffer, and returns the step that fills it. */
- (StandInTask *)takeMaskOf:(StandInEngineObject *)engineState on:(id<MTLDevice>)device;
@end

#pragma GCC visibility push(hidden)

BOOL standin_serves_whole_batch(const mpsnn_op *op);

/* Returns an empty state of the class that the forward operation makes. */
MPSState *standin_state_for(const mpsnn_op *op, MPSKernel *kernel, mpsnn_size sourceSize,
                            StandInReadCounter *counter);

#pragma GCC visibility pop
