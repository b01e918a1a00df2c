// Makes Apple's node for one operation.
#import "parameters.h"
#import "weights.h"

typedef struct {
    const mpsnn_graph_description *graph;
    const mpsnn_op *op;
    NSUInteger place; // of the operation
    id<MTLDevice> device;
    PMNRun *run;
    NSArray<MPSNNImageNode *> *sources;
    MPSNNFilterNode *forward; // the node whose state it reads
    id layer;                 // the data source of a convolution or a normalization
    NSMutableArray *kept;     // for whatever must last as long as the graph
} PMNNodeParts;

// Returns the node whose result is the operation's, and keeps it.
MPSNNFilterNode *PMNNode(const PMNNodeParts *parts);

// Each family has one function, which makes a forward node, or a gradient node from its explicit arguments.
// There `source` is the forward image, and `gradient` and `state` are nil for a forward node.
typedef struct {
    const PMNNodeParts *parts;
    const mpsnn_op *op;
    MPSNNImageNode *source, *gradient;
    MPSNNGradientStateNode *state;
} PMNInputs;

// ---- nodes.m ----

// Fails if the node is nil, and keeps it, since an image node does not keep its producer alive.
id PMNKeptNode(const PMNNodeParts *parts, id node);
// For the gradient classes whose only arguments are those three.
MPSNNFilterNode *PMNPlainGradient(Class kind, PMNInputs in);
// The one for the operation's operand, of those that the forward node makes together.
MPSNNFilterNode *PMNOperandGradient(PMNInputs in);
// The operation's method or preset, without any callback.
id<MPSNNPadding> PMNBuiltInPadding(const mpsnn_op *op);

// ---- nodes_layers.m ----

MPSNNFilterNode *PMNConvolutionNode(PMNInputs in);
MPSNNFilterNode *PMNNormalizationNode(PMNInputs in);
MPSNNFilterNode *PMNLocalNormalizationNode(PMNInputs in);

// ---- nodes_pointwise.m ----

MPSNNFilterNode *PMNNeuronNode(PMNInputs in);
MPSNNFilterNode *PMNDropoutNode(PMNInputs in);
MPSNNFilterNode *PMNSoftMaxNode(PMNInputs in);
MPSNNFilterNode *PMNArithmeticNode(PMNInputs in);

// ---- nodes_shapes.m ----

MPSNNFilterNode *PMNPoolingNode(PMNInputs in);
MPSNNFilterNode *PMNConcatenationNode(PMNInputs in);
MPSNNFilterNode *PMNReshapeNode(PMNInputs in);
MPSNNFilterNode *PMNPadNode(PMNInputs in);
MPSNNFilterNode *PMNUpsamplingNode(PMNInputs in);
MPSNNFilterNode *PMNScaleNode(PMNInputs in);
MPSNNFilterNode *PMNReductionNode(PMNInputs in);
bool PMNIsClipped(const mpsnn_op *op);

// ---- nodes_losses.m ----

MPSNNFilterNode *PMNLossNode(PMNInputs in);
MPSNNFilterNode *PMNYoloLossNode(PMNInputs in);
MPSNNFilterNode *PMNForwardLossNode(PMNInputs in);
MPSNNFilterNode *PMNInitialGradientNode(PMNInputs in);
MPSNNFilterNode *PMNGramMatrixNode(PMNInputs in);
