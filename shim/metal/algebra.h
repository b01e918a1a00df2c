// Formulas made of Apple's simplest operations, in float32. A value is an image node while a graph is built,
// and a batch of images while work is encoded, so that one formula serves both.
#import "nodes/nodes.h"

typedef struct {
    const PMNNodeParts *parts; // these two are for a graph
    MPSNNFilterNode *last;
    id<MTLCommandBuffer> commands; // and the rest for an encode
    NSMutableArray<MPSImage *> *temporaries;
    bool keepsResults; // in permanent images
} PMNAlgebra;

// Runs the body, and ends the leases of its temporaries.
void PMNEncodeAlgebra(id<MTLCommandBuffer> commands, void (^body)(PMNAlgebra *algebra));
// Without contents.
MPSImageBatch *PMNNewImages(PMNAlgebra *algebra, mpsnn_size size, NSUInteger count);
// A kernel for a * x + b.
MPSCNNNeuron *PMNLinearKernel(id<MTLDevice> device, float a, float b);
MPSImageBatch *PMNChannelsRead(PMNAlgebra *algebra, MPSImageBatch *x, const mpsnn_source_region *reading);

id PMNLinear(PMNAlgebra *algebra, id x, float a, float b);
id PMNSoftMax(PMNAlgebra *algebra, id x);
id PMNChannelSum(PMNAlgebra *algebra, id x);
// With scales of 1 and no clamp. The right operand has the left one's size, or a single channel.
id PMNArithmetic(PMNAlgebra *algebra, uint32_t kind, id left, id right, bool hasOneChannel);
// A loss's gradient for the prediction, with the weight that the graph's encode gives, if there is a graph.
id PMNLossGradient(PMNAlgebra *algebra, const mpsnn_loss *loss, id incoming, id prediction, id labels,
                   id weights);
