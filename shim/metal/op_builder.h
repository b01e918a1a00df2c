// Formulas made of Apple's simplest operations, in float32. A value is an image node while a graph is built,
// and a batch of images while work is encoded, so that one formula serves both.
#import "nodes/nodes.h"

typedef struct {
    const PMNNodeSpec *spec; // these two are for a graph
    MPSNNFilterNode *last;
    id<MTLCommandBuffer> commands; // and the rest for an encode
    NSMutableArray<MPSImage *> *temporaries;
    bool makesPermanentImages; // in permanent images
} PMNOpBuilder;

// Runs the body, and ends the leases of its temporaries.
void PMNEncodeOps(id<MTLCommandBuffer> commands, void (^body)(PMNOpBuilder *builder));
// Without contents.
MPSImageBatch *PMNNewImages(PMNOpBuilder *builder, mpsnn_size size, NSUInteger count);
// A kernel for a * x + b.
MPSCNNNeuron *PMNLinearKernel(id<MTLDevice> device, float a, float b);
MPSImageBatch *PMNSliceChannels(PMNOpBuilder *builder, MPSImageBatch *x, const mpsnn_source_region *region);

id PMNLinear(PMNOpBuilder *builder, id x, float a, float b);
id PMNSoftMax(PMNOpBuilder *builder, id x);
id PMNChannelSum(PMNOpBuilder *builder, id x);
// With scales of 1 and no clamp. The right operand has the left one's size, or a single channel.
id PMNArithmetic(PMNOpBuilder *builder, uint32_t kind, id left, id right, bool hasOneChannel);
// A loss's gradient for the prediction, with the weight that the graph's encode gives, if there is a graph.
id PMNLossGradient(PMNOpBuilder *builder, const mpsnn_loss *loss, id incoming, id prediction, id labels,
                   id weights);
