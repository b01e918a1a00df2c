// Builds formulas from Apple's simplest operations, in float32. A value is an image node while a graph is
// being built, and a batch of images during an encode, so one formula serves both nodes and kernels.
#import "nodes/nodes.h"

typedef struct {
    const PMNNodeSpec *spec; // this and `last` are set while a graph is being built
    MPSNNFilterNode *last;
    id<MTLCommandBuffer> commands; // this and the rest are set during an encode
    NSMutableArray<MPSImage *> *temporaries;
    bool makesPermanentImages;
} PMNOpBuilder;

// Runs the body with a builder that encodes, and then frees the body's temporary images.
void PMNEncodeOps(id<MTLCommandBuffer> commands, void (^body)(PMNOpBuilder *builder));
// Returns a batch of unwritten images.
MPSImageBatch *PMNNewImages(PMNOpBuilder *builder, mpsnn_size size, NSUInteger count);
// Returns a kernel that computes a * x + b.
MPSCNNNeuron *PMNLinearKernel(id<MTLDevice> device, float a, float b);
// Returns only the region's channels of `x`.
MPSImageBatch *PMNSliceChannels(PMNOpBuilder *builder, MPSImageBatch *x, const mpsnn_source_region *region);

id PMNLinear(PMNOpBuilder *builder, id x, float a, float b);
id PMNSoftMax(PMNOpBuilder *builder, id x);
id PMNChannelSum(PMNOpBuilder *builder, id x);
// Uses scales of 1 and no clamp. The right operand has the left operand's size, or a single channel.
id PMNArithmetic(PMNOpBuilder *builder, uint32_t kind, id left, id right, bool hasOneChannel);
// Returns a loss's gradient for the prediction. In a graph, the loss's weight may come from a callback.
id PMNLossGradient(PMNOpBuilder *builder, const mpsnn_loss *loss, id incoming, id prediction, id labels,
                   id weights);
