// Holds a thread to some CPUs, and the memory that it touches first to some NUMA nodes.

#pragma once

#include "cpu/id_list.h"

namespace octavo::cpu {

// An empty list leaves that matter to the system.
struct Binding {
  IdList cpus;
  // Pages go to a lone node while it has room, and to several in turn.
  IdList nodes;
};

// The calling thread's affinity mask.
IdList allowed_cpus();

// False if the user has set a policy, as numactl does, or if the system forbids one, as most containers do.
bool may_bind_memory();

// Binds the calling thread while it lives. That thread may be a user's, or go on to start others, so it is left as it
// was found. If the system refuses, as when a cpuset has shrunk meanwhile, the thread runs wherever it may.
class Bound {
 public:
  explicit Bound(const Binding& binding);
  ~Bound();
  Bound(const Bound&) = delete;
  Bound& operator=(const Bound&) = delete;

 private:
  IdList former_cpus_;  // Empty if they were not changed.
  bool has_policy_ = false;
};

}  // namespace octavo::cpu
