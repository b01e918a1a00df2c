/* What graphs and kernels need of losses and their labels. */
#pragma once

#import "mps_internal.h"

@interface MPSCNNLossLabels (StandIn)
/* Checks the labels against a loss and its source, and gives the engine's state to encode with. */
- (void *)engineStateFor:(mpsnn_loss)loss
              sourceSize:(mpsnn_size)size
               batchSize:(NSUInteger)batchSize
                      on:(StandInCommandBuffer *)commands
              afterwards:(NSMutableArray *)tasks;
@end

#pragma GCC visibility push(hidden)

/* Only the reduction matters to the labels of a YOLO loss. */
mpsnn_loss standin_loss_of(const mpsnn_op *op);

#pragma GCC visibility pop
