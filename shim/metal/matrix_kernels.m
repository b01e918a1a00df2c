// The matrix kernels. The core holds their settings, so each encode sets every property that it depends on.
#import "matrix_views.h"
#import "op_parameters.h"

static MPSKernel *makeMatrixKernel(id<MTLDevice> device, const mpsnn_matrix_kernel *p) {
    const bool first = p->transposes[0] != 0, second = p->transposes[1] != 0;
    const MPSDataLayout layout = (MPSDataLayout)p->data_layout;
    switch (p->kind) {
    case MPSNN_MATRIX_MULTIPLICATION:
        return PMNAutorelease([[MPSMatrixMultiplication alloc] initWithDevice:device transposeLeft:first
                                                               transposeRight:second
                                                                   resultRows:p->rows
                                                                resultColumns:p->columns
                                                              interiorColumns:p->interior_columns
                                                                        alpha:p->alpha
                                                                         beta:p->beta]);
    case MPSNN_MATRIX_SOFT_MAX: return PMNAutorelease([[MPSMatrixSoftMax alloc] initWithDevice:device]);
    case MPSNN_MATRIX_LOG_SOFT_MAX:
        return PMNAutorelease([[MPSMatrixLogSoftMax alloc] initWithDevice:device]);
    case MPSNN_MATRIX_SOFT_MAX_GRADIENT:
        return PMNAutorelease([[MPSMatrixSoftMaxGradient alloc] initWithDevice:device]);
    case MPSNN_MATRIX_LOG_SOFT_MAX_GRADIENT:
        return PMNAutorelease([[MPSMatrixLogSoftMaxGradient alloc] initWithDevice:device]);
    case MPSNN_MATRIX_NEURON: return PMNAutorelease([[MPSMatrixNeuron alloc] initWithDevice:device]);
    case MPSNN_MATRIX_NEURON_GRADIENT:
        return PMNAutorelease([[MPSMatrixNeuronGradient alloc] initWithDevice:device]);
    case MPSNN_MATRIX_FULLY_CONNECTED:
        return PMNAutorelease([[MPSMatrixFullyConnected alloc] initWithDevice:device]);
    case MPSNN_MATRIX_FULLY_CONNECTED_GRADIENT:
        return PMNAutorelease([[MPSMatrixFullyConnectedGradient alloc] initWithDevice:device]);
    case MPSNN_MATRIX_SUM:
        return PMNAutorelease([[MPSMatrixSum alloc] initWithDevice:device count:p->count rows:p->rows
                                                           columns:p->columns
                                                         transpose:first]);
    case MPSNN_MATRIX_COPY:
        return PMNAutorelease([[MPSMatrixCopy alloc] initWithDevice:device copyRows:p->rows
                                                        copyColumns:p->columns
                                               sourcesAreTransposed:first
                                          destinationsAreTransposed:second]);
    case MPSNN_MATRIX_FROM_IMAGE:
        return PMNAutorelease([[MPSImageCopyToMatrix alloc] initWithDevice:device dataLayout:layout]);
    default: return PMNAutorelease([[MPSMatrixCopyToImage alloc] initWithDevice:device dataLayout:layout]);
    }
}

static mpsnn_status kernelCreate(void *device, const mpsnn_matrix_kernel *parameters, void **out) {
    return PMNGuard(^{
        *out = PMNRetainForCore(
            PMNRequire(makeMatrixKernel(device, parameters), "MPSKernel for matrices", device));
    });
}

typedef id<MTLCommandBuffer> PMNCommands;
typedef const mpsnn_matrix_encoding *PMNEncoding;

// Four classes have these methods, but no common superclass declares them.
static void setNeuron(id kernel, const mpsnn_neuron *neuron) {
    MPSMatrixNeuron *any = kernel;
    if (neuron->type == MPSNN_NEURON_PRELU)
        [any setNeuronToPReLUWithParametersA:PMNPReLUSlopes(neuron)];
    else
        [any setNeuronType:(MPSCNNNeuronType)neuron->type parameterA:neuron->a parameterB:neuron->b
                parameterC:neuron->c];
}

static void setUnaryOrigins(MPSMatrixUnaryKernel *kernel, PMNEncoding e) {
    kernel.sourceMatrixOrigin = PMNOrigin(e->sources[0]);
    kernel.resultMatrixOrigin = PMNOrigin(e->results[0]);
    kernel.batchSize = 1;
}

static void setBinaryOrigins(MPSMatrixBinaryKernel *kernel, PMNEncoding e) {
    kernel.primarySourceMatrixOrigin = PMNOrigin(e->sources[0]);
    kernel.secondarySourceMatrixOrigin = PMNOrigin(e->sources[1]);
    kernel.resultMatrixOrigin = PMNOrigin(e->results[0]);
    kernel.batchSize = 1;
}

