// Tracks each thread's current device, and picks the default device from PYMPSNN_DEVICE.
#include "runtime/device.h"

#include <cstdlib>
#include <stdexcept>

namespace engine {
namespace {

thread_local const Device::Scope *innermost = nullptr;

// Parses "cuda" or "cuda:N" into a GPU index.
std::optional<size_t> gpu_named(const std::string &name) {
    if (name == "cuda")
        return 0;
    const std::string prefix = "cuda:";
    if (name.rfind(prefix, 0) != 0 || name.size() == prefix.size() || name.size() > prefix.size() + 4 ||
        name.find_first_not_of("0123456789", prefix.size()) != std::string::npos)
        return std::nullopt;
    return std::stoul(name.substr(prefix.size()));
}

} // namespace

Device::Scope::Scope(Device &device, bool runs_work)
    : outer_(innermost), device_(device), runs_work_(runs_work) {
    innermost = this;
}

Device::Scope::~Scope() { innermost = outer_; }

Device &Device::current() { return innermost ? innermost->device_ : cpu::device(); }

Device *current_device() { return &Device::current(); }
MemoryDevice &MemoryDevice::current() { return Device::current(); }
MemoryDevice &MemoryDevice::host() { return cpu::device(); }

bool Device::is_running_work() { return innermost && innermost->runs_work_; }

#if !MPSNN_HAS_CUDA
cuda::GpuList cuda::find_devices() {
#ifdef __APPLE__
    return {{}, "a build for macOS has no CUDA kernels"};
#else
    return {{}, "this build has no CUDA kernels; install pympsnn from source where nvcc is on PATH"};
#endif
}
#endif

DeviceList choose_devices() {
    const char *variable = std::getenv("PYMPSNN_DEVICE");
    const std::string wanted = variable ? variable : "";
    const std::optional<size_t> gpu = gpu_named(wanted);
    if (!wanted.empty() && wanted != "cpu" && !gpu)
        throw std::invalid_argument("PYMPSNN_DEVICE is '" + wanted + "'; it must be cpu, cuda or cuda:N");
    static const cuda::GpuList &found = *new cuda::GpuList(cuda::find_devices());
    const size_t gpus = found.devices.size();
    if (gpu && *gpu >= gpus)
        throw std::runtime_error("PYMPSNN_DEVICE asks for " + wanted + ", but " +
                                 (gpus ? "the last GPU is cuda:" + std::to_string(gpus - 1) : found.error));

    DeviceList choice{found.devices, !wanted.empty() ? "PYMPSNN_DEVICE asks for it"
                                     : gpus          ? "it is the first CUDA GPU"
                                                     : found.error};
    choice.devices.push_back(&cpu::device());
    const auto first =
        choice.devices.begin() + static_cast<ptrdiff_t>(wanted == "cpu" ? gpus : gpu.value_or(0));
    std::rotate(choice.devices.begin(), first, first + 1);
    return choice;
}

} // namespace engine
