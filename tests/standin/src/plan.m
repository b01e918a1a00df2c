#import "plan.h"

static void append(StandInIndices *list, uint32_t index) {
    list->at = realloc(list->at, (list->count + 1) * sizeof index);
    list->at[list->count++] = index;
}

static BOOL contains(StandInIndices list, uint32_t index) {
    for (uint32_t i = 0; i < list.count; i++)
        if (list.at[i] == index)
            return YES;
    return NO;
}

static void append_once(StandInIndices *list, uint32_t index) {
    if (!contains(*list, index))
        append(list, index);
}

static void reverse(StandInIndices list) {
    for (uint32_t i = 0; i < list.count / 2; i++) {
        uint32_t first = list.at[i];
        list.at[i] = list.at[list.count - 1 - i];
        list.at[list.count - 1 - i] = first;
    }
}

static NSMapTable *new_index_table(void) {
    return NSCreateMapTable(NSNonOwnedPointerMapKeyCallBacks, NSIntegerMapValueCallBacks, 0);
}

/* A table holds each index plus 1, so a missing node gives MPSNN_NO_INDEX. */
static uint32_t index_in(NSMapTable *table, id node) {
    return (uint32_t)(uintptr_t)NSMapGet(table, node) - 1;
}

static uint32_t add_clone(NSMutableArray *clones, NSMapTable *table, StandInObject *node) {
    [clones addObject:[[node newClone] autorelease]];
    NSMapInsert(table, node, (void *)clones.count);
    return clones.count - 1;
}

static BOOL has_gpu_update(id<MPSCNNConvolutionDataSource> source, MPSNNTrainingStyle style) {
    REQUIRE(!(style & MPSNNTrainingStyleUpdateDeviceCPU) ||
                ![source respondsToSelector:@selector(updateWithGradientState:sourceState:)],
            "updates on the CPU are not modelled");
    return style & MPSNNTrainingStyleUpdateDeviceGPU &&
           [source respondsToSelector:@selector(updateWithCommandBuffer:gradientState:sourceState:)];
}

@implementation StandInPlan

- (instancetype)initWithResults:(NSArray<MPSNNImageNode *> *)results needed:(const BOOL *)needed {
    REQUIRE(results.count > 0, "a graph has no result image");
    self = [super init];
    _imageIndices = new_index_table();
    _filterIndices = new_index_table();
    _needed = [NSMutableData new];
    _images = [NSMutableArray new];
    _filters = [NSMutableArray new];
    _states = [NSMutableArray new];
    _dataSources = [NSMutableArray new];
    for (MPSNNImageNode *result in results) {
        REQUIRE(standin_producer(result->_origin), "a graph's result is not made by any filter node");
        uint8_t isNeeded = !needed || needed[_results.count];
        [_needed appendBytes:&isNeeded length:1];
        append(&_results, [self visitImage:result]);
    }
    for (uint32_t i = 0; i < _filters.count; i++)
        [_filters objectAtIndex:i]->_op.sources = _links.at + 2 * i;
    [self listOutputs];
    if (standin_switch("shuffle-handles"))
        [self reverseOrders];
    return self;
}

- (void)dealloc {
    free(_sourceImages.at);
    free(_results.at);
    free(_intermediates.at);
    free(_outputs.at);
    free(_links.at);
    [super dealloc];
}

- (const mpsnn_op *)op:(uint32_t)index {
    return &[_filters objectAtIndex:index]->_op;
}

- (uint32_t)visitImage:(MPSNNImageNode *)image {
    uint32_t index = index_in(_imageIndices, image);
    if (index != MPSNN_NO_INDEX)
        return index;
    index = add_clone(_images, _imageIndices, image);
    MPSNNFilterNode *producer = standin_producer(image->_origin);
    if (producer)
        [self visitFilter:producer result:index];
    else
        append(&_sourceImages, index);
    return index;
}

- (void)visitFilter:(MPSNNFilterNode *)original result:(uint32_t)result {
    REQUIRE(!original.resultState.exportFromGraph, "exporting a state from a graph is not modelled");
    uint32_t sources[2] = {0}, count = 0, forward = MPSNN_NO_INDEX;
    for (MPSNNImageNode *source in original->_sources)
        sources[count++] = [self visitImage:source];
    if ([original isKindOfClass:[MPSNNGradientFilterNode class]]) {
        MPSNNFilterNode *maker =
            standin_producer(((MPSNNGradientFilterNode *)original)->_forwardState->_origin);
        [self visitImage:maker.resultImage];
        forward = index_in(_filterIndices, maker);
    }
    append(&_links, sources[0]);
    append(&_links, sources[1]);

    MPSNNFilterNode *filter = [_filters objectAtIndex:add_clone(_filters, _filterIndices, original)];
    mpsnn_op *op = &filter->_op;
    op->source_count = count;
    op->result = result;
    op->forward = forward;
    op->layer = op->labels = MPSNN_NO_INDEX;
    op->padding = standin_padding_method(filter.paddingPolicy);
    if (op->family == MPSNN_FAMILY_CONVOLUTION)
        [self linkConvolution:filter];
    if (op->family == MPSNN_FAMILY_LOSS) {
        op->labels = _states.count;
        [_states addObject:[[((MPSCNNLossNode *)filter).inputLabels newClone] autorelease]];
    }
}