static void multiply(MPSMatrixMultiplication *kernel, PMNCommands commands, PMNEncoding e) {
    kernel.leftMatrixOrigin = PMNOrigin(e->sources[0]);
    kernel.rightMatrixOrigin = PMNOrigin(e->sources[1]);
    kernel.resultMatrixOrigin = PMNOrigin(e->results[0]);
    kernel.batchSize = e->results[0].shape.matrices;
    [kernel encodeToCommandBuffer:commands leftMatrix:PMNMatrix(e->sources[0])
                      rightMatrix:PMNMatrix(e->sources[1])
                     resultMatrix:PMNMatrix(e->results[0])];
}

static void softMax(MPSMatrixSoftMax *kernel, PMNCommands commands, PMNEncoding e) {
    setUnaryOrigins(kernel, e);
    kernel.sourceRows = e->rows;
    kernel.sourceColumns = e->columns;
    [kernel encodeToCommandBuffer:commands inputMatrix:PMNMatrix(e->sources[0])
                     resultMatrix:PMNMatrix(e->results[0])];
}

static void softMaxGradient(MPSMatrixSoftMaxGradient *kernel, PMNCommands commands, PMNEncoding e) {
    setBinaryOrigins(kernel, e);
    kernel.sourceRows = e->rows;
    kernel.sourceColumns = e->columns;
    [kernel encodeToCommandBuffer:commands gradientMatrix:PMNMatrix(e->sources[0])
              forwardOutputMatrix:PMNMatrix(e->sources[1])
                     resultMatrix:PMNMatrix(e->results[0])];
}

static void neuron(MPSMatrixNeuron *kernel, PMNCommands commands, PMNEncoding e) {
    setUnaryOrigins(kernel, e);
    setNeuron(kernel, &e->neuron);
    kernel.sourceNumberOfFeatureVectors = e->rows;
    kernel.sourceInputFeatureChannels = e->columns;
    kernel.alpha = e->alpha;
    [kernel encodeToCommandBuffer:commands inputMatrix:PMNMatrix(e->sources[0]) biasVector:PMNVector(e->bias)
                     resultMatrix:PMNMatrix(e->results[0])];
}

static void neuronGradient(MPSMatrixNeuronGradient *kernel, PMNCommands commands, PMNEncoding e) {
    setBinaryOrigins(kernel, e);
    setNeuron(kernel, &e->neuron);
    kernel.sourceNumberOfFeatureVectors = e->rows;
    kernel.sourceInputFeatureChannels = e->columns;
    kernel.alpha = e->alpha;
    [kernel encodeToCommandBuffer:commands gradientMatrix:PMNMatrix(e->sources[0])
                        inputMatrix:PMNMatrix(e->sources[1])
                         biasVector:PMNVector(e->bias)
        resultGradientForDataMatrix:PMNMatrix(e->results[0])
        resultGradientForBiasVector:PMNVector(e->bias_gradient)];
}

static void fullyConnected(MPSMatrixFullyConnected *kernel, PMNCommands commands, PMNEncoding e) {
    setBinaryOrigins(kernel, e);
    setNeuron(kernel, &e->neuron);
    kernel.sourceNumberOfFeatureVectors = e->rows;
    kernel.sourceInputFeatureChannels = e->depth;
    kernel.sourceOutputFeatureChannels = e->columns;
    kernel.alpha = e->alpha;
    [kernel encodeToCommandBuffer:commands inputMatrix:PMNMatrix(e->sources[0])
                     weightMatrix:PMNMatrix(e->sources[1])
                       biasVector:PMNVector(e->bias)
                     resultMatrix:PMNMatrix(e->results[0])];
}

static void fullyConnectedGradient(MPSMatrixFullyConnectedGradient *kernel, PMNCommands commands,
                                   PMNEncoding e) {
    setBinaryOrigins(kernel, e);
    kernel.sourceNumberOfFeatureVectors = e->rows;
    kernel.sourceInputFeatureChannels = e->depth;
    kernel.sourceOutputFeatureChannels = e->columns;
    kernel.alpha = e->alpha;
    MPSMatrix *gradient = PMNMatrix(e->sources[0]), *other = PMNMatrix(e->sources[1]),
              *result = PMNMatrix(e->results[0]);
    if (e->for_weights)
        [kernel encodeGradientForWeightsAndBiasToCommandBuffer:commands gradientMatrix:gradient
                                                   inputMatrix:other
                                 resultGradientForWeightMatrix:result
                                   resultGradientForBiasVector:PMNVector(e->bias_gradient)];
    else
        [kernel encodeGradientForDataToCommandBuffer:commands gradientMatrix:gradient weightMatrix:other
                         resultGradientForDataMatrix:result];
}

static void sum(MPSMatrixSum *kernel, PMNCommands commands, PMNEncoding e) {
    setNeuron(kernel, &e->neuron);
    kernel.resultMatrixOrigin = PMNOrigin(e->results[0]);
    [kernel encodeToCommandBuffer:commands sourceMatrices:PMNMatrices(e->sources, e->source_count)
                     resultMatrix:PMNMatrix(e->results[0])
                      scaleVector:PMNVector(e->scales)
                     offsetVector:PMNVector(e->offsets)
                       biasVector:PMNVector(e->bias)
                       startIndex:e->scales.buffer ? e->scales.column : e->offsets.column / 2];
}

