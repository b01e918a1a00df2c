// Brings new values to the layers of a graph. MPSNNGraph has no call for that, but its kernels have. So this
// learns them while the graph is encoded, and reloads them between encodes, as Turi Create's style transfer
// does.
#import "data_source.h"

@class PMNKernelObserver;

@interface PMNWeightImports : PMNOwner {
    NSArray *_dataSources;
    NSMutableArray<PMNKernelObserver *> *_observers;
    PMNKernelObserver *_resultObserver;
    bool _hasSeenEncode;
}
// Call it when all nodes are made and set, and before the graph is. There is one for each operation.
+ (instancetype)importsFor:(const mpsnn_graph_description *)description
                     nodes:(NSArray<MPSNNFilterNode *> *)nodes
               dataSources:(NSArray *)dataSources
                   context:(PMNGraphContext *)context;
// The graph's destination allocator, which does what `own` does.
- (id<MPSImageAllocator>)resultAllocator:(id<MPSImageAllocator>)own;
// False until the graph has been encoded, and again after -forgetKernels.
- (bool)knowsKernels;
- (void)forgetKernels;
// Keeps the kernels that an encode has shown. Call it while the run lasts, even if the encode failed.
- (void)keepKernels;
// After a whole encode. Fails if the graph has replaced a kernel that had imported values.
- (void)didEncode;
- (void)encode:(const mpsnn_weight_import *)import to:(id<MTLCommandBuffer>)commands;
@end

// Whether the operation's kernel has a copy of values that may be imported.
bool PMNTakesImports(const mpsnn_graph_description *description, const mpsnn_op *op);
