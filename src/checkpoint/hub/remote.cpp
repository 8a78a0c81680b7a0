#include "checkpoint/hub/remote.h"

#include <algorithm>
#include <charconv>
#include <thread>

#include "base/log.h"
#include "checkpoint/bytes.h"
#include "checkpoint/config.h"

namespace octavo {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxRedirects = 10;
constexpr int kMaxRetries = 5;
constexpr size_t kMaxListingBytes = 64 << 20;
constexpr uint64_t kLongestPauseSeconds = 300;  // The Hub's rate limits run over five minutes.

std::optional<uint64_t> leading_number(std::string_view text) {
  uint64_t number = 0;
  const bool found = std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc();
  return found ? std::optional(number) : std::nullopt;
}

std::optional<uint64_t> number_after(std::string_view text, std::string_view label) {
  const size_t found = text.find(label);
  return found == std::string_view::npos ? std::nullopt : leading_number(text.substr(found + label.size()));
}

std::optional<std::chrono::seconds> requested_pause(const HttpExchange& response) {
  std::optional<uint64_t> seconds = leading_number(response.header("Retry-After"));
  if (!seconds && response.status() == 429) seconds = number_after(response.header("RateLimit"), "t=");
  return seconds ? std::optional(std::chrono::seconds(std::min(*seconds, kLongestPauseSeconds))) : std::nullopt;
}

bool is_redirect(const HttpExchange& response) {
  return response.status() / 100 == 3 && !response.header("Location").empty();
}

// The Hub describes a large file in the headers of its redirect to storage.
bool describes_linked_file(const HttpExchange& response) {
  return !response.header("X-Linked-Etag").empty() && !response.header("X-Linked-Size").empty();
}

}  // namespace

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

RemoteRepository::RemoteRepository(HubSettings settings, std::string id, std::string revision)
    : settings_(std::move(settings)), id_(std::move(id)), revision_(std::move(revision)) {}

Listing RemoteRepository::list(std::chrono::seconds timeout) const {
  const auto response =
      request("GET", format("/api/models/{}/revision/{}", id_, percent_encode(revision_)), "", {}, timeout);
  const std::string origin = format("the Hub's description of {}", id_);
  std::string body;
  for (std::string_view part; !(part = response->read()).empty();) {
    if (body.append(part).size() > kMaxListingBytes) throw LoadError("{} is too long", origin);
  }
  const Config description = Config::parse(body, origin);
  Listing listing{.commit = description.get<std::string>("sha")};
  if (!is_hex(listing.commit, 40)) description.refuse("sha", "expected a commit's hash");
  for (const Config& sibling : description.children("siblings")) {
    if (auto name = sibling.get<std::string>("rfilename"); stays_in_folder(name)) listing.files.insert(std::move(name));
  }
  return listing;
}

RemoteFile RemoteRepository::inspect(const std::string& commit, const std::string& name) const {
  const auto response = request("HEAD", file_path(commit, name), name, {}, settings_.timeout);
  const bool linked = describes_linked_file(*response);
  std::string etag = response->header(linked ? "X-Linked-Etag" : "ETag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  const std::optional<uint64_t> size = leading_number(response->header(linked ? "X-Linked-Size" : "Content-Length"));
  if (!size || !stays_in_folder(etag) || etag != percent_encode(etag)) {
    throw LoadError("the Hub gave no size or no usable ETag for {} of {}: check HF_ENDPOINT", name, id_);
  }
  return {.name = name, .etag = etag, .size = *size};
}

std::unique_ptr<HttpExchange> RemoteRepository::open(const std::string& commit, const std::string& name,
                                                     uint64_t offset) const {
  HttpExchange::Headers headers;
  if (offset > 0) headers["Range"] = format("bytes={}-", offset);
  auto response = request("GET", file_path(commit, name), name, headers, settings_.timeout);
  if (response->status() == 206 && number_after(response->header("Content-Range"), "bytes ") != offset) {
    throw LoadError("the Hub sent the wrong part of {} of {}", name, id_);
  }
  return response;
}

std::string RemoteRepository::file_path(const std::string& commit, const std::string& name) const {
  return format("/{}/resolve/{}/{}", id_, commit, percent_encode(name, "/"));
}

std::unique_ptr<HttpExchange> RemoteRepository::request(const std::string& method, const std::string& path,
                                                        const std::string& file, HttpExchange::Headers headers,
                                                        std::chrono::seconds timeout) const {
  headers["User-Agent"] = "octavo";
  headers["Accept-Encoding"] = "identity";
  std::optional<Url> url = Url::parse(settings_.endpoint + path);
  const std::string hub = url->origin();
  for (int hop = 0; url && hop <= kMaxRedirects; ++hop) {
    const bool at_hub = url->origin() == hub;
    headers.erase("Authorization");
    if (at_hub && !settings_.token.empty()) headers["Authorization"] = "Bearer " + settings_.token;
    auto response = std::make_unique<HttpExchange>(method, *url, headers, timeout);
    if (response->status() == 200 || response->status() == 206) return response;
    if (!is_redirect(*response)) refuse(*response, *url, at_hub, file);
    if (method == "HEAD" && describes_linked_file(*response)) return response;
    url = url->resolve(response->header("Location"));
  }
  throw LoadError("{} redirects {} in circles, or to something that is not a URL", hub, path);
}

void RemoteRepository::refuse(const HttpExchange& response, const Url& url, bool from_hub,
                              const std::string& file) const {
  const int status = response.status();
  const std::string message = printable(response.header("X-Error-Message"));
  const std::string answer = format("{} answered {} for {}{}{}", url.origin(), status,
                                    file.empty() ? "" : file + " of ", id_, message.empty() ? "" : ": " + message);
  if (status == 408 || status == 429 || status >= 500) {
    TransientError error("{}", answer);
    error.retry_after = requested_pause(response);
    throw TransientError(error);
  }
  const std::string code = response.header("X-Error-Code");
  const char* token_advice =
      settings_.token.empty() ? "set HF_TOKEN" : "check that your token (HF_TOKEN) is valid and may read it";
  if (code == "GatedRepo") {
    throw LoadError("{} is gated: accept its terms at {}/{}, and {}", id_, url.origin(), id_, token_advice);
  }
  if (code == "RevisionNotFound") throw LoadError("{} has no branch, tag or commit \"{}\"", id_, revision_);
  // The Hub answers alike for what is absent and what is private.
  if (from_hub && file.empty() && (status == 401 || status == 403 || status == 404)) {
    throw LoadError("{} is neither a folder here nor a model{} at {}; if it is private, {}", id_,
                    revision_ == "main" ? "" : format(" with the revision \"{}\"", revision_), url.origin(),
                    token_advice);
  }
  throw LoadError("{}", answer);
}

void with_retries(const std::function<void()>& attempt, const std::function<uint64_t()>& progress) {
  uint64_t furthest = progress ? progress() : 0;
  for (int failures = 0;; ++failures) {
    try {
      attempt();
      return;
    } catch (const TransientError& error) {
      if (progress && progress() > furthest) {
        furthest = progress();
        failures = 0;
      }
      if (failures == kMaxRetries) throw;
      const std::chrono::duration<double> pause = error.retry_after ? *error.retry_after : 250ms * (1 << failures);
      log_warning("{}; trying again in {:g} s", error.what(), pause.count());
      std::this_thread::sleep_for(pause);
    }
  }
}

}  // namespace octavo
