#pragma once

#include <fcntl.h>
#include <sys/socket.h>

#include <mutex>

#include "base/descriptor.h"

namespace octavo {

// Lets one thread break the connection that another is waiting on.
class Hangup {
 public:
  // Keeps a descriptor of its own, since the owner's may be closed and its number used again.
  void watch(int socket) {
    const std::scoped_lock lock(mutex_);
    socket_ = Descriptor(fcntl(socket, F_DUPFD_CLOEXEC, 0));
  }

  // Does nothing if there is no connection yet.
  void hang_up() {
    const std::scoped_lock lock(mutex_);
    if (socket_) shutdown(socket_.get(), SHUT_RDWR);
  }

 private:
  std::mutex mutex_;
  Descriptor socket_;
};

}  // namespace octavo
