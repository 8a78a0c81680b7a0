// Ranks on this host, as child processes. They share only sockets and an unnamed file, so whatever
// ends them, nothing is left behind.

#pragma once

#include <filesystem>
#include <memory>

#include "cluster/transport.h"

namespace octavo {

// The only argument that the children get.
inline constexpr const char* kChildArgument = "--rank-of-parent";

// `program` must call `join_parent` when it gets kChildArgument.
std::unique_ptr<Ranks> spawn_ranks(const std::filesystem::path& program, const Place& layout);

std::unique_ptr<Link> join_parent();

}  // namespace octavo
