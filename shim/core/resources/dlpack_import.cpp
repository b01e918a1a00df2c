// Makes images, matrices and vectors from the DLPack tensors of other libraries.
#include "base/loans.h"
#include "resources/dlpack_rules.h"
#include "resources/image_transfer.h"
#include "resources/matrix.h"
#include "resources/strided.h"
#include "runtime/external.h"

namespace core {
namespace {

constexpr double longest_copy_seconds = 86400;

struct Form {
    const char *where, *shapes, *types;
    uint32_t ranks; // a bit for each number of axes
};

constexpr const char *image_types = "float32, float16, uint8 or uint16";
constexpr const char *matrix_types = "float32, float16, complex64, bool or integers";
constexpr Form forms[] = {
    {"MPSImage.from_dlpack", "(height, width, channels)", image_types, 1 << 3},
    {"MPSImageBatch.from_dlpack", "(batch, height, width, channels)", image_types, 1 << 4},
    {"MPSCNNLossLabelsBatch.from_dlpack", "(batch, classes) or (batch, height, width, channels)", "float32",
     1 << 2 | 1 << 4},
    {"MPSMatrix.from_dlpack", "(rows, columns) or (matrices, rows, columns)", matrix_types, 1 << 2 | 1 << 3},
    {"MPSVector.from_dlpack", "(length,) or (vectors, length)", matrix_types, 1 << 1 | 1 << 2},
};

std::string type_name(const dlpack_tensor &t) {
    static constexpr const char *names[] = {"int", "uint", "float", "opaque", "bfloat", "complex", "bool"};
    const std::string name = t.type_code < std::size(names) ? text(names[t.type_code], t.bits)
                                                            : text("the type with code ", t.type_code);
    return t.lanes == 1 ? name : text(name, " in ", t.lanes, " lanes");
}

std::string shape_name(const dlpack_tensor &t) {
    std::string sizes;
    for (int32_t i = 0; i < t.axes; i++)
        sizes += text(i ? ", " : "", t.shape[i]);
    return text("(", sizes, t.axes == 1 ? ",)" : ")");
}

class Import {
public:
    Import(Ref<Device> device, void *managed, uint32_t form, uint32_t flags)
        : device_(std::move(device)), form_(form), flags_(flags),
          loan_(Loan::of(managed, flags & MPSNN_DLPACK_LEGACY)) {
        const auto *versioned = loan_->is_legacy ? nullptr : static_cast<const dlpack_versioned *>(managed);
        if (versioned && versioned->major != 1)
            fail(MPSNN_ERROR_UNSUPPORTED, "tensor has DLPack version ", versioned->major, "; it must have 1");
        is_read_only_ = versioned && versioned->flags & DLPACK_READ_ONLY;
        const dlpack_tensor &tensor =
            versioned ? versioned->tensor : static_cast<dlpack_legacy *>(managed)->tensor;
        read_device(tensor);
        read_type(tensor);
        read_shape(tensor);
        read_strides(tensor);
        if (is_image())
            require_descriptor(image_descriptor(), *device_, count());
    }

    size_t count() const { return is_image() ? layout_.shape[0] : 1; }

    void publish_objects(mpsnn_handle *handles) {
        const bool shares = decide_to_share(flags_, obstacle());
        if (is_image())
            publish_all(shares ? shared_images() : copied_images(), handles);
        else
            *handles = publish(shares ? shared_matrix() : copied_matrix());
        loan_->is_accepted = true;
    }

private:
    bool is_image() const { return form_ < MPSNN_DLPACK_TO_MATRIX; }

    void read_device(const dlpack_tensor &t) {
        const mpsnn_device_properties &own = device_->properties;
        is_on_gpu_ = t.device_type != DLPACK_CPU && t.device_type != DLPACK_PINNED;
        if (is_on_gpu_ && !(t.device_type == DLPACK_CUDA && own.is_cuda && t.device_index == own.cuda_index))
            fail(MPSNN_ERROR_UNSUPPORTED, "tensor is on ",
                 t.device_type == DLPACK_CUDA ? "cuda" : text("the DLPack device ", t.device_type), ":",
                 t.device_index, "; for '", own.name, "' it must be on the CPU",
                 own.is_cuda ? text(" or on cuda:", own.cuda_index) : "");
        device_->require_alive();
    }

    void read_type(const dlpack_tensor &t) {
        type_ = find_dlpack_type([&](const DlpackType &each) {
            return each.code == t.type_code && 8 * element_bytes(each.data_type) == t.bits && t.lanes == 1;
        });
        if (!type_ || (is_image() && !type_->format) ||
            (form_ == MPSNN_DLPACK_TO_LABELS && type_->format != MPSNN_FORMAT_FLOAT32))
            fail(MPSNN_ERROR_TYPE, "tensor holds ", type_name(t), "; it must hold ", forms[form_].types);
    }

