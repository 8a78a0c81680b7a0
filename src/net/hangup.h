#pragma once

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <mutex>

namespace octavo {

// Lets one thread break the connection that another is waiting on.
class Hangup {
 public:
  Hangup() = default;
  ~Hangup() {
    if (socket_ >= 0) close(socket_);
  }
  Hangup(const Hangup&) = delete;
  Hangup& operator=(const Hangup&) = delete;

  // Keeps a descriptor of its own, since the owner's may be closed and its number used again.
  void watch(int socket) {
    const std::scoped_lock lock(mutex_);
    if (socket_ >= 0) close(socket_);
    socket_ = fcntl(socket, F_DUPFD_CLOEXEC, 0);
  }

  // Does nothing if there is no connection yet.
  void hang_up() {
    const std::scoped_lock lock(mutex_);
    if (socket_ >= 0) shutdown(socket_, SHUT_RDWR);
  }

 private:
  std::mutex mutex_;
  int socket_ = -1;
};

}  // namespace octavo
