// Both sides of what a coordinator and its ranks say to each other.

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "cluster/transport.h"
#include "worker/worker.h"

namespace octavo {

// Runs each step on all ranks. In a pipeline, a step's tokens must all be known.
class Cluster final : public Runner {
 public:
  // Waits for each rank's survey. Throws if they do not agree on what a step is.
  Cluster(std::shared_ptr<Ranks> ranks, const Place& layout);

  std::vector<Survey> surveys() const override { return surveys_; }
  void load() override;
  std::vector<uint64_t> free_bytes() override;
  void allocate_cache(const CacheSpec& cache) override;

  std::vector<Survey> stage(const WeightsChoice& weights) override;
  void unload() override;

  int max_steps_in_flight() const override;
  void watch(const Alarm::Listener& alert) override { ranks_->alarm().listen(alert); }
  void give_up(const std::string& cause) override { ranks_->abandon({.message = cause}); }
  void forward(const Step& step) override;
  void sample(const Step& step, std::span<const uint32_t* const> masks) override;
  StepResult wait(const Step& step) override;
  SparseTally sparse_tally() const override { return sparse_tally_; }
  std::vector<StepResult> run_draft(const std::vector<Step>& steps) override;

 private:
  void tell(int first_rank, int end_rank, std::string message);
  std::vector<std::string> ask_all(std::string message);

  std::shared_ptr<Ranks> ranks_;
  Place layout_;
  std::vector<Survey> surveys_;
  SparseTally sparse_tally_;
  uint64_t retired_ = 0;
};

// Does as the coordinator says, until that goes or the worker throws.
[[noreturn]] void obey(Link& link, Worker& worker);

}  // namespace octavo
