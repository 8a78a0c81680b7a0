#include "base/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "base/log.h"

namespace octavo {
namespace {

using namespace std::chrono_literals;

constexpr size_t kBarWidth = 20;
constexpr const char* kClearLine = "\033[K";

}  // namespace

ProgressBar::ProgressBar(std::string label, uint64_t done, uint64_t total, Unit unit)
    : label_(std::move(label)), total_(total), unit_(unit), on_terminal_(isatty(STDERR_FILENO) != 0), done_(done) {
  log_info("{} ({}{})", label_, show(total), done > 0 ? format(", resuming at {}", show(done)) : "");
  if (!on_terminal_) shown_ = start_;
}

ProgressBar::~ProgressBar() {
  if (on_terminal_) std::fputs(kClearLine, stderr);
}

void ProgressBar::add(int64_t amount) {
  const std::scoped_lock lock(mutex_);
  done_ += amount;
  received_ += std::max<int64_t>(amount, 0);
  const Clock::time_point now = Clock::now();
  if (amount <= 0 || now - shown_ < (on_terminal_ ? 100ms : 5s)) return;
  shown_ = now;

  const double share = std::min(static_cast<double>(done_) / static_cast<double>(total_), 1.0);
  const double rate =
      static_cast<double>(received_) / std::max(std::chrono::duration<double>(now - start_).count(), 0.1);
  const auto left = static_cast<uint64_t>((1 - share) * static_cast<double>(total_) / rate);
  const std::string figures =
      format("{:.0f}% of {}, {}/s, {}:{:02} left", 100 * share, show(total_), show(rate), left / 60, left % 60);
  if (!on_terminal_) {
    log_info("{}: {}", label_, figures);
    return;
  }
  // The cursor goes back to the start, so that a line of the log overwrites the bar.
  const std::string bar(static_cast<size_t>(share * kBarWidth), '#');
  std::fputs(format("[{:<{}}] {}{}\r", bar, kBarWidth, figures, kClearLine).c_str(), stderr);
}

std::string ProgressBar::show(double amount) const {
  if (unit_ == Unit::kBytes) return format_bytes(static_cast<uint64_t>(amount));
  return format("{:g}", std::round(10 * amount) / 10);
}

}  // namespace octavo
