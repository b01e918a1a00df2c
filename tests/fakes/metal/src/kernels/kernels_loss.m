/* The loss kernels. */
#import "kernels/kernels.h"

// clang-format off
#define LOSS_METHODS(...) \
    - (instancetype)initWithDevice:(id<MTLDevice>)device lossDescriptor:(MPSCNNLossDescriptor *)descriptor { \
        return [self initWithDevice:device preparing:^(mpsnn_op *op) { op->parameters.loss = standin_loss(descriptor); }]; \
    } \
    LINKS(LINK(_lossType, parameters.loss.type), LINK(_reductionType, parameters.loss.reduction), \
          LINK(_reduceAcrossBatch, parameters.loss.reduce_across_batch), LINK(_weight, parameters.loss.weight), \
          LINK(_labelSmoothing, parameters.loss.label_smoothing), LINK(_epsilon, parameters.loss.epsilon), \
          LINK(_delta, parameters.loss.delta), LINK(_numberOfClasses, parameters.loss.number_of_classes); __VA_ARGS__)

#define LABELS_FORMS(Batch, s) \
    - (id)encode##Batch##ToCommandBuffer:(id)commands sourceImage##s:(id)source labels:(id)labels { \
        return ENCODE(.sources = {source}, .sourceStates = labels); \
    } \
    - (void)encode##Batch##ToCommandBuffer:(id)commands sourceImage##s:(id)source labels:(id)labels \
        destinationImage##s:(id)destination { \
        ENCODE(.sources = {source}, .sourceStates = labels, .destinations = destination); \
    }
// clang-format on

KERNEL_CLASS(MPSCNNLoss, LOSS_METHODS() SINGLE_AND_BATCH(LABELS_FORMS));
KERNEL_CLASS(MPSNNInitialGradient, );

static MPSCNNLoss *new_term(id<MTLDevice> device, mpsnn_loss loss) {
    return [ALLOC(MPSCNNLoss) initWithDevice:device preparing:^(mpsnn_op *op) {
        op->parameters.loss = loss;
    }];
}

@implementation MPSCNNYOLOLoss

GENERATED_MPSCNNYOLOLoss;
SINGLE_AND_BATCH(LABELS_FORMS);

- (instancetype)initWithDevice:(id<MTLDevice>)device lossDescriptor:(MPSCNNYOLOLossDescriptor *)descriptor {
    return [self initWithDevice:device preparing:^(mpsnn_op *op) {
        op->parameters.yolo = standin_yolo(descriptor);
        op->arrays[0] = [self keepFloats:descriptor.anchorBoxes.bytes
                                   count:2 * descriptor.numberOfAnchorBoxes];
    }];
}

- (void)link:(mpsnn_op *)op toProperties:(BOOL)toProperties {
    if (!toProperties)
        return;
    const mpsnn_yolo *yolo = &op->parameters.yolo;
    _lossXY = new_term(_device, yolo->xy);
    _lossWH = new_term(_device, yolo->wh);
    _lossConfidence = new_term(_device, yolo->confidence);
    _lossClasses = new_term(_device, yolo->classes);
    _scaleXY = yolo->scale_xy;
    _scaleWH = yolo->scale_wh;
    _scaleNoObject = yolo->scale_no_object;
    _scaleObject = yolo->scale_object;
    _scaleClass = yolo->scale_class;
    _minIOUForObjectPresence = yolo->min_iou_for_object_presence;
    _maxIOUForObjectAbsence = yolo->max_iou_for_object_absence;
    _reductionType = yolo->reduction;
    _reduceAcrossBatch = yolo->reduce_across_batch;
    _numberOfAnchorBoxes = op->arrays[0].count / 2;
    _anchorBoxes = [[NSData alloc] initWithBytes:op->arrays[0].values
                                          length:op->arrays[0].count * sizeof(float)];
}

@end

@implementation MPSNNForwardLoss

GENERATED_MPSNNForwardLoss;
LOSS_METHODS();

- (void)encodeBatchToCommandBuffer:(id<MTLCommandBuffer>)commands
                      sourceImages:(MPSImageBatch *)sources
                            labels:(MPSImageBatch *)labels
                           weights:(MPSImageBatch *)weights
                 destinationStates:(MPSStateBatch *)states
                 destinationImages:(MPSImageBatch *)destinations {
    ENCODE(.sources = {sources, labels, weights}, .destinationStates = states, .destinations = destinations);
}

- (MPSImageBatch *)encodeBatchToCommandBuffer:(id<MTLCommandBuffer>)commands
                                 sourceImages:(MPSImageBatch *)sources
                                       labels:(MPSImageBatch *)labels
                                      weights:(MPSImageBatch *)weights
                            destinationStates:(MPSStateBatch **)states
                  destinationStateIsTemporary:(BOOL)isTemporary {
    return ENCODE(.sources = {sources, labels, weights}, .madeStates = states,
                  .makesTemporaryStates = isTemporary);
}

@end

@implementation MPSNNLossGradient

GENERATED_MPSNNLossGradient;
LOSS_METHODS(LINK(_computeLabelGradients, operand));

- (MPSImageBatch *)encodeBatchToCommandBuffer:(id<MTLCommandBuffer>)commands
                              sourceGradients:(MPSImageBatch *)gradients
                                 sourceImages:(MPSImageBatch *)sources
                                       labels:(MPSImageBatch *)labels
                                      weights:(MPSImageBatch *)weights
                                 sourceStates:(MPSStateBatch *)states {
    return ENCODE(.sources = {gradients, sources, labels, weights}, .sourceStates = states);
}

- (void)encodeBatchToCommandBuffer:(id<MTLCommandBuffer>)commands
                   sourceGradients:(MPSImageBatch *)gradients
                      sourceImages:(MPSImageBatch *)sources
                            labels:(MPSImageBatch *)labels
                           weights:(MPSImageBatch *)weights
                      sourceStates:(MPSStateBatch *)states
              destinationGradients:(MPSImageBatch *)destinations {
    ENCODE(.sources = {gradients, sources, labels, weights}, .sourceStates = states,
           .destinations = destinations);
}

@end
