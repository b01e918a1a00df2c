// The objects that Apple's graph calls while it encodes. The core has already run the user's callbacks, so
// these only repeat what it worked out.
#import "shim.h"

// What all the objects of one graph share.
@interface PMNRun : PMNKeeper {
    NSMutableArray *_held;
@public
    const mpsnn_graph_encoding *encoding; // only while the graph is being encoded
    bool isRehearsal;                     // whose results are dropped, and which updates nothing
    NSUInteger number;                    // of that encode
    char failure[512];                    // the first one inside a callback, where nothing may be raised
}
- (void)begin:(const mpsnn_graph_encoding *)given;
// Keeps the object until the encode ends, and returns it.
- (id)hold:(id)object;
- (void)end;
@end

// A number in one of the core's lists. Apple orders inputs and exports as it likes, so each has one as its
// handle. Apple's protocols demand coding, but its graph is never archived here.
@interface PMNPlace : PMNKeeper <MPSHandle> {
    NSUInteger _runNumber, _calls;
@public
    PMNRun *run;
    NSUInteger place;
}
+ (instancetype)place:(NSUInteger)index of:(PMNRun *)run;
@end

// The place is an operation's, here and in the next two.
@interface PMNPadding : PMNPlace <MPSNNPadding> {
    id<MPSNNPadding> _own; // the node's policy, where it is still needed
    MPSNNPaddingMethod _method;
    mpsnn_family _family;
    uint32_t _kind, _result;
}
// Makes a forward node follow the size, format and geometry of each encode.
+ (void)steer:(MPSNNFilterNode *)node op:(const mpsnn_op *)op place:(NSUInteger)index of:(PMNRun *)run;
@end

@interface PMNFactor : PMNPlace <MPSNNLossCallback, MPSNNGramMatrixCallback>
@end

@interface PMNTransforms : PMNPlace <MPSImageTransformProvider>
@end

// The place is an output's.
@interface PMNAllocator : PMNPlace <MPSImageAllocator>
@end

MPSImageBatch *PMNImagesOneByOne(id<MPSImageAllocator> allocator, id<MTLCommandBuffer> commands,
                                 MPSImageDescriptor *descriptor, MPSKernel *kernel, NSUInteger count);
