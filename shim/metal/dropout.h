// Apple's dropout has a generator that cannot be read or set. So each mask is the first of a new kernel,
// whose seed stands for the mask's place in the stream. A graph's kernels cannot be replaced, so there the
// masks are drawn beforehand, and the node is a product with a further source.
#import "common.h"

// `position` counts images, and `op` is the operation's place in its graph.
MPSCNNDropout *PMNSeededDropout(const mpsnn_dropout *dropout, uint32_t op, uint64_t position,
                                id<MTLDevice> device);

// The masks of one node.
@interface PMNDropoutMasks : PMNOwner {
    mpsnn_dropout _dropout;
    uint32_t _op, _result;
    MPSImage *_ones;
@public
    NSUInteger stateIndex; // among the exported states, else NSNotFound
}
+ (instancetype)masksOf:(const mpsnn_op *)op at:(uint32_t)index;
// Adds a temporary of 0 and 1 / keep for each image, and its state if that is exported. The caller ends their
// leases.
- (void)draw:(const mpsnn_graph_encoding *)encoding
          on:(id<MTLCommandBuffer>)commands
      images:(NSMutableArray<MPSImage *> *)images
      states:(NSMutableArray<MPSState *> *)states;
@end
