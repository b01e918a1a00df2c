// Reproducible dropout. Apple's dropout kernel has a generator that cannot be read or set, so each mask comes
// from a new kernel whose seed encodes the mask's position in the random stream.
//
// A graph's kernels cannot be replaced. In a graph, the masks are therefore drawn before the encode, and the
// dropout node becomes a multiplication by an extra source image.
#import "common.h"

// Returns a kernel whose first mask is the one for image number `position` of the operation with index `op`.
MPSCNNDropout *PMNSeededDropout(const mpsnn_dropout *dropout, uint32_t op, uint64_t position,
                                id<MTLDevice> device);

// Draws the masks of one dropout node.
@interface PMNDropoutMasks : PMNOwner {
    mpsnn_dropout _dropout;
    uint32_t _op, _result;
    MPSImage *_ones;
@public
    NSUInteger stateIndex; // among the exported states, else NSNotFound
}
+ (instancetype)masksOf:(const mpsnn_op *)op at:(uint32_t)index;
// Appends a temporary mask for each image, whose values are 0 or 1 / keep_probability. If the node's state is
// exported, also appends a state for each image. The caller must set the read counts to 0.
- (void)draw:(const mpsnn_graph_encoding *)encoding
          on:(id<MTLCommandBuffer>)commands
      images:(NSMutableArray<MPSImage *> *)images
      states:(NSMutableArray<MPSState *> *)states;
@end
