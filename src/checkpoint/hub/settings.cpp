#include "checkpoint/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <sstream>

#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"
#include "net/url.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

fs::path home_folder() {
  std::string home = environment_variable({"HOME"});
  if (!home.empty()) return home;
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? user->pw_dir : ".";
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string value = environment_variable(names, fallback);
  return value.starts_with("~/") ? home_folder() / value.substr(2) : fs::path(value);
}

bool is_true(const std::string& value) {
  const std::string lower = lowercase(value);
  return lower == "1" || lower == "on" || lower == "yes" || lower == "true";
}

std::string find_token(const fs::path& hf_home) {
  if (is_true(environment_variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) return "";
  std::string text = environment_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path file = path_variable({"HF_TOKEN_PATH"}, hf_home / "token");
  if (text.empty() && access(file.c_str(), R_OK) == 0) text = read_text_file(file);
  std::string token;
  std::istringstream(text) >> token;
  return token;
}

std::chrono::seconds find_timeout() {
  const std::string text = environment_variable({"HF_HUB_DOWNLOAD_TIMEOUT"}, "10");
  int seconds = 0;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (seconds < 1) throw LoadError("HF_HUB_DOWNLOAD_TIMEOUT is \"{}\", not a number of seconds", text);
  return std::chrono::seconds(std::min(seconds, 24 * 60 * 60));
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const fs::path hf_home =
      path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, home_folder() / ".cache") / "huggingface");
  std::string endpoint = environment_variable({"HF_ENDPOINT"}, "https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (!Url::parse(endpoint)) throw LoadError("HF_ENDPOINT is \"{}\", not an http or https URL", endpoint);
  return {.endpoint = endpoint,
          .cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hf_home / "hub"),
          .token = find_token(hf_home),
          .offline = is_true(environment_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})),
          .timeout = find_timeout()};
}

}  // namespace octavo
