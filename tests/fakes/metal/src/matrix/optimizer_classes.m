/* The three optimizer classes: stochastic gradient descent, RMSProp and Adam. */
#import "matrix/optimizers.h"

static MPSNNOptimizerDescriptor *plain_descriptor(float rate) {
    return [[ALLOC(MPSNNOptimizerDescriptor) initWithLearningRate:rate gradientRescale:1
                                               regularizationType:MPSNNRegularizationTypeNone
                                              regularizationScale:0] autorelease];
}

@implementation MPSNNOptimizerStochasticGradientDescent

GENERATED_MPSNNOptimizerStochasticGradientDescent;

- (instancetype)initWithDevice:(id<MTLDevice>)device learningRate:(float)rate {
    return [self initWithDevice:device momentumScale:0 useNesterovMomentum:NO
            optimizerDescriptor:plain_descriptor(rate)];
}

- (instancetype)initWithDevice:(id<MTLDevice>)device
                 momentumScale:(float)scale
            useNestrovMomentum:(BOOL)isNesterov
           optimizerDescriptor:(MPSNNOptimizerDescriptor *)descriptor {
    return [self initWithDevice:device momentumScale:scale useNesterovMomentum:isNesterov
            optimizerDescriptor:descriptor];
}

- (instancetype)initWithDevice:(id<MTLDevice>)device
                 momentumScale:(float)scale
           useNesterovMomentum:(BOOL)isNesterov
           optimizerDescriptor:(MPSNNOptimizerDescriptor *)descriptor {
    _momentumScale = scale;
    _useNesterovMomentum = _useNestrovMomentum = isNesterov;
    return [self initWithDevice:device descriptor:descriptor];
}

