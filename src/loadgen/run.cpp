#include "loadgen/run.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/progress_bar.h"
#include "base/results_file.h"
#include "loadgen/client.h"
#include "loadgen/report.h"
#include "loadgen/workload.h"
#include "net/system.h"

namespace octavo {
namespace {

using Clock = std::chrono::steady_clock;
using loadgen::Outcome;
using loadgen::Prompt;

// Sends each prompt at its time, or as soon after as the limit allows, from a thread of its own.
class Run {
 public:
  Run(const loadgen::Client& client, const std::vector<Prompt>& prompts, int max_concurrency)
      : outcomes_(prompts.size()), bar_("sending requests", 0, prompts.size(), ProgressBar::Unit::kItems) {
    const Clock::time_point start = Clock::now();
    std::vector<std::jthread> threads(prompts.size());
    for (size_t index = 0; index < prompts.size(); ++index) {
      std::this_thread::sleep_until(start + std::chrono::duration<double>(prompts[index].start));
      for (const size_t ended : wait_for_room(max_concurrency)) threads[ended].join();
      threads[index] = std::jthread([&, index] { record(index, client.send(prompts[index])); });
    }
    threads.clear();
    seconds_ = std::chrono::duration<double>(Clock::now() - start).count();
  }

  const std::vector<Outcome>& outcomes() const { return outcomes_; }
  double seconds() const { return seconds_; }

 private:
  // Takes a place, and returns the requests that have ended since the last call.
  std::vector<size_t> wait_for_room(int max_concurrency) {
    std::unique_lock lock(mutex_);
    one_ended_.wait(lock, [&] { return open_ < max_concurrency; });
    ++open_;
    return std::exchange(ended_, {});
  }

  void record(size_t index, Outcome outcome) {
    outcomes_[index] = std::move(outcome);
    bar_.add(1);
    const std::scoped_lock lock(mutex_);
    --open_;
    ended_.push_back(index);
    one_ended_.notify_one();
  }

  std::vector<Outcome> outcomes_;
  double seconds_ = 0;
  ProgressBar bar_;
  std::mutex mutex_;
  std::condition_variable one_ended_;
  int open_ = 0;
  std::vector<size_t> ended_;
};

}  // namespace

void generate_load(LoadOptions options) {
  allow_many_connections();
  const ResultsFile file(options.output_json);
  const loadgen::Client client(options);
  if (options.model.empty()) options.model = client.model();
  const loadgen::Workload workload = loadgen::make_workload(options);
  for (int i = 0; i < options.num_warmups; ++i) {
    if (const Outcome outcome = client.send(workload.warmup); !outcome.error.empty()) throw Error("{}", outcome.error);
  }

  const Run run(client, workload.prompts, options.max_concurrency.value_or(options.num_prompts));
  const loadgen::Report report = loadgen::make_report(options, run.outcomes(), run.seconds());
  std::fputs(report.text.c_str(), stdout);
  file.write(report.json);
  const auto failed =
      std::ranges::find_if(run.outcomes(), [](const Outcome& outcome) { return !outcome.error.empty(); });
  if (failed != run.outcomes().end()) throw Error("some requests failed, the first because {}", failed->error);
}

}  // namespace octavo
