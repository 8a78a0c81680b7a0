#include "checkpoint/hub/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <sstream>

#include "base/error.h"
#include "base/file.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

// The first of them that is set and not empty.
std::string variable(std::initializer_list<const char*> names, std::string fallback = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

fs::path home_folder() {
  const std::string home = variable({"HOME"});
  if (!home.empty()) return home;
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? user->pw_dir : ".";
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string value = variable(names, fallback);
  return value.starts_with("~/") ? home_folder() / value.substr(2) : fs::path(value);
}

bool is_true(const std::string& value) {
  const std::string lower = lowercase(value);
  return lower == "1" || lower == "on" || lower == "yes" || lower == "true";
}

std::string find_token(const fs::path& hf_home) {
  if (is_true(variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) return "";
  std::string text = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path file = path_variable({"HF_TOKEN_PATH"}, hf_home / "token");
  if (text.empty() && access(file.c_str(), R_OK) == 0) text = read_text_file(file);
  std::string token;
  std::istringstream(text) >> token;
  return token;
}

std::chrono::seconds find_timeout() {
  const std::string text = variable({"HF_HUB_DOWNLOAD_TIMEOUT"}, "10");
  int seconds = 0;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (seconds < 1) throw LoadError("HF_HUB_DOWNLOAD_TIMEOUT is \"{}\", not a number of seconds", text);
  return std::chrono::seconds(std::min(seconds, 24 * 60 * 60));
}

bool bypasses_proxy(const Url& url) {
  std::string list = lowercase(variable({"no_proxy", "NO_PROXY"}));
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

HubSettings HubSettings::from_environment() {
  const fs::path hf_home =
      path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, home_folder() / ".cache") / "huggingface");
  std::string endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (!Url::parse(endpoint)) throw LoadError("HF_ENDPOINT is \"{}\", not an http or https URL", endpoint);
  return {.endpoint = endpoint,
          .cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hf_home / "hub"),
          .token = find_token(hf_home),
          .offline = is_true(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})),
          .timeout = find_timeout()};
}

std::optional<Url> proxy_for(const Url& url) {
  const std::string text = url.secure ? variable({"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"})
                                      : variable({"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"});
  if (text.empty() || bypasses_proxy(url)) return std::nullopt;
  std::optional<Url> proxy = Url::parse(text.find("://") == std::string::npos ? "http://" + text : text);
  // The value may hold a password, so it is not shown.
  if (!proxy || proxy->secure) throw LoadError("the proxy variable for {} must be an http:// URL", url.origin());
  return proxy;
}

// A static OpenSSL looks only where the machine that built it kept them.
fs::path certificate_store() {
  const std::string chosen = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"});
  if (!chosen.empty()) return chosen;
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/cert.pem", "/etc/ssl/certs"}) {
    if (access(path, R_OK) == 0) return path;
  }
  throw LoadError("this system has no CA certificates: install ca-certificates, or set SSL_CERT_FILE");
}

}  // namespace octavo
