#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

namespace octavo {

// Why a rank ended, in a form that can travel and be thrown again.
struct Fault {
  enum class Kind : uint8_t { kDevice, kLoad, kArgument };

  Kind kind = Kind::kDevice;
  std::string message;
  std::string field;  // See InvalidArgument.

  static Fault of(const std::exception& error, int rank);
  [[noreturn]] void raise() const;
};

template <typename Archive>
void fields(Archive& archive, Fault& fault) {
  archive(fault.kind, fault.message, fault.field);
}

// Keeps a group's first fault, since the later ones follow from it. For any thread.
class Alarm {
 public:
  using Listener = std::function<void(const std::string& cause)>;

  void ring(Fault fault);
  // It is called once, and at once if the alarm has rung.
  void listen(Listener listener);
  void raise_if_rung() const;
  // For one who has seen a rank go, but not yet why.
  [[noreturn]] void await_and_raise() const;

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable rung_;
  std::optional<Fault> fault_;
  Listener listener_;
};

}  // namespace octavo
