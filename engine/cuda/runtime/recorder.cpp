#include "cuda/runtime/recorder.h"

#include "base/command.h"
#include "cuda/runtime/settings.h"
#include "formulas/range.h"
#include "ops/matrix_work.h"

#include <cmath>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace engine::cuda {
namespace {

constexpr size_t page_bytes = 1 << 20, most_pinned_kept = size_t{2} << 30;

} // namespace

Recorder::Recorder(const Card &its_card)
    : card(its_card), stream(Stream::open(card)), own(*stream, false, card.memory / 4),
      pinned(*stream, true, most_pinned_kept),
      counters_(reinterpret_cast<unsigned *>(own.take(counter_count * sizeof(unsigned), false))),
      refusal_(reinterpret_cast<int *>(pinned.take(sizeof(int), false))) {
    stream->upload(counters_, nullptr, counter_count * sizeof(unsigned));
    *refusal_ = 0;
    reserve(0); // now, so that a full GPU can still send its results back
}

void Recorder::begin() {
    if (stage_ != Stage::Idle)
        return;
    stage_ = Stage::Recording;
    own.begin_work();
    pinned.begin_work();
}

bool Recorder::finish(double seconds) {
    // What was launched before a failure is waited for too, since it uses memory that is about to be free.
    const auto attempt = [&](const auto &body) {
        try {
            return body();
        } catch (...) {
            failure_ = failure_ ? failure_ : std::current_exception();
            return true;
        }
    };
    if (std::exchange(stage_, Stage::Started) != Stage::Started) {
        attempt([&] { return launch_batch(), true; });
        attempt([&] { return start(true), true; });
        attempt([&] { return stream->mark(), true; });
    }
    if (!attempt([&] { return stream->has_passed_mark(seconds); }))
        return false;
    end();
    const bool is_refused = std::exchange(*refusal_, 0);
    if (failure_)
        std::rethrow_exception(std::exchange(failure_, nullptr));
    if (is_refused)
        throw ValueError{index_outside};
    return true;
}

void Recorder::end() {
    stage_ = Stage::Idle;
    script_.clear();
    uploads_.clear();
    zeros_.clear();
    downloads_.clear();
    for (; pages_.size() > 1; pages_.pop_back()) {
        own.give_back(pages_.back().own, pages_.back().length);
        pinned.give_back(pages_.back().host, pages_.back().length);
    }
    pages_[0].used = 0;
    own.end_work();
    pinned.end_work();
}

void Recorder::start(bool may_replay) {
    try {
        send(downloads_, false);
        send(uploads_, true);
        send(zeros_, true);
        may_replay ? replays_.play(script_, *stream) : script_.play(*stream);
    } catch (...) {
        script_.clear();
        downloads_.clear();
        // The blocks believe that they are up to date.
        for (auto *list : {&zeros_, &uploads_})
            for (const Transfer &owed : std::exchange(*list, {}))
                stream->upload(owed.to, owed.from, owed.length);
        throw;
    }
    script_.clear();
    for (auto *list : {&zeros_, &uploads_, &downloads_})
        list->clear();
}

void Recorder::drain() {
    start(false);
    stream->mark();
    stream->has_passed_mark(INFINITY);
    own.end_launches();
}

std::byte *Recorder::take_temporary(size_t length) {
    try {
        return own.take(length, true);
    } catch (const std::bad_alloc &) {
        drain();
        return own.take(length, true);
    }
}

void Recorder::launch_batch() {
    batch_number_++;
    if (const auto batch = std::move(batch_))
        batch->launch();
}

void Recorder::call(const std::string &key, std::function<void(void *)> library) {
    send_downloads();
    script_.add(key, std::move(library));
}

void Recorder::append(std::vector<Transfer> &list, const Transfer &transfer) {
    for (size_t done = 0, length; done < transfer.length; done += length) {
        const Transfer next{transfer.to + done, transfer.from ? transfer.from + done : nullptr, 0};
        const bool continues =
            !list.empty() && list.back().length < longest_transfer &&
            list.back().to + list.back().length == next.to &&
            (list.back().from ? list.back().from + list.back().length : nullptr) == next.from;
        Transfer &last = continues ? list.back() : list.emplace_back(next);
        last.length += length = std::min(transfer.length - done, longest_transfer - last.length);
    }
}

Transfer Recorder::reserve(size_t length) {
    length = round_up(length, 16);
    if (pages_.empty() || pages_.back().used + length > pages_.back().length) {
        Page &page = pages_.emplace_back(Page{nullptr, nullptr, std::max(length, page_bytes)});
        try {
            page.host = pinned.take(page.length, false);
            page.own = own.take(page.length, false);
        } catch (...) {
            pinned.give_back(page.host, page.length);
            pages_.pop_back();
            throw;
        }
    }
    Page &page = pages_.back();
    const size_t at = std::exchange(page.used, page.used + length);
    return {page.own + at, page.host + at, length};
}

const void *Recorder::keep(const void *bytes, size_t length) {
    const Transfer place = reserve(length);
    std::memcpy(const_cast<std::byte *>(place.from), bytes, length);
    upload(place);
    return place.to;
}

void Recorder::send(const std::vector<Transfer> &transfers, bool comes_first) {
    if (transfers.empty())
        return;
    // The kernel reads its list from pinned memory.
    auto *list = reinterpret_cast<Transfer *>(
        const_cast<std::byte *>(reserve(transfers.size() * sizeof(Transfer)).from));
    std::copy(transfers.begin(), transfers.end(), list);
    const Transfers argument{list, transfers.size()};
    const Launch launch = transfer_launch(transfers.size());
    comes_first ? script_.add_first(launch, &argument, sizeof argument)
                : script_.add(launch, &argument, sizeof argument);
}

void Recorder::send_downloads() {
    send(downloads_, false);
    downloads_.clear();
}

// As a graph, so that the time is the GPU's and not that of the calls.
double Recorder::seconds_of(const std::function<bool()> &way) {
    try {
        if (!way())
            return INFINITY;
        start(false); // loads its kernels, and makes any choices of its own
        way();
        const Script script = script_;
        start(false);
        const auto graph = stream->capture([&] { script.play(*stream); });
        double seconds = INFINITY;
        for (size_t round = 0; round < 4; round++)
            seconds = std::min(seconds, stream->seconds_of(*graph));
        return seconds;
    } catch (const std::exception &) { // a library refuses some work only now
        script_.clear();
        return INFINITY;
    }
}

// Smaller work takes way 0, so that a small network loads no library.
bool Recorder::is_worth_timing(double flops) { return settings().times_ways && flops >= 1e8; }

void Recorder::choose(const std::string &key, size_t ways, const std::function<bool(size_t)> &way) {
    auto found = choices_.find(key);
    if (found == choices_.end()) {
        start(false); // the ways are timed on their real operands
        std::pair<double, size_t> best{INFINITY, 0};
        for (size_t index = 0; index < ways; index++) {
            best = std::min(best, {seconds_of([&] { return way(index); }), index});
            drain(); // frees what it worked in
        }
        found = choices_.emplace(key, best.second).first;
    }
    try {
        if (way(found->second))
            return;
    } catch (const std::bad_alloc &) {
        // A library's working memory can be done without.
    }
    way(0);
}

} // namespace engine::cuda
