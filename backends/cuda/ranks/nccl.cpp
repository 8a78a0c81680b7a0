#include "cuda/ranks/nccl.h"

#include <dlfcn.h>

#include <cstdlib>
#include <string>

namespace octavo::cuda {
namespace {

constexpr int kByte = 1;  // ncclUint8

void* open_library() {
  for (const char* variable : {"OCTAVO_NCCL_SO_PATH", "VLLM_NCCL_SO_PATH"}) {
    const char* path = std::getenv(variable);
    if (path == nullptr || *path == '\0') continue;
    if (void* library = dlopen(path, RTLD_LAZY | RTLD_LOCAL)) return library;
    throw backend::Failure(OCTAVO_UNSUPPORTED, std::string(variable) + " does not load: " + dlerror());
  }
  for (const char* path : {"libnccl.so.2", OCTAVO_CUDA_LIBRARY_DIR "/libnccl.so.2"}) {
    if (void* library = dlopen(path, RTLD_LAZY | RTLD_LOCAL)) return library;
  }
  throw backend::Failure(OCTAVO_UNSUPPORTED,
                         "several GPUs need libnccl.so.2, which was not found: name it in OCTAVO_NCCL_SO_PATH");
}

// It is never closed: captured graphs hold its kernels.
struct Library {
  template <typename Function>
  Function* find(const char* name) const {
    void* symbol = dlsym(handle, name);
    if (symbol == nullptr) throw backend::Failure(OCTAVO_UNSUPPORTED, std::string("this NCCL lacks ") + name);
    return reinterpret_cast<Function*>(symbol);
  }

  // `action` completes "could not ...".
  void check(int status, const char* action) const {
    if (status == 0) return;
    throw backend::Failure(OCTAVO_FAILED, std::string("NCCL could not ") + action + ": " + name_error(status) + ": " +
                                              last_error(nullptr));
  }

  void* handle = open_library();
#define OCTAVO_FIND(member, name, ...) std::add_pointer_t<__VA_ARGS__> member = find<__VA_ARGS__>(name)
  OCTAVO_FIND(name_error, "ncclGetErrorString", const char*(int));
  OCTAVO_FIND(last_error, "ncclGetLastError", const char*(void*));
  OCTAVO_FIND(make_id, "ncclGetUniqueId", int(Communicator::Id*));
  OCTAVO_FIND(connect, "ncclCommInitRank", int(void**, int, Communicator::Id, int));
  OCTAVO_FIND(abort, "ncclCommAbort", int(void*));
  OCTAVO_FIND(gather, "ncclAllGather", int(const void*, void*, size_t, int, void*, cudaStream_t));
  OCTAVO_FIND(send, "ncclSend", int(const void*, size_t, int, int, void*, cudaStream_t));
  OCTAVO_FIND(receive, "ncclRecv", int(void*, size_t, int, int, void*, cudaStream_t));
  OCTAVO_FIND(begin_group, "ncclGroupStart", int());
  OCTAVO_FIND(end_group, "ncclGroupEnd", int());
#undef OCTAVO_FIND
};

const Library& nccl() {
  static const Library library;
  return library;
}

}  // namespace

Communicator::Id Communicator::make_id() {
  Id id = {};
  nccl().check(nccl().make_id(&id), "start");
  return id;
}

// It is aborted in the end, since destroying it would wait for the other ranks.
Communicator::Communicator(const Id& id, int rank, int ranks) : handle_(nullptr, nccl().abort), ranks_(ranks) {
  void* handle = nullptr;
  nccl().check(nccl().connect(&handle, ranks, id, rank), "connect the ranks");
  handle_.reset(handle);
}

void Communicator::gather(cudaStream_t stream, const void* own, void* all, size_t part_bytes) const {
  nccl().check(nccl().gather(own, all, part_bytes, kByte, handle_.get(), stream), "gather");
}

void Communicator::deal(cudaStream_t stream, const void* in, void* out, size_t part_bytes) const {
  nccl().check(nccl().begin_group(), "begin a group");
  for (int rank = 0; rank < ranks_; ++rank) {
    send(stream, static_cast<const std::byte*>(in) + rank * part_bytes, part_bytes, rank);
    receive(stream, static_cast<std::byte*>(out) + rank * part_bytes, part_bytes, rank);
  }
  nccl().check(nccl().end_group(), "exchange parts");
}

void Communicator::send(cudaStream_t stream, const void* data, size_t bytes, int to) const {
  nccl().check(nccl().send(data, bytes, kByte, to, handle_.get(), stream), "send");
}

void Communicator::receive(cudaStream_t stream, void* data, size_t bytes, int from) const {
  nccl().check(nccl().receive(data, bytes, kByte, from, handle_.get(), stream), "receive");
}

}  // namespace octavo::cuda
