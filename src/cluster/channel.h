#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/descriptor.h"

namespace octavo {

// Whole messages over a stream socket.
class Channel {
 public:
  static std::pair<Descriptor, Descriptor> make_pair();

  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  int socket() const { return socket_.get(); }

  void queue(std::shared_ptr<const std::string> message) { queued_.push_back(std::move(message)); }
  bool has_queued() const { return !queued_.empty(); }
  // Sends all that is queued; or, unless it `may_block`, as much as fits. What a closed socket refuses is dropped.
  void flush(bool may_block);

  // Blocks. Nothing, if the other end has closed.
  std::optional<std::string> receive() const;

 private:
  bool read(void* data, size_t bytes) const;

  Descriptor socket_;
  std::deque<std::shared_ptr<const std::string>> queued_;
  size_t sent_ = 0;  // Of the first, with its length.
};

}  // namespace octavo
