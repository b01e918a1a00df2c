/* The softmax, neuron and fully connected kernels on matrices, and their gradients. */
#import "windows.h"

typedef struct {
    const MPSMatrix *matrix; /* nil for a secondary source that the kernel lacks */
    MTLOrigin origin;
    NSUInteger rows, columns;
} Operand;

typedef struct {
    mpsnn_matrix_encoding work; /* its sizes and scalars */
    Operand primary, secondary, result;
    MPSVector *bias, *biasGradient;
    NSUInteger batchStart, batchSize;
} Job;

static mpsnn_matrix_view view_of(Operand operand, NSUInteger index, MPSDataType type,
                                 StandInCommandBuffer *commands) {
    REQUIRE(standin_float_type(operand.matrix) == type, "the matrices of a kernel differ in data type");
    return standin_view(operand.matrix, (StandInWindow){operand.origin, operand.rows, operand.columns, index},
                        commands);
}

static void encode(MPSKernel *kernel, id<MTLCommandBuffer> commandBuffer, Job job) {
    StandInCommandBuffer *commands = [kernel beginEncoding:commandBuffer];
    MPSDataType type = standin_float_type(job.primary.matrix);
    NSUInteger matrices = MIN(job.primary.matrix.matrices, job.result.matrix.matrices);
    if (job.secondary.matrix)
        matrices = MIN(matrices, job.secondary.matrix.matrices);
    REQUIRE(job.batchStart < matrices, "the batch starts outside a matrix");
    NSUInteger count = MIN(job.batchSize, matrices - job.batchStart);
    REQUIRE(count <= 1 || !job.biasGradient, "a bias gradient over several matrices is not modelled");
    mpsnn_matrix_view sources[2], result;
    mpsnn_matrix_encoding work = job.work;
    work.sources = sources;
    work.source_count = job.secondary.matrix ? 2 : 1;
    work.results = &result;
    work.bias = standin_vector_view(job.bias, type, 0, work.columns, commands);
    work.bias_gradient = standin_vector_view(job.biasGradient, type, 0, work.columns, commands);
    for (NSUInteger i = job.batchStart; i < job.batchStart + count; i++) {
        result = view_of(job.result, i, type, commands);
        for (size_t side = 0; side < work.source_count; side++) {
            sources[side] = view_of(side ? job.secondary : job.primary, i, type, commands);
            if (work.depth) /* a product cannot work in place */
                standin_check_apart(sources[side], result);
        }
        [kernel run:work on:commands];
    }
    standin_count_reads((id[]){(id)job.primary.matrix, (id)job.secondary.matrix, job.bias}, 3);
}

static NSUInteger rows_of(const MPSMatrix *matrix, MTLOrigin origin, NSUInteger limit) {
    return standin_extent(limit, matrix.rows, origin.x);
}

static NSUInteger columns_of(const MPSMatrix *matrix, MTLOrigin origin, NSUInteger limit) {
    return standin_extent(limit, matrix.columns, origin.y);
}

@implementation MPSMatrixUnaryKernel

MECHANICAL_MPSMatrixUnaryKernel;

- (instancetype)initWithDevice:(id<MTLDevice>)device kind:(uint32_t)kind {
    self = [self initWithDevice:device fixed:(mpsnn_matrix_kernel){.kind = kind}];
    _batchSize = NSUIntegerMax;
    return self;
}

/* For a result of the source's shape, within the two limits. */
- (Job)jobFrom:(MPSMatrix *)source to:(MPSMatrix *)result rows:(NSUInteger)rows columns:(NSUInteger)columns {
    rows = rows_of(source, _sourceMatrixOrigin, rows);
    columns = columns_of(source, _sourceMatrixOrigin, columns);
    return (Job){{rows, columns, .alpha = 1},
                 .primary = {source, _sourceMatrixOrigin, rows, columns},
                 .result = {result, _resultMatrixOrigin, rows, columns},
                 .batchStart = _batchStart,
                 .batchSize = _batchSize};
}

@end

@implementation MPSMatrixBinaryKernel

MECHANICAL_MPSMatrixBinaryKernel;

- (instancetype)initWithDevice:(id<MTLDevice>)device kind:(uint32_t)kind {
    self = [self initWithDevice:device fixed:(mpsnn_matrix_kernel){.kind = kind}];
    _batchSize = NSUIntegerMax;
    return self;
}

