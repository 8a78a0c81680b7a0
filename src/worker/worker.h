#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "worker/image_encoder.h"
#include "worker/model.h"
#include "worker/runner.h"

namespace octavo {

// What one rank runs. The programs may point into the checkpoints.
struct Programs {
  std::vector<std::unique_ptr<Checkpoint>> checkpoints;
  Program main;
  OctavoLimits limits = {};
  std::optional<Program> encoder;
  std::string why_no_encoder;
  std::optional<Program> draft;
  OctavoLimits draft_limits = {};
};

// One rank's programs on its device.
class Worker final : public Runner {
 public:
  // Throws DeviceError if the device cannot run them. `peers` must outlive the worker, and needs no functions until it
  // loads.
  Worker(Device device, Programs programs, const OctavoPeers* peers);
  Worker(const Worker&) = delete;

  const Survey& survey() const { return survey_; }
  std::vector<Survey> surveys() const override { return {survey_}; }
  void load() override;
  std::vector<uint64_t> free_bytes() override { return {device_.describe().free_bytes}; }
  void allocate_cache(const CacheSpec& cache) override;

  int max_steps_in_flight() const override { return survey_.device.max_steps_in_flight; }
  void forward(const Step& step) override;
  void sample(const Step& step, std::span<const uint32_t* const> masks) override { main_.sample(step, masks); }
  // Empty in all but a pipeline's last stage.
  StepResult wait(const Step& step) override { return main_.wait(step); }
  SparseTally sparse_tally() const override { return main_.sparse_tally(); }
  std::vector<StepResult> run_draft(const std::vector<Step>& steps) override;

  std::vector<float> read_value(int32_t value, int rows) { return main_.read_value(value, rows); }

 private:
  void add_encoder(Program program);
  void add_draft(Program program, const OctavoLimits& limits);

  Device device_;
  std::vector<std::unique_ptr<Checkpoint>> checkpoints_;  // Until it has loaded.
  Survey survey_;
  Model main_;
  std::optional<ImageEncoder> encoder_;
  std::optional<Model> draft_;
};

}  // namespace octavo
