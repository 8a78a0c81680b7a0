#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "server/http.h"
#include "server/listener.h"
#include "server/tls.h"

namespace octavo::server {

struct HttpLimits {
  size_t header_bytes = 64 << 10;
  size_t body_bytes = 32 << 20;
  int bodies_at_once = 8;                // Of that size, or more of smaller ones, until a worker has read them.
  std::chrono::seconds idle_time{120};   // Between requests. Longer than clients keep a connection.
  std::chrono::seconds header_time{10};  // From a request's first byte to the end of its headers.
  std::chrono::seconds stall_time{300};  // Without progress in reading a body or writing a reply.
  std::chrono::seconds linger_time{5};   // For a client to read its last response and hang up.
};

// Serves HTTP/1.1 on threads of its own, until it is destroyed. Meanwhile it catches SIGINT and
// SIGTERM. Callbacks run on those threads.
class HttpServer {
 public:
  // `tls` is null for plain HTTP.
  HttpServer(Listener& listener, const TlsContext* tls, const HttpService& service, const HttpLimits& limits,
             std::function<void(int signal)> on_signal);
  // Closes every connection, and so destroys every reply.
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  // Takes no more connections, and closes each as soon as it is between requests.
  void drain(std::function<void()> on_last_closed);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace octavo::server
