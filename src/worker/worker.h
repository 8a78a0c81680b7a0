#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "worker/models.h"

namespace octavo {

// One rank: its device, and the models that come and go there.
class Worker final : public Runner {
 public:
  // Without a folder, it makes the weights up. Throws InvalidArgument or LoadError.
  using Build = std::function<Programs(const std::filesystem::path& folder, const OctavoDeviceInfo& device)>;

  // It stages the folder's weights. `peers` must outlive it. Throws as `build` and Models do.
  Worker(Device device, Build build, const std::filesystem::path& folder, const OctavoPeers* peers);
  Worker(const Worker&) = delete;

  const Survey& survey() const { return survey_; }
  std::vector<Survey> surveys() const override { return {survey_}; }
  void load() override;
  std::vector<uint64_t> free_bytes() override { return {device_.describe().free_bytes}; }
  void allocate_cache(const CacheSpec& cache) override;

  std::vector<Survey> stage(const WeightsChoice& weights) override;
  void unload() override;

  int max_steps_in_flight() const override { return survey_.device.max_steps_in_flight; }
  void forward(const Step& step) override { loaded_->forward(step); }
  void sample(const Step& step, std::span<const uint32_t* const> masks) override {
    loaded_->main().sample(step, masks);
  }
  // Empty in all but a pipeline's last stage.
  StepResult wait(const Step& step) override { return loaded_->main().wait(step); }
  SparseTally sparse_tally() const override { return loaded_ ? loaded_->main().sparse_tally() : SparseTally(); }
  std::vector<StepResult> run_draft(const std::vector<Step>& steps) override { return loaded_->run_draft(steps); }

  std::vector<float> read_value(int32_t value, int rows) { return loaded_->main().read_value(value, rows); }

 private:
  struct Origin {
    std::filesystem::path folder;
    std::string stamp;  // See Checkpoint.
  };

  void stage_folder(const std::filesystem::path& folder);

  Device device_;
  Build build_;
  const OctavoPeers* peers_;
  std::unique_ptr<Models> staged_, loaded_;
  Origin staged_origin_, last_origin_;
  Survey survey_;  // Of the first weights.
};

}  // namespace octavo
