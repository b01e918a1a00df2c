#include "states.h"

namespace engine {

std::vector<mpsnn_state_parts> hand_over(const std::vector<Parts> &states) {
    // Whatever can fail comes first, so that no buffer is left without an owner.
    std::vector<mpsnn_state_parts> shown(states.size());
    std::vector<std::unique_ptr<Object>> buffers;
    for (const Parts &parts : states)
        for (const auto &memory : parts)
            buffers.push_back(memory ? std::make_unique<Buffer>(memory) : nullptr);

    auto buffer = buffers.begin();
    for (size_t i = 0; i < states.size(); i++)
        for (size_t part = 0; part < MPSNN_PARTS_OF_A_STATE; part++, ++buffer)
            if (const auto &memory = states[i][part]) {
                const bool is_private = memory->is_deferred();
                shown[i].parts[part] = {hand_over(std::move(*buffer)), 0,
                                        is_private ? MPSNN_STORAGE_MODE_PRIVATE : MPSNN_STORAGE_MODE_SHARED,
                                        is_private ? nullptr : memory->bytes()};
            }
    return shown;
}

} // namespace engine
