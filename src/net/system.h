// What the machine and its environment say about connections.

#pragma once

#include <filesystem>
#include <optional>

#include "net/url.h"

namespace octavo {

// The proxy for a URL, by https_proxy, http_proxy, all_proxy and no_proxy, in either case.
std::optional<Url> proxy_for(const Url& url);

// A file or folder of trusted certificates. Throws LoadError if there is none.
std::filesystem::path certificate_store();

// Each connection takes a descriptor, and the usual soft limit is only 1,024.
void allow_many_connections();

}  // namespace octavo
