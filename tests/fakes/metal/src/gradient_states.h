/* The states of forward operations. */
#pragma once

#import "metal/worker.h"
#import "mps_internal.h"

@interface MPSState (StandInParts)
/* Shows these buffers, one for each MPSNN_PART_ or nil, in the properties that its class has. */
- (void)takeParts:(StandInBuffer *const *)parts;
/* Gives a dropout state a buffer, and returns the step that fills it. */
- (StandInTask *)takeMaskOf:(StandInEngineObject *)engineState on:(id<MTLDevice>)device;
@end

#pragma GCC visibility push(hidden)

BOOL standin_serves_whole_batch(const mpsnn_op *op);

/* An empty state of the class that a forward operation makes. */
MPSState *standin_state_for(const mpsnn_op *op, MPSKernel *kernel, mpsnn_size sourceSize,
                            StandInReadCounter *counter);

#pragma GCC visibility pop
