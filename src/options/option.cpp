#include "options/option.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "base/error.h"
#include "base/join.h"
#include "base/log.h"
#include "base/parse_number.h"

namespace octavo {
namespace {

// As in vLLM, only a decimal suffix may follow a fraction: 25.6k, but not 25.6K.
std::optional<uint64_t> parse_count(std::string_view text) {
  if (text.empty()) return std::nullopt;
  const auto suffix = static_cast<unsigned char>(text.back());
  const size_t power = std::string_view("kmgt").find(static_cast<char>(std::tolower(suffix)));
  if (power == std::string_view::npos) return parse_number<uint64_t>(text);
  text.remove_suffix(1);

  const bool binary = std::isupper(suffix) != 0;
  const std::optional<double> amount = parse_number<double>(text);
  if (!amount || text.find_first_not_of(binary ? "0123456789" : "0123456789.") != std::string_view::npos) {
    return std::nullopt;
  }
  const double count = std::round(*amount * std::pow(binary ? 1024 : 1000, power + 1));
  return count < 0x1p64 ? std::optional(static_cast<uint64_t>(count)) : std::nullopt;
}

class Setter {
 public:
  Setter(const Option& option, std::string_view text) : option_(option), text_(text) {}

  void operator()(bool* target) const {
    if (text_ != "true" && text_ != "false") refuse("true or false");
    *target = text_ == "true";
  }
  void operator()(int* target) const { *target = integer(text_); }
  void operator()(std::optional<int>* target) const {
    const bool is_auto = option_.takes_auto && (text_ == "auto" || text_ == "-1");
    *target = is_auto ? std::nullopt : std::optional(integer(text_));
  }
  void operator()(std::optional<uint64_t>* target) const {
    *target = parse_count(text_);
    if (!*target) refuse("a whole number, such as 4096, 500m or 4G");
  }
  void operator()(double* target) const {
    const std::optional<double> number = parse_number<double>(text_);
    if (!number || !std::isfinite(*number)) refuse("a number");
    *target = *number;
  }
  void operator()(std::optional<double>* target) const {
    *target = parse_number<double>(text_);
    if (!*target || std::isnan(**target)) refuse("a number or inf");
  }
  void operator()(std::string* target) const { *target = text_; }
  void operator()(std::vector<std::string>* target) const { target->emplace_back(text_); }
  void operator()(std::vector<int>* target) const {
    target->clear();
    for (size_t start = 0; start <= text_.size();) {
      const size_t end = std::min(text_.find(',', start), text_.size());
      target->push_back(integer(text_.substr(start, end - start)));
      start = end + 1;
    }
  }
  void operator()(const Ignored& /*target*/) const { log_info("Ignoring --{}: {}", option_.name, option_.help); }
  void operator()(const Unsupported& target) const {
    const std::optional<double> number = parse_number<double>(text_);
    const std::string value = number ? format("{}", *number) : std::string(text_);  // 0.0 is 0.
    if (std::ranges::find(target.neutral, value) != target.neutral.end()) return;
    if (target.arity == Arity::kSwitch || target.neutral.empty()) {
      throw InvalidArgument(option_.name, "Octavo does not support --{}", option_.name);
    }
    throw InvalidArgument(option_.name, "Octavo supports --{} only as {}, not '{}'", option_.name,
                          target.neutral.front(), text_);
  }

 private:
  int integer(std::string_view text) const {
    const std::optional<uint64_t> count = parse_count(text);
    if (!count || std::cmp_less(*count, option_.min) || std::cmp_greater(*count, option_.max)) {
      refuse(format("a whole number from {} to {}", option_.min, option_.max));
    }
    return static_cast<int>(*count);
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    throw InvalidArgument(option_.name, "--{} must be {}, not '{}'", option_.name, expected, text_);
  }

  const Option& option_;
  std::string_view text_;
};

template <typename Value>
std::string show(const Value& value) {
  return octavo::format("{}", value);
}

template <typename Value>
std::string show(const std::optional<Value>& value) {
  return value ? show(*value) : "";
}

template <typename Value>
std::string show(const std::vector<Value>& values) {
  return join(values, ",");
}

}  // namespace

void Option::set(std::string_view text) const { std::visit(Setter(*this, text), target); }

std::string Option::value() const {
  return std::visit(
      []<typename Kind>(const Kind& value) {
        if constexpr (std::is_pointer_v<Kind>) return show(*value);
        return std::string();
      },
      target);
}

Arity Option::arity() const {
  if (const auto* ignored = std::get_if<Ignored>(&target)) return ignored->arity;
  if (const auto* unsupported = std::get_if<Unsupported>(&target)) return unsupported->arity;
  if (std::holds_alternative<bool*>(target)) return Arity::kSwitch;
  return std::holds_alternative<std::vector<std::string>*>(target) ? Arity::kMany : Arity::kOne;
}

bool Option::has_effect() const {
  return !std::holds_alternative<Ignored>(target) && !std::holds_alternative<Unsupported>(target);
}

std::string_view Option::type_name() const {
  constexpr std::array kNames = {"BOOL", "INT", "FLOAT", "TEXT", "INT", "INT", "FLOAT", "INT[,INT...]", "TEXT", "", ""};
  static_assert(kNames.size() == std::variant_size_v<Target>);
  return kNames[target.index()];
}

}  // namespace octavo
