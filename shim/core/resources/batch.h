// A batch of images or of labels, as one object.
#pragma once

#include "resources/state.h"

namespace core {

// Where the back end can, a batch is *whole*: one Image whose number_of_images is the count, or one Labels of
// such images. The first request for its elements splits it, and it is a plain list from then on.
class Batch final : public DeviceObject {
public:
    static constexpr const char *expected_type = "a batch";
    using Elements = std::vector<Ref<Resource>>;

    Batch(Ref<Resource> whole, size_t its_count);
    explicit Batch(Elements elements); // at least one
    Value get(mpsnn_property property) override;

    const Ref<Resource> &whole() const { return whole_; } // null once the batch is a list
    const Elements &elements();
    // Fails unless the batch holds that class.
    template <class T>
    std::vector<Ref<T>> elements_as(const char *name) {
        std::vector<Ref<T>> typed;
        for (const Ref<Resource> &each : elements())
            typed.push_back(cast<T>(each, name));
        return typed;
    }
    const Resource &first() const { return whole_ ? *whole_ : *elements_[0]; }
    // Copies the images out once their work has run. It may drop the lock.
    void read(std::byte *destination, uint32_t layout, const Condition::Deadline &deadline);

    const size_t count;

private:
    const Ref<Batch> &losses();

    Ref<Resource> whole_;
    Elements elements_;
    Ref<Batch> losses_; // null until labels are asked for their loss images
};

// Checks an array of the caller's, which messages call `name`, and returns the descriptor of its images.
mpsnn_image_descriptor checked_array(const mpsnn_array &array, const Device &device, const char *name);
// Copies checked values into new images. It may drop the lock.
Ref<Batch> create_image_batch(const Ref<Device> &device, const mpsnn_array &array);

// Like find_all<Resource>(), but a batch stands for its elements. With `keeps_whole`, no batch is split.
std::vector<Ref<Resource>> find_resources(const mpsnn_handle *handles, size_t count, bool keeps_whole = true);

} // namespace core
