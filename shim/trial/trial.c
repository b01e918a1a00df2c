/* The program that libmpsnn starts to test a doubtful device. It runs one training step with a known result,
 * and prints "passed" or the reason why not. If the device aborts or hangs, only this process is lost. */
#include "mpsnn.h"

#include <stdio.h>
#include <stdlib.h>

static void check(mpsnn_status status) {
    if (status != MPSNN_OK) {
        puts(mpsnn_last_error());
        exit(1);
    }
}

static void expect(const char *what, float value, float wanted) {
    if (!(value > wanted - 0.01f && value < wanted + 0.01f)) {
        printf("it computed %s of %g instead of %g\n", what, value, wanted);
        exit(1);
    }
}

static mpsnn_kernel optimizer;
static mpsnn_state trained;

static int32_t update(void *context, mpsnn_command_buffer commands, mpsnn_state gradient, mpsnn_state source,
                      mpsnn_state *result) {
    (void)context;
    *result = trained;
    return mpsnn_optimizer_encode(optimizer, commands, gradient, source, NULL, trained);
}

static mpsnn_handle object_of(mpsnn_handle handle, mpsnn_property property) {
    mpsnn_handle value;
    check(mpsnn_get_object(handle, property, &value));
    return value;
}

/* The process exits right away, so no handle is released. */
int main(void) {
    mpsnn_device device;
    check(mpsnn_device_preferred(0, &device));

    /* The output is (2, 1) . (3, -1) = 5 and the label 1, so the loss is 16 and the gradient 8 * (3, -1). */
    const float start[] = {2, 1}, pixel[] = {3, -1}, label = 1;
    const mpsnn_weights weights = {.convolution = {.window = {1, 1, 1, 1, 1, 1}, 2, 1, .groups = 1},
                                   .data_type = MPSNN_DATA_TYPE_FLOAT32,
                                   .weights = start,
                                   .weights_length = sizeof start};
    const mpsnn_optimizer descent = {.learning_rate = 0.125f, .gradient_rescale = 1};
    const mpsnn_loss squares = {
        .type = MPSNN_LOSS_MEAN_SQUARED_ERROR, .reduction = MPSNN_REDUCTION_SUM, .weight = 1};
    check(mpsnn_optimizer_create(device, &descent, &optimizer));
    check(mpsnn_weights_state_create(device, &weights.convolution, &trained));

    mpsnn_handle source, input, layer, loss, last, graph;
    size_t count;
    check(mpsnn_data_source_create(&weights, &(mpsnn_data_source_callbacks){.update = update}, &source));
    check(mpsnn_image_node_create(&input));
    check(mpsnn_convolution_node_create(MPSNN_CONVOLUTION_PLAIN, input, source, NULL, &layer));
    check(mpsnn_loss_node_create(object_of(layer, MPSNN_PROPERTY_RESULT_IMAGE), &squares, &loss));
    check(mpsnn_node_training_graph(loss, 0, NULL, NULL, &last, 1, &count));
    const mpsnn_image_node result = object_of(last, MPSNN_PROPERTY_RESULT_IMAGE);
    check(mpsnn_graph_create(device, &result, NULL, 1, &graph));

    const mpsnn_image_descriptor descriptor = {
        {1, 1, 2}, 1, MPSNN_FORMAT_FLOAT32, .storage_mode = MPSNN_STORAGE_MODE_MANAGED};
    mpsnn_handle image, labels, queue, commands;
    check(mpsnn_images_create(device, &descriptor, pixel, sizeof pixel, &image, 1));
    check(mpsnn_labels_create(device, NULL, &(mpsnn_loss_data){{1, 1, 1}, 0, &label, 1}, NULL, &labels, 1));
    check(mpsnn_queue_create(device, &queue));
    check(mpsnn_command_buffer_create(queue, &commands));
    const mpsnn_graph_arguments arguments = {1, &image, 1, &labels, .source_state_count = 1};
    check(mpsnn_graph_encode(graph, commands, &arguments));
    check(mpsnn_command_buffer_commit(commands));

    const mpsnn_handle outcome[] = {object_of(labels, MPSNN_PROPERTY_LOSS_IMAGE),
                                    object_of(trained, MPSNN_PROPERTY_WEIGHTS)};
    float value;
    void *contents;
    check(mpsnn_wait_readable(outcome, 2, -1));
    check(mpsnn_images_read(outcome, 1, &value, sizeof value));
    check(mpsnn_buffer_contents(outcome[1], &contents, &count));
    expect("a loss", value, 16);
    expect("a weight", ((float *)contents)[0], -1);
    expect("a weight", ((float *)contents)[1], 2);
    puts("passed");
    return 0;
}
