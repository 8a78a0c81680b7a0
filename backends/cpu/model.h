#pragma once

#include <octavo/backend.h>

#include <deque>
#include <vector>

#include "common/sampler.h"
#include "cpu/batch.h"
#include "cpu/device.h"
#include "cpu/executor.h"
#include "cpu/pages.h"
#include "cpu/range.h"

namespace octavo::cpu {

// A loaded program and the sequences that run on it. Steps are only queued until `wait`, whose caller computes them
// along with the pool: a thread of their own would take a core from it.
class Model {
 public:
  Model(Device& device, const OctavoProgram& program) : Model(device, program, Bound(device.pool().binding())) {}

  static OctavoFootprint measure(Device& device, const OctavoProgram& program);
  void allocate_cache(int pages, int host_pages) { pages_.allocate(pages, host_pages); }

  void forward(const OctavoStep& step);
  void sample(const OctavoQueries& queries);
  OctavoAnswers wait();

  void read_value(int value, int row_count, float* out) const;

 private:
  struct Slot {
    int32_t length = 0;
    int32_t last_drawn = 0;
    int32_t bank = OCTAVO_NONE;
    PageTables pages;
    backend::SamplingState sampling;
  };
  struct Admission {
    int32_t slot, length, bank;
    backend::SamplingState sampling;
  };
  struct Inset {
    Range rows;
    bool is_mutual;
    std::vector<float> values;  // Empty if the program has no OctavoInput.
  };
  struct QueuedStep {
    std::vector<Banks::Update> bank_updates;
    std::vector<Admission> admissions;
    std::vector<OctavoPageUpdate> page_updates;
    std::vector<OctavoCopy> copies;
    std::vector<OctavoSpan> spans;
    std::vector<int32_t> tokens;
    std::vector<Inset> insets;
    std::vector<OctavoQuery> queries;
    std::vector<std::vector<uint32_t>> masks;  // For each query; empty if it has none.
  };

  // The caller writes its share of the weights, which must land on the pool's nodes too.
  Model(Device& device, const OctavoProgram& program, const Bound& bound);

  void update_slots(QueuedStep& step);
  void form_batch(QueuedStep& step);
  void place_insets(const QueuedStep& step);
  void answer(const QueuedStep& step);
  void record_draws(const QueuedStep& step);

  Device& device_;
  OctavoLimits limits_;
  int logits_;
  int vocabulary_;
  size_t inset_width_;
  Pages pages_;
  Executor executor_;
  std::vector<backend::Sampler> samplers_;  // One for each thread.
  std::vector<Slot> slots_;
  std::deque<QueuedStep> queue_;
  Batch batch_;
  std::vector<backend::Turn> turns_;  // For each output row.
  std::vector<OctavoAnswer> answers_;
  Memory top_logprobs_;
};

}  // namespace octavo::cpu
