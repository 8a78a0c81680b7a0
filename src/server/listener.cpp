#include "server/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "base/error.h"

namespace octavo::server {
namespace {

// Returns none, with errno set, on failure.
Descriptor listen_on(const addrinfo& address) {
  Descriptor owner(socket(address.ai_family, address.ai_socktype | SOCK_CLOEXEC, address.ai_protocol));
  if (!owner) return {};
  const int descriptor = owner.get();
  const int on = 1;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  // Accepted sockets inherit this. Without it, a token would wait for the last one's acknowledgement.
  if (address.ai_family != AF_UNIX) setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (bind(descriptor, address.ai_addr, address.ai_addrlen) != 0 || listen(descriptor, SOMAXCONN) != 0) return {};
  return owner;
}

int port_of(int descriptor) {
  sockaddr_in6 address{};  // An IPv4 address is shorter, and has its port in the same place.
  socklen_t size = sizeof address;
  OCTAVO_CHECK(getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size) == 0);
  return ntohs(address.sin6_port);
}

// A server that was killed leaves its socket's file behind, with nobody listening.
bool is_abandoned(const std::filesystem::path& file, const addrinfo& address) {
  std::error_code ignored;
  if (!std::filesystem::is_socket(file, ignored)) return false;
  const Descriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  return probe && connect(probe.get(), address.ai_addr, address.ai_addrlen) != 0 && errno == ECONNREFUSED;
}

}  // namespace

Listener::Listener(const std::string& host, int port) {
  const std::string authority = host.find(':') == std::string::npos ? host : '[' + host + ']';
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found); status != 0) {
    throw Error("cannot listen on {}:{}: {}", authority, port, gai_strerror(status));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, freeaddrinfo);

  // A name's next address is no remedy for a taken port: clients would reach the other program.
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
    descriptor_ = listen_on(*address);
    address_family_ = address->ai_family;
    if (descriptor_ || errno == EADDRINUSE) break;
  }
  if (!descriptor_) {
    throw Error("cannot listen on {}:{}: {}", authority, port, std::generic_category().message(errno));
  }
  address_ = format("{}:{}", authority, port_of(descriptor_.get()));
}

Listener::Listener(const std::filesystem::path& file)
    : address_family_(AF_UNIX), address_("unix:" + file.string()), file_(file) {
  sockaddr_un name{.sun_family = AF_UNIX};
  if (file.native().copy(name.sun_path, sizeof name.sun_path) == sizeof name.sun_path) {
    throw Error("cannot listen on {}: the path is longer than {} bytes", address_, sizeof name.sun_path - 1);
  }
  const addrinfo address{.ai_family = AF_UNIX,
                         .ai_socktype = SOCK_STREAM,
                         .ai_addrlen = sizeof name,
                         .ai_addr = reinterpret_cast<sockaddr*>(&name)};
  if (is_abandoned(file, address)) unlink(file.c_str());
  descriptor_ = listen_on(address);
  if (!descriptor_) throw Error("cannot listen on {}: {}", address_, std::generic_category().message(errno));
}

Listener::~Listener() {
  if (!file_.empty()) unlink(file_.c_str());
}

}  // namespace octavo::server
