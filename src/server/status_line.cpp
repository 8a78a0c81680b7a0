#include "server/status_line.h"

#include <utility>

#include "base/log.h"

namespace octavo::server {

StatusLine::Reading StatusLine::read() const {
  const Metrics& metrics = engine_.metrics();
  return {.time = std::chrono::steady_clock::now(),
          .prompt_tokens = metrics.computed_prompt_tokens,
          .output_tokens = metrics.generation_tokens,
          .sought_tokens = metrics.prefix_cache_queries,
          .found_tokens = metrics.prefix_cache_hits,
          .refusals = metrics.refused,
          .stats = engine_.stats()};
}

void StatusLine::log() {
  const Reading before = std::exchange(last_, read());
  const EngineStats& stats = last_.stats;
  if (stats.steps == before.stats.steps && stats.running + stats.waiting == 0) return;

  const auto growth = [&](uint64_t Reading::* counter) {
    return static_cast<double>(last_.*counter - before.*counter);
  };
  const double seconds = std::chrono::duration<double>(last_.time - before.time).count();
  std::string line = format("Tokens/s: {:.0f} in, {:.0f} out. Requests: {} running, {} waiting",
                            growth(&Reading::prompt_tokens) / seconds, growth(&Reading::output_tokens) / seconds,
                            stats.running, stats.waiting);
  if (stats.preemptions > before.stats.preemptions) {
    line += format(", {} preempted", stats.preemptions - before.stats.preemptions);
  }
  if (growth(&Reading::refusals) > 0) line += format(", {} refused", growth(&Reading::refusals));
  line += format(". Cache: {:.0f}% used", 100.0 * stats.pages_in_use / stats.pages);
  if (const double sought = growth(&Reading::sought_tokens); sought > 0) {
    line += format(", {:.0f}% hits", 100 * growth(&Reading::found_tokens) / sought);
  }
  log_line("INFO", line);
}

}  // namespace octavo::server
