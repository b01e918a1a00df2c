// What a commit moves between the two copies of managed storage.
#pragma once

#include "runtime/device.h"

namespace core {

class CommandBuffer;
class Storage;

// Of one command buffer. It stays empty on a device that has one copy.
class Transfers {
public:
    void note_write(Ref<Storage> storage) { written_.push_back(std::move(storage)); }
    void request_download(Ref<Storage> storage) { requested_.push_back(std::move(storage)); }

    // Uploads the unannounced writes to what the commands use. Returns false if it dropped the lock to wait,
    // and must be called again.
    static bool upload_changes(const CommandBuffer &commands);
    // Ends the work with the downloads that were asked for, and those that a mapped buffer needs. A failure
    // leaves the commands fit for another try.
    void encode_downloads(CommandBuffer &commands);
    // Follows that, once the commit is certain.
    void did_commit(CommandBuffer &commands) noexcept;

private:
    std::vector<Ref<Storage>> written_, requested_;
};

} // namespace core
