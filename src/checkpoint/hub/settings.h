// The environment variables that the Hugging Face libraries go by.

#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace octavo {

struct HubSettings {
  std::string endpoint;  // Without a final slash.
  std::filesystem::path cache;
  std::string token;
  bool offline = false;
  std::chrono::seconds timeout;  // For a connection, or for its next bytes.

  static HubSettings from_environment();
};

}  // namespace octavo
