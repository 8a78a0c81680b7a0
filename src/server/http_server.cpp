// The only file that includes Boost, which is slow to compile.

#include "server/http_server.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <thread>

#include "base/format.h"
#include "net/url.h"

namespace octavo::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using Protocol = asio::generic::stream_protocol;
using Strand = asio::strand<asio::io_context::executor_type>;
using Socket = asio::basic_stream_socket<Protocol, Strand>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Strand>;

constexpr int kIoThreads = 4;
constexpr int kWorkerThreads = 4;

// What the connections share.
struct Host {
  const TlsContext* tls;
  const HttpService& service;
  HttpLimits limits;
  std::shared_ptr<std::atomic<size_t>> held_bytes = std::make_shared<std::atomic<size_t>>();
  asio::io_context io{kIoThreads};
  asio::thread_pool workers{kWorkerThreads};
};

// One client, whose requests are answered in turn. A read is always outstanding, which is how a
// hang-up is seen at once. Everything runs on the connection's strand.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Host& host, Socket socket)
      : host_(host), strand_(socket.get_executor()), socket_(std::move(socket)), timer_(strand_) {}

  // These three may be called from any thread.
  void start() {
    asio::post(strand_, [self = shared_from_this()] {
      if (self->host_.tls != nullptr) self->tls_ = self->host_.tls->accept();
      self->await_request();
      self->read();
    });
  }
  void stop() {
    asio::post(strand_, [self = shared_from_this()] { self->close(); });
  }
  // It keeps the token until it closes.
  void drain(std::shared_ptr<void> token) {
    asio::post(strand_, [self = shared_from_this(), token = std::move(token)] {
      self->drain_token_ = token;
      if (self->phase_ != Phase::kReading && self->phase_ != Phase::kAnswering) self->close();
    });
  }

 private:
  enum class Phase : uint8_t { kIdle, kReading, kAnswering, kLingering, kClosed };

  // How the response to the request in hand is to be sent.
  struct Framing {
    bool keep_alive = false;
    bool chunked = false;
    bool head_only = false;
    Headers headers;  // Beside the response's own.
  };

  void await_request() {
    phase_ = Phase::kIdle;
    framing_ = {};
    expire_after(host_.limits.idle_time);
    parse();
  }

  void read() {
    socket_.async_read_some(asio::buffer(chunk_), [self = shared_from_this()](error_code error, size_t size) {
      error || self->phase_ == Phase::kClosed ? self->close() : self->receive({self->chunk_.data(), size});
    });
  }

  void receive(std::string_view bytes) {
    if (phase_ != Phase::kLingering) take_in(bytes);
    if (!hold(bytes.size())) {
      if (phase_ != Phase::kReading) return close();
      refuse(429, "too many large requests are arriving at once");
    }
    if (phase_ == Phase::kIdle || phase_ == Phase::kReading) parse();
    input_.size() > host_.limits.body_bytes ? close() : read();
  }

  // Counts bytes against what all connections may hold. A small request always fits.
  bool hold(size_t bytes) {
    if (phase_ == Phase::kLingering || answered_) return true;
    held_bytes_ += bytes;
    const size_t total = *host_.held_bytes += bytes;
    return held_bytes_ <= host_.limits.header_bytes || total <= host_.limits.bodies_at_once * host_.limits.body_bytes;
  }

  // They count until the result is destroyed.
  std::shared_ptr<void> hand_over_bytes() {
    return {nullptr, [total = host_.held_bytes, own = std::exchange(held_bytes_, 0)](void*) { *total -= own; }};
  }

  void take_in(std::string_view bytes) {
    if (!tls_) {
      input_ += bytes;
    } else if (tls_->decrypt(bytes, input_, queued_)) {
      if (writing_.empty() && !queued_.empty()) write();
    } else if (phase_ == Phase::kAnswering) {
      close();
    } else {
      // All that is left to send is the alert that tells why.
      begin_answer({});
      answered_ = true;
      send("");
    }
  }

  void parse() {
    if (phase_ == Phase::kIdle) {
      input_.erase(0, input_.find_first_not_of("\r\n"));  // Some clients end a body with a spare line break.
      if (input_.empty()) return;
      phase_ = Phase::kReading;
      parser_.emplace();
      parser_->header_limit(host_.limits.header_bytes);
      parser_->body_limit(host_.limits.body_bytes);
      expire_after(host_.limits.header_time);
    }
    const bool had_header = parser_->is_header_done();
    error_code error;
    size_t used = 0;
    while (!error && used < input_.size() && !parser_->is_done()) {
      used += parser_->put(asio::buffer(input_) + used, error);
    }
    input_.erase(0, used);

    if (error == http::error::body_limit) {
      refuse(413, format("the body is larger than the limit of {} (--max-body-bytes)",
                         format_bytes(host_.limits.body_bytes)));
    } else if (error == http::error::header_limit) {
      refuse(431, format("the headers are larger than the limit of {}", format_bytes(host_.limits.header_bytes)));
    } else if (error && error != http::error::need_more) {
      refuse(400, "malformed HTTP: " + error.message());
    } else if (parser_->is_done()) {
      dispatch();
    } else if (parser_->is_header_done()) {
      expire_after(host_.limits.stall_time);
      if (!had_header && expects_continue()) send("HTTP/1.1 100 Continue\r\n\r\n");
    }
  }

  bool expects_continue() const {
    return parser_->get().version() >= 11 && boost::beast::iequals(parser_->get()[http::field::expect], "100-continue");
  }

  void dispatch() {
    auto message = parser_->release();
    const bool head_only = message.method() == http::verb::head;
    const std::string_view target = message.target();
    HttpRequest request{head_only ? "GET" : std::string(message.method_string()),
                        std::string(target.substr(0, target.find('?'))), std::move(message.body())};
    if (const size_t mark = target.find('?'); mark != std::string_view::npos) request.query = target.substr(mark + 1);
    request.hold = hand_over_bytes();
    for (const auto& field : message) request.headers.emplace_back(lowercase(field.name_string()), field.value());
    begin_answer({message.keep_alive() && !drain_token_, message.version() >= 11, head_only,
                  host_.service.headers_for(request)});
    if (const std::optional<HttpResponse> response = host_.service.answer_at_once(request)) return respond(*response);
    work([this, request = std::move(request)]() mutable { return host_.service.answer(std::move(request), waker()); });
  }

  void refuse(int status, std::string_view reason) {
    input_.clear();
    hand_over_bytes();
    begin_answer({});
    respond(host_.service.refuse(status, reason));
  }

  void begin_answer(Framing framing) {
    phase_ = Phase::kAnswering;
    framing_ = std::move(framing);
    parser_.reset();
    deadline_.reset();
  }

  // Makes the reply on a worker thread. The guard keeps the I/O threads there to receive it.
  void work(std::function<Reply()> make_reply) {
    asio::post(host_.workers, [self = shared_from_this(), make_reply = std::move(make_reply),
                               guard = asio::make_work_guard(host_.io)] {
      if (self->phase_ == Phase::kClosed) return;
      asio::post(self->strand_, [self, reply = make_reply()]() mutable { self->adopt(std::move(reply)); });
    });
  }

  // The caller never holds the connection, so it can never be the one to destroy a reply.
  Wake waker() {
    return [strand = strand_, weak = weak_from_this()] {
      asio::post(strand, [weak] {
        if (const auto self = weak.lock()) self->poll();
      });
    };
  }

  void adopt(Reply reply) {
    if (phase_ == Phase::kClosed) return;
    if (const auto* response = std::get_if<HttpResponse>(&reply)) return respond(*response);
    if (auto* pending = std::get_if<std::unique_ptr<PendingResponse>>(&reply)) {
      pending_ = std::move(*pending);
      return poll();
    }
    stream_ = std::move(std::get<std::unique_ptr<EventStream>>(reply));
    framing_.keep_alive &= framing_.chunked;  // HTTP/1.0 can end a stream only by closing.
    Headers headers = {{"Cache-Control", "no-cache"}};
    if (framing_.chunked) headers.emplace_back("Transfer-Encoding", "chunked");
    send(head(200, "text/event-stream; charset=utf-8", headers));
  }

  void poll() {
    if (pending_ && pending_->poll()) {
      work([ready = std::shared_ptr(std::move(pending_))] { return ready->finish(); });
    }
    if (!stream_ || !writing_.empty()) return;
    events_.clear();
    answered_ = stream_->poll(events_);
    if (answered_) stream_.reset();
    if (framing_.chunked) {
      if (!events_.empty()) events_.insert(0, format("{:x}\r\n", events_.size())) += "\r\n";
      if (answered_) events_ += "0\r\n\r\n";
    }
    if (!events_.empty() || answered_) send(events_);
  }

  std::string head(int status, std::string_view content_type, const Headers& headers) const {
    const std::string_view reason = http::obsolete_reason(static_cast<http::status>(status));
    std::string text = format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nConnection: {}\r\n", status, reason, content_type,
                              framing_.keep_alive ? "keep-alive" : "close");
    for (const Headers* list : {&headers, &framing_.headers}) {
      for (const auto& [name, value] : *list) text += name + ": " + value + "\r\n";
    }
    return text + "\r\n";
  }

  void respond(const HttpResponse& response) {
    Headers headers = response.headers;
    headers.emplace_back("Content-Length", std::to_string(response.body.size()));
    std::string text = head(response.status, response.content_type, headers);
    if (!framing_.head_only) text += response.body;
    answered_ = true;
    send(text);
  }

  void send(std::string_view bytes) {
    if (tls_) {
      tls_->encrypt(bytes, queued_);
      if (answered_ && !framing_.keep_alive) tls_->end(queued_);
    } else {
      queued_ += bytes;
    }
    if (writing_.empty()) write();
  }

  void write() {
    if (written_ == writing_.size()) {
      writing_.clear();
      written_ = 0;
      writing_.swap(queued_);
      if (writing_.empty()) return all_written();
    }
    if (phase_ == Phase::kAnswering) expire_after(host_.limits.stall_time);
    socket_.async_write_some(asio::buffer(writing_) + written_,
                             [self = shared_from_this()](error_code error, size_t size) {
                               self->written_ += size;
                               error || self->phase_ == Phase::kClosed ? self->close() : self->write();
                             });
  }

  void all_written() {
    if (phase_ != Phase::kAnswering) return;
    deadline_.reset();
    if (!std::exchange(answered_, false)) return poll();
    for (std::string* buffer : {&events_, &queued_, &writing_}) std::string().swap(*buffer);
    if (drain_token_) return close();
    framing_.keep_alive ? await_request() : linger();
  }

  // Closing with input unread would reset the connection, and might take the response with it.
  void linger() {
    phase_ = Phase::kLingering;
    expire_after(host_.limits.linger_time);
    error_code error;
    if (socket_.shutdown(Socket::shutdown_send, error)) close();
  }

  // Putting the deadline off, as every token does, leaves the timer alone.
  void expire_after(Clock::duration duration) {
    deadline_ = Clock::now() + duration;
    if (!timer_running_ || *deadline_ < timer_.expiry()) set_timer();
  }

  void set_timer() {
    timer_running_ = true;
    timer_.expires_at(*deadline_);
    timer_.async_wait([self = shared_from_this()](error_code cancelled) {
      if (!cancelled) self->check_deadline();
    });
  }

  void check_deadline() {
    timer_running_ = false;
    if (!deadline_) return;
    if (Clock::now() < *deadline_) return set_timer();
    phase_ == Phase::kReading ? refuse(408, "the request took too long to arrive") : close();
  }

  void close() {
    phase_ = Phase::kClosed;
    pending_.reset();
    stream_.reset();
    deadline_.reset();
    timer_.cancel();
    hand_over_bytes();
    error_code ignored;
    std::ignore = socket_.close(ignored);
    drain_token_.reset();
  }

  Host& host_;
  const Strand strand_;
  Socket socket_;
  std::optional<TlsSession> tls_;
  std::atomic<Phase> phase_ = Phase::kIdle;  // Workers read it.

  std::shared_ptr<void> drain_token_;

  Timer timer_;
  bool timer_running_ = false;
  std::optional<Clock::time_point> deadline_;

  std::array<char, 8192> chunk_{};
  std::string input_;
  size_t held_bytes_ = 0;
  std::optional<http::request_parser<http::string_body>> parser_;

  Framing framing_;
  std::unique_ptr<PendingResponse> pending_;
  std::unique_ptr<EventStream> stream_;
  std::string events_;
  bool answered_ = false;  // The response's last byte has been queued.

  std::string queued_;
  std::string writing_;  // Empty unless a write is outstanding.
  size_t written_ = 0;
};

}  // namespace

