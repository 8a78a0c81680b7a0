#pragma once

#include <memory>
#include <optional>

#include "checkpoint/checkpoint.h"
#include "program/program.h"
#include "worker/device.h"
#include "worker/runner.h"

namespace octavo {

// One rank's program on its device.
class Worker final : public Runner {
 public:
  // Throws DeviceError if the device cannot run the program. That may point into the checkpoint, and
  // both are dropped once loaded. `peers` must outlive the worker, and needs no functions until then.
  Worker(Device device, Program program, std::unique_ptr<Checkpoint> checkpoint, const OctavoLimits& limits,
         const OctavoPeers* peers);

  const Survey& survey() const { return survey_; }
  std::vector<Survey> surveys() const override { return {survey_}; }
  void load() override;
  std::vector<uint64_t> free_bytes() override { return {device_.describe().free_bytes}; }
  void allocate_cache(const CacheSpec& cache) override;

  int max_steps_in_flight() const override { return survey_.device.max_steps_in_flight; }
  void forward(const Step& step) override;
  void sample(const Step& step, std::span<const uint32_t* const> masks) override;
  // Empty in all but a pipeline's last stage.
  StepResult wait(const Step& step) override;
  SparseTally sparse_tally() const override { return sparse_tally_; }

  // The first rows of one of the program's `kept_values`, with no step in flight.
  std::vector<float> read_value(int32_t value, int rows);

 private:
  template <typename Use>
  void with_description(const Use& use);
  std::vector<OctavoPageUpdate> fit_states(std::vector<OctavoPageUpdate> updates) const;

  Device device_;
  std::unique_ptr<Checkpoint> checkpoint_;
  Program program_;
  const OctavoPeers* peers_;
  bool has_logits_;
  uint64_t arena_bytes_;
  Survey survey_;
  std::vector<OctavoValue> values_;
  SparseTally sparse_tally_;
  int scheduled_state_pages_ = 0;
  std::unique_ptr<OctavoModel, void (*)(OctavoModel*)> model_;
};

}  // namespace octavo
