// The environment variables that the Hugging Face libraries and curl go by.

#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "checkpoint/hub/url.h"

namespace octavo {

struct HubSettings {
  std::string endpoint;  // Without a final slash.
  std::filesystem::path cache;
  std::string token;
  bool offline = false;
  std::chrono::seconds timeout;  // For a connection, or for its next bytes.

  static HubSettings from_environment();
};

// The proxy for a URL, by https_proxy, http_proxy, all_proxy and no_proxy, in either case.
std::optional<Url> proxy_for(const Url& url);

// A file or folder of trusted certificates. Throws LoadError if there is none.
std::filesystem::path certificate_store();

}  // namespace octavo