    // Images get the four axes of a batch. Matrices and vectors get three: matrices, rows and columns.
    void read_shape(const dlpack_tensor &t) {
        require(t.axes >= 0 && t.axes <= 64 && (t.shape || t.axes == 0), "tensor has ", t.axes, " axes",
                t.shape ? "" : " and no shape", "; it must be ", forms[form_].shapes);
        const auto fits = [](int64_t size) { return size > 0 && size <= UINT32_MAX; };
        require(t.axes <= 4 && forms[form_].ranks >> t.axes & 1 &&
                    std::all_of(t.shape, t.shape + t.axes, fits),
                "tensor has shape ", shape_name(t), "; it must be ", forms[form_].shapes,
                ", with each size from 1 to 2**32 - 1");
        Tuple shape(is_image() ? 4 : 3, 1);
        for (int32_t i = 0; i < t.axes; i++)
            shape[axis_of(t, i)] = static_cast<uint64_t>(t.shape[i]);
        layout_ = Strided::dense(std::move(shape), t.bits / 8);
    }

    size_t axis_of(const dlpack_tensor &t, int32_t given) const {
        const bool has_batch_axis =
            form_ == MPSNN_DLPACK_TO_LABELS || (form_ == MPSNN_DLPACK_TO_VECTOR && t.axes == 2);
        return has_batch_axis && given == 0 ? 0 : static_cast<size_t>((is_image() ? 4 : 3) - t.axes + given);
    }

    void read_strides(const dlpack_tensor &t) {
        const uint64_t unit = layout_.unit;
        length_ = t.strides ? unit : layout_.dense_bytes();
        for (int32_t i = 0; t.strides && i < t.axes; i++) {
            // The product wraps round, because CuPy divides a negative stride in bytes as an unsigned number.
            const uint64_t step = static_cast<uint64_t>(t.strides[i]) * unit;
            const bool is_negative = (layout_.strides[axis_of(t, i)] = static_cast<int64_t>(step)) < 0;
            const uint64_t span =
                saturating_product({is_negative ? 0 - step : step, static_cast<uint64_t>(t.shape[i] - 1)});
            length_ = saturating_sum({length_, span});
            first_offset_ += is_negative ? span : 0;
        }
        require(t.data && std::max(length_, t.byte_offset) < size_limit, "tensor has ",
                t.data ? "strides or an offset beyond any memory" : "null data",
                "; it must point to its elements");
        // The stride of an axis of size 1 means nothing, and libraries put any value there.
        for (size_t i = layout_.shape.size(), inner = unit; i-- > 0;) {
            if (layout_.shape[i] == 1)
                layout_.strides[i] = static_cast<int64_t>(inner);
            inner =
                saturating_product({static_cast<uint64_t>(std::abs(layout_.strides[i])), layout_.shape[i]});
        }
        first_ = static_cast<std::byte *>(t.data) + t.byte_offset;
        require(!is_on_gpu_ || is_aligned(std::min<uint64_t>(unit, 4)), "tensor starts at ",
                Hex{reinterpret_cast<uintptr_t>(first_)},
                "; on a GPU that must be a multiple of its elements' size");
    }

    bool is_aligned(uint64_t bytes) const { return reinterpret_cast<uintptr_t>(first_) % bytes == 0; }

    bool has_matrix_strides() const {
        const auto [rows, columns] = std::pair(layout_.shape[1], layout_.shape[2]);
        if (*std::min_element(layout_.strides.begin(), layout_.strides.end()) <= 0)
            return false;
        const mpsnn_matrix_descriptor d = matrix_descriptor(layout_);
        return layout_.strides[2] == static_cast<int64_t>(layout_.unit) &&
               d.row_bytes >= columns * layout_.unit &&
               d.matrix_bytes >= saturating_product({rows, d.row_bytes}) &&
               (form_ == MPSNN_DLPACK_TO_VECTOR || d.matrix_bytes % d.row_bytes == 0);
    }

    // Why the new objects cannot share the tensor's memory, or null if they can.
    const char *obstacle() const {
        if (!backend().buffer_wrap)
            return "on Metal the memory of another library cannot be shared";
        if (is_on_gpu_ != device_->properties.is_cuda)
            return "tensor is on the CPU";
        if (is_read_only_)
            return "tensor is read-only";
        if (!is_aligned(std::max<uint64_t>(layout_.unit, 4))) // a blit copies words from a buffer's start
            return "tensor does not start at a multiple of 4 bytes and of its elements' size";
        if (is_image())
            return layout_.is_dense() ? nullptr : "tensor is not contiguous with the channels last";
        return has_matrix_strides() ? nullptr
                                    : "tensor's strides are not those of rows that follow one another";
    }

    // A buffer of the back end over all the memory that the tensor reaches.
    Native wrap(void **contents = nullptr) const {
        const auto release = [](void *loan) { delete static_cast<Ref<Loan> *>(loan); };
        void *buffer = nullptr;
        check(backend().buffer_wrap(device_->properties.device, first_ - first_offset_, length_, release,
                                    new Ref<Loan>(loan_), &buffer, contents));
        return adopt(buffer);
    }

    Strided dense() const { return Strided::dense(layout_.shape, layout_.unit); }

