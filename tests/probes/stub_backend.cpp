// `--device stub`: a back end that computes nothing, for testing what lies above one. It always
// draws the same token, finds every token impossible, fails on reading the fatal one and hangs on the next. But if a
// prompt has tokens between two script marks, it draws those and then ends; for that the request
// needs a penalty, since only then is a back end shown all of a prompt. In place of a token that a
// mask forbids, it draws the lowest that is allowed. It refuses to load weights that begin with a NaN. A step takes
// OCTAVO_STUB_STEP_MS, or 2 ms.

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "common/entry.h"

namespace octavo::backend {
namespace {

constexpr int32_t kDrawnToken = 300;
constexpr int32_t kFatalToken = 666;
constexpr int32_t kHangingToken = 667;
constexpr int32_t kScriptMark = 3;
constexpr int32_t kEndToken = 2;
constexpr float kImpossible = -std::numeric_limits<float>::infinity();

std::chrono::milliseconds read_step_time() {
  const char* setting = std::getenv("OCTAVO_STUB_STEP_MS");
  return std::chrono::milliseconds(setting == nullptr ? 2 : std::stoi(setting));
}

struct StubDevice {
  explicit StubDevice(const OctavoDeviceOptions& /*options*/) {}

  static OctavoDeviceInfo describe() {
    return {.size = sizeof(OctavoDeviceInfo),
            .name = "stub",
            .total_bytes = uint64_t{64} << 30,
            .free_bytes = uint64_t{64} << 30,
            .dtypes = 1U << OCTAVO_F32 | 1U << OCTAVO_F16 | 1U << OCTAVO_BF16,
            .page_size = 16,
            .max_steps_in_flight = 2,
            .keeps_rule = 1};
  }
};

class StubModel {
 public:
  StubModel(StubDevice& /*device*/, const OctavoProgram& program) : vocab_size_(program.values[program.logits].width) {
    std::vector<uint16_t> first_row(size_t{2} * program.weights[0].columns);
    program.read_weight(program.reader, 0, 0, 1, first_row.data());
    if ((first_row[0] & 0x7FC0) == 0x7FC0) throw Failure(OCTAVO_OUT_OF_MEMORY, "it has no room for a NaN");
    for (int32_t row = 0; row < program.limits.outputs; ++row) {
      for (int32_t place = 0; place < program.limits.top_logprobs; ++place) top_.push_back({place, kImpossible});
    }
  }

  static OctavoFootprint measure(StubDevice& /*device*/, const OctavoProgram& program) {
    uint64_t token_bytes = 0;
    for (const OctavoCacheGroup& group : std::span(program.cache_groups, program.cache_group_count)) {
      token_bytes = std::max(token_bytes, uint64_t{4} * group.layers * group.kv_heads * group.head_dim);
    }
    return {.size = sizeof(OctavoFootprint), .page_bytes = token_bytes * program.limits.page_size};
  }
  static void allocate_cache(int32_t /*pages*/, int32_t /*host_pages*/) {}

  void forward(const OctavoStep& step) {
    if (std::ranges::count(std::span(step.tokens, step.token_count), kFatalToken) > 0) {
      throw Failure(OCTAVO_FAILED, "it read the fatal token");
    }
    hangs_ |= std::ranges::count(std::span(step.tokens, step.token_count), kHangingToken) > 0;
    for (const OctavoAdmission& admission : std::span(step.admissions, step.admission_count)) admit(admission);
    row_slots_.clear();
    for (const OctavoSpan& span : std::span(step.spans, step.span_count)) {
      row_slots_.insert(row_slots_.end(), span.output_count, span.slot);
    }
  }

  void sample(const OctavoQueries& queries) {
    std::vector<OctavoAnswer>& answers = in_flight_.emplace_back();
    for (const OctavoQuery& query : std::span(queries.rows, queries.count)) {
      int32_t token = query.token == OCTAVO_NONE ? draw(row_slots_[answers.size()]) : query.token;
      if (queries.masks != nullptr) token = within(queries.masks[answers.size()], token);
      answers.push_back({token, kImpossible, token + 1});
    }
  }

  OctavoAnswers wait() {
    std::this_thread::sleep_for(hangs_ ? std::chrono::hours(1) : step_time_);
    retired_ = std::move(in_flight_.front());
    in_flight_.pop_front();
    return {sizeof(OctavoAnswers), static_cast<int32_t>(retired_.size()), retired_.data(), top_.data()};
  }

  static void read_value(int32_t /*value*/, int32_t /*row_count*/, float* /*out*/) {
    throw Failure(OCTAVO_UNSUPPORTED, "it has no values");
  }

 private:
  struct Script {
    std::vector<int32_t> tokens;
    size_t drawn = 0;
  };

  void admit(const OctavoAdmission& admission) {
    scripts_.erase(admission.slot);
    const std::span history(admission.history, admission.history_count);
    const auto mark = std::ranges::find(history, kScriptMark);
    if (mark == history.end()) return;
    scripts_[admission.slot] = {{mark + 1, std::find(mark + 1, history.end(), kScriptMark)},
                                history.size() - admission.prompt_count};
  }

  int32_t draw(int32_t slot) {
    const auto found = scripts_.find(slot);
    if (found == scripts_.end()) return kDrawnToken;
    auto& [tokens, drawn] = found->second;
    return drawn < tokens.size() ? tokens[drawn++] : kEndToken;
  }

  int32_t within(const uint32_t* mask, int32_t wanted) const {
    const auto allows = [&](int32_t token) { return mask == nullptr || (mask[token / 32] >> token % 32 & 1) != 0; };
    for (int32_t token = 0; !allows(wanted) && token < vocab_size_; ++token) {
      if (allows(token)) return token;
    }
    return wanted;
  }

  int32_t vocab_size_;
  std::chrono::milliseconds step_time_ = read_step_time();
  bool hangs_ = false;
  std::map<int32_t, Script> scripts_;  // By slot.
  std::vector<int32_t> row_slots_;
  std::deque<std::vector<OctavoAnswer>> in_flight_;
  std::vector<OctavoAnswer> retired_;
  std::vector<OctavoLogprob> top_;
};

}  // namespace
}  // namespace octavo::backend

const OctavoBackend* octavo_backend() {
  return &octavo::backend::Entry<octavo::backend::StubDevice, octavo::backend::StubModel>::kTable;
}
