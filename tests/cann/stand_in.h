// A stand-in for CANN's libraries, written from their documents. It computes on the host, and rejects what the
// documents forbid with CANN's status and a line on standard error. Like the real ones, it runs queued work later, when
// a stream is synchronized, and gives out addresses that the host cannot read.
//
//   CANN_STAND_IN_CHIP, CANN_STAND_IN_VERSION, CANN_STAND_IN_DEVICES   What it claims to be.
//   CANN_STAND_IN_WORKSPACE                                            The bytes that attention asks for.

#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ascend/cann_api.h"

namespace octavo::ascend {

// So that a definition that differs from the back end's declaration does not compile.
#define OCTAVO_DECLARE(name, ...) std::type_identity_t<__VA_ARGS__> name;
#define OCTAVO_DECLARE_OPERATOR(name, ...)                                     \
  aclnnStatus name##GetWorkspaceSize(__VA_ARGS__, uint64_t*, aclOpExecutor**); \
  Launch name;
#pragma GCC visibility push(default)
extern "C" {
OCTAVO_CANN_RUNTIME(OCTAVO_DECLARE)
OCTAVO_CANN_DESCRIPTORS(OCTAVO_DECLARE)
OCTAVO_CANN_COLLECTIVES(OCTAVO_DECLARE)
OCTAVO_CANN_OPERATORS(OCTAVO_DECLARE_OPERATOR)
}
#pragma GCC visibility pop

inline constexpr int kNullArgument = 161001, kInvalidArgument = 161002;

[[noreturn]] void reject(const std::string& reason, int status = kInvalidArgument);
inline void require(bool condition, const char* reason) {
  if (!condition) reject(reason);
}
// The body of one of CANN's functions. Returns 0, or the status that it rejects with.
int attempt(const char* function, const std::function<void()>& body);

std::string setting(const char* name, const char* usual);

// Objects that a caller must destroy, once, and before their context. These reject a thread that has no context.
void remember(const void* object, const char* kind);
void require_alive(const void* object, const char* kind);
void forget(const void* object, const char* kind);

// Keeps an allocation from being freed.
using Hold = std::shared_ptr<void>;

// The host's address of some bytes of the current device's memory.
std::byte* resolve(const void* address, size_t bytes, std::vector<Hold>& holds);
void enqueue(aclrtStream stream, std::vector<Hold> holds, std::function<void()> work);

using Shape = std::vector<int64_t>;

// An operator's argument, in the host's memory.
struct View {
  std::byte* base = nullptr;
  aclDataType dtype = ACL_FLOAT;
  Shape shape, strides;
  int64_t offset = 0;

  int64_t count() const;
  size_t rank() const { return shape.size(); }
  bool is_dense() const;
  bool is_transposed() const { return rank() == 2 && strides == Shape{1, shape[0]}; }
  bool is_16_bits() const { return dtype == ACL_FLOAT16 || dtype == ACL_BF16; }
  bool is_float() const { return dtype == ACL_FLOAT || is_16_bits(); }
  // Without that axis.
  View at(size_t axis, int64_t index) const;
  View broadcast(const Shape& to) const;

  // In row-major order. Writing rounds to nearest.
  void read(float* numbers) const;
  std::vector<float> read() const;
  void write(const float* numbers) const;
  // Of a dense one.
  template <typename T>
  const T* elements() const {
    return reinterpret_cast<const T*>(base) + offset;
  }
};

// An operator's first phase, which takes copies of its descriptors.
struct Plan {
  View tensor(const aclTensor* described);
  View floats(const aclTensor* described);
  View only_of(const aclTensorList* list);
  static float scalar(const aclScalar* described);
  static Shape integers(const aclIntArray* described);

  std::vector<Hold> holds;
  uint64_t workspace_bytes = 0;
};

// `check` validates the arguments, and returns the work.
using Work = std::function<void()>;
aclnnStatus first_phase(const char* name, uint64_t* bytes, aclOpExecutor** executor,
                        const std::function<Work(Plan&)>& check);

}  // namespace octavo::ascend
