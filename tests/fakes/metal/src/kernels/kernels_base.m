/* Apple's base classes of image kernels. Their methods only collect arguments for kernel_call.m. */
#import "kernels/kernels.h"

// clang-format off
#define COMMON_METHODS \
    - (instancetype)initWithDevice:(id<MTLDevice>)device { return [self initWithDevice:device preparing:NULL]; } \
    - (BOOL)isResultStateReusedAcrossBatch { \
        return self.hasGradient && (standin_serves_whole_batch(&_op) || _op.family == MPSNN_FAMILY_STATISTICS); \
    } \
    - (BOOL)appendBatchBarrier { return _op.family == MPSNN_FAMILY_STATISTICS; } \
    - (BOOL)isStateModified { \
        return _op.family == MPSNN_FAMILY_STATISTICS || (_op.family == MPSNN_FAMILY_CONVOLUTION && _op.is_gradient); \
    }

#define DESCRIPTOR_METHOD \
    - (MPSImageDescriptor *)destinationImageDescriptorForSourceImages:(id)sources sourceStates:(id)states { \
        return [self descriptorFor:sources states:states reshaped:(mpsnn_size){0}]; \
    }

/* The methods that unary and binary kernels have in common. `ENCODED` is the part of an encode's selector
 * that names the sources. `Upper` and `lower` are that part in the other selectors. The remaining arguments
 * are the sources' variables. */
#define FORMS(Batch, s, ENCODED, Upper, lower, ...) \
    - (void)encode##Batch##ToCommandBuffer:(id)commands ENCODED destinationImage##s:(id)destination { \
        ENCODE(.sources = {__VA_ARGS__}, .destinations = destination); \
    } \
    - (id)encode##Batch##ToCommandBuffer:(id)commands ENCODED { \
        return ENCODE(.sources = {__VA_ARGS__}); \
    } \
    - (id)encode##Batch##ToCommandBuffer:(id)commands ENCODED destinationState##s:(MPSState##Batch **)states \
        destinationStateIsTemporary:(BOOL)isTemporary { \
        REQUIRE(states, "there is no place to return a state in"); \
        return ENCODE(.sources = {__VA_ARGS__}, .madeStates = states, .makesTemporaryStates = isTemporary); \
    } \
    - (id)resultState##Batch##For##Upper sourceStates:(NSArray *)states destinationImage:(id)destination { \
        return [self resultStatesFor:CALL(.sources = {__VA_ARGS__}, .sourceStates = states.firstObject, \
                                          .destinations = destination)]; \
    } \
    - (id)temporaryResultState##Batch##ForCommandBuffer:(id)commands lower sourceStates:(NSArray *)states \
        destinationImage:(id)destination { \
        standin_commands(commands); \
        return [self resultStatesFor:CALL(.commandBuffer = commands, .sources = {__VA_ARGS__}, \
                                          .sourceStates = states.firstObject, .destinations = destination)]; \
    }

#define STORAGE_METHOD(name, ...) \
    - (NSUInteger)name sourceStates:(NSArray *)states destinationImage:(id)destination { \
        return [self storageSizeFor:CALL(.sources = {__VA_ARGS__}, .sourceStates = states.firstObject, \
                                         .destinations = destination)]; \
    }

#define UNARY_FORMS(Batch, s) \
    FORMS(Batch, s, sourceImage##s:(id)source, SourceImage:(id)source, sourceImage:(id)source, source) \
    - (void)encode##Batch##ToCommandBuffer:(id)commands sourceImage##s:(id)source destinationState##s:(id)states \
        destinationImage##s:(id)destination { \
        ENCODE(.sources = {source}, .destinationStates = states, .destinations = destination); \
    }

#define BINARY_FORMS(Batch, s) \
    FORMS(Batch, s, primaryImage##s:(id)first secondaryImage##s:(id)second, \
          PrimaryImage:(id)first secondaryImage:(id)second, primaryImage:(id)first secondaryImage:(id)second, first, second)

#define GRADIENT_FORMS(Batch, s) \
    - (id)encode##Batch##ToCommandBuffer:(id)commands sourceGradient##s:(id)gradient sourceImage##s:(id)source \
        gradientState##s:(id)states { \
        return ENCODE(.sources = {gradient, source}, .sourceStates = states); \
    } \
    - (void)encode##Batch##ToCommandBuffer:(id)commands sourceGradient##s:(id)gradient sourceImage##s:(id)source \
        gradientState##s:(id)states destinationGradient##s:(id)destination { \
        ENCODE(.sources = {gradient, source}, .sourceStates = states, .destinations = destination); \
    }

@implementation MPSCNNKernel

GENERATED_MPSCNNKernel
COMMON_METHODS
DESCRIPTOR_METHOD
SINGLE_AND_BATCH(UNARY_FORMS)
STORAGE_METHOD(encodingStorageSizeForSourceImage:(id)source, source)
STORAGE_METHOD(batchEncodingStorageSizeForSourceImage:(id)source, source)
    // clang-format on

    - (StandInSourceSettings)settingsOfSource : (NSUInteger)index {
    return (StandInSourceSettings){_offset, _sourceFeatureChannelOffset, _sourceFeatureChannelMaxCount,
                                   _edgeMode};
}

- (void)setSettings:(StandInSourceSettings)input at:(NSUInteger)index {
    _offset = input.offset;
    _sourceFeatureChannelOffset = input.firstChannel;
    _sourceFeatureChannelMaxCount = input.maxChannels;
    _edgeMode = input.edgeMode;
}

