/* Builds the backward pass for -trainingGraphWithSourceGradient:nodeHandler:. */
#import "nodes/nodes.h"

/* Returns the node that the backward pass reaches through this image, or nil if the pass stops here. */
static MPSNNFilterNode *producer_to_differentiate(MPSNNImageNode *image) {
    MPSNNFilterNode *producer = image.stopGradient ? nil : standin_producer(image->_origin);
    return producer && producer->_sources.firstObject.stopGradient && standin_switch("graph-25") ? nil
                                                                                                 : producer;
}

/* A loss's weights have no gradient. */
static NSArray<MPSNNImageNode *> *differentiated_sources(MPSNNFilterNode *node) {
    return node->_op.family == MPSNN_FAMILY_FORWARD_LOSS
               ? [node->_sources subarrayWithRange:NSMakeRange(0, 2)]
               : node->_sources;
}

static void list_producers_first(MPSNNFilterNode *node, NSMutableArray<MPSNNFilterNode *> *order) {
    if (!node || [order containsObject:node])
        return;
    for (MPSNNImageNode *source in differentiated_sources(node))
        list_producers_first(producer_to_differentiate(source), order);
    [order addObject:node];
}

NSArray<MPSNNFilterNode *> *standin_training_graph(MPSNNFilterNode *last, MPSNNImageNode *gradient,
                                                   MPSGradientNodeBlock handler) {
    BOOL makesGradient = last->_labels || last->_op.family == MPSNN_FAMILY_INITIAL_GRADIENT;
    REQUIRE(!makesGradient || !gradient || gradient == last.resultImage,
            "a loss node makes its own source gradient");
    MPSNNImageNode *start = makesGradient ? last->_sources.firstObject : last.resultImage;
    if (makesGradient && !producer_to_differentiate(start))
        return @[ last ];

    NSMutableArray<MPSNNFilterNode *> *order = [NSMutableArray array], *ends = [NSMutableArray array];
    list_producers_first(makesGradient ? producer_to_differentiate(start) : last, order);
    NSMutableArray<MPSNNImageNode *> *images = [NSMutableArray arrayWithObject:start];
    NSMutableArray<MPSNNImageNode *> *sums =
        [NSMutableArray arrayWithObject:gradient ? gradient : last.resultImage];
    for (MPSNNFilterNode *forward in order.reverseObjectEnumerator) {
        MPSNNImageNode *incoming = [sums objectAtIndex:[images indexOfObject:forward.resultImage]];
        NSArray<MPSNNGradientFilterNode *> *nodes = [forward derivedGradients:@[ incoming ]];
        if (!nodes)
            return nil;
        for (MPSNNFilterNode *node in nodes) {
            MPSNNImageNode *source = [forward->_sources objectAtIndex:node->_op.operand];
            if (handler)
                handler(node, forward, source, incoming);
            else
                node.resultImage.handle = source.handle;
            NSUInteger index = [images indexOfObject:source];
            if (index == NSNotFound) {
                [images addObject:source];
                [sums addObject:node.resultImage];
                continue;
            }
            MPSNNFilterNode *sum = [MPSNNAdditionNode nodeWithLeftSource:[sums objectAtIndex:index]
                                                             rightSource:node.resultImage];
            if (!sum)
                return nil;
            if (handler)
                handler(sum, nil, source, node.resultImage);
            else
                sum.resultImage.handle = source.handle;
            [sums replaceObjectAtIndex:index withObject:sum.resultImage];
        }
    }
    for (NSUInteger i = 1; i < images.count; i++)
        if (!producer_to_differentiate([images objectAtIndex:i]))
            [ends addObject:standin_producer([sums objectAtIndex:i]->_origin)];
    return ends;
}