class HttpServer::State {
 public:
  State(Listener& listener, const TlsContext* tls, const HttpService& service, const HttpLimits& limits,
        std::function<void(int)> on_signal)
      : host_{tls, service, limits}, on_signal_(std::move(on_signal)) {
    acceptor_.assign(Protocol(listener.address_family(), 0), listener.release());
    for (const int signal : {SIGINT, SIGTERM}) signals_.add(signal, asio::signal_set::flags::restart);
    await_signal();
    accept();
    for (std::jthread& thread : threads_) thread = std::jthread([this] { host_.io.run(); });
  }

  // The threads end when nothing is left for them, so no reply outlives the I/O that it wakes.
  void stop() {
    asio::post(strand_, [this] {
      is_stopping_ = true;
      acceptor_.close();
      signals_.cancel();
      for (const auto& weak : connections_) {
        if (const auto connection = weak.lock()) connection->stop();
      }
    });
    for (std::jthread& thread : threads_) thread.join();
    host_.workers.join();
  }

  void drain(std::function<void()> on_last_closed) {
    asio::post(strand_, [this, tell = std::move(on_last_closed)] {
      acceptor_.close();
      const std::shared_ptr<void> token(this, [tell](void*) { tell(); });
      for (const auto& weak : connections_) {
        if (const auto connection = weak.lock()) connection->drain(token);
      }
    });
  }

