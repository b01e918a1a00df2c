// Carries a back end's update hook to the data sources during one encode of a graph.
#pragma once

#include "blueprint.h"
#include "state.h"

#include <exception>

namespace core {

class Updates {
public:
    // `given` is the command buffer as the caller named it, which may be a wrapper of `commands`.
    Updates(const Blueprint &blueprint, const Blueprint::Shapes &shapes, Ref<Object> given,
            Commands &commands)
        : blueprint_(blueprint), shapes_(shapes), given_(std::move(given)), commands_(commands) {}

    static void hook(void *context, uint32_t op, const mpsnn_layer_buffers *gradient,
                     const mpsnn_layer_buffers *source, mpsnn_layer_buffers *result) noexcept;
    // After the encode: counts the reads of the returned states, and throws the first failure.
    void finish();

private:
    mpsnn_layer_buffers update(const Blueprint::Op &op, const mpsnn_layer_buffers &gradient,
                               const mpsnn_layer_buffers &source, const Native (&natives)[4]);

    const Blueprint &blueprint_;
    const Blueprint::Shapes &shapes_;
    const Ref<Object> given_;
    Commands &commands_;
    std::vector<Ref<WeightsState>> returned_;
    std::exception_ptr failure_;
};

} // namespace core
