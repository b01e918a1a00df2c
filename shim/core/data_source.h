// Convolution data sources. The core reads and checks the weights, so no back end ever calls a user's `load`.
#pragma once

#include "object.h"

#include <functional>

namespace core {

void require_window(const mpsnn_window &window);
void require_neuron(const mpsnn_neuron &neuron);
void require_convolution(const mpsnn_convolution &convolution);
uint64_t weight_count(const mpsnn_convolution &convolution);
bool operator==(const mpsnn_window &a, const mpsnn_window &b);
bool operator==(const mpsnn_neuron &a, const mpsnn_neuron &b);

// Points a neuron at a copy of its slopes, which lasts as long as the result does.
Ref<const std::vector<float>> own_slopes(mpsnn_neuron &neuron);

// What stays the same when a layer's weights change.
struct LayerForm {
    mpsnn_convolution convolution;
    Ref<const std::vector<float>> slopes;
    bool keeps_float32, has_biases;

    uint64_t bias_count() const { return has_biases ? convolution.output_channels : 0; }
    bool operator==(const LayerForm &other) const;
    std::string describe() const;
};

struct LoadedLayer {
    explicit LoadedLayer(const mpsnn_weights &given);
    mpsnn_layer for_backend() const;
    mpsnn_weights describe() const;

    LayerForm form;
    std::vector<float> weights, biases;
    std::vector<uint16_t> halves; // empty unless the weights came that way
};

class DataSource final : public Object {
public:
    static constexpr const char *noun = "a data source";

    DataSource(Ref<const LoadedLayer> fixed, const mpsnn_data_source_callbacks &given);
    ~DataSource() override;
    // Drops the lock while the callbacks run. `adjust` may change what the source gave before that is
    // checked.
    Ref<const LoadedLayer> load(const std::function<void(mpsnn_weights &)> &adjust = nullptr) const;

    const mpsnn_data_source_callbacks callbacks;

private:
    Ref<const LoadedLayer> fixed_;
};

} // namespace core
