#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "program/program.h"
#include "step/cache_spec.h"
#include "step/step.h"
#include "worker/device.h"

namespace octavo {

// What the program would need, without reading a weight. Throws DeviceError if the device cannot run it.
OctavoFootprint measure(const Device& device, Program& program, const OctavoLimits& limits);

// A program loaded on a device. It runs the steps that it is given, and decides nothing. Failures
// throw DeviceError.
class Worker {
 public:
  // Neither the program nor its checkpoint is needed afterwards.
  Worker(Device device, Program program, const OctavoLimits& limits);

  const Device& device() const { return device_; }
  void allocate_cache(const CacheSpec& cache);

  // These two start a step, without waiting for the device. `masks` is empty, or as OctavoQueries'.
  void forward(const Step& step);
  void sample(const Step& step, std::span<const uint32_t* const> masks);
  // Blocks until `step`, the oldest in flight, is done.
  StepResult wait(const Step& step);

 private:
  Device device_;
  OctavoLimits limits_;
  int vocab_size_;
  std::unique_ptr<OctavoModel, void (*)(OctavoModel*)> model_;
};

}  // namespace octavo
