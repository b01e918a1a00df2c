/* Declares the size rules that nodes and kernels share. `op->sources` are indices into `shapes`. */
#pragma once

#import "nodes/nodes.h"

#pragma GCC visibility push(hidden)

static const mpsnn_window onePixel = {1, 1, 1, 1, 1, 1};

void standin_check_slopes(mpsnn_neuron neuron, NSUInteger channels);

MPSOffset standin_offset(mpsnn_geometry geometry);
mpsnn_geometry standin_geometry_at(MPSOffset offset, mpsnn_window window, MPSImageEdgeMode mode);

/* Returns the result's size for a forward operation that has neither a window nor strides. */
mpsnn_size standin_windowless_size(const mpsnn_op *op, const mpsnn_image_shape *shapes);
/* Returns the size of a forward loss's result. The loss's images start at source `first`. */
mpsnn_size standin_loss_size(const mpsnn_op *op, uint32_t first, const mpsnn_image_shape *shapes);

/* Returns an operand's strides, with 0 on each axis of size 1. Models a bug in Apple's framework: the kernel
 * keeps that 0 for later encodes. */
mpsnn_size standin_broadcast(MPSCNNArithmetic *kernel, uint32_t operand, mpsnn_size size);
mpsnn_size standin_combined(mpsnn_size primary, mpsnn_size primaryStrides, mpsnn_size secondary,
                            mpsnn_size secondaryStrides);

/* Both functions set a transposed convolution's offsets. The first uses the padding method, and returns the
 * result's size. The second uses the window and the offset of the convolution that is transposed. */
mpsnn_size standin_pad_transpose(MPSCNNConvolutionTranspose *kernel, MPSNNPaddingMethod method,
                                 mpsnn_window window, mpsnn_size size);
void standin_match_convolution(MPSCNNConvolutionTranspose *kernel, mpsnn_window window, MPSOffset offset);

#pragma GCC visibility pop
