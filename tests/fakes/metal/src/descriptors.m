/* The descriptors of neurons and convolutions. */
#import "data_source.h"

@implementation MPSNNNeuronDescriptor

GENERATED_MPSNNNeuronDescriptor;

+ (MPSNNNeuronDescriptor *)cnnNeuronDescriptorWithType:(MPSCNNNeuronType)type {
    return [self cnnNeuronDescriptorWithType:type a:1];
}

+ (MPSNNNeuronDescriptor *)cnnNeuronDescriptorWithType:(MPSCNNNeuronType)type a:(float)a {
    return [self cnnNeuronDescriptorWithType:type a:a b:1];
}

+ (MPSNNNeuronDescriptor *)cnnNeuronDescriptorWithType:(MPSCNNNeuronType)type a:(float)a b:(float)b {
    return [self cnnNeuronDescriptorWithType:type a:a b:b c:1];
}

+ (MPSNNNeuronDescriptor *)cnnNeuronDescriptorWithType:(MPSCNNNeuronType)type
                                                     a:(float)a
                                                     b:(float)b
                                                     c:(float)c {
    REQUIRE(type != MPSCNNNeuronTypePReLU, "a PReLU descriptor needs data, not a, b and c");
    MPSNNNeuronDescriptor *descriptor = [[self new] autorelease];
    descriptor.neuronType = type;
    descriptor.a = a;
    descriptor.b = b;
    descriptor.c = c;
    return descriptor;
}

+ (MPSNNNeuronDescriptor *)cnnNeuronPReLUDescriptorWithData:(NSData *)data noCopy:(bool)noCopy {
    MPSNNNeuronDescriptor *descriptor = [self cnnNeuronDescriptorWithType:MPSCNNNeuronTypeNone];
    descriptor.neuronType = MPSCNNNeuronTypePReLU;
    descriptor.data = noCopy ? data : [NSData dataWithBytes:data.bytes length:data.length];
    return descriptor;
}

- (id)copyWithZone:(NSZone *)zone {
    return [self newClone];
}

@end

mpsnn_neuron standin_neuron(MPSNNNeuronDescriptor *descriptor) {
    REQUIRE(descriptor, "the neuron descriptor is nil");
    MPSCNNNeuronType type = descriptor.neuronType;
    REQUIRE(type >= MPSCNNNeuronTypeNone && type <= MPSCNNNeuronTypeGeLU, "there is no neuron type %d", type);
    NSData *slopes = type == MPSCNNNeuronTypePReLU ? descriptor.data : nil;
    REQUIRE(type != MPSCNNNeuronTypePReLU || slopes.length > 0, "a PReLU neuron has no slopes");
    return (mpsnn_neuron){type,         descriptor.a, descriptor.b,
                          descriptor.c, slopes.bytes, slopes.length / sizeof(float)};
}

MPSNNNeuronDescriptor *standin_neuron_descriptor(mpsnn_neuron neuron) {
    MPSNNNeuronDescriptor *descriptor = NEW(MPSNNNeuronDescriptor);
    descriptor.neuronType = neuron.type;
    descriptor.a = neuron.a;
    descriptor.b = neuron.b;
    descriptor.c = neuron.c;
    if (neuron.slope_count)
        descriptor.data = [NSData dataWithBytes:neuron.slopes length:neuron.slope_count * sizeof(float)];
    return descriptor;
}

@implementation MPSCNNConvolutionDescriptor

GENERATED_MPSCNNConvolutionDescriptor;

+ (instancetype)cnnConvolutionDescriptorWithKernelWidth:(NSUInteger)width
                                           kernelHeight:(NSUInteger)height
                                   inputFeatureChannels:(NSUInteger)inputs
                                  outputFeatureChannels:(NSUInteger)outputs {
    MPSCNNConvolutionDescriptor *descriptor = [[self new] autorelease];
    descriptor.kernelWidth = width;
    descriptor.kernelHeight = height;
    descriptor.inputFeatureChannels = inputs;
    descriptor.outputFeatureChannels = outputs;
    return descriptor;
}

