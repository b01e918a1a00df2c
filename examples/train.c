/* Trains a network of two fully connected layers to compute XOR, through the C ABI alone.
 * docs/c-abi.md says how to compile it. */
#include <mpsnn.h>

#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 4, HIDDEN = 8, STEPS = 300 };

static void check(mpsnn_status status) {
    if (status != MPSNN_OK) {
        fprintf(stderr, "%s\n", mpsnn_last_error());
        exit(1);
    }
}

static mpsnn_handle object_of(mpsnn_handle handle, mpsnn_property property) {
    mpsnn_handle value;
    check(mpsnn_get_object(handle, property, &value));
    return value;
}

/* Releases a filter node and returns its result image. The image keeps the node alive. */
static mpsnn_image_node result_of(mpsnn_filter_node filter) {
    const mpsnn_image_node image = object_of(filter, MPSNN_PROPERTY_RESULT_IMAGE);
    check(mpsnn_release(filter));
    return image;
}

static mpsnn_filter_node dense(mpsnn_kernel optimizer, mpsnn_image_node source, size_t inputs,
                               size_t outputs) {
    float values[2 * HIDDEN], biases[HIDDEN] = {0};
    for (size_t i = 0; i < inputs * outputs; i++)
        values[i] = (float)((i * 7 + 3) % 11) / 5 - 1;
    const mpsnn_weights weights = {
        .convolution = {.window = {1, 1, 1, 1, 1, 1},
                        .input_channels = inputs,
                        .output_channels = outputs,
                        .groups = 1},
        .data_type = MPSNN_DATA_TYPE_FLOAT32,
        .kernel_data_type = MPSNN_DATA_TYPE_FLOAT32,
        .weights = values,
        .weights_length = inputs * outputs * sizeof(float),
        .biases = biases,
        .bias_count = outputs,
    };
    const mpsnn_trainer training = {.optimizer = optimizer};
    mpsnn_kernel trainer;
    mpsnn_data_source data_source;
    mpsnn_filter_node node;
    check(mpsnn_trainer_create(&training, &trainer));
    check(mpsnn_data_source_create(&weights, NULL, &data_source));
    check(mpsnn_data_source_train(data_source, trainer, 1)); /* a batch normalization would take 3 */
    check(mpsnn_convolution_node_create(MPSNN_CONVOLUTION_FULLY_CONNECTED, source, data_source, NULL, &node));
    check(mpsnn_release(data_source));
    check(mpsnn_release(trainer));
    return node;
}

static mpsnn_kernel make_graph(mpsnn_device device, mpsnn_kernel optimizer) {
    const mpsnn_neuron tanh_neuron = {.type = MPSNN_NEURON_TANH, .a = 1, .b = 1};
    const mpsnn_loss squared_error = {
        .type = MPSNN_LOSS_MEAN_SQUARED_ERROR, .reduction = MPSNN_REDUCTION_SUM, .weight = 1.0f / BATCH};
    mpsnn_image_node images[5];
    mpsnn_filter_node neuron, loss, last;
    size_t count;
    check(mpsnn_image_node_create(&images[0]));
    images[1] = result_of(dense(optimizer, images[0], 2, HIDDEN));
    check(mpsnn_neuron_node_create(images[1], &tanh_neuron, NULL, &neuron));
    images[2] = result_of(neuron);
    images[3] = result_of(dense(optimizer, images[2], HIDDEN, 1));
    check(mpsnn_loss_node_create(images[3], &squared_error, &loss));
    check(mpsnn_node_training_graph(loss, 0, NULL, NULL, &last, 1, &count));
    images[4] = result_of(last);

    const uint8_t is_needed = 0; /* nothing reads the gradient of the input */
    mpsnn_kernel graph;
    check(mpsnn_graph_create(device, &images[4], &is_needed, 1, &graph));
    check(mpsnn_release_all(images, 5));
    check(mpsnn_release(loss));
    return graph;
}

int main(void) {
    const mpsnn_optimizer sgd = {.kind = MPSNN_OPTIMIZER_GRADIENT_DESCENT, .learning_rate = 0.1f};
    mpsnn_device device;
    mpsnn_queue queue;
    mpsnn_kernel optimizer;
    check(mpsnn_device_preferred(0, &device));
    check(mpsnn_queue_create(device, &queue));
    check(mpsnn_optimizer_create(device, &sgd, &optimizer));
    const mpsnn_kernel graph = make_graph(device, optimizer);

    const float inputs[BATCH][2] = {{0, 0}, {0, 1}, {1, 0}, {1, 1}}, targets[BATCH] = {0, 1, 1, 0};
    const mpsnn_array_type type = {.count = BATCH, .shape = {{1, 1, 2}, MPSNN_FORMAT_FLOAT32}};
    const mpsnn_loss_data target_data = {.size = {1, 1, 1}, .values = targets, .value_count = BATCH};
    mpsnn_batch images, labels;
    check(mpsnn_image_batch_create(device, &type, inputs, sizeof inputs, &images));
    check(mpsnn_labels_batch_create(device, NULL, &target_data, NULL, BATCH, &labels));
    const mpsnn_batch loss_images = object_of(labels, MPSNN_PROPERTY_LOSS_IMAGE);

    const mpsnn_graph_arguments arguments = {.batch_size = BATCH,
                                             .has_batches = 1,
                                             .source_images = &images,
                                             .source_image_count = 1,
                                             .source_states = &labels,
                                             .source_state_count = 1};
    for (int step = 0; step <= STEPS; step++) {
        mpsnn_command_buffer commands;
        check(mpsnn_command_buffer_create(queue, &commands));
        check(mpsnn_graph_encode(graph, commands, &arguments));
        check(mpsnn_command_buffer_commit(commands));
        check(mpsnn_release(commands));
        if (step % 100 == 0) {
            float losses[BATCH];
            check(mpsnn_image_batch_read(loss_images, losses, sizeof losses, -1));
            printf("step %d: loss %f\n", step, losses[0] + losses[1] + losses[2] + losses[3]);
        }
    }

    const mpsnn_handle all[] = {images, labels, loss_images, graph, optimizer, queue, device};
    check(mpsnn_release_all(all, sizeof all / sizeof *all));
    return 0;
}
