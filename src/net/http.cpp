#include "net/http.h"

#define CPPHTTPLIB_OPENSSL_SUPPORT
#include <httplib.h>

#include <csignal>

#include "net/hangup.h"
#include "net/system.h"

namespace octavo {
namespace {

// OpenSSL's write to a closed socket raises SIGPIPE, whose handling is not ours to change.
class BlockedSigpipe {
 public:
  BlockedSigpipe() {
    sigemptyset(&sigpipe_);
    sigaddset(&sigpipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
  }
  ~BlockedSigpipe() {
    const timespec no_wait{};
    sigtimedwait(&sigpipe_, nullptr, &no_wait);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }
  BlockedSigpipe(const BlockedSigpipe&) = delete;
  BlockedSigpipe& operator=(const BlockedSigpipe&) = delete;

 private:
  sigset_t sigpipe_{}, before_{};
};

std::unique_ptr<httplib::ClientImpl> make_client(const Url& url) {
  if (!url.secure) return std::make_unique<httplib::ClientImpl>(url.host, url.port);
  auto client = std::make_unique<httplib::SSLClient>(url.host, url.port);
  const std::filesystem::path store = certificate_store();
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(store, ignored);
  client->set_ca_cert_path(is_folder ? "" : store.string(), is_folder ? store.string() : "");
  return client;
}

[[noreturn]] void fail(httplib::Error error, const std::string& route) {
  using enum httplib::Error;
  if (error == SSLLoadingCerts) throw LoadError("cannot load the CA certificates in {}", certificate_store().string());
  if (error == SSLServerVerification || error == SSLServerHostnameVerification) {
    throw LoadError("the certificate of {} is not trusted by {}: set SSL_CERT_FILE to its authority's", route,
                    certificate_store().string());
  }
  throw TransientError("cannot reach {}: {}", route, lowercase(httplib::to_string(error)));
}

}  // namespace

struct HttpExchange::Connection {
  BlockedSigpipe blocked;
  std::string route;
  std::unique_ptr<httplib::ClientImpl> client;
  httplib::ClientImpl::StreamHandle stream;
  std::vector<char> buffer = std::vector<char>(1 << 16);
};

HttpExchange::HttpExchange(const std::string& method, const Url& url, const Headers& headers,
                           std::chrono::seconds timeout, const std::string& body, Hangup* hangup,
                           const std::string& address)
    : connection_(std::make_unique<Connection>()) {
  connection_->route = url.origin();
  connection_->client = make_client(url);
  httplib::ClientImpl& client = *connection_->client;
  client.set_connection_timeout(timeout);
  client.set_read_timeout(timeout);
  client.set_write_timeout(timeout);
  client.set_tcp_nodelay(true);
  client.set_payload_max_length(SIZE_MAX);
  if (hangup != nullptr) client.set_socket_options([hangup](int socket) { hangup->watch(socket); });

  httplib::Headers sent(headers.begin(), headers.end());
  std::string target = url.target;
  if (!address.empty()) {
    client.set_hostname_addr_map({{url.host, address}});
  } else if (const std::optional<Url> proxy = proxy_for(url)) {
    connection_->route += " through the proxy " + proxy->origin();
    client.set_proxy(proxy->host, proxy->port);
    if (!url.secure) target = url.origin() + target;
    if (!proxy->user.empty()) {
      client.set_proxy_basic_auth(proxy->user, proxy->password);  // For the tunnel.
      if (!url.secure) sent.insert(httplib::make_basic_authentication_header(proxy->user, proxy->password, true));
    }
  }
  // Unlike Get, this leaves the query as it is, and so keeps a signed URL valid.
  connection_->stream = client.open_stream(method, target, {}, sent, body);
  if (!connection_->stream.is_valid()) fail(connection_->stream.error, connection_->route);
}

HttpExchange::~HttpExchange() = default;

int HttpExchange::status() const { return connection_->stream.response->status; }

std::string HttpExchange::header(const std::string& name) const {
  return connection_->stream.response->get_header_value(name);
}

std::string_view HttpExchange::read() {
  std::vector<char>& buffer = connection_->buffer;
  const ssize_t count = connection_->stream.read(buffer.data(), buffer.size());
  // A body of no stated length ends with its connection, which httplib takes for an error.
  const bool ended_early = count == 0 && connection_->stream.has_read_error() && !header("Content-Length").empty();
  if (count < 0 || ended_early) throw TransientError("the connection to {} broke", connection_->route);
  return {buffer.data(), static_cast<size_t>(count)};
}

}  // namespace octavo
