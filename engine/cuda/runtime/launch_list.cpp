#include "cuda/runtime/launch_list.h"

#include "cuda/runtime/settings.h"

#include <algorithm>

namespace engine::cuda {
namespace {

constexpr size_t most_known = 32;
// Below the first a graph saves nothing, and above the second it takes seconds to make.
constexpr size_t fewest_lines = 3, most_lines = 20'000;

} // namespace

void Script::add(const Launch &launch, const void *argument, size_t length) {
    static_assert(std::has_unique_object_representations_v<Launch>);
    const size_t start = arguments_.size();
    arguments_.append(static_cast<const char *>(argument), length);
    outline_.append(reinterpret_cast<const char *>(&launch), sizeof launch);
    lines_.push_back({launch, start, length, nullptr});
}

void Script::add(const std::string &key, std::function<void(void *)> call) {
    outline_ += key_of(key.size()) + key;
    lines_.push_back({{}, 0, 0, std::move(call)});
}

void Script::add_first(const Launch &launch, const void *argument, size_t length) {
    outline_ += "first";
    add(launch, argument, length);
    std::rotate(lines_.begin(), lines_.end() - 1, lines_.end());
}

void Script::clear() {
    lines_.clear();
    outline_.clear();
    arguments_.clear();
}

void Script::play(Stream &stream) const {
    for (const Line &line : lines_)
        line.call ? stream.call(line.call) : stream.launch(line.launch, argument_of(line));
}

void Replays::play(const Script &script, Stream &stream) {
    if (!settings().replays || script.lines_.size() < fewest_lines || script.lines_.size() > most_lines)
        return script.play(stream);
    const auto found = std::find_if(known_.begin(), known_.end(),
                                    [&](const Known &known) { return known.outline == script.outline_; });
    if (found == known_.end()) {
        known_.push_front({script.outline_, "", nullptr});
        known_.resize(std::min(known_.size(), most_known));
        return script.play(stream);
    }
    known_.splice(known_.begin(), known_, found);
    Known &known = *found;
    // A failure halfway leaves no graph whose arguments are unknown.
    std::unique_ptr<Graph> graph = std::move(known.graph);
    if (!graph)
        try {
            graph = stream.capture([&] { script.play(stream); });
        } catch (const std::exception &) { // as on a full GPU. Nothing has run
            return script.play(stream);
        }
    else {
        size_t index = 0;
        for (const Script::Line &line : script.lines_) {
            if (known.arguments.compare(line.start, line.length, script.argument_of(line)) != 0)
                graph->set_argument(index, line.launch, script.argument_of(line));
            index += !line.call;
        }
    }
    known.arguments = script.arguments_;
    graph->launch();
    known.graph = std::move(graph);
}

} // namespace engine::cuda
