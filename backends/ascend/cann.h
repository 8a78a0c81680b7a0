// CANN's libraries, opened at run time. They are never closed, since their threads outlive any device.

#pragma once

#include <string>
#include <type_traits>

#include "ascend/cann_api.h"

namespace octavo::ascend {

template <typename... Parameters>
struct Operator {
  const char* name;
  aclnnStatus (*plan)(Parameters..., uint64_t* workspace_bytes, aclOpExecutor** executor);
  Launch* launch;
};

#define OCTAVO_POINTER(name, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;
#define OCTAVO_OPERATOR(name, ...) Operator<__VA_ARGS__> name = {#name, nullptr, nullptr};

struct Cann {
  // Starts the runtime. Throws OCTAVO_UNAVAILABLE with what is missing or unfit: a library, the chip, CANN's version or
  // any symbols.
  Cann();

  // Unless `status` is 0, throws it with CANN's own account. `what` is the function that returned it.
  void check(int status, const char* what) const;

  OCTAVO_CANN_RUNTIME(OCTAVO_POINTER)
  OCTAVO_CANN_DESCRIPTORS(OCTAVO_POINTER)
  OCTAVO_CANN_OPERATORS(OCTAVO_OPERATOR)

  std::string chip, version;
  int device_count = 0;
};

// Apart, since a lone rank does without it.
struct Hccl {
  Hccl();

  OCTAVO_CANN_COLLECTIVES(OCTAVO_POINTER)
};

#undef OCTAVO_POINTER
#undef OCTAVO_OPERATOR

}  // namespace octavo::ascend
