#include "server/api_keys.h"

#include <openssl/crypto.h>

#include "base/environment.h"
#include "base/error.h"
#include "net/url.h"

namespace octavo::server {
namespace {

// Digests are compared in place of keys, which hides their lengths too.
Digest digest_of(std::string_view key) { return sha256({std::as_bytes(std::span(key))}); }

}  // namespace

ApiKeys::ApiKeys(std::vector<std::string> keys) {
  const std::string inherited = environment_variable({"OCTAVO_API_KEY", "VLLM_API_KEY"});
  if (keys.empty() && !inherited.empty()) keys.push_back(inherited);
  for (const std::string& key : keys) {
    // Most likely a script's unset variable, which must not leave the server open.
    if (key.empty()) throw InvalidArgument("api-key", "--api-key is empty");
    digests_.push_back(digest_of(key));
  }
}

bool ApiKeys::admit(const HttpRequest& request) const {
  if (digests_.empty()) return true;
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view credentials = request.header("authorization");
  const bool is_bearer = lowercase(std::string(credentials.substr(0, kScheme.size()))) == kScheme;
  // Anthropic's clients may send both headers.
  return (is_bearer && has(credentials.substr(kScheme.size()))) || has(request.header("x-api-key"));
}

bool ApiKeys::has(std::string_view key) const {
  const Digest offered = digest_of(key);
  bool matches = false;
  for (const Digest& digest : digests_) matches |= CRYPTO_memcmp(digest.data(), offered.data(), digest.size()) == 0;
  return matches;
}

}  // namespace octavo::server