- (void)linkConvolution:(MPSNNFilterNode *)filter {
    mpsnn_op *op = &filter->_op;
    if (op->forward == MPSNN_NO_INDEX) {
        op->accumulator_precision = ((MPSCNNConvolutionNode *)filter).accumulatorPrecision;
    } else {
        MPSNNFilterNode *forward = [_filters objectAtIndex:op->forward];
        op->accumulator_precision = forward->_op.accumulator_precision;
        op->updates =
            has_gpu_update(filter->_dataSource, ((MPSCNNConvolutionGradientNode *)filter).trainingStyle);
        if (forward->_dataSource == filter->_dataSource)
            op->layer = forward->_op.layer;
    }
    if (op->layer == MPSNN_NO_INDEX) {
        op->layer = _dataSources.count;
        [_dataSources addObject:filter->_dataSource];
    }
}

- (void)listOutputs {
    const uint8_t *needed = _needed.bytes;
    for (uint32_t i = 0; i < _images.count; i++)
        if ([_images objectAtIndex:i].exportFromGraph)
            append(&_intermediates, i);
    for (uint32_t i = 1; i < _results.count; i++)
        if (needed[i])
            append_once(&_intermediates, _results.at[i]);
    if ((_isFirstResultNeeded = needed[0]))
        append(&_outputs, _results.at[0]);
    for (uint32_t i = 0; i < _intermediates.count; i++)
        if (!contains(_sourceImages, _intermediates.at[i]))
            append_once(&_outputs, _intermediates.at[i]);
}

- (void)reverseOrders {
    reverse(_sourceImages);
    reverse(_intermediates);
    [_states setArray:_states.reverseObjectEnumerator.allObjects];
    for (MPSNNFilterNode *filter in _filters)
        if (filter->_op.labels != MPSNN_NO_INDEX)
            filter->_op.labels = _states.count - 1 - filter->_op.labels;
}

/* Each kernel loads for itself, even a gradient that shares its forward kernel's weights. */
- (NSArray<StandInLayer *> *)loadLayers {
    NSMutableArray<StandInLayer *> *layers = [NSMutableArray array];
    for (MPSNNFilterNode *filter in _filters) {
        const mpsnn_op *op = &filter->_op;
        if (op->layer == MPSNN_NO_INDEX)
            continue;
        BOOL isShared = op->layer < layers.count;
        StandInLayer *layer =
            isShared ? [layers objectAtIndex:op->layer] : [StandInLayer layerFrom:filter->_dataSource];
        if (!layer || (isShared && !standin_touch(filter->_dataSource)))
            return nil;
        if (!isShared)
            [layers addObject:layer];
        [self check:op layers:layers];
    }
    return layers;
}

- (void)check:(const mpsnn_op *)op layers:(NSArray<StandInLayer *> *)layers {
    StandInLayer *layer = [layers objectAtIndex:op->layer];
    const mpsnn_convolution *convolution = &layer->_values.convolution;
    REQUIRE(!layer->_values.keeps_float32 ||
                op->accumulator_precision == MPSNNConvolutionAccumulatorPrecisionOptionFloat,
            "Float32 kernel weights need the Float accumulator");
    REQUIRE(op->kind == MPSNN_CONVOLUTION_PLAIN ||
                (convolution->groups == 1 && convolution->window.stride_x == 1 &&
                 convolution->window.stride_y == 1),
            "a fully connected layer must have strides and groups of 1");
    if (op->forward == MPSNN_NO_INDEX)
        return;
    StandInLayer *forward = [layers objectAtIndex:[self op:op->forward]->layer];
    REQUIRE(!layer->_hasFusedWork && !forward->_hasFusedWork,
            "a convolution with a fused neuron or batch norm has no gradient");
    REQUIRE([layer isShapedLike:forward], "a convolution's gradient has another shape than the convolution");
}

- (StandInEngineObject *)engineGraphWithLayers:(NSArray<StandInLayer *> *)layers {
    mpsnn_op *ops = SCRATCH(mpsnn_op, _filters.count);
    for (uint32_t i = 0; i < _filters.count; i++)
        ops[i] = *[self op:i];
    mpsnn_graph_image *images = SCRATCH(mpsnn_graph_image, _images.count);
    for (uint32_t i = 0; i < _images.count; i++)
        images[i] = (mpsnn_graph_image){.format = [_images objectAtIndex:i].format,
                                        .is_exported = contains(_intermediates, i) && contains(_outputs, i)};
    mpsnn_graph_description description = {.ops = ops,
                                           .images = images,
                                           .layers = standin_layer_values(layers),
                                           .sources = _sourceImages.at,
                                           .results = _results.at,
                                           .results_needed = _needed.bytes,
                                           .outputs = _outputs.at,
                                           .op_count = _filters.count,
                                           .image_count = _images.count,
                                           .layer_count = layers.count,
                                           .source_count = _sourceImages.count,
                                           .result_count = _results.count,
                                           .output_count = _outputs.count,
                                           .state_count = _states.count};
    void *pointer;
    standin_check(ENGINE->graph_create(standin_engine_device(), &description, &pointer));
    return [StandInEngineObject adopt:pointer];
}

@end

const mpsnn_layer *standin_layer_values(NSArray<StandInLayer *> *layers) {
    mpsnn_layer *values = SCRATCH(mpsnn_layer, layers.count);
    for (NSUInteger i = 0; i < layers.count; i++)
        values[i] = [layers objectAtIndex:i]->_values;
    return values;
}