    // Fills a new buffer. `storages` are those whose memory it is.
    void fill(Buffer &buffer, const std::vector<Ref<Storage>> &storages) const {
        if (!is_on_gpu_) {
            unlocked(
                [&] { copy_on_host(first_, layout_, static_cast<std::byte *>(buffer.contents), dense()); });
            buffer.did_modify(0, buffer.length);
            for (const auto &storage : storages)
                storage->written_by_cpu();
            return;
        }
        // After a failed call the caller frees the tensor, so Ctrl-C may end only this wait for earlier work.
        own_commands(device_)->run("the copy");
        const auto commands = own_commands(device_);
        copy_on_device(*commands, {wrap(), first_offset_}, layout_, {buffer.storage->native}, dense());
        for (const auto &storage : storages)
            storage->written_by(*commands);
        commands->run("the copy", longest_copy_seconds);
    }

    mpsnn_matrix_descriptor matrix_descriptor(const Strided &layout) const {
        return {layout.shape[1],
                layout.shape[2],
                layout.shape[0],
                static_cast<uint64_t>(layout.strides[1]),
                static_cast<uint64_t>(layout.strides[0]),
                type_->data_type};
    }

    Ref<Matrix> matrix_over(const Ref<Buffer> &buffer, const Strided &layout) const {
        const uint32_t kind = form_ == MPSNN_DLPACK_TO_VECTOR ? MPSNN_KIND_VECTOR : MPSNN_KIND_MATRIX;
        return std::make_shared<Matrix>(kind, buffer, 0, matrix_descriptor(layout), nullptr);
    }

    Ref<Matrix> shared_matrix() const {
        void *contents = nullptr;
        Native native = wrap(&contents);
        const auto buffer = std::make_shared<Buffer>(device_, std::move(native), length_, nullptr,
                                                     MPSNN_STORAGE_MODE_MANAGED, contents);
        make_lent(buffer->storage, device_);
        return matrix_over(buffer, layout_);
    }

    Ref<Matrix> copied_matrix() const {
        const auto buffer = Buffer::create(Owner(device_), layout_.dense_bytes(), nullptr, "tensor");
        fill(*buffer, {buffer->storage});
        return matrix_over(buffer, dense());
    }

    mpsnn_image_descriptor image_descriptor() const {
        return default_descriptor({{layout_.shape[2], layout_.shape[1], layout_.shape[3]}, type_->format});
    }

    Images images_over(const Native &buffer) const {
        mpsnn_image_descriptor d = image_descriptor();
        d.number_of_images = count();
        return Image::split(std::make_shared<Image>(
            device_, make_native(backend().batch_wrap, buffer.get(), &d), d, nullptr));
    }

    Images shared_images() const {
        Images images = images_over(wrap());
        for (const auto &image : images)
            make_lent(image->storage, device_);
        return images;
    }

    Images copied_images() const {
        const uint64_t length = layout_.dense_bytes();
        if (!is_on_gpu_ && layout_.is_dense())
            return images_from_bytes(Owner(device_), image_descriptor(), first_, count());
        if (!backend().batch_wrap) {
            std::vector<std::byte> staging(length);
            unlocked([&] { copy_on_host(first_, layout_, staging.data(), dense()); });
            return images_from_bytes(Owner(device_), image_descriptor(), staging.data(), count());
        }
        // A private buffer has no host copy until its images need one.
        const auto buffer = Buffer::create(device_, length,
                                           is_on_gpu_ ? MPSNN_RESOURCE_STORAGE_MODE_PRIVATE
                                                      : MPSNN_RESOURCE_STORAGE_MODE_MANAGED);
        Images images = images_over(buffer->storage->native);
        std::vector<Ref<Storage>> storages;
        for (const auto &image : images)
            storages.push_back(image->storage);
        fill(*buffer, storages);
        return images;
    }

    const Ref<Device> device_;
    const uint32_t form_, flags_;
    const Ref<Loan> loan_;
    bool is_read_only_ = false, is_on_gpu_ = false;
    const DlpackType *type_ = nullptr;
    Strided layout_;
    std::byte *first_ = nullptr;
    uint64_t first_offset_ = 0, length_ = 0; // within, and of, the memory that the elements span
};

} // namespace
} // namespace core

using namespace core;

mpsnn_status mpsnn_dlpack_import(mpsnn_device device, void *tensor, uint32_t form, uint32_t flags,
                                 mpsnn_handle *resources, size_t capacity, size_t *count) {
    const mpsnn_status status = call("from_dlpack", [&] {
        require_range(form, 0, std::size(forms) - 1, "form");
        const ErrorContext error_context(forms[form].where);
        require_dlpack_flags(flags, 0);
        require_array(resources, capacity, "resources");
        pointee(count, "count");
        Import import(find<Device>(device, "device"), &pointee(static_cast<char *>(tensor), "tensor"), form,
                      flags);
        if ((*count = import.count()) <= capacity)
            import.publish_objects(resources);
    });
    return_loans();
    return status;
}
