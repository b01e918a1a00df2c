// Small training jobs over the C ABI. Each is deterministic, and returns the numbers that it ends with.
#pragma once

#include <mpsnn.h>

#include <functional>
#include <vector>

using Numbers = std::vector<float>;

// Each ends the process unless all is well.
void expect(bool holds, const char *what);
void check(mpsnn_status status);

// What a job gets from its surroundings, which it may share with others.
struct Bench {
    mpsnn_device device;
    mpsnn_queue queue;
    std::function<void(mpsnn_handle)> release; // now or later, on any thread
};

Numbers train_graph(const Bench &bench);
Numbers train_graph_on_cpu(const Bench &bench);
Numbers train_kernels(const Bench &bench);
Numbers train_lstm(const Bench &bench);
Numbers train_gru(const Bench &bench);

// Threads use one graph, one source and one command buffer, where some of their calls must be refused.
void contend(const Bench &bench, int threads);
