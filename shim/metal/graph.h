// The object behind the core's handle to a graph. graph.m builds it, and graph_encode.m encodes it.
#import "dropout.h"
#import "weight_imports.h"

@interface PMNGraph : PMNOwner {
@public
    MPSNNGraph *graph;
    PMNGraphContext *context;
    NSArray<id<PMNReloadable>> *dataSources;
    PMNWeightImports *imports;
    NSMutableArray<PMNDropoutMasks *> *masks; // their images follow the core's sources
    NSArray<MPSNNImageNode *> *results;
    NSData *resultsNeeded;
    MPSKernelOptions defaultOptions; // as Apple's graph had them when it was made
    NSUInteger sourceCount, outputCount, stateCount;
    NSUInteger resultIndex;          // among the outputs, or NSNotFound
    NSMutableIndexSet *givenOutputs; // the exports whose images the core allocates
    NSMutableIndexSet *batchStates;  // the exported states that serve a whole batch
}
@end

static inline id<MPSImageAllocator> PMNDefaultAllocator(bool isTemporary) {
    return isTemporary ? [MPSTemporaryImage defaultAllocator] : [MPSImage defaultAllocator];
}

mpsnn_status PMNGraphEncode(void *graph, void *commands, const mpsnn_graph_encoding *encoding);
