/* Neurons, softmax, dropout and arithmetic, and their gradients. */
#import "kernels/kernels.h"

// clang-format off
#define NEURON_METHODS \
    - (instancetype)initWithDevice:(id<MTLDevice>)device neuronDescriptor:(MPSNNNeuronDescriptor *)descriptor { \
        return [self initWithDevice:device preparing:^(mpsnn_op *op) { \
            op->parameters.neuron = [self keepNeuron:descriptor]; \
            op->kind = descriptor.neuronType; \
        }]; \
    } \
    LINKS(if (toProperties) _data = [standin_neuron_descriptor(op->parameters.neuron).data retain]; \
          LINK(_neuronType, parameters.neuron.type), LINK(_a, parameters.neuron.a), LINK(_b, parameters.neuron.b), \
          LINK(_c, parameters.neuron.c))

/* Defines one of the deprecated neuron classes. PARAMETERS follow the device in its initializer, and the
 * remaining arguments fill in its mpsnn_neuron. */
#define NEURON(Name, PARAMETERS, ...) \
    KERNEL_CLASS(MPSCNNNeuron##Name, - (instancetype)initWithDevice:(id<MTLDevice>)device PARAMETERS { \
        mpsnn_neuron neuron = {.type = MPSCNNNeuronType##Name, __VA_ARGS__}; \
        return [self initWithDevice:device neuronDescriptor:standin_neuron_descriptor(neuron)]; \
    })
#define NEURON_A(Name) NEURON(Name, a:(float)a, .a = a)
#define NEURON_AB(Name) NEURON(Name, a:(float)a b:(float)b, .a = a, .b = b)
#define NEURON_ABC(Name) NEURON(Name, a:(float)a b:(float)b c:(float)c, .a = a, .b = b, .c = c)

KERNEL_CLASS(MPSCNNNeuron, NEURON_METHODS)
KERNEL_CLASS(MPSCNNNeuronGradient, NEURON_METHODS)
NEURON(Sigmoid, , )
NEURON(Absolute, , )
NEURON(SoftSign, , )
NEURON(PReLU, a:(const float *)slopes count:(NSUInteger)count, .slopes = slopes, .slope_count = count)
NEURON_A(ReLU)
NEURON_A(ELU)
NEURON_AB(Linear)
NEURON_AB(HardSigmoid)
NEURON_AB(TanH)
NEURON_AB(SoftPlus)
NEURON_AB(ReLUN)
NEURON_ABC(Power)
NEURON_ABC(Exponential)
NEURON_ABC(Logarithm)

#define DROPOUT_METHODS \
    - (instancetype)initWithDevice:(id<MTLDevice>)device keepProbability:(float)keep seed:(NSUInteger)seed \
                maskStrideInPixels:(MTLSize)stride { \
        return [self initWithDevice:device preparing:^(mpsnn_op *op) { \
            op->parameters.dropout = standin_dropout(keep, seed, stride); \
        }]; \
    } \
    LINKS(LINK(_keepProbability, parameters.dropout.keep_probability), LINK(_seed, parameters.dropout.seed), \
          LINK(_maskStrideInPixels.width, parameters.dropout.mask_stride.width), \
          LINK(_maskStrideInPixels.height, parameters.dropout.mask_stride.height), \
          LINK(_maskStrideInPixels.depth, parameters.dropout.mask_stride.channels))

#define LINK_STRIDES(which) \
    LINK(_##which##StrideInPixelsX, parameters.arithmetic.which##_stride.width), \
    LINK(_##which##StrideInPixelsY, parameters.arithmetic.which##_stride.height), \
    LINK(_##which##StrideInFeatureChannels, parameters.arithmetic.which##_stride.channels); \
    REQUIRE((_##which##StrideInPixelsX | _##which##StrideInPixelsY | _##which##StrideInFeatureChannels) <= 1, \
            "an arithmetic stride is above 1")
#define LINK_COEFFICIENTS \
    LINK(_primaryScale, parameters.arithmetic.primary_scale), LINK(_secondaryScale, parameters.arithmetic.secondary_scale), \
    LINK(_bias, parameters.arithmetic.bias), LINK(_minimumValue, parameters.arithmetic.minimum_value), \
    LINK(_maximumValue, parameters.arithmetic.maximum_value), LINK_STRIDES(secondary)

#define ARITHMETIC_FORMS(Batch, s) \
    - (void)encode##Batch##ToCommandBuffer:(id)commands primaryImage##s:(id)first secondaryImage##s:(id)second \
        destinationState##s:(id)states destinationImage##s:(id)destination { \
        REQUIRE(states, "the destination state of a %s is nil", _op.class_name); \
        ENCODE(.sources = {first, second}, .destinationStates = states, .destinations = destination); \
    }
// clang-format on

KERNEL_CLASS(MPSCNNSoftMax, );
KERNEL_CLASS(MPSCNNSoftMaxGradient, );
KERNEL_CLASS(MPSCNNLogSoftMax, );
KERNEL_CLASS(MPSCNNLogSoftMaxGradient, );

KERNEL_CLASS(MPSCNNDropout, DROPOUT_METHODS);
KERNEL_CLASS(MPSCNNDropoutGradient, DROPOUT_METHODS);

KERNEL_CLASS(MPSCNNArithmetic,
             LINKS(LINK_COEFFICIENTS; LINK_STRIDES(primary)) SINGLE_AND_BATCH(ARITHMETIC_FORMS));
KERNEL_CLASS(MPSCNNAdd, );
KERNEL_CLASS(MPSCNNSubtract, );
KERNEL_CLASS(MPSCNNMultiply, );
KERNEL_CLASS(MPSCNNDivide, );

@implementation MPSNNCompare

GENERATED_MPSNNCompare;

- (void)link:(mpsnn_op *)op toProperties:(BOOL)toProperties {
    [super link:op toProperties:toProperties];
    LINK(_comparisonType, parameters.arithmetic.comparison_type);
    LINK(_threshold, attributes.threshold);
    REQUIRE(_comparisonType <= MPSNNComparisonTypeGreaterOrEqual, "there is no comparison type %lu",
            _comparisonType);
}

@end

@implementation MPSCNNArithmeticGradient

GENERATED_MPSCNNArithmeticGradient;
LINKS(LINK_COEFFICIENTS; LINK(_isSecondarySourceFilter, operand));

- (instancetype)initWithDevice:(id<MTLDevice>)device isSecondarySourceFilter:(BOOL)isSecondary {
    return [self initWithDevice:device preparing:^(mpsnn_op *op) {
        op->operand = isSecondary != NO;
        if (isSecondary && op->kind == MPSNN_ARITHMETIC_SUBTRACT)
            op->parameters.arithmetic.primary_scale = -1;
    }];
}

@end

KERNEL_CLASS(MPSCNNAddGradient, );
KERNEL_CLASS(MPSCNNSubtractGradient, );
KERNEL_CLASS(MPSCNNMultiplyGradient, );
