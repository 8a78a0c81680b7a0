#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "program/adapters.h"
#include "step/cache_spec.h"
#include "step/draft.h"
#include "step/sparse.h"
#include "step/step.h"

namespace octavo {

// What a rank knows of its device and its part of the model, before it reads a weight.
struct Survey {
  OctavoDeviceInfo device;
  OctavoLimits limits;
  OctavoFootprint footprint;  // Of all its programs. A page has its share of the draft model's cache.
  DType dtype = DType::kF32;
  int vocab_size = 0;
  double attention_parity = 1;  // See Budget.
  std::vector<CacheGroup> cache_groups;
  std::string backend;
  std::string passed_over;  // See Device.
  TileCacheSpec tiles;      // Only the first stage has an encoder.
  std::string why_no_encoder;
  std::vector<Adaptable> adaptable;
  DraftSpec draft;  // Only the answering rank has a draft model.
};

// Where a later load takes its weights from.
struct WeightsChoice {
  std::string folder;              // Empty for that of the last load, on each rank's host.
  bool must_be_unchanged = false;  // Since that load.
};

// What runs steps: a worker in this process, or a cluster of them. It decides nothing. Failures
// throw DeviceError. The calls come in this order, from one thread at a time.
class Runner {
 public:
  virtual ~Runner() = default;

  // One for each rank.
  virtual std::vector<Survey> surveys() const = 0;
  virtual void load() = 0;
  // For each rank.
  virtual std::vector<uint64_t> free_bytes() = 0;
  virtual void allocate_cache(const CacheSpec& cache) = 0;

  // With no step in flight. `stage` readies other weights for `load`, which puts them in place of all that is loaded.
  // It changes nothing else, and may throw LoadError. After `unload`, `stage` comes next.
  virtual std::vector<Survey> stage(const WeightsChoice& weights) = 0;
  virtual void unload() = 0;

  virtual int max_steps_in_flight() const = 0;
  // A failure may come while no call is there to throw it. Then `alert` gets its cause, on any thread.
  virtual void watch(const std::function<void(const std::string&)>& /*alert*/) {}
  // For any thread: makes a call that is stuck throw, if that can be done.
  virtual void give_up(const std::string& /*cause*/) {}

  // These two start a step, without waiting for the device. `masks` is empty, or as OctavoQueries'.
  virtual void forward(const Step& step) = 0;
  virtual void sample(const Step& step, std::span<const uint32_t* const> masks) = 0;
  // Blocks until `step`, the oldest in flight, is done.
  virtual StepResult wait(const Step& step) = 0;
  // Of the steps that have been waited for, on the rank that answers.
  virtual SparseTally sparse_tally() const = 0;
  // Runs steps of the draft model and waits for them, with no other step in flight.
  virtual std::vector<StepResult> run_draft(const std::vector<Step>& steps) = 0;
};

}  // namespace octavo
