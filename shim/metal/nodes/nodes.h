// Makes Apple's node for one operation.
#import "data_source.h"

typedef struct {
    const mpsnn_graph_description *graph;
    const mpsnn_op *op;
    NSUInteger opIndex;
    id<MTLDevice> device;
    PMNGraphContext *context;
    NSArray<MPSNNImageNode *> *sources;
    MPSNNFilterNode *forward; // the node whose state it reads
    id dataSource;            // the data source of a convolution or a normalization
    NSMutableArray *kept;     // for whatever must last as long as the graph
} PMNNodeSpec;

// Returns the node whose result is the operation's, and keeps it.
MPSNNFilterNode *PMNNode(const PMNNodeSpec *spec);

// Each family has one function, which makes a forward node, or a gradient node from its explicit arguments.
// There `source` is the forward image, and `gradient` and `state` are nil for a forward node.
typedef struct {
    const PMNNodeSpec *spec;
    const mpsnn_op *op;
    MPSNNImageNode *source, *gradient;
    MPSNNGradientStateNode *state;
} PMNInputs;

// Fails if the node is nil, and keeps it, since an image node does not keep its producer alive.
id PMNKeepNode(const PMNNodeSpec *spec, id node);
// For the gradient classes whose only arguments are those three.
MPSNNFilterNode *PMNPlainGradient(PMNInputs in);
// The one for the operation's operand, of those that the forward node makes together.
MPSNNFilterNode *PMNOperandGradient(PMNInputs in);
// The operation's method or preset, without any callback.
id<MPSNNPadding> PMNBuiltInPadding(const mpsnn_op *op);
// Whether a reduction reads only part of its source.
bool PMNIsClipped(const mpsnn_op *op);

#import "nodes/dispatch.h"
