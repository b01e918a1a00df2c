// The data sources that Apple's nodes, kernels and recurrent layers read. Each keeps a copy of the values
// that the core loaded, so Apple may ask for them at any time and on any thread, and no user's code runs
// except for an update.
#import "graph_callbacks.h"
#import "op_parameters.h"

// ---- data_source.m ----

@interface PMNDataSource : PMNOwner {
    PMNGraphContext *_context;
    uint32_t _op, _updates;
}
// From now on Apple's update messages go to the core's hook for this gradient operation.
- (void)enableUpdates:(uint32_t)updates at:(uint32_t)op context:(PMNGraphContext *)context;
// Calls the hook, if the operation has that update, and returns the state that `wrap` makes of the new
// values, or nil. It counts the one read that Apple expects of each of the states.
- (id)update:(uint32_t)updateKind
      states:(NSArray<MPSState *> *)states
       parts:(mpsnn_state_parts (^)(id state))parts
        wrap:(id (^)(const mpsnn_weight_buffers *result))wrap;
- (BOOL)load;
- (void)purge;
- (NSString *)label;
@end

// A data source of the class that suits the layer.
id PMNMakeDataSource(const mpsnn_layer_weights *layer, id<MTLDevice> device);

// Encodes a reload of a convolution, its gradient or a normalization, whose data source is `layer`.
void PMNEncodeReload(id kernel, id dataSource, id<MTLCommandBuffer> commands, uint32_t updateKind,
                     const mpsnn_weight_buffers *values);

@protocol PMNReloadable
- (void)loadValuesFrom:(const mpsnn_layer_weights *)layer;
@end

// The hook only ever sees a state's buffers, so no kernel counts a read of it, and that falls to us.
void PMNCountOneRead(MPSState *state);

// ---- data_source_convolution.m ----

@interface PMNConvolutionDataSource : PMNDataSource <MPSCNNConvolutionDataSource, PMNReloadable> {
    MPSCNNConvolutionDescriptor *_descriptor;
    NSData *_weights, *_biases;
    MPSDataType _dataType;
    bool _keepsFloat32;
}
+ (instancetype)weightsWithLayer:(const mpsnn_layer_weights *)layer device:(id<MTLDevice>)device;
// A recurrent layer keeps the type that its source gives.
+ (instancetype)gateWithLayer:(const mpsnn_layer_weights *)layer device:(id<MTLDevice>)device;
- (bool)hasValuesOf:(const mpsnn_layer_weights *)layer;
- (MPSCNNConvolutionWeightsAndBiasesState *)stateOver:(const mpsnn_weight_buffers *)buffers;
// Hands over the buffers of a state that Apple made for these weights.
- (mpsnn_state_parts)partsOf:(MPSCNNConvolutionWeightsAndBiasesState *)state;
@end

// ---- data_source_normalization.m ----

// Gamma and beta, or for MPSNN_UPDATES_STATISTICS a mean and a variance.
id PMNNormalizationState(uint32_t updateKind, const mpsnn_weight_buffers *values);

@interface PMNNormalizationDataSource
    : PMNDataSource <MPSCNNBatchNormalizationDataSource, MPSCNNInstanceNormalizationDataSource,
                     MPSCNNGroupNormalizationDataSource, PMNReloadable> {
    NSData *_gamma, *_beta, *_mean, *_variance;
    NSUInteger _channels, _groups;
    float _epsilon;
}
+ (instancetype)normalizationWithLayer:(const mpsnn_layer_weights *)layer;
@end

// ---- gradient_states.m ----

// These hand their buffers over to the core.
mpsnn_state_part PMNStatePart(id<MTLBuffer> buffer, NSUInteger offset);
mpsnn_state_parts PMNConvolutionParts(MPSCNNConvolutionGradientState *state);
mpsnn_state_parts PMNNormalizationParts(id state, bool isBatch);
