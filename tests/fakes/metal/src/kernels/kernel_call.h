/* Declares the object that holds the arguments of one call to an image kernel. */
#pragma once

#import "kernels/kernels.h"

@interface StandInKernelCall : StandInObject {
@public
    MPSKernel *_kernel;
    StandInCommandBuffer *_commands; /* nil if the call has no command buffer */
    NSMutableArray<MPSImageBatch *> *_sources;
    MPSImageBatch *_destinations;
    MPSStateBatch *_sourceStates, *_destinationStates;
    NSMutableArray<StandInTask *> *_laterSteps;
    mpsnn_kernel_invocation _invocation;
    mpsnn_kernel_encoding _encoding;
    BOOL _isBatch;
}
@end

@interface StandInKernelCall (States)
/* Makes one state for each image, or returns nil if the kernel has no gradient. `_invocation` and `_encoding`
 * must be filled in. */
- (MPSStateBatch *)makeStates:(BOOL)areTemporary;
/* Checks the states against the kernel and the order of its passes, and puts them into `_encoding`. */
- (void)takeStates;
/* Runs after the engine's encode. Records that encode in the states, and lowers their read counts. */
- (void)finishStates;
@end
