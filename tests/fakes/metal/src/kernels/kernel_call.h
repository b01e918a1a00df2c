/* One message to an image kernel, while it lasts. */
#pragma once

#import "kernels/kernels.h"

@interface StandInKernelCall : StandInObject {
@public
    MPSKernel *_kernel;
    StandInCommandBuffer *_commands; /* nil in a call that needs none */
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
/* One for each image, or nil if the kernel has none. It needs `_use` and `_encoding`. */
- (MPSStateBatch *)makeStates:(BOOL)areTemporary;
/* Checks the states against the kernel and the order of its passes, and puts them into `_encoding`. */
- (void)takeStates;
/* Follows the engine's encode: records it, and counts the reads. */
- (void)finishStates;
@end
