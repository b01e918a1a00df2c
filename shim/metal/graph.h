// What the core holds of a graph. graph.m builds it, and graph_encode.m encodes it.
#import "imports.h"
#import "masks.h"

@interface PMNGraph : PMNKeeper {
@public
    MPSNNGraph *graph;
    PMNRun *run;
    NSArray<id<PMNReloadable>> *layers;
    PMNImports *imports;
    NSMutableArray<PMNMasks *> *masks; // their places among the sources follow the core's
    NSArray<MPSNNImageNode *> *results;
    NSData *resultsNeeded;
    MPSKernelOptions ownOptions; // what Apple's graph chose for itself
    NSUInteger sourceCount, outputCount, stateCount;
    NSUInteger resultPlace;          // NSNotFound if the result is not returned
    NSMutableIndexSet *allocated;    // the places of the exports whose images the core gives
    NSMutableIndexSet *sharedStates; // the places of the exported states that serve a whole batch
}
@end

static inline id<MPSImageAllocator> PMNDefaultAllocator(bool isTemporary) {
    return isTemporary ? [MPSTemporaryImage defaultAllocator] : [MPSImage defaultAllocator];
}

mpsnn_status PMNGraphEncode(void *graph, void *commands, const mpsnn_graph_encoding *encoding);
