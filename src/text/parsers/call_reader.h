#pragma once

#include <memory>
#include <string>

#include "text/parsers/scanner.h"
#include "text/parsers/segments.h"
#include "text/parsers/tools.h"

namespace octavo::parsers {

// A place in a reply where calls may be.
struct CallSite {
  Scanner& in;
  SegmentWriter& out;
  const Tools& tools;
  bool is_marked;  // Whether the format's marker came just before.

  // Without a marker, only the name of a tool tells a call from ordinary text.
  bool may_call(const std::string& name) const { return !name.empty() && (is_marked || tools.has(name)); }
};

// Reads one run of calls in some format, and accepts the text that they were made of.
class CallReader {
 public:
  explicit CallReader(const CallSite& site) : site_(site), in_(site.in), out_(site.out) {}
  virtual ~CallReader() = default;

  // Returns whether it got any further. If not, it is called again only if it left the scanner
  // starved. Otherwise the run is over, and what the scanner holds is content.
  virtual bool step() = 0;

 protected:
  // Reads a literal that belongs to a call already made.
  bool accept(std::string_view literal) {
    const bool found = in_.take(literal);
    if (found) in_.accept();
    return found;
  }

  CallSite site_;
  Scanner& in_;
  SegmentWriter& out_;
};

// Of a function, where the format does not quote it.
constexpr bool is_name_byte(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '-' ||
         c == '.' || (c & 0x80) != 0;
}

std::unique_ptr<CallReader> read_hermes(const CallSite& site);
std::unique_ptr<CallReader> read_llama3_json(const CallSite& site);
std::unique_ptr<CallReader> read_mistral(const CallSite& site);
std::unique_ptr<CallReader> read_pythonic(const CallSite& site);
std::unique_ptr<CallReader> read_qwen3_coder(const CallSite& site);

}  // namespace octavo::parsers
