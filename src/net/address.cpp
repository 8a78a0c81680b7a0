#include "net/address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "base/error.h"

namespace octavo {
namespace {

using Octets = std::array<uint8_t, 16>;

struct Block {
  Octets prefix;
  int bits;

  bool has(std::span<const uint8_t> address) const {
    for (int bit = 0; bit < bits; ++bit) {
      if (((address[bit / 8] ^ prefix[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
    }
    return true;
  }
};

constexpr auto kSpecialIpv4 = std::to_array<Block>({
    {{0}, 8},                  // This network, which Linux takes for the machine itself.
    {{10}, 8},                 // Private.
    {{100, 64}, 10},           // Shared by a carrier, or inside a cloud.
    {{127}, 8},                // Loopback.
    {{168, 63, 129, 16}, 32},  // Azure's host, as each of its machines sees it.
    {{169, 254}, 16},          // Link-local.
    {{172, 16}, 12},           // Private.
    {{192, 0, 0}, 24},         // For protocols.
    {{192, 0, 2}, 24},         // For documentation.
    {{192, 88, 99}, 24},       // Relays of 6to4.
    {{192, 168}, 16},          // Private.
    {{198, 18}, 15},           // For benchmarks.
    {{198, 51, 100}, 24},      // For documentation.
    {{203, 0, 113}, 24},       // For documentation.
    {{224}, 3},                // Multicast, reserved and broadcast.
});

constexpr Block kGlobalUnicast{{0x20}, 3};
constexpr auto kSpecialUnicast = std::to_array<Block>({
    {{0x20, 0x01}, 23},              // For protocols, such as Teredo's tunnels.
    {{0x20, 0x01, 0x0D, 0xB8}, 32},  // For documentation.
    {{0x20, 0x02}, 16},              // The tunnels of 6to4.
    {{0x3F, 0xFF}, 20},              // For documentation.
});
// These end in the IPv4 address that they lead to.
constexpr auto kWrappers = std::to_array<Block>({
    {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF}, 96},  // Mapped.
    {{0x00, 0x64, 0xFF, 0x9B}, 96},                    // NAT64.
});

bool is_among(std::span<const Block> blocks, std::span<const uint8_t> address) {
  return std::ranges::any_of(blocks, [&](const Block& block) { return block.has(address); });
}

}  // namespace

bool is_public_address(const std::string& address) {
  Octets octets{};
  if (inet_pton(AF_INET, address.c_str(), octets.data()) == 1) return !is_among(kSpecialIpv4, octets);
  if (inet_pton(AF_INET6, address.c_str(), octets.data()) != 1) return false;
  if (is_among(kWrappers, octets)) return !is_among(kSpecialIpv4, std::span(octets).last(4));
  return kGlobalUnicast.has(octets) && !is_among(kSpecialUnicast, octets);
}

std::vector<std::string> resolve_host(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0) {
    throw Error("cannot find the host {:.200}: {}", host, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<std::string> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) == 0) {
      addresses.emplace_back(text.data());
    }
  }
  if (addresses.empty()) throw Error("the host {:.200} has no address", host);
  return addresses;
}

}  // namespace octavo
