/* MPSNNDefaultPadding, and the rule that turns a padding method into a size and an offset. */
#import "nodes/nodes.h"

static const MPSNNPaddingMethod customBits =
    MPSNNPaddingMethodCustom | MPSNNPaddingMethodCustomAllowForNodeFusion;
static const MPSNNPaddingMethod presetBits =
    MPSNNPaddingMethodCustom | MPSNNPaddingMethodAddRemainderToBottomRight;

@implementation MPSNNDefaultPadding

- (instancetype)initWithMethod:(MPSNNPaddingMethod)method {
    self = [super init];
    _method = method;
    return self;
}

+ (instancetype)paddingWithMethod:(MPSNNPaddingMethod)method {
    REQUIRE(!(method & customBits), "paddingWithMethod: cannot make a custom policy");
    if ((method & MPSNNPaddingMethodAlignMask) == MPSNNPaddingMethodAlignMask)
        return nil;
    return [[[self alloc] initWithMethod:method] autorelease];
}

+ (instancetype)paddingForTensorflowAveragePooling {
    return [[[self alloc] initWithMethod:presetBits | MPSNNPaddingMethodSizeSame] autorelease];
}

+ (instancetype)paddingForTensorflowAveragePoolingValidOnly {
    return [[[self alloc] initWithMethod:presetBits | MPSNNPaddingMethodAlignTopLeft] autorelease];
}

- (MPSNNPaddingMethod)paddingMethod {
    return _method;
}

/* Only the two presets have the Custom bit. */
- (MPSImageDescriptor *)destinationImageDescriptorForSourceImages:(NSArray<MPSImage *> *)sources
                                                     sourceStates:(NSArray<MPSState *> *)states
                                                        forKernel:(MPSKernel *)kernel
                                              suggestedDescriptor:(MPSImageDescriptor *)descriptor {
    REQUIRE(_method & MPSNNPaddingMethodCustom,
            "a padding policy without the Custom bit was asked for a size");
    ((MPSCNNKernel *)kernel).edgeMode = MPSImageEdgeModeClamp;
    return descriptor;
}

- (NSString *)label {
    return [NSString stringWithFormat:@"padding method %#lx", _method];
}

@end

id<MPSNNPadding> standin_padding(MPSNNPaddingMethod method) {
    return [[ALLOC(MPSNNDefaultPadding) initWithMethod:method] autorelease];
}

MPSImageDescriptor *standin_ask_policy(id<MPSNNPadding> policy, NSArray<MPSImage *> *sources,
                                       NSArray<MPSState *> *states, MPSKernel *kernel,
                                       MPSImageDescriptor *suggestion) {
    REQUIRE([policy respondsToSelector:@selector
                    (destinationImageDescriptorForSourceImages:sourceStates:forKernel:suggestedDescriptor:)],
            "a custom padding policy lacks the method that gives the descriptor");
    __block MPSImageDescriptor *descriptor;
    standin_call_back(^{
        descriptor = [[policy destinationImageDescriptorForSourceImages:sources sourceStates:states
                                                              forKernel:kernel
                                                    suggestedDescriptor:suggestion] retain];
    });
    REQUIRE(descriptor, "a custom padding policy returned nil");
    return [descriptor autorelease];
}

/* Applies the method to one axis. Changes `size` to the result's, and returns how far before the source the
 * first window starts. */
static int64_t pad_axis(MPSNNPaddingMethod method, MPSNNPaddingMethod remainderAtEnd, int64_t kernel,
                        int64_t stride, int64_t dilation, uint64_t *size) {
    int64_t source = *size, reach = (kernel - 1) * dilation, positions;
    switch (method & MPSNNPaddingMethodSizeMask) {
    case MPSNNPaddingMethodSizeValidOnly: positions = source - reach; break;
    case MPSNNPaddingMethodSizeSame: positions = source; break;
    case MPSNNPaddingMethodSizeFull: positions = source + reach; break;
    default: standin_fail("padding method %#lx names no size", method);
    }
    int64_t count = (MAX(positions, 0) + stride - 1) / stride;
    int64_t excess = (count - 1) * stride + reach + 1 - source;
    *size = count;
    switch (method & MPSNNPaddingMethodAlignMask) {
    case MPSNNPaddingMethodAlignTopLeft: return 0;
    case MPSNNPaddingMethodAlignBottomRight: return excess;
    default: {
        double half = (excess + !(method & remainderAtEnd)) / 2.0;
        return standin_switch("graph-3") ? trunc(half) : floor(half);
    }
    }
}

mpsnn_geometry standin_geometry(MPSNNPaddingMethod method, mpsnn_window window, mpsnn_size *size) {
    return (mpsnn_geometry){
        .window = window,
        .before_x = pad_axis(method, MPSNNPaddingMethodAddRemainderToTopRight, window.kernel_width,
                             window.stride_x, window.dilation_x, &size->width),
        .before_y = pad_axis(method, MPSNNPaddingMethodAddRemainderToBottomLeft, window.kernel_height,
                             window.stride_y, window.dilation_y, &size->height)};
}
