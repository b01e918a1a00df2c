/* The machinery of the image kernels. Apple's base classes for them share only MPSKernel, so it lives there.
 */
#pragma once

#import "gradient_states.h"
#import "size_rules.h"

/* A class inherits most of the methods that Apple declares again in it. */
#pragma clang diagnostic ignored "-Wincomplete-implementation"

/* How a kernel is set to read one source. */
typedef struct {
    MPSOffset offset;
    NSUInteger firstChannel, maxChannels;
    MPSImageEdgeMode edgeMode;
} StandInSourceSettings;

/* The arguments of any message that encodes, makes states or estimates storage. Each is a batch, unless the
 * selector is for a single image. */
typedef struct {
    SEL selector;
    id<MTLCommandBuffer> commandBuffer;
    id sources[MPSNN_MAX_KERNEL_SOURCES];
    id sourceStates, destinations, destinationStates;
    MPSCNNBatchNormalizationState *sharedState; /* the source state of every image */
    id *madeStates;
    BOOL makesTemporaryStates;
    mpsnn_size reshaped;
} StandInCall;

#define CALL(...) ((StandInCall){.selector = _cmd, __VA_ARGS__})
#define ENCODE(...) [self encode:CALL(.commandBuffer = commands, __VA_ARGS__)]
/* Defines methods for one image, and again for batches, with those two pieces pasted into their selectors. */
#define SINGLE_AND_BATCH(FORMS) FORMS(, ) FORMS(Batch, s)

/* What a state remembers. */
@interface StandInStateRecord : StandInObject {
@public
    MPSKernel *_producer;
    StandInEngineObject *_engineState;
    NSMutableDictionary<NSNumber *, StandInBuffer *> *_parts;
    MPSState *_convolutionState;         /* of a transposed convolution */
    mpsnn_kernel_invocation _invocation; /* it points into the maker */
    BOOL _isWritten, _hasGradients;
    Class _lastKernel;
}
@end

/* The base classes have these. */
@interface MPSKernel (StandInSettings)
@property(nonatomic) MTLRegion clipRect;
@property(nonatomic) NSUInteger destinationFeatureChannelOffset;
@property(nonatomic, retain) id<MPSNNPadding> padding;
@property(nonatomic, retain) id<MPSImageAllocator> destinationImageAllocator;
- (StandInSourceSettings)settingsOfSource:(NSUInteger)index;
- (void)setSettings:(StandInSourceSettings)input at:(NSUInteger)index;
- (void)setWindowProperties:(mpsnn_window)window;
@end

@interface MPSKernel (StandInOperation)
/* Under every initializer. The class gives the family and the kind, and `prepare` the rest of `_op` and any
 * layer, which is nil if it fails to load. Null is for -initWithDevice:. */
- (instancetype)initWithDevice:(id<MTLDevice>)device preparing:(void (^)(mpsnn_op *op))prepare;
/* Gives a kernel that has its `_op` and its `_layer` all its properties. */
- (instancetype)initFromOperationOn:(id<MTLDevice>)device;
/* Copies between the class's own properties and an operation. See LINK. */
- (void)link:(mpsnn_op *)op toProperties:(BOOL)toProperties;
/* Whether Apple marks an inherited encode as unavailable. */
- (BOOL)lacksSelector:(const char *)selector;
- (mpsnn_op)operation;
- (mpsnn_window)window;
- (BOOL)hasGradient;
/* Copies that last as long as the kernel. */
- (mpsnn_floats)keepFloats:(const float *)values count:(NSUInteger)count;
- (mpsnn_neuron)keepNeuron:(MPSNNNeuronDescriptor *)descriptor;
- (void)loadLayerFrom:(id)source;
/* `what` is one MPSNN_UPDATES_ bit. */
- (void)reload:(uint32_t)updateKind;
- (void)reload:(uint32_t)updateKind from:(MPSState *)state on:(id<MTLCommandBuffer>)commandBuffer;
@end

#define LINK(property, field) (toProperties ? (void)(property = op->field) : (void)(op->field = property))
#define LINK_REGION(property, field) standin_link_region(&property, op->field, toProperties)
// clang-format off
#define LINKS(...) - (void)link:(mpsnn_op *)op toProperties:(BOOL)toProperties { [super link:op toProperties:toProperties]; __VA_ARGS__; }
// clang-format on

@interface MPSKernel (StandInInvocation)
/* The kernel as it is set for these sources, with no destination yet. `state` is the first source state. */
- (mpsnn_kernel_invocation)invocationFor:(NSArray<MPSImage *> *)sources state:(MPSState *)state;
/* Adds the destination and the clip, which may be empty. */
- (void)setClipOf:(mpsnn_kernel_invocation *)invocation
               at:(mpsnn_image_shape)destination
            state:(MPSState *)state;
/* Applies the padding and the state to the kernel. Zeros in `reshaped` keep the size. */
- (MPSImageDescriptor *)descriptorFor:(NSArray<MPSImage *> *)sources
                               states:(NSArray<MPSState *> *)states
                             reshaped:(mpsnn_size)reshaped;
@end

@interface MPSKernel (StandInGradients)
/* Checks a gradient kernel's state, and gives the encode that wrote it. Null for a loss that has none. */
- (const mpsnn_kernel_invocation *)forwardIn:(MPSState *)state;
- (void)configureFrom:(const mpsnn_kernel_invocation *)forward;
- (void)completeGradient:(mpsnn_kernel_invocation *)invocation from:(const mpsnn_kernel_invocation *)forward;
- (mpsnn_size)sizeOfGradient:(const mpsnn_kernel_invocation *)invocation
                        from:(const mpsnn_kernel_invocation *)forward;
@end

@interface MPSKernel (StandInCalls)
/* Returns the destination, or the batch of them. */
- (id)encode:(StandInCall)call;
/* They are temporary if there is a command buffer. */
- (id)resultStatesFor:(StandInCall)call;
- (NSUInteger)storageSizeFor:(StandInCall)call;
@end

#pragma GCC visibility push(hidden)

void standin_reload_in_graph(MPSKernel *kernel, uint32_t updateKind, MPSState *state,
                             id<MTLCommandBuffer> commandBuffer);
/* Nil if no kernel has that operation. */
Class standin_kernel_class(const mpsnn_op *op);
void standin_link_region(MTLRegion *region, uint64_t *fields, BOOL toProperties);
/* The window of a convolution, a pooling or a spatial normalization, else one pixel. */
mpsnn_window standin_window(const mpsnn_op *op, StandInLayer *layer);

static inline mpsnn_image_shape standin_shape(MPSImage *image) {
    return (mpsnn_image_shape){image.extent, image.featureChannelFormat};
}

/* The part of a source that a reading takes channels from. */
static inline mpsnn_size standin_size_read(mpsnn_source_region region) {
    return (mpsnn_size){region.shape.size.width, region.shape.size.height, region.channels};
}

static inline BOOL standin_is(const mpsnn_op *op, mpsnn_family family, uint32_t kind) {
    return op->family == family && op->kind == kind;
}

#pragma GCC visibility pop

// clang-format off
#define KERNEL_CLASS(Name, ...) @implementation Name GENERATED_##Name __VA_ARGS__ @end
// clang-format on
