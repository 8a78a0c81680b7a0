#include "checkpoint/module_names.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <new>

#include "base/error.h"

namespace octavo {
namespace {

bool matches(const pcre2_code* regex, const std::string& name) {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(pcre2_match_data_create(1, nullptr),
                                                                                 pcre2_match_data_free);
  if (!data) throw std::bad_alloc();
  const int status =
      pcre2_match(regex, reinterpret_cast<PCRE2_SPTR>(name.data()), name.size(), 0, 0, data.get(), nullptr);
  if (status < 0 && status != PCRE2_ERROR_NOMATCH) {
    throw LoadError("a config's pattern of modules takes too long to match {}", name);
  }
  return status >= 0;
}

}  // namespace

void ModuleNames::add_regex(const std::string& source) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), PCRE2_ANCHORED, &error,
                                   &offset, nullptr);
  if (code == nullptr) throw Error("the pattern {:?} is not valid at offset {}", source, offset);
  regexes_.emplace_back(code, pcre2_code_free);
}

bool ModuleNames::contains(std::span<const std::string> spellings) const {
  return std::ranges::any_of(spellings, [&](const std::string& name) {
    return has_parts_of(name) ||
           std::ranges::any_of(regexes_, [&](const auto& regex) { return matches(regex.get(), name); });
  });
}

bool ModuleNames::has_parts_of(std::string_view name) const {
  while (!parts_.empty()) {
    for (size_t end = name.size(); end != 0 && end != std::string_view::npos; end = name.rfind('.', end - 1)) {
      if (parts_.contains(name.substr(0, end))) return true;
    }
    const size_t dot = name.find('.');
    if (dot == std::string_view::npos) break;
    name.remove_prefix(dot + 1);
  }
  return false;
}

}  // namespace octavo