/* For three matrices of one shape, within the two limits. */
- (Job)jobFrom:(MPSMatrix *)primary
           and:(MPSMatrix *)secondary
            to:(MPSMatrix *)result
          rows:(NSUInteger)rows
       columns:(NSUInteger)columns {
    MTLOrigin first = _primarySourceMatrixOrigin, second = _secondarySourceMatrixOrigin;
    rows = rows_of(primary, first, rows_of(secondary, second, rows));
    columns = columns_of(primary, first, columns_of(secondary, second, columns));
    return (Job){{rows, columns, .alpha = 1},        {primary, first, rows, columns},
                 {secondary, second, rows, columns}, {result, _resultMatrixOrigin, rows, columns},
                 .batchStart = _batchStart,          .batchSize = _batchSize};
}

@end

@implementation MPSMatrixSoftMax

MECHANICAL_MPSMatrixSoftMax;

- (instancetype)initWithDevice:(id<MTLDevice>)device {
    BOOL isLog = [self isKindOfClass:[MPSMatrixLogSoftMax class]];
    self = [self initWithDevice:device kind:isLog ? MPSNN_MATRIX_LOG_SOFT_MAX : MPSNN_MATRIX_SOFT_MAX];
    _sourceRows = _sourceColumns = NSUIntegerMax;
    return self;
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                  inputMatrix:(MPSMatrix *)input
                 resultMatrix:(MPSMatrix *)result {
    encode(self, commandBuffer, [self jobFrom:input to:result rows:_sourceRows columns:_sourceColumns]);
}

@end

@implementation MPSMatrixLogSoftMax
@end

@implementation MPSMatrixSoftMaxGradient

MECHANICAL_MPSMatrixSoftMaxGradient;

- (instancetype)initWithDevice:(id<MTLDevice>)device {
    BOOL isLog = [self isKindOfClass:[MPSMatrixLogSoftMaxGradient class]];
    self = [self initWithDevice:device
                           kind:isLog ? MPSNN_MATRIX_LOG_SOFT_MAX_GRADIENT : MPSNN_MATRIX_SOFT_MAX_GRADIENT];
    _sourceRows = _sourceColumns = NSUIntegerMax;
    return self;
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
               gradientMatrix:(MPSMatrix *)gradient
          forwardOutputMatrix:(MPSMatrix *)output
                 resultMatrix:(MPSMatrix *)result {
    encode(self, commandBuffer,
           [self jobFrom:gradient and:output to:result rows:_sourceRows columns:_sourceColumns]);
}

@end

@implementation MPSMatrixLogSoftMaxGradient
@end

static void set_slopes(MPSKernel *kernel, NSData *slopes) {
    REQUIRE(slopes.length > 0, "a PReLU neuron has no slopes");
    ASSIGN(kernel->_neuronSlopes, [NSData dataWithBytes:slopes.bytes length:slopes.length]);
    kernel->_neuron =
        (mpsnn_neuron){MPSCNNNeuronTypePReLU,        0, 0, kernel->_neuron.c, kernel->_neuronSlopes.bytes,
                       slopes.length / sizeof(float)};
}

@implementation MPSMatrixNeuron

MECHANICAL_MPSMatrixNeuron;
NEURON_METHODS;

- (instancetype)initWithDevice:(id<MTLDevice>)device {
    self = [self initWithDevice:device kind:MPSNN_MATRIX_NEURON];
    _sourceNumberOfFeatureVectors = _sourceInputFeatureChannels = NSUIntegerMax;
    _alpha = 1;
    return self;
}

- (void)setNeuronToPReLUWithParametersA:(NSData *)slopes {
    set_slopes(self, slopes);
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                  inputMatrix:(MPSMatrix *)input
                   biasVector:(MPSVector *)bias
                 resultMatrix:(MPSMatrix *)result {
    Job job = [self jobFrom:input to:result rows:_sourceNumberOfFeatureVectors
                    columns:_sourceInputFeatureChannels];
    job.work.alpha = _alpha;
    job.bias = bias;
    encode(self, commandBuffer, job);
}

@end

@implementation MPSMatrixNeuronGradient

MECHANICAL_MPSMatrixNeuronGradient;
NEURON_METHODS;

- (instancetype)initWithDevice:(id<MTLDevice>)device {
    self = [self initWithDevice:device kind:MPSNN_MATRIX_NEURON_GRADIENT];
    _sourceNumberOfFeatureVectors = _sourceInputFeatureChannels = NSUIntegerMax;
    _alpha = 1;
    return self;
}

- (void)setNeuronToPReLUWithParametersA:(NSData *)slopes {
    set_slopes(self, slopes);
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                 gradientMatrix:(MPSMatrix *)gradient
                    inputMatrix:(MPSMatrix *)input
                     biasVector:(MPSVector *)bias
    resultGradientForDataMatrix:(MPSMatrix *)result
    resultGradientForBiasVector:(MPSVector *)biasGradient {
    Job job = [self jobFrom:gradient and:input to:result rows:_sourceNumberOfFeatureVectors
                    columns:_sourceInputFeatureChannels];
    job.work.alpha = _alpha;
    job.bias = bias;
    job.biasGradient = biasGradient;
    encode(self, commandBuffer, job);
}

@end

@implementation MPSMatrixFullyConnected

MECHANICAL_MPSMatrixFullyConnected;
NEURON_METHODS;

- (instancetype)initWithDevice:(id<MTLDevice>)device {
    self = [self initWithDevice:device kind:MPSNN_MATRIX_FULLY_CONNECTED];
    _sourceNumberOfFeatureVectors = _sourceInputFeatureChannels = _sourceOutputFeatureChannels =
        NSUIntegerMax;
    _alpha = 1;
    return self;
}

- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                  inputMatrix:(MPSMatrix *)input
                 weightMatrix:(MPSMatrix *)weights
                   biasVector:(MPSVector *)bias
                 resultMatrix:(MPSMatrix *)result {
    MTLOrigin first = _primarySourceMatrixOrigin, second = _secondarySourceMatrixOrigin;
    NSUInteger rows = rows_of(input, first, _sourceNumberOfFeatureVectors);
    NSUInteger inputs = columns_of(input, first, rows_of(weights, second, _sourceInputFeatureChannels));
    NSUInteger outputs = columns_of(weights, second, _sourceOutputFeatureChannels);
    encode(self, commandBuffer,
           (Job){{rows, outputs, inputs, .alpha = _alpha},
                 {input, first, rows, inputs},
                 {weights, second, inputs, outputs},
                 {result, _resultMatrixOrigin, rows, outputs},
                 bias,
                 nil,
                 _batchStart,
                 _batchSize});
}

@end

@implementation MPSMatrixFullyConnectedGradient

MECHANICAL_MPSMatrixFullyConnectedGradient;

- (instancetype)initWithDevice:(id<MTLDevice>)device {
    self = [self initWithDevice:device kind:MPSNN_MATRIX_FULLY_CONNECTED_GRADIENT];
    _sourceNumberOfFeatureVectors = _sourceInputFeatureChannels = _sourceOutputFeatureChannels =
        NSUIntegerMax;
    _alpha = 1;
    return self;
}

- (void)encodeGradientForDataToCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                              gradientMatrix:(const MPSMatrix *)gradient
                                weightMatrix:(const MPSMatrix *)weights
                 resultGradientForDataMatrix:(MPSMatrix *)result {
    MTLOrigin first = _primarySourceMatrixOrigin, second = _secondarySourceMatrixOrigin;
    NSUInteger rows = rows_of(gradient, first, _sourceNumberOfFeatureVectors);
    NSUInteger inputs = rows_of(weights, second, _sourceInputFeatureChannels);
    NSUInteger outputs =
        columns_of(gradient, first, columns_of(weights, second, _sourceOutputFeatureChannels));
    encode(self, commandBuffer,
           (Job){{rows, outputs, inputs, .alpha = _alpha},
                 {gradient, first, rows, outputs},
                 {weights, second, inputs, outputs},
                 {result, _resultMatrixOrigin, rows, inputs},
                 nil,
                 nil,
                 _batchStart,
                 _batchSize});
}

- (void)encodeGradientForWeightsAndBiasToCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                                        gradientMatrix:(const MPSMatrix *)gradient
                                           inputMatrix:(const MPSMatrix *)input
                         resultGradientForWeightMatrix:(MPSMatrix *)result
                           resultGradientForBiasVector:(MPSVector *)biasGradient {
    MTLOrigin first = _primarySourceMatrixOrigin, second = _secondarySourceMatrixOrigin;
    NSUInteger rows = rows_of(gradient, first, rows_of(input, second, _sourceNumberOfFeatureVectors));
    NSUInteger inputs = columns_of(input, second, _sourceInputFeatureChannels);
    NSUInteger outputs = columns_of(gradient, first, _sourceOutputFeatureChannels);
    encode(self, commandBuffer,
           (Job){{rows, outputs, inputs, .alpha = _alpha, .for_weights = true},
                 {gradient, first, rows, outputs},
                 {input, second, rows, inputs},
                 {result, _resultMatrixOrigin, inputs, outputs},
                 nil,
                 biasGradient,
                 _batchStart,
                 _batchSize});
}

@end
