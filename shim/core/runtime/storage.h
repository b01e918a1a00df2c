// One allocation of the back end, the work that writes it, and how the CPU comes to see that work's results.
#pragma once

#include "runtime/command_buffer.h"
#include "runtime/shadow_copy.h"

#include <algorithm>

namespace core {

template <class T>
void keep_distinct(std::vector<T> &items) {
    std::sort(items.begin(), items.end());
    items.erase(std::unique(items.begin(), items.end()), items.end());
}

class Storage : public std::enable_shared_from_this<Storage> {
public:
    enum class Kind { Buffer, Image, State };

    Storage(Kind kind, Native object, uint32_t storage_mode)
        : native(std::move(object)), mode(storage_mode),
          shadow(kind == Kind::Buffer && mode == MPSNN_STORAGE_MODE_MANAGED ? ShadowCopy::of(native)
                                                                            : nullptr),
          kind_(kind) {}

    void written_by(CommandBuffer &commands);
    void written_by_cpu();
    // Says that the latest write is an optimizer's step, before which the contents were readable.
    void mark_stepped() { has_only_steps_pending_ = true; }
    // Whether the CPU may read it as of the committed work.
    bool is_readable() const;
    bool has_committed_contents() const { return cpu_wrote_ || writers_.has_committed(); }
    const PendingWork &writers() const { return writers_; }
    bool has_contents() const { return cpu_wrote_ || writers_.exists(); }
    bool has_contents_for(const Submission &reader) const { return cpu_wrote_ || writers_.precedes(reader); }
    // Whether the CPU's side has every write that was ever encoded.
    bool is_host_current() { return !is_stale() && writers_.is_over(); }
    // How many writes were encoded or announced, which is the same on every device.
    uint64_t declared_writes() const { return declared_writes_; }
    // Rises with each of those, and with each other write that a comparison finds.
    uint64_t version();

    void synchronize(CommandBuffer &commands);
    static void wait_readable(const std::vector<Ref<Storage>> &storages, const Condition::Deadline &deadline);
    // Whether the host copy lacks a committed write.
    bool is_stale();
    // The rest may drop the lock. These two bring the CPU the results of the work that has run.
    void fetch();
    static void fetch(const std::vector<Ref<Storage>> &storages);
    // Comes before the CPU writes the back end's host copy.
    void prepare_cpu_write(bool is_whole);
    // The mirror's bytes. Until they are unmapped, work that writes them finishes only once they show it.
    void *map();

    const Native native;
    const uint32_t mode;
    ShadowCopy *const shadow; // null unless it is a buffer with two copies

private:
    friend class Transfers;

    // Committed writes that the host copy lacks until `download` has run. All but `first` are of one queue.
    struct StaleWrites {
        Ref<Submission> first, last, download;
        Ref<Queue> queue;

        bool is_covered_by(const CommandBuffer &commands) const {
            return !download && (queue == commands.queue || last->has_run());
        }
    };
    enum class ReadMode { Waiting, Raw, Mapped };

    void forget_downloaded();
    bool needs_download(const CommandBuffer &commands);
    void encode_download(CommandBuffer &commands);
    void did_commit_write(const CommandBuffer &commands);
    void did_commit_download(CommandBuffer &commands);
    static void download(const std::vector<Ref<Storage>> &storages, ReadMode reader,
                         const Condition::Deadline &deadline);

    Kind kind_;
    PendingWork writers_;
    bool cpu_wrote_ = false, has_only_steps_pending_ = false;
    bool is_listed_ = false, is_encoded_ = false; // for the commit that holds the lock
    uint64_t declared_writes_ = 0;
    std::vector<StaleWrites> stale_;
    Ref<Submission> latest_download_;
};

} // namespace core
