#pragma once

#include <vector>

#include "ascend/forward.h"
#include "common/sampler.h"

namespace octavo::ascend {

// One step at a time: `forward` queues it, and `wait` samples its logits on the host.
class Model {
 public:
  Model(Device& device, const OctavoProgram& program);
  ~Model();
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  static OctavoFootprint measure(Device& device, const OctavoProgram& program);

  void allocate_cache(int pages, int host_pages);
  void forward(const OctavoStep& step);
  void sample(const OctavoQueries& queries);
  OctavoAnswers wait();
  void read_value(int value, int row_count, float* out);

 private:
  struct Slot {
    backend::SamplingState sampling;
    int32_t last_drawn = 0;
  };

  void form_batch(const OctavoStep& step);
  void answer(int output, backend::Sampler& sampler);

  Device& device_;
  OctavoLimits limits_;
  int logits_, vocabulary_;
  Stream stream_;
  Cache cache_;
  Forward forward_;
  Memory host_logits_;
  std::vector<Slot> slots_;
  std::vector<backend::Sampler> samplers_;  // One for each host thread.

  bool is_in_flight_ = false;
  Batch batch_;
  std::vector<OctavoQuery> queries_;
  std::vector<std::vector<uint32_t>> masks_;
  std::vector<OctavoAnswer> answers_;
  std::vector<OctavoLogprob> top_logprobs_;
};

}  // namespace octavo::ascend
