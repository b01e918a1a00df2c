// The matrix kernels. The core holds their settings, so each encode sets all that it uses.
#import "views.h"
#import "weights.h"

static MPSKernel *kernelOf(id<MTLDevice> device, const mpsnn_matrix_kernel *p) {
    const bool first = p->transposes[0] != 0, second = p->transposes[1] != 0;
    const MPSDataLayout layout = (MPSDataLayout)p->data_layout;
    switch (p->kind) {
    case MPSNN_MATRIX_MULTIPLICATION:
        return PMNPooled([[MPSMatrixMultiplication alloc] initWithDevice:device transposeLeft:first
                                                          transposeRight:second
                                                              resultRows:p->rows
                                                           resultColumns:p->columns
                                                         interiorColumns:p->interior_columns
                                                                   alpha:p->alpha
                                                                    beta:p->beta]);
    case MPSNN_MATRIX_SOFT_MAX: return PMNPooled([[MPSMatrixSoftMax alloc] initWithDevice:device]);
    case MPSNN_MATRIX_LOG_SOFT_MAX: return PMNPooled([[MPSMatrixLogSoftMax alloc] initWithDevice:device]);
    case MPSNN_MATRIX_SOFT_MAX_GRADIENT:
        return PMNPooled([[MPSMatrixSoftMaxGradient alloc] initWithDevice:device]);
    case MPSNN_MATRIX_LOG_SOFT_MAX_GRADIENT:
        return PMNPooled([[MPSMatrixLogSoftMaxGradient alloc] initWithDevice:device]);
    case MPSNN_MATRIX_NEURON: return PMNPooled([[MPSMatrixNeuron alloc] initWithDevice:device]);
    case MPSNN_MATRIX_NEURON_GRADIENT:
        return PMNPooled([[MPSMatrixNeuronGradient alloc] initWithDevice:device]);
    case MPSNN_MATRIX_FULLY_CONNECTED:
        return PMNPooled([[MPSMatrixFullyConnected alloc] initWithDevice:device]);
    case MPSNN_MATRIX_FULLY_CONNECTED_GRADIENT:
        return PMNPooled([[MPSMatrixFullyConnectedGradient alloc] initWithDevice:device]);
    case MPSNN_MATRIX_SUM:
        return PMNPooled([[MPSMatrixSum alloc] initWithDevice:device count:p->count rows:p->rows
                                                      columns:p->columns
                                                    transpose:first]);
    case MPSNN_MATRIX_COPY:
        return PMNPooled([[MPSMatrixCopy alloc] initWithDevice:device copyRows:p->rows copyColumns:p->columns
                                          sourcesAreTransposed:first
                                     destinationsAreTransposed:second]);
    case MPSNN_MATRIX_FROM_IMAGE:
        return PMNPooled([[MPSImageCopyToMatrix alloc] initWithDevice:device dataLayout:layout]);
    default: return PMNPooled([[MPSMatrixCopyToImage alloc] initWithDevice:device dataLayout:layout]);
    }
}

static mpsnn_status kernelCreate(void *device, const mpsnn_matrix_kernel *parameters, void **out) {
    return PMNGuard(^{
        *out = PMNHandOver(PMNMade(kernelOf(device, parameters), "MPSKernel for matrices", device));
    });
}

typedef id<MTLCommandBuffer> PMNCommands;
typedef const mpsnn_matrix_encoding *PMNWork;

// Four classes have these methods, and no parent in common that declares them.
static void setNeuron(id kernel, const mpsnn_neuron *neuron) {
    MPSMatrixNeuron *any = kernel;
    if (neuron->type == MPSNN_NEURON_PRELU)
        [any setNeuronToPReLUWithParametersA:PMNSlopes(neuron)];
    else
        [any setNeuronType:(MPSCNNNeuronType)neuron->type parameterA:neuron->a parameterB:neuron->b
                parameterC:neuron->c];
}

static void aimUnary(MPSMatrixUnaryKernel *kernel, PMNWork w) {
    kernel.sourceMatrixOrigin = PMNOrigin(w->sources[0]);
    kernel.resultMatrixOrigin = PMNOrigin(w->results[0]);
    kernel.batchSize = 1;
}

static void aimBinary(MPSMatrixBinaryKernel *kernel, PMNWork w) {
    kernel.primarySourceMatrixOrigin = PMNOrigin(w->sources[0]);
    kernel.secondarySourceMatrixOrigin = PMNOrigin(w->sources[1]);
    kernel.resultMatrixOrigin = PMNOrigin(w->results[0]);
    kernel.batchSize = 1;
}

