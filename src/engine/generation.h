#pragma once

#include <memory>

#include "engine/output.h"
#include "engine/request.h"

namespace octavo {

// A submitted request, as its caller sees it. The engine only leaves tokens here; polling turns
// them into text, on the caller's thread. One thread at a time may use it, and it must not outlive
// its engine. Destroying it aborts whatever is unfinished.
class Generation {
 public:
  struct State;
  explicit Generation(std::unique_ptr<State> state);
  ~Generation();
  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) noexcept;

  const Request& request() const;

  // Whatever has arrived, possibly nothing. Throws DeviceError if the engine has failed.
  Update poll();
  // Blocks until something has arrived, then polls. Not to be called once finished.
  Update wait();
  // Whether polling has returned the end of every choice.
  bool finished() const;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace octavo
