// The little of MPI that moves bytes. The library is opened at run time, so only its users need it.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "base/error.h"

namespace octavo {

// How many processes mpirun or srun has started together with this one; 1 without a launcher.
int count_launched_processes();

inline DeviceError lost_rank(int rank, std::string_view sign) { return DeviceError("rank {} is lost: {}", rank, sign); }

// MPI_COMM_WORLD. Any thread may call the methods, which throw DeviceError.
class Mpi {
 public:
  // A transfer that is under way. Its memory must stay until it is done.
  struct Request {
    uintptr_t handle;
    int partner;
  };

  // Opens the launcher's library, Open MPI's or one with MPICH's ABI, and waits for the other processes.
  static std::unique_ptr<Mpi> join();
  virtual ~Mpi() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // These two block, keeping a core busy, and are for the thread that joined, while no other calls.
  virtual void gather(const void* own, size_t bytes, void* all) = 0;
  virtual void leave() = 0;

  virtual Request start_send(const void* data, size_t bytes, int to, int tag) = 0;
  virtual Request start_receive(void* data, size_t bytes, int from, int tag) = 0;
  // Transfers make progress only within these two. A request that is done stays so.
  virtual bool is_done(Request& request) = 0;
  // The size of the next message, if it has begun to arrive.
  virtual std::optional<size_t> peek(int from, int tag) = 0;
};

}  // namespace octavo
