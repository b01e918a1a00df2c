// The bytes that a program sees of a managed buffer, on a device that has two copies of it.
//
// They are not the back end's host copy. So a comparison finds the writes that nobody announced, and a
// download can be merged in without undoing what the CPU wrote to other parts meanwhile.
//
// That costs a copy, which an input is spared: once a buffer that the device has never written has been
// refilled and announced whole, its next view is direct, and shows the host copy itself.
#pragma once

#include "runtime/submission.h"

namespace core {

class ShadowCopy {
public:
    // Returns the same buffer with a mirror that lasts as long as it does, since encoded work may outlive the
    // core's Buffer. The mirror takes no memory until it is mapped.
    static Native attach(Native buffer, void *host, uint64_t length);
    static ShadowCopy *of(const Native &object); // may be null
    static bool is_any_exposed();

    ShadowCopy(Native buffer, void *host, uint64_t length);
    ~ShadowCopy();

    void *map();
    void unmap() { mappings_--; }
    bool is_mapped() const { return mappings_ > 0; }
    // The newest of the CPU's bytes, for reading.
    const void *bytes() const { return is_exposed_ && !is_direct_ ? bytes_.get() : host_; }

    void mark_modified(uint64_t offset, uint64_t count);
    // Uploads what was written and not announced. It cannot while a download is under way, which would undo
    // the upload, and then returns false.
    bool upload_changes();
    uint64_t changes_found() const { return changes_found_; }
    void wait_for_downloads();

    void did_write_host(uint64_t offset, uint64_t count);
    void will_write_device();
    void prepare_download(); // after this, begin_download() cannot fail
    void begin_download();
    void end_download(); // on the back end's thread, without the core's lock

private:
    struct Free {
        void operator()(std::byte *bytes) const;
    };

    void set_exposed(bool is_exposed);
    bool upload_direct_view();
    void upload(uint64_t offset, uint64_t count);
    void forget_unless_exposed();

    const Native buffer_;
    std::byte *const host_;
    const uint64_t length_;
    uint64_t mappings_ = 0, changes_found_ = 0;
    bool is_exposed_ = false; // it has been mapped at some time since the last comparison
    bool was_refilled_ = false, device_wrote_ = false;
    bool is_direct_ = false;         // until it is no longer exposed
    bool has_failed_upload_ = false; // so the host copy no longer shows what the device has

    std::mutex mutex_; // covers the next three
    std::unique_ptr<std::byte[], Free> bytes_;
    bool is_current_ = false; // only the program's writes, and downloads under way, set it apart from `host_`
    std::vector<std::byte> base_; // unless it is empty, `host_` as of the last merge
    Condition download_ended_;
    std::atomic<uint32_t> downloads_{0};
};

} // namespace core
