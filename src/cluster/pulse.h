#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "cluster/fault.h"
#include "cluster/mpi_messages.h"

namespace octavo {

// MPI does not say when a process or its host has gone. So a thread in the first process and one in
// each other keep telling each other that they live, and pass on faults.
class Pulse {
 public:
  // `on_fault` gets a partner's fault or its loss, on the pulse's thread, perhaps many times.
  Pulse(Mpi& mpi, std::function<void(const Fault&)> on_fault);

  // Tells the partners, and goes on beating.
  void report(const Fault& fault);
  // Says farewell, and returns when all partners have.
  void end();

 private:
  struct Partner {
    MpiChannel channel;
    int missed_beats = 0;
    bool has_left = false;
  };

  void run();
  // False once there is no more to say or to hear.
  bool beat();
  void listen(Partner& partner);

  std::function<void(const Fault&)> on_fault_;
  std::mutex mutex_;
  std::deque<Partner> partners_;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace octavo
