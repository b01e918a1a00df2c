// The entry points for memory that the engine shares with other libraries.
#include "api/backend_table.h"
#include "runtime/queue.h"

namespace engine {
namespace {

mpsnn_status buffer_wrap(void *device, void *address, uint64_t length, void (*release)(void *), void *context,
                         void **out, void **contents) {
    std::shared_ptr<void> owner;
    if (const mpsnn_status status =
            guarded([&] { owner = release ? std::shared_ptr<void>(context, release) : nullptr; }))
        return status;
    return guarded(device, [&] {
        auto buffer = std::make_unique<Buffer>(std::make_shared<Memory>(address, length, owner));
        if (contents)
            *contents = buffer->memory->host_bytes();
        *out = to_handle(std::move(buffer));
    });
}

mpsnn_status batch_wrap(void *buffer, const mpsnn_image_descriptor *d, void **out) {
    return guarded(buffer, [&] {
        *out = to_handle(
            std::make_unique<Image>(Image::batch_over(as<Buffer>(buffer).memory, d->size, d->format)));
    });
}

mpsnn_status buffer_lend(void *buffer, void *command_buffer, void **address) {
    return guarded(buffer, [&] {
        const auto memory = as<Buffer>(buffer).memory;
        *address = memory->bytes();
        if (command_buffer)
            as<CommandBuffer>(command_buffer)
                .commands.push_back(
                    {{"share a tensor", {memory->length()}}, {}, [memory] { memory->lend(); }});
    });
}

mpsnn_status image_locate(void *image, uint64_t index, uint64_t channel, mpsnn_channel_run *run) {
    return guarded(image, [&] {
        const Image::Place place = as<Image>(image).locate(index, channel);
        const uint64_t unit = mpsnn_element_bytes(as<Image>(image).format);
        const auto [block, offset] = Memory::whole_block(place.block);
        *run = {to_handle(std::make_unique<Buffer>(block)), block.get(), offset + place.index * unit,
                place.depth * unit, place.count};
    });
}

// Unsigned arithmetic gives the right address for a negative stride too.
BlitSide side_of(Memory &memory, const mpsnn_plane &plane, size_t word) {
    return {memory.bytes() + plane.offset, static_cast<size_t>(plane.row_bytes),
            static_cast<size_t>(plane.column_bytes), word};
}

mpsnn_status copy_plane(void *command_buffer, const mpsnn_plane_copy *given) {
    return guarded(command_buffer, [&] {
        const mpsnn_size size{given->columns, given->rows, given->run_bytes / given->word_bytes};
        const auto copy = [p = *given, size, from = as<Buffer>(given->from.buffer).memory,
                           to = as<Buffer>(given->to.buffer).memory] {
            Device::current().blit(
                {side_of(*from, p.from, p.word_bytes), side_of(*to, p.to, p.word_bytes), size, 0});
        };
        as<CommandBuffer>(command_buffer)
            .commands.push_back({{"copy a tensor", {elements(size)}}, cost_of_copy(elements(size)), copy});
    });
}

} // namespace

void add_foreign_memory(mpsnn_backend_table &t) {
    t.buffer_wrap = buffer_wrap;
    t.batch_wrap = batch_wrap;
    t.buffer_lend = buffer_lend;
    t.image_locate = image_locate;
    t.copy_plane = copy_plane;
}

} // namespace engine
