#include "server/cors.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "net/url.h"

namespace octavo::server {
namespace {

std::vector<std::string> read_list(const char* flag, const std::string& text) {
  const Json list = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string)) {
    throw InvalidArgument(flag, R"(--{} must be a JSON list of strings, such as ["*"], not '{}')", flag, text);
  }
  return list.get<std::vector<std::string>>();
}

bool allows(const std::vector<std::string>& list, std::string_view item) {
  return std::ranges::any_of(list, [&](const std::string& entry) { return entry == "*" || entry == item; });
}

// `items` are separated by commas.
bool allows_all(const std::vector<std::string>& list, std::string_view items) {
  constexpr std::string_view kSeparators = ", \t";
  for (size_t start = items.find_first_not_of(kSeparators); start != std::string_view::npos;) {
    const size_t end = items.find_first_of(kSeparators, start);
    if (!allows(list, items.substr(start, end - start))) return false;
    start = items.find_first_not_of(kSeparators, end);
  }
  return true;
}

}  // namespace

Cors::Cors(const ServerOptions& options)
    : origins_(read_list("allowed-origins", options.allowed_origins)),
      methods_(read_list("allowed-methods", options.allowed_methods)),
      headers_{"accept", "accept-language", "content-language", "content-type"},
      allow_credentials_(options.allow_credentials) {
  for (const std::string& name : read_list("allowed-headers", options.allowed_headers)) {
    headers_.push_back(lowercase(name));
  }
}

Headers Cors::headers_for(const HttpRequest& request) const {
  const std::string_view origin = request.header("origin");
  if (origin.empty()) return {};
  // Browsers do not honour the wildcard along with credentials.
  if (allows(origins_, "*") && !allow_credentials_) return {{"Access-Control-Allow-Origin", "*"}};
  Headers headers = {{"Vary", "Origin"}};
  if (!allows(origins_, origin)) return headers;
  headers.emplace_back("Access-Control-Allow-Origin", origin);
  if (allow_credentials_) headers.emplace_back("Access-Control-Allow-Credentials", "true");
  return headers;
}

std::optional<HttpResponse> Cors::answer_preflight(const HttpRequest& request) const {
  const std::string_view origin = request.header("origin");
  const std::string method(request.header("access-control-request-method"));
  if (request.method != "OPTIONS" || origin.empty() || method.empty()) return std::nullopt;
  const std::string names(request.header("access-control-request-headers"));

  const auto refuse = [](std::string_view part) {
    return HttpResponse{400, format("Disallowed CORS {}", part), "text/plain"};
  };
  if (!allows(origins_, origin)) return refuse("origin");
  if (!allows(methods_, method)) return refuse("method");
  if (!allows_all(headers_, lowercase(names))) return refuse("headers");
  Headers headers = {{"Access-Control-Allow-Methods", method}, {"Access-Control-Max-Age", "600"}};
  if (!names.empty()) headers.emplace_back("Access-Control-Allow-Headers", names);
  return HttpResponse{200, "OK", "text/plain", std::move(headers)};
}

}  // namespace octavo::server
