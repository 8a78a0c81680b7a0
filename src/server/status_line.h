#pragma once

#include <chrono>
#include <cstdint>

#include "engine/engine.h"

namespace octavo::server {

// Tells the log what the engine has done lately.
class StatusLine {
 public:
  static constexpr std::chrono::seconds kInterval{5};

  explicit StatusLine(const Engine& engine) : engine_(engine), last_(read()) {}

  // About the time since the last call, unless the engine was idle all through it.
  void log();

 private:
  struct Reading {
    std::chrono::steady_clock::time_point time;
    uint64_t prompt_tokens, output_tokens, sought_tokens, found_tokens, refusals;
    EngineStats stats;
  };

  Reading read() const;

  const Engine& engine_;
  Reading last_;
};

}  // namespace octavo::server