 private:
  void await_signal() {
    signals_.async_wait([this](error_code cancelled, int signal) {
      if (cancelled || is_stopping_) return;
      on_signal_(signal);
      await_signal();
    });
  }

  void accept() {
    acceptor_.async_accept(asio::make_strand(host_.io), [this](error_code error, Socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) return accept_later();
      if (connections_.size() == connections_.capacity()) {
        std::erase_if(connections_, [](const auto& connection) { return connection.expired(); });
        connections_.reserve(2 * connections_.size());
      }
      const auto connection = std::make_shared<Connection>(host_, std::move(socket));
      connections_.push_back(connection);
      connection->start();
      accept();
    });
  }

  // Out of descriptors, most likely: trying again at once would spin.
  void accept_later() {
    retry_.expires_after(std::chrono::milliseconds(50));
    retry_.async_wait([this](error_code) { accept(); });
  }

  Host host_;
  std::function<void(int)> on_signal_;
  bool is_stopping_ = false;
  Strand strand_ = asio::make_strand(host_.io);
  asio::basic_socket_acceptor<Protocol, Strand> acceptor_{strand_};
  Timer retry_{strand_};
  asio::basic_signal_set<Strand> signals_{strand_};
  std::vector<std::weak_ptr<Connection>> connections_;
  std::array<std::jthread, kIoThreads> threads_;
};

HttpServer::HttpServer(Listener& listener, const TlsContext* tls, const HttpService& service, const HttpLimits& limits,
                       std::function<void(int)> on_signal)
    : state_(std::make_unique<State>(listener, tls, service, limits, std::move(on_signal))) {}

// NOLINTNEXTLINE(bugprone-exception-escape): if the threads cannot be stopped, nothing may go on.
HttpServer::~HttpServer() { state_->stop(); }

void HttpServer::drain(std::function<void()> on_last_closed) { state_->drain(std::move(on_last_closed)); }

}  // namespace octavo::server
