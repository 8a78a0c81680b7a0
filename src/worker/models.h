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

// What one rank runs. The programs may point into the checkpoints, of which the main one's is first.
struct Programs {
  std::vector<std::unique_ptr<Checkpoint>> checkpoints;
  Program main;
  OctavoLimits limits = {};
  std::optional<Program> encoder;
  std::string why_no_encoder;
  std::optional<Program> draft;
  OctavoLimits draft_limits = {};
};

// Those programs on a device, which must outlive them.
class Models {
 public:
  // Throws DeviceError if the device cannot run them. `peers` needs no functions until they load.
  Models(const Device& device, Programs programs, const OctavoPeers* peers);

  const Survey& survey() const { return survey_; }
  void load();
  void allocate_cache(const CacheSpec& cache);

  Model& main() { return main_; }
  void forward(const Step& step);
  std::vector<StepResult> run_draft(const std::vector<Step>& steps);

 private:
  void add_encoder(const Device& device, Program program);
  void add_draft(const Device& device, Program program, const OctavoLimits& limits);

  std::vector<std::unique_ptr<Checkpoint>> checkpoints_;  // Until they have loaded.
  Survey survey_;
  Model main_;
  std::optional<ImageEncoder> encoder_;
  std::optional<Model> draft_;
};

}  // namespace octavo
