#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "program/program.h"
#include "step/cache_spec.h"
#include "step/sparse.h"
#include "step/step.h"
#include "worker/device.h"

namespace octavo {

// One program on a device, which must outlive it. The calls are those of OctavoBackend, and throw DeviceError.
class Model {
 public:
  // The program may point into a checkpoint until it is loaded, and `peers` needs no functions until then.
  Model(const Device& device, Program program, const OctavoLimits& limits, const OctavoPeers* peers = nullptr);

  const OctavoLimits& limits() const { return limits_; }
  const OctavoFootprint& footprint() const { return footprint_; }
  const std::vector<CacheGroup>& cache_groups() const { return cache_groups_; }

  void load();
  void allocate_cache(const CacheSpec& cache);

  // `insets` stand for the step's own, and its encodings are ignored.
  void forward(const Step& step, std::span<const OctavoInset> insets = {});
  void sample(const Step& step, std::span<const uint32_t* const> masks = {});
  // Empty without logits.
  StepResult wait(const Step& step);
  SparseTally sparse_tally() const { return sparse_tally_; }

  // The first rows of one of the program's `kept_values`, with no step in flight.
  std::vector<float> read_value(int32_t value, int rows);

 private:
  template <typename Use>
  void with_description(const Use& use);
  std::vector<OctavoPageUpdate> fit_states(std::vector<OctavoPageUpdate> updates) const;
  std::vector<OctavoFactors> list_factors(const Adapter& adapter, std::deque<Adapter::Factors>& storage) const;

  const Device* device_;
  Program program_;
  OctavoLimits limits_;
  const OctavoPeers* peers_;
  uint64_t arena_bytes_;
  OctavoFootprint footprint_ = {.size = sizeof(OctavoFootprint)};
  std::vector<CacheGroup> cache_groups_;
  SparseTally sparse_tally_;
  int scheduled_state_pages_ = 0;
  std::unique_ptr<OctavoModel, void (*)(OctavoModel*)> handle_;
};

}  // namespace octavo
