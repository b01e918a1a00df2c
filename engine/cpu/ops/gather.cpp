// The loops of gather and scatter-add.
#include "cpu/ops/gather.h"

#include "base/memory.h"
#include "base/thread_pool.h"

namespace engine::cpu {

GatherIndices::GatherIndices(const GatherMap &gather_map)
    : across_(gather_map.across.positions()), down_(gather_map.down.positions()),
      deep_(gather_map.deep.positions()), fills_(gather_map.fills),
      has_plain_channels_(gather_map.deep.is_inside()) {
    fills_.resize(deep_.size());
}

void GatherIndices::gather(const float *from, size_t batch, const mpsnn_box &held, float *to) const {
    const size_t height = down_.size(), channels = deep_.size(), row_floats = across_.size() * channels;
    const auto within = [](int64_t position, size_t first) { return static_cast<size_t>(position) - first; };
    parallel_ranges(batch * height, row_floats, [&](size_t row, size_t end) {
        for (float *out = to + row * row_floats; row < end; row++)
            for (const int64_t x : across_) {
                const int64_t y = down_[row % height];
                if (x < 0 || y < 0) {
                    out = std::copy(fills_.begin(), fills_.end(), out);
                    continue;
                }
                const size_t line = row / height * held.size.height + within(y, held.y);
                const float *pixel = from + (line * held.size.width + within(x, held.x)) * held.size.channels;
                if (has_plain_channels_)
                    out = std::copy_n(pixel + within(deep_[0], held.first_channel), channels, out);
                else
                    for (size_t c = 0; c < channels; c++)
                        *out++ = deep_[c] < 0 ? fills_[c] : pixel[within(deep_[c], held.first_channel)];
            }
    });
}

void GatherIndices::scatter_add(const float *from, size_t batch, const mpsnn_size &size, float *to,
                                size_t skipped) const {
    const size_t channels = deep_.size(), row_floats = across_.size() * channels,
                 target_floats = size.width * size.channels;
    const size_t available = size.channels - std::min<size_t>(size.channels, skipped);
    const bool is_plain = has_plain_channels_ && deep_[0] == 0 && channels <= available;
    // To avoid races, one thread owns each target row and sums all the rows that were gathered from it.
    std::vector<std::vector<size_t>> readers(size.height);
    for (size_t row = 0; row < down_.size(); row++)
        if (const auto y = static_cast<size_t>(down_[row]); y < size.height)
            readers[y].push_back(row);
    const auto add_row = [&](const float *pixel, float *target) {
        for (size_t i = 0; i < across_.size(); i++, pixel += channels) {
            const auto x = static_cast<size_t>(across_[i]);
            if (x >= size.width)
                continue;
            float *sums = target + (x + 1) * size.channels - available;
            for (size_t c = 0; is_plain && c < channels; c++)
                sums[c] += pixel[c];
            for (size_t c = 0; !is_plain && c < channels; c++)
                if (const auto channel = static_cast<size_t>(deep_[c]); channel < available)
                    sums[channel] += pixel[c];
        }
    };
    parallel_ranges(batch * size.height, std::max(row_floats, target_floats), [&](size_t line, size_t end) {
        std::fill(to + line * target_floats, to + end * target_floats, 0.0f);
        for (; line < end; line++)
            for (const size_t row : readers[line % size.height])
                add_row(from + (line / size.height * down_.size() + row) * row_floats,
                        to + line * target_floats);
    });
}

} // namespace engine::cpu
