// What the engine asks of the CPU, or of a GPU. Everything outside cpu/ and cuda/ serves both.
#pragma once

#include "base/command.h"
#include "base/memory_device.h"
#include "ops/gather_map.h"
#include "ops/matrix_work.h"
#include "ops/optimizer_work.h"
#include "plan/program.h"
#include "runtime/rnn_executor.h"

namespace engine {

// Devices last as long as the process.
class Device : public MemoryDevice {
public:
    // Each entry of the table, and each command buffer, chooses the device of its thread for a scope. Objects
    // and memory that are made meanwhile belong to it.
    class Scope {
    public:
        explicit Scope(Device &device, bool runs_work = false);
        Scope(const Scope &) = delete;
        ~Scope();

    private:
        const Scope *outer_;
        Device &device_;
        bool runs_work_;
        friend Device;
    };
    static Device &current();
    static bool is_running_work(); // on this thread

    virtual mpsnn_device_properties properties() const = 0; // without the object
    virtual void require_usable() const {}

    // A command buffer runs its pieces between these two. On a GPU the pieces only record launches, and
    // finish() starts them, and returns whether they have ended in about this time. It may be called again.
    virtual void begin() {}
    virtual bool finish(double /* seconds */) { return true; }
    virtual double estimated_seconds(const Cost &cost) const = 0; // for which a piece holds its thread

    virtual std::shared_ptr<Program> make_program(std::shared_ptr<GraphIR> ir, Plan plan,
                                                  Program::WorkspaceMode mode) = 0;
    virtual std::unique_ptr<RnnExecutor> make_rnn_executor() = 0;
    virtual std::function<void(const MatrixWork &)> make_matrix_kernel() = 0;

    // ---- The rest is for running work, and its pointers are those of Memory::bytes() ----

    virtual void optimize(const OptimizerWork &work) = 0;
    virtual void fill_random(const mpsnn_random &settings, const MatrixView &destination) = 0;
    // Takes a cutout from each image of a dense batch, which holds a box with all that is read.
    virtual void gather(const GatherMap &gather_map, const float *from, size_t batch, const mpsnn_box &held,
                        float *to) = 0;
    // The adjoint. `to` has this much of each image from its first pixel on, and zeros beyond its edges and
    // in the channels that it skips.
    virtual void scatter_add(const GatherMap &gather_map, const float *from, size_t batch,
                             const mpsnn_size &size, float *to, size_t skipped) = 0;
};

namespace cpu {
Device &device();
}

namespace cuda {
struct GpuList {
    std::vector<Device *> devices;
    std::string error; // why there are none
};
GpuList find_devices();
} // namespace cuda

// Every device, the default first, and why that one. Throws if PYMPSNN_DEVICE names none of them.
struct DeviceList {
    std::vector<Device *> devices;
    std::string reason;
};
DeviceList choose_devices();

} // namespace engine
