// One allocation of the back end. It tracks the work that writes the allocation, and downloads the results.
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

struct ExternalMemory;

class Storage : public std::enable_shared_from_this<Storage> {
public:
    enum class Kind {
        Buffer = MPSNN_STORAGE_BUFFER,
        Image = MPSNN_STORAGE_IMAGE,
        State = MPSNN_STORAGE_STATE
    };

    Storage(Kind kind, Native object, uint32_t storage_mode)
        : native(std::move(object)), mode(storage_mode),
          shadow(kind == Kind::Buffer && mode == MPSNN_STORAGE_MODE_MANAGED ? ShadowCopy::of(native)
                                                                            : nullptr),
          kind_(kind) {}

    // Makes a new storage a part of this one. It starts in this one's state, and follows its open work.
    void add_part(const Ref<Storage> &part);
    void written_by(CommandBuffer &commands);
    void add_writer(CommandBuffer &commands); // the same for work that only may write it
    void written_by_cpu();
    // From now on another library may read and write the memory at any time. See make_lent().
    void mark_lent() { is_lent_ = cpu_wrote_ = true; }
    // Marks the latest write as an optimizer step. The old contents stay readable until its commit.
    void mark_optimizer_step() { is_last_write_a_step_ = true; }
    // Whether the CPU may read the results of the committed work.
    bool is_readable() const;
    bool has_committed_contents() const { return cpu_wrote_ || writers_.has_committed(); }
    const PendingWork &writers() const { return writers_; }
    bool has_contents() const { return cpu_wrote_ || writers_.has_any(); }
    bool has_contents_for(const Submission &reader) const { return cpu_wrote_ || writers_.precedes(reader); }
    // Whether the host copy has every write that was ever encoded.
    bool is_host_current() { return !external && !is_lent_ && !is_stale() && writers_.is_finished(); }
    // The number of writes that were encoded or announced. It is the same on every device.
    uint64_t declared_writes() const { return declared_writes_; }
    // The declared writes plus the unannounced writes that the shadow copy has found. For external or lent
    // memory it differs each time.
    uint64_t version();

    void synchronize(CommandBuffer &commands);
    // Waits for the work that writes the storages. wait_readable() then also downloads the results.
    static void wait_written(const std::vector<Ref<Storage>> &storages, const Condition::Deadline &deadline);
    static void wait_readable(const std::vector<Ref<Storage>> &storages, const Condition::Deadline &deadline);
    // Whether the host copy lacks a committed write.
    bool is_stale();
    bool needs_fetch() { return is_stale() || external; }
    // The functions below may drop the lock. fetch() downloads the results of the work that has run.
    void fetch();
    static void fetch(const std::vector<Ref<Storage>> &storages);
    // Call it before the CPU writes the back end's host copy.
    void prepare_cpu_write(bool is_whole);
    // Runs a copy between the CPU and an image without the core's lock. Copies of one allocation take turns.
    template <class Body>
    void copy_unlocked(const Body &copy) {
        const Unlocked scope;
        const std::lock_guard turn(copy_mutex_);
        copy();
    }
    // Maps the shadow copy. While it is mapped, work that writes the buffer completes only after a download.
    void *map();

    const Native native;
    const uint32_t mode;
    ShadowCopy *const shadow;      // null except for a managed buffer on a device with separate copies
    bool allows_any_usage = false; // true if texture_create() made it
    bool is_srgb = false;          // the format that it was created with, whatever its views have
    uint32_t purgeable_state = MPSNN_PURGEABLE_STATE_NON_VOLATILE;
    Ref<ExternalMemory> external; // null until code outside the library can reach the memory

private:
    friend class Transfers;

    // A run of committed writes that the host copy lacks until `download` has run. All the writes after
    // `first` are on `queue`.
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
    void prepare_commit_of_write();
    template <class Visit>
    void for_each_part(const Visit &visit) {
        for (const std::weak_ptr<Storage> &each : parts_)
            if (const Ref<Storage> part = each.lock())
                visit(*part);
    }
    static void encode_downloads(CommandBuffer &commands, Kind kind, const std::vector<void *> &natives);
    void download_now(CommandBuffer &commands);
    void did_commit_write(const CommandBuffer &commands);
    void did_commit_download(CommandBuffer &commands);
    static void download(const std::vector<Ref<Storage>> &storages, ReadMode reader,
                         const Condition::Deadline &deadline);

    Kind kind_;
    std::mutex copy_mutex_;
    PendingWork writers_;
    bool cpu_wrote_ = false, is_lent_ = false, is_last_write_a_step_ = false;
    bool is_requested_ = false, is_encoded_ = false; // scratch flags for Transfers, during one commit
    uint64_t declared_writes_ = 0, assumed_writes_ = 0;
    std::vector<StaleWrites> stale_;
    Ref<Submission> latest_download_;
    std::vector<std::weak_ptr<Storage>> parts_; // the images of a whole batch that has been split
};

} // namespace core
