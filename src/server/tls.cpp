#include "server/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>
#include <system_error>

#include "base/error.h"

namespace octavo::server {
namespace {

constexpr size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
// By the value of --ssl-cert-reqs, which is Python's ssl.VerifyMode.
constexpr std::array kVerifyModes = {SSL_VERIFY_NONE, SSL_VERIFY_PEER,
                                     SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT};

// OpenSSL's first complaint is the one nearest to the cause.
void require(int status, const char* flag, const std::string& value) {
  if (status == 1) return;
  const auto error = ERR_get_error();
  const char* text = ERR_reason_error_string(error);
  std::string reason = text != nullptr ? text : "it is unusable";
  if (ERR_SYSTEM_ERROR(error)) reason = std::generic_category().message(ERR_GET_REASON(error));
  ERR_clear_error();
  throw InvalidArgument(flag, "cannot use --{} {}: {}", flag, value, reason);
}

}  // namespace

TlsSession::TlsSession(SSL_CTX* context) : ssl_(SSL_new(context), SSL_free) {
  OCTAVO_CHECK(ssl_ != nullptr);
  SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_set_accept_state(ssl_.get());
}

bool TlsSession::decrypt(std::string_view received, std::string& plain, std::string& wire) {
  ERR_clear_error();  // The thread's queue may hold another connection's errors.
  BIO_write(SSL_get_rbio(ssl_.get()), received.data(), static_cast<int>(received.size()));
  std::array<char, kRecordBytes> record;
  for (size_t size = 0; SSL_read_ex(ssl_.get(), record.data(), record.size(), &size) == 1;) {
    plain.append(record.data(), size);
  }
  const int state = SSL_get_error(ssl_.get(), 0);
  is_broken_ = state != SSL_ERROR_WANT_READ && state != SSL_ERROR_ZERO_RETURN;
  drain(wire);
  return state == SSL_ERROR_WANT_READ;
}

// A record at a time, so that OpenSSL's buffer stays small.
void TlsSession::encrypt(std::string_view plain, std::string& wire) {
  for (size_t size = 0; !plain.empty() && !is_broken_; plain.remove_prefix(size)) {
    is_broken_ = SSL_write_ex(ssl_.get(), plain.data(), std::min(plain.size(), kRecordBytes), &size) != 1;
    drain(wire);
  }
}

void TlsSession::end(std::string& wire) {
  if (!is_broken_) SSL_shutdown(ssl_.get());
  drain(wire);
}

void TlsSession::drain(std::string& wire) {
  BIO* output = SSL_get_wbio(ssl_.get());
  const size_t size = BIO_ctrl_pending(output);
  wire.resize(wire.size() + size);
  BIO_read(output, wire.data() + wire.size() - size, static_cast<int>(size));
}

std::unique_ptr<TlsContext> TlsContext::from(const ServerOptions& options) {
  if (!options.ssl_certfile.empty()) return std::make_unique<TlsContext>(options);
  if (options.ssl_keyfile.empty() && options.ssl_ca_certs.empty() && options.ssl_cert_reqs == 0) return nullptr;
  throw InvalidArgument("ssl-certfile", "the other --ssl flags need --ssl-certfile");
}

TlsContext::TlsContext(const ServerOptions& options) : context_(SSL_CTX_new(TLS_server_method()), SSL_CTX_free) {
  SSL_CTX* context = context_.get();
  OCTAVO_CHECK(context != nullptr);
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
  // An encrypted key is refused: OpenSSL would wait for its password on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });

  const std::string& certificate = options.ssl_certfile;
  const std::string& key = options.ssl_keyfile.empty() ? certificate : options.ssl_keyfile;
  require(SSL_CTX_use_certificate_chain_file(context, certificate.c_str()), "ssl-certfile", certificate);
  require(SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM), "ssl-keyfile", key);
  require(SSL_CTX_check_private_key(context), "ssl-keyfile", key);

  if (!options.ssl_ca_certs.empty()) {
    require(SSL_CTX_load_verify_file(context, options.ssl_ca_certs.c_str()), "ssl-ca-certs", options.ssl_ca_certs);
  } else if (options.ssl_cert_reqs != 0) {
    throw InvalidArgument("ssl-cert-reqs", "--ssl-cert-reqs {} needs --ssl-ca-certs", options.ssl_cert_reqs);
  }
  SSL_CTX_set_verify(context, kVerifyModes.at(options.ssl_cert_reqs), nullptr);
  // Without one, a client that has shown a certificate fails when it resumes its session.
  constexpr std::array<unsigned char, 1> kSessionContext{};
  SSL_CTX_set_session_id_context(context, kSessionContext.data(), kSessionContext.size());
}

}  // namespace octavo::server
