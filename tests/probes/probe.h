#pragma once

#include <iostream>

#include "base/error.h"
#include "base/json.h"

namespace octavo {

// Answers each line of JSON on standard input with one on standard output: {"result"} or {"error"}.
template <typename Probe>
int serve_lines() try {
  std::ios::sync_with_stdio(false);
  Probe probe;
  for (std::string line; std::getline(std::cin, line);) {
    Json reply;
    try {
      reply["result"] = probe.answer(parse_json(line));
    } catch (const Error& error) {
      reply = {{"error", error.what()}};
    }
    std::cout << reply.dump() << '\n' << std::flush;  // Throws if the library made invalid UTF-8.
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

}  // namespace octavo
