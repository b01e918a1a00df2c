/* What a graph needs of losses and their labels. */
#pragma once

#import "resources.h"

@interface MPSCNNLossLabels (StandIn)
/* Checks the labels against a loss and its source, and gives the engine's state to encode with. */
- (void *)engineStateFor:(mpsnn_loss)loss
              sourceSize:(mpsnn_size)size
               batchSize:(NSUInteger)batchSize
                      on:(StandInCommandBuffer *)commands
              afterwards:(NSMutableArray *)tasks;
@end
