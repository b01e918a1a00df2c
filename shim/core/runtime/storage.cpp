// Decides when the host copy of managed storage is stale, and encodes or waits for its downloads.
#include "runtime/storage.h"

#include "runtime/external.h"

namespace core {
namespace {

void require_success(const Ref<Submission> &submission) {
    if (submission && submission->outcome != MPSNN_OK)
        fail(submission->outcome, "the command buffer that writes it failed: ", submission->error);
}

} // namespace

void Storage::add_part(const Ref<Storage> &part) {
    parts_.push_back(part);
    part->writers_ = writers_;
    part->stale_ = stale_;
    part->latest_download_ = latest_download_;
    part->cpu_wrote_ = cpu_wrote_;
    part->declared_writes_ = declared_writes_;
}

void Storage::written_by(CommandBuffer &commands) {
    for_each_part([&](Storage &part) { part.written_by(commands); });
    declared_writes_++;
    is_last_write_a_step_ = false;
    add_writer(commands);
}

void Storage::add_writer(CommandBuffer &commands) {
    commands.keep(native);
    if (mode == MPSNN_STORAGE_MODE_MANAGED && commands.device->properties.has_separate_copies &&
        !writers_.includes(*commands.submission))
        commands.transfers.note_write(shared_from_this());
    writers_.add(commands.submission);
}

void Storage::written_by_cpu() {
    cpu_wrote_ = true;
    declared_writes_++;
    writers_.forget_finished();
}

bool Storage::is_readable() const {
    return is_last_write_a_step_ || !writers_.has_uncommitted() ||
           (CommitPause::is_held() && has_committed_contents());
}

bool Storage::is_stale() {
    forget_downloaded();
    return !stale_.empty();
}

uint64_t Storage::version() {
    assumed_writes_ += external || is_lent_;
    if (shadow)
        shadow->upload_changes();
    return declared_writes_ + assumed_writes_ + (shadow ? shadow->changes_found() : 0);
}

// ---- Commits ----

void Storage::synchronize(CommandBuffer &commands) {
    if (mode != MPSNN_STORAGE_MODE_MANAGED)
        return;
    commands.keep(native);
    // Only the commit can tell whether a download is needed.
    if (commands.device->properties.has_separate_copies)
        commands.transfers.request_download(shared_from_this());
    if (commands.external)
        download_now(commands);
}

void Storage::download_now(CommandBuffer &commands) {
    if (shadow)
        shadow->expect_external_writes();
    if (kind_ != Kind::Image || has_contents_for(*commands.submission))
        encode_downloads(commands, kind_, {native.get()});
}

void Storage::forget_downloaded() {
    for (StaleWrites &each : stale_)
        if (each.download && each.download->has_run() && each.download->outcome != MPSNN_OK)
            each.download = nullptr;
    const auto has_arrived = [](const StaleWrites &each) {
        return each.download && each.download->has_run() && each.download->outcome == MPSNN_OK;
    };
    stale_.erase(std::remove_if(stale_.begin(), stale_.end(), has_arrived), stale_.end());
}

// The first download always happens, because the back end may have filled a new object on the device. An
// image that nothing wrote is the exception: Apple has not allocated its texture yet.
bool Storage::needs_download(const CommandBuffer &commands) {
    if (kind_ == Kind::Image && !has_contents_for(*commands.submission))
        return false;
    forget_downloaded();
    return !latest_download_ || external || writers_.includes(*commands.submission) ||
           std::any_of(stale_.begin(), stale_.end(),
                       [&](const StaleWrites &each) { return each.is_covered_by(commands); });
}

void Storage::encode_downloads(CommandBuffer &commands, Kind kind, const std::vector<void *> &natives) {
    if (!natives.empty())
        check(backend().synchronize(commands.native.get(), static_cast<mpsnn_storage_kind>(kind),
                                    natives.data(), natives.size()));
}

void Storage::prepare_commit_of_write() {
    for_each_part([](Storage &part) { part.prepare_commit_of_write(); });
    stale_.reserve(stale_.size() + 1);
}

void Storage::did_commit_write(const CommandBuffer &commands) {
    for_each_part([&](Storage &part) { part.did_commit_write(commands); });
    if (shadow)
        shadow->will_write_device();
    forget_downloaded();
    auto found = std::find_if(stale_.begin(), stale_.end(),
                              [&](const StaleWrites &each) { return each.is_covered_by(commands); });
    if (found == stale_.end())
        found = stale_.insert(found, StaleWrites{commands.submission, nullptr, nullptr, nullptr});
    found->last = commands.submission;
    found->queue = commands.queue;
}

void Storage::did_commit_download(CommandBuffer &commands) {
    for_each_part([&](Storage &part) { part.did_commit_download(commands); });
    latest_download_ = commands.submission;
    for (StaleWrites &each : stale_)
        if (each.is_covered_by(commands))
            each.download = commands.submission;
    if (shadow) {
        shadow->begin_download();
        commands.submission->downloads.push_back(shadow);
    }
}

// ---- The CPU's reads and writes ----

void Storage::download(const std::vector<Ref<Storage>> &storages, ReadMode reader,
                       const Condition::Deadline &deadline) {
    const auto each_wanted = [&](const auto &visit) {
        for (const auto &storage : storages)
            for (const StaleWrites &each : storage->stale_)
                if (reader == ReadMode::Mapped || each.first->has_run())
                    visit(storage, each);
    };
    for (const auto &storage : storages)
        storage->forget_downloaded();
    // A raw read of finished results need not queue behind the program's other work.
    std::vector<std::pair<Ref<Storage>, Ref<Queue>>> missing;
    each_wanted([&](const Ref<Storage> &storage, const StaleWrites &each) {
        if (!each.download)
            missing.emplace_back(storage, reader == ReadMode::Raw && each.last->has_run()
                                              ? each.queue->side_queue()
                                              : each.queue);
    });
    // One command buffer serves each queue. There is nearly always just one queue.
    std::vector<Ref<CommandBuffer>> copies;
    for (const auto &entry : missing) {
        auto found = std::find_if(copies.begin(), copies.end(), [&](const Ref<CommandBuffer> &each) {
            return each->queue == entry.second;
        });
        if (found == copies.end())
            found = copies.insert(found, CommandBuffer::create_for_downloads(entry.second));
        entry.first->synchronize(**found);
    }
    std::vector<Ref<Submission>> awaited;
    for (const auto &commands : copies) {
        commands->commit();
        if (reader != ReadMode::Mapped)
            awaited.push_back(commands->submission);
    }
    each_wanted([&](const Ref<Storage> &, const StaleWrites &each) {
        if (each.download && (awaited.empty() || awaited.back() != each.download) &&
            (reader != ReadMode::Mapped || !each.first->finish_after(each.download)))
            awaited.push_back(each.download);
    });
    for (const auto &submission : awaited) {
        submission->wait_until_run(deadline);
        require_success(submission);
    }
}

void Storage::wait_written(const std::vector<Ref<Storage>> &storages, const Condition::Deadline &deadline) {
    for (const auto &storage : storages)
        require_state(
            storage->is_readable(),
            "the command buffer that writes it is not committed; commit it before reading, or discard it");
    for (const auto &storage : storages)
        require_success(storage->writers_.wait(deadline));
}

void Storage::wait_readable(const std::vector<Ref<Storage>> &storages, const Condition::Deadline &deadline) {
    wait_written(storages, deadline);
    if (std::none_of(storages.begin(), storages.end(), [](const auto &each) { return each->needs_fetch(); }))
        return;
    download_external(storages, true);
    download(storages, ReadMode::Waiting, deadline);
}

void Storage::fetch() {
    if (needs_fetch())
        fetch({shared_from_this()});
}

void Storage::fetch(const std::vector<Ref<Storage>> &storages) {
    download_external(storages, false);
    download(storages, ReadMode::Raw, Condition::Deadline(-1));
}

void Storage::prepare_cpu_write(bool is_whole) {
    // Metal does not promise that a partial write preserves the data that only the device has. A download
    // of lent memory also puts the write after the other library's work.
    if (needs_fetch() && std::all_of(stale_.begin(), stale_.end(),
                                     [](const StaleWrites &each) { return each.last->has_run(); }))
        is_whole && !is_lent_ ? stale_.clear() : fetch();
    // A download in flight would undo the write.
    if (const Ref<Submission> download = latest_download_)
        download->wait_until_run(Condition::Deadline(-1));
}

void *Storage::map() {
    fetch();
    void *bytes = shadow->map(is_stale());
    try {
        if (is_stale())
            download({shared_from_this()}, ReadMode::Mapped, Condition::Deadline(-1));
    } catch (...) {
        shadow->unmap();
        throw;
    }
    return bytes;
}

} // namespace core
