// Fetching a URL that a stranger has chosen, without lending them this machine's place in its network.

#pragma once

#include <chrono>
#include <cstddef>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace octavo {

struct DownloadPolicy {
  // If there are any, only these are asked, wherever they are, and through the environment's proxy.
  // Otherwise any host is, if all its addresses are public. The connection then goes straight to one
  // that was checked: a proxy, or a second look-up, could be given another.
  std::vector<std::string> trusted_hosts;
  size_t max_bytes = 0;
  int max_redirects = 0;
  // For all of it. Only a look-up of a name is left to the resolver's own limit.
  std::chrono::milliseconds time_limit{};
};

// The body behind an http or https URL. The policy holds for every redirect. Throws Error.
std::string download(std::string_view url, const DownloadPolicy& policy, const std::stop_token& stop);

}  // namespace octavo
