// Apple's graph fuses a neuron into the convolution before it, but not past a custom padding policy, which a
// layer that takes imports has. There the neuron goes into the convolution's descriptor instead.
#import "common.h"

// For each operation, the convolution that does its work, else MPSNN_NO_INDEX. It lasts as long as the pool.
const uint32_t *PMNFusedNeurons(const mpsnn_graph_description *description);