static void multiply(MPSMatrixMultiplication *kernel, PMNCommands commands, PMNWork w) {
    kernel.leftMatrixOrigin = PMNOrigin(w->sources[0]);
    kernel.rightMatrixOrigin = PMNOrigin(w->sources[1]);
    kernel.resultMatrixOrigin = PMNOrigin(w->results[0]);
    kernel.batchSize = w->results[0].shape.matrices;
    [kernel encodeToCommandBuffer:commands leftMatrix:PMNMatrix(w->sources[0])
                      rightMatrix:PMNMatrix(w->sources[1])
                     resultMatrix:PMNMatrix(w->results[0])];
}

static void softMax(MPSMatrixSoftMax *kernel, PMNCommands commands, PMNWork w) {
    aimUnary(kernel, w);
    kernel.sourceRows = w->rows;
    kernel.sourceColumns = w->columns;
    [kernel encodeToCommandBuffer:commands inputMatrix:PMNMatrix(w->sources[0])
                     resultMatrix:PMNMatrix(w->results[0])];
}

static void softMaxGradient(MPSMatrixSoftMaxGradient *kernel, PMNCommands commands, PMNWork w) {
    aimBinary(kernel, w);
    kernel.sourceRows = w->rows;
    kernel.sourceColumns = w->columns;
    [kernel encodeToCommandBuffer:commands gradientMatrix:PMNMatrix(w->sources[0])
              forwardOutputMatrix:PMNMatrix(w->sources[1])
                     resultMatrix:PMNMatrix(w->results[0])];
}

static void neuron(MPSMatrixNeuron *kernel, PMNCommands commands, PMNWork w) {
    aimUnary(kernel, w);
    setNeuron(kernel, &w->neuron);
    kernel.sourceNumberOfFeatureVectors = w->rows;
    kernel.sourceInputFeatureChannels = w->columns;
    kernel.alpha = w->alpha;
    [kernel encodeToCommandBuffer:commands inputMatrix:PMNMatrix(w->sources[0]) biasVector:PMNVector(w->bias)
                     resultMatrix:PMNMatrix(w->results[0])];
}

static void neuronGradient(MPSMatrixNeuronGradient *kernel, PMNCommands commands, PMNWork w) {
    aimBinary(kernel, w);
    setNeuron(kernel, &w->neuron);
    kernel.sourceNumberOfFeatureVectors = w->rows;
    kernel.sourceInputFeatureChannels = w->columns;
    kernel.alpha = w->alpha;
    [kernel encodeToCommandBuffer:commands gradientMatrix:PMNMatrix(w->sources[0])
                        inputMatrix:PMNMatrix(w->sources[1])
                         biasVector:PMNVector(w->bias)
        resultGradientForDataMatrix:PMNMatrix(w->results[0])
        resultGradientForBiasVector:PMNVector(w->bias_gradient)];
}

static void fullyConnected(MPSMatrixFullyConnected *kernel, PMNCommands commands, PMNWork w) {
    aimBinary(kernel, w);
    setNeuron(kernel, &w->neuron);
    kernel.sourceNumberOfFeatureVectors = w->rows;
    kernel.sourceInputFeatureChannels = w->depth;
    kernel.sourceOutputFeatureChannels = w->columns;
    kernel.alpha = w->alpha;
    [kernel encodeToCommandBuffer:commands inputMatrix:PMNMatrix(w->sources[0])
                     weightMatrix:PMNMatrix(w->sources[1])
                       biasVector:PMNVector(w->bias)
                     resultMatrix:PMNMatrix(w->results[0])];
}

static void fullyConnectedGradient(MPSMatrixFullyConnectedGradient *kernel, PMNCommands commands, PMNWork w) {
    aimBinary(kernel, w);
    kernel.sourceNumberOfFeatureVectors = w->rows;
    kernel.sourceInputFeatureChannels = w->depth;
    kernel.sourceOutputFeatureChannels = w->columns;
    kernel.alpha = w->alpha;
    MPSMatrix *gradient = PMNMatrix(w->sources[0]), *other = PMNMatrix(w->sources[1]),
              *result = PMNMatrix(w->results[0]);
    if (w->for_weights)
        [kernel encodeGradientForWeightsAndBiasToCommandBuffer:commands gradientMatrix:gradient
                                                   inputMatrix:other
                                 resultGradientForWeightMatrix:result
                                   resultGradientForBiasVector:PMNVector(w->bias_gradient)];
    else
        [kernel encodeGradientForDataToCommandBuffer:commands gradientMatrix:gradient weightMatrix:other
                         resultGradientForDataMatrix:result];
}

static void sum(MPSMatrixSum *kernel, PMNCommands commands, PMNWork w) {
    setNeuron(kernel, &w->neuron);
    kernel.resultMatrixOrigin = PMNOrigin(w->results[0]);
    [kernel encodeToCommandBuffer:commands sourceMatrices:PMNMatrices(w->sources, w->source_count)
                     resultMatrix:PMNMatrix(w->results[0])
                      scaleVector:PMNVector(w->scales)
                     offsetVector:PMNVector(w->offsets)
                       biasVector:PMNVector(w->bias)
                       startIndex:w->scales.buffer ? w->scales.column : w->offsets.column / 2];
}