- (mpsnn_optimizer)parameters {
    mpsnn_optimizer parameters = [super parameters];
    parameters.kind = MPSNN_OPTIMIZER_GRADIENT_DESCENT;
    parameters.momentum_scale = _momentumScale;
    parameters.use_nesterov_momentum = _useNesterovMomentum;
    return parameters;
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
          inputGradientVector:(MPSVector *)gradient
            inputValuesVector:(MPSVector *)values
          inputMomentumVector:(MPSVector *)momentum
           resultValuesVector:(MPSVector *)result {
    [self encodeVectors:(Operands) {
        { gradient, values, momentum, nil, nil, result }
    } on:commands];
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
          inputGradientMatrix:(MPSMatrix *)gradient
            inputValuesMatrix:(MPSMatrix *)values
          inputMomentumMatrix:(MPSMatrix *)momentum
           resultValuesMatrix:(MPSMatrix *)result {
    [self encodeMatrices:(Operands) {
        { gradient, values, momentum, nil, nil, result }
    } on:commands];
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
     convolutionGradientState:(MPSCNNConvolutionGradientState *)gradient
       convolutionSourceState:(MPSCNNConvolutionWeightsAndBiasesState *)values
         inputMomentumVectors:(NSArray<MPSVector *> *)momentum
                  resultState:(MPSCNNConvolutionWeightsAndBiasesState *)result {
    BOOL withBiases = momentum ? momentum.count > 1 : !standin_switch("recurrent-15");
    [self encodeStates:(Operands) {
        { gradient, values, momentum, nil, nil, result }
    } withBiases:withBiases on:commands];
}

// clang-format off
NORMALIZATION_FORMS(inputMomentumVectors:(id)momentum, , momentum, nil, nil)
// clang-format on

@end

@implementation MPSNNOptimizerRMSProp

GENERATED_MPSNNOptimizerRMSProp;

- (instancetype)initWithDevice:(id<MTLDevice>)device learningRate:(float)rate {
    return [self initWithDevice:device decay:0.9 epsilon:1e-8f optimizerDescriptor:plain_descriptor(rate)];
}

- (instancetype)initWithDevice:(id<MTLDevice>)device
                         decay:(double)decay
                       epsilon:(float)epsilon
           optimizerDescriptor:(MPSNNOptimizerDescriptor *)descriptor {
    _decay = decay;
    _epsilon = epsilon;
    return [self initWithDevice:device descriptor:descriptor];
}

- (mpsnn_optimizer)parameters {
    mpsnn_optimizer parameters = [super parameters];
    parameters.kind = MPSNN_OPTIMIZER_RMS_PROP;
    parameters.decay = _decay;
    parameters.epsilon = _epsilon;
    return parameters;
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
          inputGradientVector:(MPSVector *)gradient
            inputValuesVector:(MPSVector *)values
      inputSumOfSquaresVector:(MPSVector *)squares
           resultValuesVector:(MPSVector *)result {
    [self encodeVectors:(Operands) {
        { gradient, values, nil, squares, nil, result }
    } on:commands];
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
          inputGradientMatrix:(MPSMatrix *)gradient
            inputValuesMatrix:(MPSMatrix *)values
      inputSumOfSquaresMatrix:(MPSMatrix *)squares
           resultValuesMatrix:(MPSMatrix *)result {
    [self encodeMatrices:(Operands) {
        { gradient, values, nil, squares, nil, result }
    } on:commands];
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
     convolutionGradientState:(MPSCNNConvolutionGradientState *)gradient
       convolutionSourceState:(MPSCNNConvolutionWeightsAndBiasesState *)values
     inputSumOfSquaresVectors:(NSArray<MPSVector *> *)squares
                  resultState:(MPSCNNConvolutionWeightsAndBiasesState *)result {
    [self encodeStates:(Operands) {
        { gradient, values, nil, squares, nil, result }
    } withBiases:squares.count > 1 on:commands];
}

// clang-format off
NORMALIZATION_FORMS(inputSumOfSquaresVectors:(id)squares, , nil, squares, nil)
// clang-format on

@end

@implementation MPSNNOptimizerAdam

GENERATED_MPSNNOptimizerAdam;

- (instancetype)initWithDevice:(id<MTLDevice>)device learningRate:(float)rate {
    return [self initWithDevice:device beta1:0.9 beta2:0.999 epsilon:1e-8f timeStep:0
            optimizerDescriptor:plain_descriptor(rate)];
}

- (instancetype)initWithDevice:(id<MTLDevice>)device
                         beta1:(double)beta1
                         beta2:(double)beta2
                       epsilon:(float)epsilon
                      timeStep:(NSUInteger)timeStep
           optimizerDescriptor:(MPSNNOptimizerDescriptor *)descriptor {
    _beta1 = beta1;
    _beta2 = beta2;
    _epsilon = epsilon;
    _timeStep = timeStep;
    return [self initWithDevice:device descriptor:descriptor];
}

- (mpsnn_optimizer)parameters {
    mpsnn_optimizer parameters = [super parameters];
    parameters.kind = MPSNN_OPTIMIZER_ADAM;
    parameters.beta1 = _beta1;
    parameters.beta2 = _beta2;
    parameters.epsilon = _epsilon;
    parameters.time_step = _timeStep;
    return parameters;
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
          inputGradientVector:(MPSVector *)gradient
            inputValuesVector:(MPSVector *)values
          inputMomentumVector:(MPSVector *)momentum
          inputVelocityVector:(MPSVector *)velocity
           resultValuesVector:(MPSVector *)result {
    [self encodeToCommandBuffer:commands inputGradientVector:gradient inputValuesVector:values
            inputMomentumVector:momentum
            inputVelocityVector:velocity
          maximumVelocityVector:nil
             resultValuesVector:result];
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
          inputGradientVector:(MPSVector *)gradient
            inputValuesVector:(MPSVector *)values
          inputMomentumVector:(MPSVector *)momentum
          inputVelocityVector:(MPSVector *)velocity
        maximumVelocityVector:(MPSVector *)maximum
           resultValuesVector:(MPSVector *)result {
    [self encodeVectors:(Operands) {
        { gradient, values, momentum, velocity, maximum, result }
    } on:commands];
    _timeStep++;
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
          inputGradientMatrix:(MPSMatrix *)gradient
            inputValuesMatrix:(MPSMatrix *)values
          inputMomentumMatrix:(MPSMatrix *)momentum
          inputVelocityMatrix:(MPSMatrix *)velocity
           resultValuesMatrix:(MPSMatrix *)result {
    [self encodeToCommandBuffer:commands inputGradientMatrix:gradient inputValuesMatrix:values
            inputMomentumMatrix:momentum
            inputVelocityMatrix:velocity
          maximumVelocityMatrix:nil
             resultValuesMatrix:result];
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
          inputGradientMatrix:(MPSMatrix *)gradient
            inputValuesMatrix:(MPSMatrix *)values
          inputMomentumMatrix:(MPSMatrix *)momentum
          inputVelocityMatrix:(MPSMatrix *)velocity
        maximumVelocityMatrix:(MPSMatrix *)maximum
           resultValuesMatrix:(MPSMatrix *)result {
    [self encodeMatrices:(Operands) {
        { gradient, values, momentum, velocity, maximum, result }
    } on:commands];
    _timeStep++;
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
     convolutionGradientState:(MPSCNNConvolutionGradientState *)gradient
       convolutionSourceState:(MPSCNNConvolutionWeightsAndBiasesState *)values
         inputMomentumVectors:(NSArray<MPSVector *> *)momentum
         inputVelocityVectors:(NSArray<MPSVector *> *)velocity
                  resultState:(MPSCNNConvolutionWeightsAndBiasesState *)result {
    [self encodeToCommandBuffer:commands convolutionGradientState:gradient convolutionSourceState:values
            inputMomentumVectors:momentum
            inputVelocityVectors:velocity
          maximumVelocityVectors:nil
                     resultState:result];
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
     convolutionGradientState:(MPSCNNConvolutionGradientState *)gradient
       convolutionSourceState:(MPSCNNConvolutionWeightsAndBiasesState *)values
         inputMomentumVectors:(NSArray<MPSVector *> *)momentum
         inputVelocityVectors:(NSArray<MPSVector *> *)velocity
       maximumVelocityVectors:(NSArray<MPSVector *> *)maximum
                  resultState:(MPSCNNConvolutionWeightsAndBiasesState *)result {
    REQUIRE(!maximum || maximum.count == velocity.count, "Adam's two arrays of velocities differ in length");
    [self encodeStates:(Operands) {
        { gradient, values, momentum, velocity, maximum, result }
    } withBiases:momentum.count == 2 && velocity.count == 2 on:commands];
    [self countStepOnStates];
}

- (void)countStepOnStates {
    REQUIRE(!_isCopy, "a copy of an Adam optimizer crashes in the forms that take states");
    _timeStep++;
}

// clang-format off
NORMALIZATION_FORMS(inputMomentumVectors:(id)momentum inputVelocityVectors:(id)velocity,
                    [self countStepOnStates], momentum, velocity, nil)
NORMALIZATION_FORMS(inputMomentumVectors:(id)momentum inputVelocityVectors:(id)velocity
                    maximumVelocityVectors:(id)maximum, [self countStepOnStates], momentum, velocity, maximum)
// clang-format on

@end
