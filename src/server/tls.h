// TLS as a filter of bytes, which knows nothing of sockets.

#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "server/serve.h"

struct ssl_ctx_st;
struct ssl_st;

namespace octavo::server {

// The server's end of one connection. One thread at a time may use it. The methods append to `wire`
// what must be sent to the client.
class TlsSession {
 public:
  explicit TlsSession(ssl_ctx_st* context);

  // Appends what can now be read to `plain`. False if the client has ended or broken the session.
  bool decrypt(std::string_view received, std::string& plain, std::string& wire);
  // The handshake must be done, as it is once anything has been decrypted.
  void encrypt(std::string_view plain, std::string& wire);
  // Tells the client that nothing was cut off.
  void end(std::string& wire);

 private:
  void drain(std::string& wire);

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  bool is_broken_ = false;
};

// The server's certificate, and what it asks of clients.
class TlsContext {
 public:
  // Null if no option asks for TLS. Throws InvalidArgument.
  static std::unique_ptr<TlsContext> from(const ServerOptions& options);
  explicit TlsContext(const ServerOptions& options);

  TlsSession accept() const { return TlsSession(context_.get()); }

 private:
  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
};

}  // namespace octavo::server
