// The data source that Apple's convolution nodes and recurrent layers read. It keeps a copy of the weights
// that the core loaded, so Apple may ask for them at any time and on any thread, and no user's code runs
// except for an update.
#import "shim.h"

MPSNNNeuronDescriptor *PMNNeuronDescriptor(const mpsnn_neuron *neuron);
NSData *PMNSlopes(const mpsnn_neuron *neuron);

@interface PMNWeights : PMNKeeper <MPSCNNConvolutionDataSource> {
    MPSCNNConvolutionDescriptor *_descriptor;
    NSData *_weights, *_biases;
    bool _keepsFloat32, _givesHalves;
@public
    uint32_t updatingOp;
    const mpsnn_graph_encoding *encoding; // only while the graph is being encoded
    bool updateFailed;
}
+ (instancetype)weightsWithLayer:(const mpsnn_layer *)layer device:(id<MTLDevice>)device;
// A recurrent layer keeps the type that its source gives.
+ (instancetype)gateWithLayer:(const mpsnn_layer *)layer device:(id<MTLDevice>)device;
- (void)takeValuesOf:(const mpsnn_layer *)layer;
- (void)endEncoding;
@end
