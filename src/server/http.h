// What the protocols see of HTTP: no sockets, threads or framing.

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace octavo::server {

using Headers = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;  // HEAD arrives as GET.
  std::string path;    // Without the query.
  std::string body;
  Headers headers;  // With their names in lower case.
  std::string query;
  std::shared_ptr<void> hold;  // While it lives, the body counts against what the server may hold.

  // The first of that name; empty if there is none.
  std::string_view header(std::string_view name) const {
    for (const auto& [key, value] : headers) {
      if (key == name) return value;
    }
    return {};
  }
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string_view content_type = "application/json";
  Headers headers;
};

// Asks for a reply to be polled again. It only queues that, so any thread may call it.
using Wake = std::function<void()>;

class PendingResponse;
class EventStream;

// Destroyed as soon as its connection closes.
using Reply = std::variant<HttpResponse, std::unique_ptr<PendingResponse>, std::unique_ptr<EventStream>>;

// A reply of which nothing can be sent yet.
class PendingResponse {
 public:
  virtual ~PendingResponse() = default;

  // Whether it is ready. Runs on an I/O thread.
  virtual bool poll() = 0;
  // What takes its place, which may be pending too. Runs on a worker thread, so it may take its time.
  virtual Reply finish() = 0;
};

// Server-sent events. A stream is polled only when all that it gave before has been written, so a
// slow reader makes no backlog of text.
class EventStream {
 public:
  virtual ~EventStream() = default;

  // Appends any new events, and returns whether they are the last. Runs on an I/O thread.
  virtual bool poll(std::string& out) = 0;
};

// Called from many threads at once. Failures are responses: nothing here or above throws.
class HttpService {
 public:
  virtual ~HttpService() = default;

  // For whatever response the request gets. Runs on an I/O thread.
  virtual Headers headers_for(const HttpRequest& request) const = 0;
  // The response, if it takes no time. Runs on an I/O thread, however busy the workers are.
  virtual std::optional<HttpResponse> answer_at_once(const HttpRequest& request) const = 0;
  // For the other requests. Runs on a worker thread.
  virtual Reply answer(HttpRequest request, const Wake& wake) const = 0;
  // For what could not be read as a request.
  virtual HttpResponse refuse(int status, std::string_view reason) const = 0;
};

}  // namespace octavo::server
