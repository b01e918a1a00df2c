// What the core holds of a graph. graph.m builds it, and graph_encode.m encodes it.
#import "dropout.h"
#import "weight_imports.h"

@interface PMNGraph : PMNOwner {
@public
    MPSNNGraph *graph;
    PMNGraphContext *context;
    NSArray<id<PMNReloadable>> *dataSources;
    PMNWeightImports *imports;
    NSMutableArray<PMNDropoutMasks *> *masks; // their places among the sources follow the core's
    NSArray<MPSNNImageNode *> *results;
    NSData *resultsNeeded;
    MPSKernelOptions defaultOptions; // what Apple's graph chose for itself
    NSUInteger sourceCount, outputCount, stateCount;
    NSUInteger resultIndex;          // NSNotFound if the result is not returned
    NSMutableIndexSet *givenOutputs; // the places of the exports whose images the core gives
    NSMutableIndexSet *batchStates;  // the places of the exported states that serve a whole batch
}
@end

static inline id<MPSImageAllocator> PMNDefaultAllocator(bool isTemporary) {
    return isTemporary ? [MPSTemporaryImage defaultAllocator] : [MPSImage defaultAllocator];
}

mpsnn_status PMNGraphEncode(void *graph, void *commands, const mpsnn_graph_encoding *encoding);
