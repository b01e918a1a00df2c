// Makes Apple's node for one operation.
#import "weights.h"

typedef struct {
    const mpsnn_op *op;
    id<MTLDevice> device;
    NSArray<MPSNNImageNode *> *sources;
    MPSNNFilterNode *forward; // for a gradient
    PMNWeights *weights;      // for a convolution
} PMNNodeParts;

MPSNNFilterNode *PMNNode(const PMNNodeParts *parts);
