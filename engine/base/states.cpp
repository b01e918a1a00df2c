// Gives the core buffer handles for the parts of gradient states.
#include "base/states.h"

namespace engine {

std::vector<mpsnn_state_parts> to_state_parts(const std::vector<StateParts> &states, bool are_borrowed) {
    // Do everything that can fail first, so that no buffer is left without an owner.
    std::vector<mpsnn_state_parts> handles(states.size());
    std::vector<std::unique_ptr<Object>> buffers;
    for (size_t i = 0; i < states.size(); i++)
        for (size_t part = 0; part < MPSNN_STATE_PART_COUNT; part++) {
            const auto &memory = states[i][part];
            buffers.push_back(memory ? std::make_unique<Buffer>(memory) : nullptr);
            if (!memory)
                continue;
            const bool is_private = are_borrowed || memory->is_deferred();
            handles[i].parts[part] = {nullptr, 0,
                                      is_private                 ? MPSNN_STORAGE_MODE_PRIVATE
                                      : memory->has_two_copies() ? MPSNN_STORAGE_MODE_MANAGED
                                                                 : MPSNN_STORAGE_MODE_SHARED,
                                      is_private ? nullptr : memory->host_bytes()};
        }

    auto buffer = buffers.begin();
    for (mpsnn_state_parts &state : handles)
        for (mpsnn_state_part &part : state.parts)
            part.buffer = to_handle(std::move(*buffer++));
    return handles;
}

} // namespace engine
