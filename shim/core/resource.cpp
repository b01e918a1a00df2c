#include "resource.h"

#include <algorithm>

namespace core {
namespace {

template <class T>
void keep_distinct(std::vector<T> &items) {
    std::sort(items.begin(), items.end());
    items.erase(std::unique(items.begin(), items.end()), items.end());
}

std::vector<Ref<Storage>> storages_of(const std::vector<Ref<Resource>> &resources) {
    std::vector<Ref<Storage>> all;
    for (const auto &resource : resources)
        for (auto &storage : resource->storages())
            all.push_back(std::move(storage));
    keep_distinct(all);
    return all;
}

void require_success(const Ref<Submission> &submission) {
    if (submission && submission->has_failed())
        fail(submission->outcome, "the command buffer that writes it failed: ", submission->error);
}

} // namespace

void Storage::written_by(Commands &commands) {
    commands.keep(native);
    version_++;
    has_only_steps_pending_ = false;
    writers_.add(commands.submission);
    if (mode == MPSNN_STORAGE_MODE_MANAGED && commands.device->facts.has_separate_copies)
        stale_on_ = commands.queue;
    synchronizer_ = nullptr;
}

void Storage::written_by_cpu() {
    cpu_wrote_ = true;
    version_++;
    writers_.forget_finished();
}

bool Storage::is_readable() const {
    return has_only_steps_pending_ || !writers_.has_uncommitted() ||
           (CommitPause::is_held() && has_committed_contents());
}

void Storage::synchronize(Commands &commands) {
    if (mode != MPSNN_STORAGE_MODE_MANAGED)
        return;
    commands.keep(native);
    const auto entry = kind_ == Kind::Image   ? backend().image_synchronize
                       : kind_ == Kind::State ? backend().state_synchronize
                                              : backend().buffer_synchronize;
    check(entry(native.get(), commands.native.get()));
    // It only counts if it is sure to run after every write.
    if (stale_on_ == commands.queue && !writers_.has_uncommitted(commands.submission.get()))
        synchronizer_ = commands.submission;
}

void Storage::wait_readable(const std::vector<Ref<Storage>> &storages, const Signal::Deadline &deadline) {
    for (const auto &storage : storages)
        require_state(
            storage->is_readable(),
            "the command buffer that writes it is not committed; commit it before reading, or discard it");
    for (const auto &storage : storages)
        require_success(storage->writers_.wait(deadline));

    const auto is_stale = [](const Storage &storage) {
        const Ref<Submission> &by = storage.synchronizer_;
        return storage.stale_on_ && (!by || by->stage() < Submission::Stage::Committed || by->has_failed());
    };
    // One command buffer for each queue that is involved, which is nearly always one.
    std::vector<Ref<Commands>> copies;
    for (const auto &storage : storages)
        if (is_stale(*storage)) {
            const Ref<Queue> queue = storage->stale_on_;
            auto found = std::find_if(copies.begin(), copies.end(),
                                      [&](const Ref<Commands> &each) { return each->queue == queue; });
            if (found == copies.end())
                found = copies.insert(found, Commands::create(queue));
            storage->synchronize(**found);
        }
    for (const auto &commands : copies)
        commands->commit();
    for (const auto &commands : copies) {
        commands->submission->wait(Submission::Stage::Finished, deadline);
        require_success(commands->submission);
    }
    for (const auto &storage : storages)
        if (const auto by = storage->synchronizer_; by && by->stage() >= Submission::Stage::Committed) {
            by->wait(Submission::Stage::Finished, deadline);
            require_success(by);
            if (storage->synchronizer_ == by) {
                storage->stale_on_ = nullptr;
                storage->synchronizer_ = nullptr;
            }
        }
}

Value Resource::get(mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_READ_COUNT: return lease ? lease->count() : 0;
    case MPSNN_PROPERTY_IS_TEMPORARY: return lease != nullptr;
    case MPSNN_PROPERTY_RESOURCE_SIZE: return resource_size();
    default: return DeviceObject::get(property);
    }
}

bool Resource::set(mpsnn_property property, const Value &value) {
    if (property != MPSNN_PROPERTY_READ_COUNT)
        return DeviceObject::set(property, value);
    require_state(lease != nullptr, "read_count cannot become ", value.uint(),
                  " because the object is permanent; only temporaries have one");
    lease->set_count(value.uint());
    return true;
}

void Resource::require_usable(const Commands &commands, const char *name) const {
    require_device(*commands.device, name);
    if (lease)
        lease->require_usable(commands.scope.get(), name);
}

void Resource::require_cpu_access(const char *name) const {
    device->require_alive();
    require_state(!lease, name, " is a temporary, which the CPU cannot reach; use a permanent one");
    for (const auto &storage : storages())
        require_state(storage->mode != MPSNN_STORAGE_MODE_PRIVATE, name,
                      " has private storage, which the CPU cannot reach; use managed storage");
}

void count_reads(std::vector<Resource *> resources) {
    keep_distinct(resources);
    for (Resource *resource : resources)
        if (resource->lease)
            resource->lease->add(-1);
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_synchronize(mpsnn_command_buffer handle, const mpsnn_handle *handles, size_t count) {
    return call("synchronize", [&] {
        const auto resources = find_all<Resource>(handles, count, "resource");
        const std::string name =
            resources.empty() ? "synchronize" : text(resources[0]->class_name, ".synchronize");
        const Subject subject(name.c_str());
        const auto commands = find_open_commands(handle);
        for (const auto &resource : resources) {
            resource->require_device(*commands->device, "the resource");
            require_state(
                !resource->lease || resource->kind != MPSNN_KIND_STATE,
                "the state is a temporary, which the CPU cannot reach; synchronize permanent states only");
        }
        for (const auto &storage : storages_of(resources))
            storage->synchronize(*commands);
    });
}

mpsnn_status mpsnn_wait_readable(const mpsnn_handle *handles, size_t count, double seconds) {
    return call("mpsnn_wait_readable", [&] {
        const Signal::Deadline deadline(seconds);
        const auto resources = find_all<Resource>(handles, count, "resource");
        const Subject subject(resources.empty() ? "" : resources[0]->class_name);
        for (const auto &resource : resources)
            resource->require_cpu_access("it");
        Storage::wait_readable(storages_of(resources), deadline);
    });
}

mpsnn_status mpsnn_add_read_count(const mpsnn_handle *handles, size_t count, int64_t amount,
                                  size_t *distinct) {
    return call("mpsnn_add_read_count", [&] {
        auto resources = find_all<Resource>(handles, count, "resource");
        const Subject subject(resources.empty() ? "" : resources[0]->class_name);
        for (size_t i = 0; i < count; i++)
            if (resources[i]->lease)
                resources[i]->lease->require_change(amount, Name("batch", i));
        keep_distinct(resources);
        pointee(distinct, "distinct") = resources.size();
        for (const auto &resource : resources)
            if (resource->lease)
                resource->lease->change(amount);
    });
}
