// OctavoSampling and logprobs, for a back end whose logits are in the host's memory.

#pragma once

#include <octavo/backend.h>

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

namespace octavo::backend {

// The passes over a whole row, which are most of the work.
struct LogitPasses {
  // out = in / divisor, with -inf for NaN. Returns the largest. The functions below take no NaNs.
  float (*scale_logits)(const float* in, float divisor, int count, float* out);
  // The sum of exp(x - max) over x >= floor.
  double (*sum_exp)(const float* x, int count, float max, float floor);
  // The first index from `begin` with x >= floor, or `count`.
  int (*find_at_least)(const float* x, int begin, int count, float floor);
  int (*count_at_least)(const float* x, int count, float floor);
};

// For a back end that has no vectorised ones.
LogitPasses plain_logit_passes();

// Where in its sequence a token is drawn or scored.
struct Turn {
  int position;
  std::span<const int32_t> guesses;  // Those before it in its span, which count as drawn.
};

// What one sequence's draws depend on, besides its logits.
class SamplingState {
 public:
  SamplingState() = default;
  explicit SamplingState(const OctavoAdmission& admission);

  const OctavoSampling& settings() const { return settings_; }
  // Applies biases, suppression and penalties for one token. Returns whether there were any.
  bool adjust(float* logits, const Turn& turn) const;
  void record(int32_t drawn);

 private:
  bool has_penalties() const;
  void penalise(float* logits, std::span<const int32_t> guesses) const;

  OctavoSampling settings_ = {};
  std::vector<OctavoBias> biases_;
  std::vector<int32_t> suppressed_;
  std::unordered_map<int32_t, int32_t> draws_;  // Zero for a token that is only in the prompt.
};

// Draws and scores one row at a time, as OctavoSampling prescribes. Each thread has its own.
class Sampler {
 public:
  Sampler(const LogitPasses& passes, int vocabulary);

  static size_t workspace_bytes(int vocabulary) { return vocabulary * (sizeof(float) + sizeof(Candidate)); }

  // `mask` may be empty. `top` has room for the query's list.
  OctavoAnswer answer(const float* logits, const OctavoQuery& query, std::span<const uint32_t> mask,
                      const SamplingState& state, const Turn& turn, OctavoLogprob* top);

 private:
  struct Candidate {
    float logit;
    int32_t token;

    // Better candidates come first.
    bool operator<(const Candidate& other) const {
      return logit > other.logit || (logit == other.logit && token < other.token);
    }
  };

  int32_t draw(const float* logits, std::span<const uint32_t> mask, const SamplingState& state, const Turn& turn);
  void score(const float* logits, int top_count, OctavoAnswer& answer, OctavoLogprob* top);

  // These read `x_`, and return candidates in no particular order.
  std::span<Candidate> best(int count, float floor);
  std::span<Candidate> survivors(const OctavoSampling& settings, float max, float floor);
  static std::span<Candidate> nucleus(std::span<Candidate> candidates, float max, double mass);

  LogitPasses passes_;
  int vocabulary_;
  std::unique_ptr<float[]> logits_memory_;
  std::unique_ptr<Candidate[]> candidates_memory_;
  float* x_;  // The row in hand, without NaNs.
  Candidate* candidates_;
};

}  // namespace octavo::backend
