// Makes seeded dropout kernels, and draws the masks of a graph's dropout nodes.
#import "dropout.h"
#import "scratch.h"

// SplitMix64's finalizer. Nearby seeds and positions give unrelated results, even in the low 32 bits.
static uint64_t mixBits(uint64_t x) {
    x += 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
}

MPSCNNDropout *PMNSeededDropout(const mpsnn_dropout *d, uint32_t op, uint64_t position,
                                id<MTLDevice> device) {
    return PMNRequire(PMNAutorelease([[MPSCNNDropout alloc]
                              initWithDevice:device
                             keepProbability:d->keep_probability
                                        seed:mixBits(mixBits(mixBits(d->seed) + op) + position)
                          maskStrideInPixels:PMNSize(d->mask_stride)]),
                      "MPSCNNDropout", device);
}

@implementation PMNDropoutMasks

+ (instancetype)masksOf:(const mpsnn_op *)op at:(uint32_t)index {
    PMNDropoutMasks *masks = PMNAutorelease([PMNDropoutMasks new]);
    masks->_dropout = op->parameters.dropout;
    masks->_op = index;
    masks->_result = op->result;
    masks->stateIndex = NSNotFound;
    return masks;
}

- (void)draw:(const mpsnn_graph_encoding *)e
          on:(id<MTLCommandBuffer>)commands
      images:(NSMutableArray<MPSImage *> *)images
      states:(NSMutableArray<MPSState *> *)states {
    id<MTLDevice> device = commands.device;
    const mpsnn_size size = e->shapes[_result].size;
    if (_ones.width != size.width || _ones.height != size.height || _ones.featureChannels != size.channels)
        _ones = [self keep:PMNConstantImage(size, 1, device) as:@"ones"];
    for (uint32_t i = 0; i < e->batch_size; i++) {
        MPSCNNDropout *kernel = PMNSeededDropout(&_dropout, _op, e->random_position + i, device);
        MPSImage *mask = PMNScratchImage(size, commands);
        [images addObject:mask];
        if (stateIndex == NSNotFound) {
            [kernel encodeToCommandBuffer:commands sourceImage:_ones destinationImage:mask];
            continue;
        }
        MPSState *state = e->states_are_temporary ? [kernel temporaryResultStateForCommandBuffer:commands
                                                                                     sourceImage:_ones
                                                                                    sourceStates:nil
                                                                                destinationImage:mask]
                                                  : [kernel resultStateForSourceImage:_ones sourceStates:nil
                                                                     destinationImage:mask];
        [states addObject:PMNRequire(state, "MPSCNNDropoutGradientState", device)];
        [kernel encodeToCommandBuffer:commands sourceImage:_ones destinationState:state
                     destinationImage:mask];
    }
}

@end
