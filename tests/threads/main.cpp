// Several threads train at once under ThreadSanitizer. Each job must give the same bits as it does alone.
#include "jobs.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <iterator>
#include <thread>
#include <unistd.h>

namespace {

constexpr Numbers (*jobs[])(const JobContext &) = {train_graph, train_graph_on_cpu, train_kernels, train_lstm,
                                                   train_gru};

void release_here(mpsnn_handle handle) { check(mpsnn_release(handle)); }

// Releases handles on a thread of its own.
class Releaser {
public:
    Releaser() {
        check(mpsnn_inbox_create(&inbox_));
        thread_ = std::thread([this] {
            for (uint64_t handle = 0; check(mpsnn_inbox_take(inbox_, -1, &handle)), handle;)
                release_here(handle);
        });
    }

    ~Releaser() {
        take(0);
        thread_.join();
        release_here(inbox_);
    }

    void take(mpsnn_handle handle) const { check(mpsnn_inbox_post(inbox_, handle)); }

private:
    mpsnn_inbox inbox_ = 0;
    std::thread thread_;
};

template <class Body>
void on_new_queue(const Body &body) {
    JobContext context{0, 0, release_here};
    check(mpsnn_device_preferred(0, &context.device));
    check(mpsnn_queue_create(context.device, &context.queue));
    body(context);
    release_here(context.queue);
    release_here(context.device);
}

// Runs two copies of every job, all at once. `around(job)` calls the job with its context.
template <class Around>
std::vector<Numbers> run_concurrently(const Around &around) {
    std::vector<Numbers> results(2 * std::size(jobs));
    std::vector<std::thread> threads;
    for (size_t i = 0; i < results.size(); i++)
        threads.emplace_back([&, i] {
            around([&](const JobContext &context) { results[i] = jobs[i % std::size(jobs)](context); });
        });
    for (std::thread &thread : threads)
        thread.join();
    return results;
}

// Two threads write to one variable, to prove that the sanitizer reports races.
int race() {
    static int unguarded;
    std::thread first([] { unguarded++; }), second([] { unguarded++; });
    first.join();
    second.join();
    return unguarded == 0;
}

} // namespace

int main(int count, char **arguments) {
    std::fputs("started\n", stderr); // tools/check_threads.sh tries again if the sanitizer dies before this
    alarm(600);                      // a deadlock fails too
    if (count > 1 && std::strcmp(arguments[1], "race") == 0)
        return race();

    // This runs first, so that the threads also race to select the back end and to start the engine.
    const auto on_own_queues = run_concurrently([](const auto &job) { on_new_queue(job); });
    std::vector<Numbers> shared;
    on_new_queue([&](JobContext context) {
        const Releaser releaser;
        context.release = [&](mpsnn_handle handle) { releaser.take(handle); };
        check(mpsnn_profile_begin(context.device));
        shared = run_concurrently([&](const auto &job) { job(context); });
        check(mpsnn_profile_end(context.device));
    });
    on_new_queue([&](const JobContext &context) {
        contend(context, 4);
        for (size_t i = 0; i < std::size(jobs); i++) {
            const Numbers alone = jobs[i](context);
            expect(std::any_of(alone.begin(), alone.end(), [](float value) { return std::isnormal(value); }),
                   "a job computes something");
            for (size_t copy : {i, i + std::size(jobs)})
                expect(on_own_queues[copy] == alone && shared[copy] == alone,
                       "running with other threads changes no result");
        }
    });
    std::printf("%zu threads trained at once, on their own queues and on one, without a race\n",
                on_own_queues.size());
    return 0;
}
