// HCCL among the threads or processes of one host. The root's information is the address of a Unix socket that has no
// file, and all parts pass through rank 0.

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>

#include "cann/stand_in.h"

namespace octavo::ascend {
namespace {

struct Root {
  sockaddr_un address;
  socklen_t address_size;
  int listener;  // In rank 0's process.
  char ending[8];
};
constexpr char kEnding[] = "the end";

struct Communicator {
  uint32_t rank, ranks;
  std::vector<int> sockets;  // Rank 0 has one to each other rank, by rank, and the others one to rank 0.
  Hold in_use = std::make_shared<int>();
};

void write_all(int socket, const void* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = send(socket, static_cast<const char*>(data) + done, bytes - done, MSG_NOSIGNAL);
    require(count > 0, "a rank is lost");
    done += count;
  }
}

void read_all(int socket, void* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = read(socket, static_cast<char*>(data) + done, bytes - done);
    require(count > 0, "a rank is lost");
    done += count;
  }
}

void accept_ranks(Communicator& self, int listener) {
  self.sockets.resize(self.ranks, -1);
  for (uint32_t joined = 1; joined < self.ranks; ++joined) {
    const int socket = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    uint32_t place[2];
    read_all(socket, place, sizeof place);
    require(place[1] == self.ranks && self.sockets[place[0]] == -1, "the ranks disagree on who they are");
    self.sockets[place[0]] = socket;
  }
  close(listener);
}

void gather(const Communicator& self, const std::byte* part, std::byte* all, uint64_t bytes) {
  if (self.rank > 0) {
    write_all(self.sockets[0], &bytes, sizeof bytes);
    write_all(self.sockets[0], part, bytes);
    return read_all(self.sockets[0], all, bytes * self.ranks);
  }
  std::memmove(all, part, bytes);
  for (uint32_t rank = 1; rank < self.ranks; ++rank) {
    uint64_t theirs = 0;
    read_all(self.sockets[rank], &theirs, sizeof theirs);
    require(theirs == bytes, "the ranks' counts differ");
    read_all(self.sockets[rank], all + rank * bytes, bytes);
  }
  for (uint32_t rank = 1; rank < self.ranks; ++rank) write_all(self.sockets[rank], all, bytes * self.ranks);
}

HcclResult attempt_hccl(const char* function, const std::function<void()>& body) {
  constexpr int kBadParameter = 1;
  return static_cast<HcclResult>(attempt(function, body) == ACL_SUCCESS ? 0 : kBadParameter);
}

// At the far end, so that a caller that shares too little is found out.
char* place_of_root(const HcclRootInfo* info) { return const_cast<char*>(std::end(info->internal)) - sizeof(Root); }

}  // namespace

extern "C" {

HcclResult HcclGetRootInfo(HcclRootInfo* info) {
  return attempt_hccl(__func__, [&] {
    Root root = {{AF_UNIX}, sizeof root.address, socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    auto* const address = reinterpret_cast<sockaddr*>(&root.address);
    // Given only the family, the system picks an unused name.
    require(bind(root.listener, address, sizeof(sa_family_t)) == 0 && listen(root.listener, SOMAXCONN) == 0 &&
                getsockname(root.listener, address, &root.address_size) == 0,
            "the root cannot listen");
    std::memcpy(root.ending, kEnding, sizeof kEnding);
    std::memcpy(place_of_root(info), &root, sizeof root);
  });
}

HcclResult HcclCommInitRootInfo(uint32_t ranks, const HcclRootInfo* info, uint32_t rank, HcclComm* communicator) {
  return attempt_hccl(__func__, [&] {
    Root root;
    std::memcpy(&root, place_of_root(info), sizeof root);
    require(std::memcmp(root.ending, kEnding, sizeof kEnding) == 0, "this is not what HcclGetRootInfo gave");
    require(rank < ranks, "there is no such rank");
    auto self = std::make_unique<Communicator>(Communicator{rank, ranks});
    if (rank == 0) {
      accept_ranks(*self, root.listener);
    } else {
      const int link = self->sockets.emplace_back(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
      require(connect(link, reinterpret_cast<sockaddr*>(&root.address), root.address_size) == 0, "the root is gone");
      const uint32_t place[] = {rank, ranks};
      write_all(link, place, sizeof place);
    }
    remember(self.get(), "communicator");
    *communicator = self.release();
  });
}

HcclResult HcclAllGather(void* part, void* all, uint64_t count, HcclDataType type, HcclComm communicator,
                         aclrtStream stream) {
  return attempt_hccl(__func__, [&] {
    require_alive(communicator, "communicator");
    require(type == HCCL_DATA_TYPE_INT8, "the stand-in gathers only bytes");
    const auto* const self = static_cast<const Communicator*>(communicator);
    std::vector<Hold> holds = {self->in_use};
    const std::byte* const from = resolve(part, count, holds);
    std::byte* const to = resolve(all, count * self->ranks, holds);
    enqueue(stream, holds, [=] { gather(*self, from, to, count); });
  });
}

HcclResult HcclCommDestroy(HcclComm communicator) {
  return attempt_hccl(__func__, [&] {
    require_alive(communicator, "communicator");
    const auto* const self = static_cast<const Communicator*>(communicator);
    require(self->in_use.use_count() == 1, "queued work still uses the communicator");
    forget(communicator, "communicator");
    for (const int socket : self->sockets) close(socket);
    delete self;
  });
}

}  // extern "C"
}  // namespace octavo::ascend
