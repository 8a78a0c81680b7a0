#include "engine/metrics.h"

#include <algorithm>

namespace octavo {
namespace {

std::vector<double> first_token_bounds() {
  return {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
          1,     2.5,   5,    7.5,  10,   20,   40,   80,  160,  640, 2560};
}

std::vector<double> token_bounds() {
  return {0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80};
}

std::vector<double> request_bounds() {
  return {0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680};
}

// 1, 2, 5, 10, 20, 50 and so on.
std::vector<double> round_numbers_up_to(int most) {
  std::vector<double> numbers;
  for (int64_t power = 1; power <= most; power *= 10) {
    for (const int digit : {1, 2, 5}) {
      if (digit * power <= most) numbers.push_back(static_cast<double>(digit * power));
    }
  }
  return numbers;
}

}  // namespace

void Histogram::observe(double value) {
  ++counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()];
  sum_ += value;
}

Metrics::Metrics(int max_model_len)
    : time_to_first_token(first_token_bounds()),
      inter_token_latency(token_bounds()),
      time_per_output_token(token_bounds()),
      e2e_latency(request_bounds()),
      queue_time(request_bounds()),
      inference_time(request_bounds()),
      prefill_time(request_bounds()),
      decode_time(request_bounds()),
      step_tokens({1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384}),
      prompt_length(round_numbers_up_to(max_model_len)),
      computed_prompt_length(round_numbers_up_to(max_model_len)),
      output_length(round_numbers_up_to(max_model_len)),
      longest_output_length(round_numbers_up_to(max_model_len)),
      max_tokens(round_numbers_up_to(max_model_len)),
      n(round_numbers_up_to(20)) {}

}  // namespace octavo