static MPSMatrixCopyDescriptor *copiesOf(PMNWork w, id<MTLDevice> device) {
    if (w->offsets.buffer)
        return PMNPooled([[MPSMatrixCopyDescriptor alloc]
            initWithSourceMatrices:PMNMatrices(w->sources, w->source_count)
               destinationMatrices:PMNMatrices(w->results, w->source_count)
                      offsetVector:PMNVector(w->offsets)
                            offset:w->offsets.column * sizeof(uint32_t)]);
    MPSMatrixCopyDescriptor *copies =
        PMNPooled([[MPSMatrixCopyDescriptor alloc] initWithDevice:device count:w->source_count]);
    for (size_t i = 0; i < w->source_count; i++) {
        const mpsnn_matrix_view from = w->sources[i], to = w->results[i];
        const MPSMatrixCopyOffsets offsets = {(uint32_t)from.row, (uint32_t)from.column, (uint32_t)to.row,
                                              (uint32_t)to.column};
        [copies setCopyOperationAtIndex:i sourceMatrix:PMNMatrix(from) destinationMatrix:PMNMatrix(to)
                                offsets:offsets];
    }
    return copies;
}

static void copy(MPSMatrixCopy *kernel, PMNCommands commands, PMNWork w) {
    MPSMatrixCopyDescriptor *copies =
        PMNMade(copiesOf(w, kernel.device), "MPSMatrixCopyDescriptor", kernel.device);
    if (w->row_order.buffer || w->column_order.buffer)
        [kernel encodeToCommandBuffer:commands copyDescriptor:copies rowPermuteIndices:PMNVector(w->row_order)
                     rowPermuteOffset:w->row_order.column
                 columnPermuteIndices:PMNVector(w->column_order)
                  columnPermuteOffset:w->column_order.column];
    else
        [kernel encodeToCommandBuffer:commands copyDescriptor:copies];
}

static MPSImageBatch *imagesOf(PMNWork w) {
    return [NSArray arrayWithObjects:(const id *)w->images count:w->image_count];
}

static void fromImages(MPSImageCopyToMatrix *kernel, PMNCommands commands, PMNWork w) {
    kernel.destinationMatrixOrigin = PMNOrigin(w->results[0]);
    if (w->image_count == 1)
        [kernel encodeToCommandBuffer:commands sourceImage:w->images[0]
                    destinationMatrix:PMNMatrix(w->results[0])];
    else
        [kernel encodeBatchToCommandBuffer:commands sourceImages:imagesOf(w)
                         destinationMatrix:PMNMatrix(w->results[0])];
}

static void toImages(MPSMatrixCopyToImage *kernel, PMNCommands commands, PMNWork w) {
    kernel.sourceMatrixOrigin = PMNOrigin(w->sources[0]);
    if (w->image_count == 1)
        [kernel encodeToCommandBuffer:commands sourceMatrix:PMNMatrix(w->sources[0])
                     destinationImage:w->images[0]];
    else
        [kernel encodeBatchToCommandBuffer:commands sourceMatrix:PMNMatrix(w->sources[0])
                         destinationImages:imagesOf(w)];
}

static mpsnn_status kernelEncode(void *kernel, void *commands, const mpsnn_matrix_kernel *p, PMNWork work) {
    return PMNGuard(^{
        switch (p->kind) {
        case MPSNN_MATRIX_MULTIPLICATION: multiply(kernel, commands, work); break;
        case MPSNN_MATRIX_SOFT_MAX:
        case MPSNN_MATRIX_LOG_SOFT_MAX: softMax(kernel, commands, work); break;
        case MPSNN_MATRIX_SOFT_MAX_GRADIENT:
        case MPSNN_MATRIX_LOG_SOFT_MAX_GRADIENT: softMaxGradient(kernel, commands, work); break;
        case MPSNN_MATRIX_NEURON: neuron(kernel, commands, work); break;
        case MPSNN_MATRIX_NEURON_GRADIENT: neuronGradient(kernel, commands, work); break;
        case MPSNN_MATRIX_FULLY_CONNECTED: fullyConnected(kernel, commands, work); break;
        case MPSNN_MATRIX_FULLY_CONNECTED_GRADIENT: fullyConnectedGradient(kernel, commands, work); break;
        case MPSNN_MATRIX_SUM: sum(kernel, commands, work); break;
        case MPSNN_MATRIX_COPY: copy(kernel, commands, work); break;
        case MPSNN_MATRIX_FROM_IMAGE: fromImages(kernel, commands, work); break;
        default: toImages(kernel, commands, work);
        }
    });
}

void PMNAddMatrixKernels(mpsnn_backend_table *table) {
    table->matrix_kernel_create = kernelCreate;
    table->matrix_kernel_encode = kernelEncode;
}
