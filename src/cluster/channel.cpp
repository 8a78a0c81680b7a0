#include "cluster/channel.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace octavo {

std::pair<Descriptor, Descriptor> Channel::make_pair() {
  std::array ends = {-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  return {Descriptor(ends[0], "connect to a rank"), Descriptor(ends[1], "connect to a rank")};
}

void Channel::flush(bool may_block) {
  while (!queued_.empty()) {
    const std::string& message = *queued_.front();
    uint64_t length = message.size();
    const size_t of_length = std::min(sent_, sizeof length), of_message = sent_ - of_length;
    std::array parts = {iovec{reinterpret_cast<char*>(&length) + of_length, sizeof length - of_length},
                        iovec{const_cast<char*>(message.data()) + of_message, length - of_message}};
    const msghdr header = {.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    const ssize_t count = sendmsg(socket(), &header, MSG_NOSIGNAL | (may_block ? 0 : MSG_DONTWAIT));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0 && errno == EAGAIN) return;
    sent_ += count;
    if (count < 0 || sent_ == sizeof length + length) {
      queued_.pop_front();
      sent_ = 0;
    }
  }
}

std::optional<std::string> Channel::receive() const {
  uint64_t length = 0;
  if (!read(&length, sizeof length)) return std::nullopt;
  std::string message(length, '\0');
  return read(message.data(), length) ? std::optional(std::move(message)) : std::nullopt;
}

bool Channel::read(void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = recv(socket(), static_cast<char*>(data) + done, bytes - done, 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

}  // namespace octavo
