// Declares how Apple's node is made for one operation of a graph.
#import "data_source.h"

typedef struct {
    const mpsnn_graph_description *graph;
    const mpsnn_op *op;
    NSUInteger opIndex;
    id<MTLDevice> device;
    PMNGraphContext *context;
    NSArray<MPSNNImageNode *> *sources;
    MPSNNFilterNode *forward; // the node whose state this node reads, or nil
    id dataSource;            // of a convolution or a normalization
    NSMutableArray *kept;     // objects that must last as long as the graph
} PMNNodeSpec;

// Makes and keeps the node that produces the operation's result.
MPSNNFilterNode *PMNNode(const PMNNodeSpec *spec);

// The arguments of a family's function, which makes a forward node or an explicit gradient node. For a
// gradient, `source` is the forward image. For a forward node, `gradient` and `state` are nil.
typedef struct {
    const PMNNodeSpec *spec;
    const mpsnn_op *op;
    MPSNNImageNode *source, *gradient;
    MPSNNGradientStateNode *state;
} PMNInputs;

// Keeps the node alive with the graph, because an image node does not retain its producer. Fails on nil.
id PMNKeepNode(const PMNNodeSpec *spec, id node);
// Makes a gradient node whose only arguments are the gradient, the source and the state.
MPSNNFilterNode *PMNPlainGradient(PMNInputs in);
// Has the forward node make a gradient node for each source, and returns the one for `op->operand`.
MPSNNFilterNode *PMNOperandGradient(PMNInputs in);
// Returns the operation's padding method or preset as one of Apple's own policies.
id<MPSNNPadding> PMNBuiltInPadding(const mpsnn_op *op);
// Whether a reduction reads only part of its source.
bool PMNIsClipped(const mpsnn_op *op);

#import "nodes/dispatch.h"
