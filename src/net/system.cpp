#include "net/system.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "base/environment.h"
#include "base/error.h"

namespace octavo {
namespace {

bool bypasses_proxy(const Url& url) {
  std::string list = lowercase(environment_variable({"no_proxy", "NO_PROXY"}));
  std::ranges::replace(list, ',', ' ');
  std::istringstream entries(list);
  for (std::string entry; entries >> entry;) {
    if (entry == "*") return true;
    const std::string suffix = "." + entry.substr(std::min(entry.find_first_not_of("*."), entry.size()));
    if (("." + url.host).ends_with(suffix) || format(".{}:{}", url.host, url.port).ends_with(suffix)) return true;
  }
  return false;
}

}  // namespace

std::optional<Url> proxy_for(const Url& url) {
  const std::string text = url.secure ? environment_variable({"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"})
                                      : environment_variable({"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"});
  if (text.empty() || bypasses_proxy(url)) return std::nullopt;
  std::optional<Url> proxy = Url::parse(text.find("://") == std::string::npos ? "http://" + text : text);
  // The value may hold a password, so it is not shown.
  if (!proxy || proxy->secure) throw LoadError("the proxy variable for {} must be an http:// URL", url.origin());
  return proxy;
}

// A static OpenSSL looks only where the machine that built it kept them.
std::filesystem::path certificate_store() {
  std::string chosen = environment_variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"});
  if (!chosen.empty()) return chosen;
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/cert.pem", "/etc/ssl/certs"}) {
    if (access(path, R_OK) == 0) return path;
  }
  throw LoadError("this system has no CA certificates: install ca-certificates, or set SSL_CERT_FILE");
}

void allow_many_connections() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace octavo
