#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "program/program.h"
#include "step/step.h"
#include "worker/device.h"

namespace octavo {

// A program loaded on a device. It runs the steps that it is given, and decides nothing. Failures
// throw DeviceError.
class Worker {
 public:
  // Neither the program nor its checkpoint is needed afterwards.
  Worker(Device device, Program program, const OctavoLimits& limits);

  const Device& device() const { return device_; }
  uint64_t page_bytes() const { return device_.table().page_bytes(model_.get()); }
  void allocate_cache(int pages) { device_.call(&OctavoBackend::allocate_cache, model_.get(), pages); }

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
