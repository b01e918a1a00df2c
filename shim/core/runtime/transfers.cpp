// The steps of a commit that keep the two copies of managed storage coherent.
#include "runtime/transfers.h"

#include "runtime/storage.h"

#include <utility>

namespace core {

bool Transfers::upload_changes(const CommandBuffer &commands) {
    if (!commands.device->properties.has_separate_copies || !ShadowCopy::is_any_exposed())
        return true;
    std::vector<Native> buffers;
    for (const Native &object : commands.submission->kept)
        if (ShadowCopy::of(object))
            buffers.push_back(object);
    keep_distinct(buffers);
    for (const Native &buffer : buffers)
        if (ShadowCopy &shadow = *ShadowCopy::of(buffer); !shadow.upload_changes()) {
            shadow.wait_for_downloads();
            return false;
        }
    return true;
}

void Transfers::encode_downloads(CommandBuffer &commands) {
    for (const auto &storage : written_) {
        storage->prepare_commit_of_write();
        if (storage->shadow && storage->shadow->is_mapped())
            request_download(storage);
    }
    // Keeps the order of the requests, so that a back end can merge the downloads of a batch's images.
    const auto is_repeated = [](const Ref<Storage> &storage) {
        return std::exchange(storage->is_requested_, true);
    };
    requested_.erase(std::remove_if(requested_.begin(), requested_.end(), is_repeated), requested_.end());
    for (const auto &storage : requested_)
        storage->is_requested_ = false;
    commands.submission->downloads.reserve(requested_.size());
    for (const Storage::Kind kind : {Storage::Kind::Buffer, Storage::Kind::Image, Storage::Kind::State}) {
        std::vector<void *> natives;
        for (const auto &storage : requested_)
            if (storage->kind_ == kind && (storage->is_encoded_ = storage->needs_download(commands))) {
                if (storage->shadow)
                    storage->shadow->prepare_download();
                natives.push_back(storage->native.get());
            }
        Storage::encode_downloads(commands, kind, natives);
    }
}

void Transfers::download_now(CommandBuffer &commands) {
    for (const auto &storage : requested_)
        storage->download_now(commands);
}

std::vector<Ref<Storage>> Transfers::skip_downloads() {
    std::vector<Ref<Storage>> mapped;
    for (const auto &storage : written_) {
        storage->prepare_commit_of_write();
        if (storage->shadow && storage->shadow->is_mapped())
            mapped.push_back(storage);
    }
    requested_.clear();
    return mapped;
}

void Transfers::did_commit(CommandBuffer &commands) noexcept {
    for (const auto &storage : written_)
        storage->did_commit_write(commands);
    for (const auto &storage : requested_)
        if (storage->is_encoded_)
            storage->did_commit_download(commands);
    *this = {};
}

} // namespace core