+ (instancetype)cnnConvolutionDescriptorWithKernelWidth:(NSUInteger)width
                                           kernelHeight:(NSUInteger)height
                                   inputFeatureChannels:(NSUInteger)inputs
                                  outputFeatureChannels:(NSUInteger)outputs
                                           neuronFilter:(const MPSCNNNeuron *)neuron {
    MPSCNNConvolutionDescriptor *descriptor = [self cnnConvolutionDescriptorWithKernelWidth:width
                                                                               kernelHeight:height
                                                                       inputFeatureChannels:inputs
                                                                      outputFeatureChannels:outputs];
    if (neuron)
        descriptor.fusedNeuronDescriptor = standin_neuron_descriptor(neuron->_op.parameters.neuron);
    return descriptor;
}

- (instancetype)init {
    self = [super init];
    _strideInPixelsX = _strideInPixelsY = _dilationRateX = _dilationRateY = _groups = 1;
    _fusedNeuronDescriptor = [ALLOC(MPSNNNeuronDescriptor) init];
    return self;
}

- (void)setGroups:(NSUInteger)groups {
    REQUIRE(groups == 1 || (groups > 1 && _inputFeatureChannels % (4 * groups) == 0 &&
                            _outputFeatureChannels % (4 * groups) == 0),
            "each of %lu groups must have a multiple of 4 input and output channels", groups);
    _groups = groups;
}

- (void)setBatchNormalizationParametersForInferenceWithMean:(const float *)mean
                                                   variance:(const float *)variance
                                                      gamma:(const float *)gamma
                                                       beta:(const float *)beta
                                                    epsilon:(const float)epsilon {
    NSMutableData *scales = [NSMutableData data], *shifts = [NSMutableData data];
    for (NSUInteger i = 0; i < _outputFeatureChannels; i++) {
        float scale = (gamma ? gamma[i] : 1) / sqrtf((variance ? variance[i] : 1) + epsilon);
        float shift = (beta ? beta[i] : 0) - (mean ? mean[i] : 0) * scale;
        [scales appendBytes:&scale length:sizeof scale];
        [shifts appendBytes:&shift length:sizeof shift];
    }
    ASSIGN(_fusedScales, scales);
    ASSIGN(_fusedShifts, shifts);
}

- (id)copyWithZone:(NSZone *)zone {
    return [self newClone];
}

@end

@implementation MPSCNNConvolutionDescriptor (StandIn)

- (NSUInteger)weightCount {
    REQUIRE(_kernelWidth && _kernelHeight && _strideInPixelsX && _strideInPixelsY && _dilationRateX &&
                _dilationRateY && _inputFeatureChannels && _outputFeatureChannels,
            "a convolution has a kernel size, stride, dilation or channel count of 0");
    self.groups = _groups; /* checks again, since the channel counts may have changed */
    NSUInteger taps = _outputFeatureChannels * _kernelHeight * _kernelWidth;
    if (![self isKindOfClass:[MPSCNNDepthWiseConvolutionDescriptor class]])
        return taps * _inputFeatureChannels / _groups;
    REQUIRE(_groups == 1 && _inputFeatureChannels == _outputFeatureChannels,
            "a depthwise convolution needs one group and a channel multiplier of 1");
    return taps;
}

@end

@implementation MPSCNNDepthWiseConvolutionDescriptor

- (NSUInteger)channelMultiplier {
    return _inputFeatureChannels ? _outputFeatureChannels / _inputFeatureChannels : 1;
}

@end

@implementation MPSCNNSubPixelConvolutionDescriptor

GENERATED_MPSCNNSubPixelConvolutionDescriptor;

- (instancetype)init {
    self = [super init];
    _subPixelScaleFactor = 1;
    return self;
}

@end
