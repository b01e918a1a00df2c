// Builds an RNN cell and its weight matrices from the core's description.
#include "ops/cell.h"

namespace engine {

Cell::Cell(const mpsnn_rnn_cell &given)
    : kind(given.settings.cell), inputs(given.settings.input_channels), units(given.settings.output_channels),
      gates(mpsnn_gate_count(kind)), passes_input(given.settings.use_layer_input_unit_transform_mode),
      is_diagonal(given.settings.memory_weights_are_diagonal), flips(given.settings.flip_output_gates),
      runs_backward(given.settings.direction == MPSNN_RNN_SEQUENCE_DIRECTION_BACKWARD),
      pnorm(given.settings.gate_pnorm_value), cell_to_output(given.settings.cell_to_output) {
    for (size_t gate = 0; gate < gates; gate++) {
        for (size_t part = 0; part < MPSNN_GATE_PART_COUNT; part++)
            has[gate][part] = mpsnn_cell_part_of(&given, gate, part).values != nullptr;
        // A gate without an input data source has no activation function (docs/fidelity.md, recurrent-1).
        if (const mpsnn_layer_weights &source = given.sources[gate][MPSNN_INPUT_WEIGHTS]; source.weights) {
            mpsnn_neuron &neuron = neurons[gate] = source.convolution.neuron;
            slopes[gate].assign(neuron.slopes, neuron.slopes + neuron.slope_count);
            neuron.slopes = slopes[gate].data();
        }
    }
}

CellWeights Cell::weights_from(const mpsnn_matrix_view *list) const {
    CellWeights weights;
    if (list)
        for_each_part([&](size_t gate, size_t part) { weights[gate][part] = MatrixView::of(*list++); });
    return weights;
}

CellWeights initial_weights(const mpsnn_rnn_cell &given) {
    CellWeights weights;
    Cell(given).for_each_part([&](size_t gate, size_t part) {
        const mpsnn_cell_part source = mpsnn_cell_part_of(&given, gate, part);
        // Rows are padded to 16 bytes, like Apple's. Halves round to nearest (docs/fidelity.md, recurrent-2).
        const size_t bytes = source.columns * (source.data_type == MPSNN_DATA_TYPE_FLOAT16 ? 2 : 4);
        const MatrixView &made = weights[gate][part] = MatrixView::create(
            source.rows, source.columns, Memory::When::Now, source.data_type, (bytes + 15) / 16 * 16);
        for (size_t row = 0; row < source.rows; row++)
            made.store(row, source.values + row * source.columns);
        made.memory->did_modify();
    });
    return weights;
}

} // namespace engine