static MPSMatrixCopyDescriptor *copiesOf(PMNEncoding e, id<MTLDevice> device) {
    if (e->offsets.buffer)
        return PMNAutorelease([[MPSMatrixCopyDescriptor alloc]
            initWithSourceMatrices:PMNMatrices(e->sources, e->source_count)
               destinationMatrices:PMNMatrices(e->results, e->source_count)
                      offsetVector:PMNVector(e->offsets)
                            offset:e->offsets.column * sizeof(uint32_t)]);
    MPSMatrixCopyDescriptor *copies =
        PMNAutorelease([[MPSMatrixCopyDescriptor alloc] initWithDevice:device count:e->source_count]);
    for (size_t i = 0; i < e->source_count; i++) {
        const mpsnn_matrix_view from = e->sources[i], to = e->results[i];
        const MPSMatrixCopyOffsets offsets = {(uint32_t)from.row, (uint32_t)from.column, (uint32_t)to.row,
                                              (uint32_t)to.column};
        [copies setCopyOperationAtIndex:i sourceMatrix:PMNMatrix(from) destinationMatrix:PMNMatrix(to)
                                offsets:offsets];
    }
    return copies;
}

static void copy(MPSMatrixCopy *kernel, PMNCommands commands, PMNEncoding e) {
    MPSMatrixCopyDescriptor *copies =
        PMNRequire(copiesOf(e, kernel.device), "MPSMatrixCopyDescriptor", kernel.device);
    if (e->row_order.buffer || e->column_order.buffer)
        [kernel encodeToCommandBuffer:commands copyDescriptor:copies rowPermuteIndices:PMNVector(e->row_order)
                     rowPermuteOffset:e->row_order.column
                 columnPermuteIndices:PMNVector(e->column_order)
                  columnPermuteOffset:e->column_order.column];
    else
        [kernel encodeToCommandBuffer:commands copyDescriptor:copies];
}

static void fromImages(MPSImageCopyToMatrix *kernel, PMNCommands commands, PMNEncoding e) {
    kernel.destinationMatrixOrigin = PMNOrigin(e->results[0]);
    if (e->image_count == 1)
        [kernel encodeToCommandBuffer:commands sourceImage:e->images[0]
                    destinationMatrix:PMNMatrix(e->results[0])];
    else
        [kernel encodeBatchToCommandBuffer:commands sourceImages:PMNArray(e->images, e->image_count)
                         destinationMatrix:PMNMatrix(e->results[0])];
}

static void toImages(MPSMatrixCopyToImage *kernel, PMNCommands commands, PMNEncoding e) {
    kernel.sourceMatrixOrigin = PMNOrigin(e->sources[0]);
    if (e->image_count == 1)
        [kernel encodeToCommandBuffer:commands sourceMatrix:PMNMatrix(e->sources[0])
                     destinationImage:e->images[0]];
    else
        [kernel encodeBatchToCommandBuffer:commands sourceMatrix:PMNMatrix(e->sources[0])
                         destinationImages:PMNArray(e->images, e->image_count)];
}

static mpsnn_status kernelEncode(void *kernel, void *commands, const mpsnn_matrix_kernel *p, PMNEncoding e) {
    return PMNGuard(^{
        switch (p->kind) {
        case MPSNN_MATRIX_MULTIPLICATION: multiply(kernel, commands, e); break;
        case MPSNN_MATRIX_SOFT_MAX:
        case MPSNN_MATRIX_LOG_SOFT_MAX: softMax(kernel, commands, e); break;
        case MPSNN_MATRIX_SOFT_MAX_GRADIENT:
        case MPSNN_MATRIX_LOG_SOFT_MAX_GRADIENT: softMaxGradient(kernel, commands, e); break;
        case MPSNN_MATRIX_NEURON: neuron(kernel, commands, e); break;
        case MPSNN_MATRIX_NEURON_GRADIENT: neuronGradient(kernel, commands, e); break;
        case MPSNN_MATRIX_FULLY_CONNECTED: fullyConnected(kernel, commands, e); break;
        case MPSNN_MATRIX_FULLY_CONNECTED_GRADIENT: fullyConnectedGradient(kernel, commands, e); break;
        case MPSNN_MATRIX_SUM: sum(kernel, commands, e); break;
        case MPSNN_MATRIX_COPY: copy(kernel, commands, e); break;
        case MPSNN_MATRIX_FROM_IMAGE: fromImages(kernel, commands, e); break;
        default: toImages(kernel, commands, e);
        }
    });
}

void PMNRegisterMatrixKernels(mpsnn_backend_table *table) {
    table->matrix_kernel_create = kernelCreate;
    table->matrix_kernel_encode = kernelEncode;
}
