/* Which matrices a recurrent cell has, and their ids. Shared by the core and the engine. */
#ifndef MPSNN_RNN_LAYOUT_H
#define MPSNN_RNN_LAYOUT_H

#include "backend.h"

/* A gate has four parts: its input, recurrent and memory weights, and then its bias. */
enum { MPSNN_BIAS_TERMS = MPSNN_GATE_SOURCE_COUNT, MPSNN_GATE_PART_COUNT };

static inline size_t mpsnn_gate_count(uint32_t cell) {
    return cell == MPSNN_CELL_LSTM ? 4 : cell == MPSNN_CELL_GRU ? 3 : 1;
}

/* Apple's MPSRNNMatrixId for a part of a gate, or MPSNN_NO_INDEX if this kind of cell lacks the part. */
static inline uint32_t mpsnn_matrix_id(uint32_t cell, size_t gate, size_t part) {
    const bool has_memory = cell == MPSNN_CELL_LSTM || (cell == MPSNN_CELL_GRU && gate == 2);
    if (gate >= mpsnn_gate_count(cell) || (part == MPSNN_MEMORY_WEIGHTS && !has_memory))
        return MPSNN_NO_INDEX;
    const size_t first =
        cell == MPSNN_CELL_LSTM  ? MPSNN_RNN_MATRIX_ID_LSTM_INPUT_GATE_INPUT_WEIGHTS + 4 * gate
        : cell == MPSNN_CELL_GRU ? MPSNN_RNN_MATRIX_ID_GRU_INPUT_GATE_INPUT_WEIGHTS + 3 * gate
                                 : MPSNN_RNN_MATRIX_ID_SINGLE_GATE_INPUT_WEIGHTS;
    return (uint32_t)(first + part - (part == MPSNN_BIAS_TERMS && !has_memory));
}

typedef struct {
    const float *values; /* null if the part is absent */
    uint64_t rows, columns;
    uint32_t data_type; /* the type in which the layer stores the part */
} mpsnn_cell_part;

static inline mpsnn_cell_part mpsnn_cell_part_of(const mpsnn_rnn_cell *cell, size_t gate, size_t part) {
    const mpsnn_rnn_descriptor *d = &cell->settings;
    const mpsnn_layer_weights *source = &cell->sources[gate][part == MPSNN_BIAS_TERMS ? 0 : part];
    mpsnn_cell_part found = {part == MPSNN_BIAS_TERMS ? source->biases : source->weights, 1,
                             d->output_channels, MPSNN_DATA_TYPE_FLOAT32};
    if (part == MPSNN_BIAS_TERMS || (part == MPSNN_MEMORY_WEIGHTS && d->memory_weights_are_diagonal))
        return found;
    found.rows = d->output_channels;
    if (part == MPSNN_INPUT_WEIGHTS) {
        found.columns = d->input_channels;
        found.values = d->use_layer_input_unit_transform_mode ? NULL : found.values;
    }
    if (!d->use_float32_weights || source->halves)
        found.data_type = MPSNN_DATA_TYPE_FLOAT16;
    return found;
}

#endif