- (void)setWindowProperties:(mpsnn_window)window {
    _kernelWidth = window.kernel_width;
    _kernelHeight = window.kernel_height;
    _strideInPixelsX = window.stride_x;
    _strideInPixelsY = window.stride_y;
    _dilationRateX = window.dilation_x;
    _dilationRateY = window.dilation_y;
    _sourceFeatureChannelMaxCount = NSUIntegerMax;
    _isBackwards = standin_is(&_op, MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_TRANSPOSE);
}

@end

// clang-format off
@implementation MPSCNNBinaryKernel

GENERATED_MPSCNNBinaryKernel
COMMON_METHODS
DESCRIPTOR_METHOD
SINGLE_AND_BATCH(BINARY_FORMS)
STORAGE_METHOD(encodingStorageSizeForPrimaryImage:(id)first secondaryImage:(id)second, first, second)
STORAGE_METHOD(batchEncodingStorageSizeForPrimaryImage:(id)first secondaryImage:(id)second, first, second)
    // clang-format on

    - (StandInSourceSettings)settingsOfSource : (NSUInteger)index {
    if (index == 0)
        return (StandInSourceSettings){_primaryOffset, _primarySourceFeatureChannelOffset,
                                       _primarySourceFeatureChannelMaxCount, _primaryEdgeMode};
    return (StandInSourceSettings){_secondaryOffset, _secondarySourceFeatureChannelOffset,
                                   _secondarySourceFeatureChannelMaxCount, _secondaryEdgeMode};
}

- (void)setSettings:(StandInSourceSettings)input at:(NSUInteger)index {
    *(index ? &_secondaryOffset : &_primaryOffset) = input.offset;
    *(index ? &_secondarySourceFeatureChannelOffset : &_primarySourceFeatureChannelOffset) =
        input.firstChannel;
    *(index ? &_secondarySourceFeatureChannelMaxCount : &_primarySourceFeatureChannelMaxCount) =
        input.maxChannels;
    *(index ? &_secondaryEdgeMode : &_primaryEdgeMode) = input.edgeMode;
}

- (void)setWindowProperties:(mpsnn_window)window {
    _primaryKernelWidth = _secondaryKernelWidth = window.kernel_width;
    _primaryKernelHeight = _secondaryKernelHeight = window.kernel_height;
    _primaryStrideInPixelsX = _secondaryStrideInPixelsX = window.stride_x;
    _primaryStrideInPixelsY = _secondaryStrideInPixelsY = window.stride_y;
    _primaryDilationRateX = _secondaryDilationRateX = window.dilation_x;
    _primaryDilationRateY = _secondaryDilationRateY = window.dilation_y;
    _primarySourceFeatureChannelMaxCount = _secondarySourceFeatureChannelMaxCount = NSUIntegerMax;
    _isBackwards = _op.is_gradient;
}

@end

KERNEL_CLASS(MPSCNNGradientKernel, SINGLE_AND_BATCH(GRADIENT_FORMS));

typedef struct {
    StandInSourceSettings input;
    mpsnn_window window;
} Source;

// clang-format off
#define INDEXED(Type, getter, Setter, field) \
    - (Type)getter:(NSUInteger)index { return [self sourceAt:index]->field; } \
    - (void)set##Setter:(Type)value atIndex:(NSUInteger)index { [self sourceAt:index]->field = value; }

/* Apple has no public subclass of this class, so only its properties are modelled. */
@implementation MPSCNNMultiaryKernel

GENERATED_MPSCNNMultiaryKernel
COMMON_METHODS
INDEXED(MPSOffset, offsetAtIndex, Offset, input.offset)
INDEXED(NSUInteger, sourceFeatureChannelOffsetAtIndex, SourceFeatureChannelOffset, input.firstChannel)
INDEXED(NSUInteger, sourceFeatureChannelMaxCountAtIndex, SourceFeatureChannelMaxCount, input.maxChannels)
INDEXED(MPSImageEdgeMode, edgeModeAtIndex, EdgeMode, input.edgeMode)
INDEXED(NSUInteger, kernelWidthAtIndex, KernelWidth, window.kernel_width)
INDEXED(NSUInteger, kernelHeightAtIndex, KernelHeight, window.kernel_height)
INDEXED(NSUInteger, strideInPixelsXatIndex, StrideInPixelsX, window.stride_x)
INDEXED(NSUInteger, strideInPixelsYatIndex, StrideInPixelsY, window.stride_y)
INDEXED(NSUInteger, dilationRateXatIndex, DilationRateX, window.dilation_x)
INDEXED(NSUInteger, dilationRateYatIndex, DilationRateY, window.dilation_y)
    // clang-format on

    - (instancetype)initWithDevice : (id<MTLDevice>)device sourceCount : (NSUInteger)count {
    REQUIRE(count > 0, "a multiary kernel has no sources");
    return [self initWithDevice:device preparing:^(mpsnn_op *op) {
        op->parameters.source_count = _sourceCount = count;
    }];
}

- (Source *)sourceAt:(NSUInteger)index {
    REQUIRE(index < _sourceCount, "a multiary kernel has no source %lu", index);
    return (Source *)_inputs.mutableBytes + index;
}

- (void)setWindowProperties:(mpsnn_window)window {
    _inputs = [[NSMutableData alloc] initWithLength:_sourceCount * sizeof(Source)];
    for (NSUInteger i = 0; i < _sourceCount; i++)
        *[self sourceAt:i] = (Source){{.maxChannels = NSUIntegerMax}, window};
}

@end
