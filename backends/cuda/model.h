#pragma once

#include <octavo/backend.h>

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "cuda/attention/attention.h"
#include "cuda/cache/cache.h"
#include "cuda/delta/delta_rules.h"
#include "cuda/device.h"
#include "cuda/forward.h"
#include "cuda/sampler/sampler.h"
#include "cuda/slots.h"
#include "cuda/support/graph.h"
#include "cuda/weights.h"

namespace octavo::cuda {

// A loaded program. All kernels run on one stream, and the host waits only in `wait`.
class Model {
 public:
  Model(const Device& device, const OctavoProgram& program);
  ~Model();

  static OctavoFootprint measure(const Device& device, const OctavoProgram& program);
  void allocate_cache(int32_t pages, int32_t host_pages);

  void forward(const OctavoStep& step);
  void sample(const OctavoQueries& queries);
  OctavoAnswers wait();

  void read_value(int32_t index, int32_t row_count, float* out) const;

 private:
  // What belongs to one step in flight.
  struct Frame {
    explicit Frame(const OctavoLimits& limits);

    Staging staging;
    std::vector<RowPlace> outputs;
    PinnedBuffer<OctavoAnswer> answers;
    PinnedBuffer<OctavoLogprob> top;
    PinnedBuffer<uint64_t> sparse_tally = allocate_pinned<uint64_t>(2);
    Event done = make_event();
  };

  Frame& frame_of(uint64_t step) { return frames_[step % frames_.size()]; }
  bool suits_graph(std::span<const OctavoSpan> spans) const;
  void replay(int rows, StepPlan plan);

  const Device& device_;
  OctavoLimits limits_;
  Stream stream_;
  Queue queue_;
  PageShape page_shape_;
  Attention attention_;
  Adapters adapters_;
  DeltaRules delta_rules_;
  Weights weights_;
  Slots slots_;
  Transfers transfers_;
  Forward forward_;
  std::optional<Sampler> sampler_;  // Only a last stage has logits.
  std::vector<Frame> frames_;
  std::unique_ptr<Cache> cache_;
  std::map<std::pair<int, StepPlan>, Graph> graphs_;
  uint64_t submitted_ = 0;
  uint64_t retired_ = 0;
};

}  // namespace octavo::cuda
