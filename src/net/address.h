#pragma once

#include <string>
#include <vector>

namespace octavo {

// Whether a numeric IPv4 or IPv6 address is one of the Internet at large. Private, loopback,
// link-local, shared, multicast and reserved ones are not, nor are those that wrap one, nor is any other text.
bool is_public_address(const std::string& address);

// A host's numeric addresses, in the order in which to try them. Throws Error.
std::vector<std::string> resolve_host(const std::string& host);

}  // namespace octavo
