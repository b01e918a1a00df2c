// The objects that Apple's graph calls while it encodes. The core has already run the user's callbacks, so
// these only repeat what it worked out.
#import "common.h"

// What all the objects of one graph share.
@interface PMNGraphContext : PMNOwner {
    NSMutableArray *_held;
@public
    const mpsnn_graph_encoding *encoding; // only while the graph is being encoded
    bool isDryRun;                        // whose results are dropped, and which updates nothing
    NSUInteger encodeCount;               // of that encode
    char failure[512];                    // the first one inside a callback, where nothing may be raised
}
- (void)begin:(const mpsnn_graph_encoding *)given;
// Keeps the object until the encode ends, and returns it.
- (id)hold:(id)object;
- (void)end;
@end

// A number in one of the core's lists. Apple orders inputs and exports as it likes, so each has one as its
// handle. Apple's protocols demand coding, but its graph is never archived here.
@interface PMNHandle : PMNOwner <MPSHandle> {
    NSUInteger _lastEncode, _calls;
@public
    PMNGraphContext *context;
    NSUInteger index;
}
+ (instancetype)handleWithIndex:(NSUInteger)index context:(PMNGraphContext *)context;
@end

// The place is an operation's, here and in the next two.
@interface PMNPaddingPolicy : PMNHandle <MPSNNPadding> {
    id<MPSNNPadding> _nodePolicy; // the node's policy, where it is still needed
    MPSNNPaddingMethod _method;
    mpsnn_family _family;
    uint32_t _kind, _result;
}
// Makes a forward node follow the size, format and geometry of each encode.
+ (void)installOn:(MPSNNFilterNode *)node
               op:(const mpsnn_op *)op
            index:(NSUInteger)index
          context:(PMNGraphContext *)context;
@end

@interface PMNScalarCallback : PMNHandle <MPSNNLossCallback, MPSNNGramMatrixCallback>
@end

@interface PMNTransformProvider : PMNHandle <MPSImageTransformProvider>
@end

// The place is an output's.
@interface PMNAllocator : PMNHandle <MPSImageAllocator>
@end

MPSImageBatch *PMNImagesOneByOne(id<MPSImageAllocator> allocator, id<MTLCommandBuffer> commands,
                                 MPSImageDescriptor *descriptor, MPSKernel *kernel, NSUInteger count);
