// The little of NCCL that moves bytes. It is opened at run time, and its few declarations are repeated here, so that
// neither building nor a lone rank needs it.

#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "cuda/support/runtime.h"

namespace octavo::cuda {

// Some ranks, of which all must make the same calls in the same order. The calls only queue work, and can be captured.
class Communicator {
 public:
  struct Id {
    std::array<char, 128> bytes;
  };

  // One of the ranks makes it, and gives it to the others.
  static Id make_id();

  // Waits for the others.
  Communicator(const Id& id, int rank, int ranks);

  // Part r of `all` gets rank r's `own`, which may be that very part.
  void gather(cudaStream_t stream, const void* own, void* all, size_t part_bytes) const;
  // Part r of `out` gets this rank's part of rank r's `in`.
  void deal(cudaStream_t stream, const void* in, void* out, size_t part_bytes) const;
  void send(cudaStream_t stream, const void* data, size_t bytes, int to) const;
  void receive(cudaStream_t stream, void* data, size_t bytes, int from) const;

 private:
  std::unique_ptr<void, int (*)(void*)> handle_;
  int ranks_;
};

}  // namespace octavo::cuda
