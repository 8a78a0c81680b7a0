#include "net/download.h"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <thread>

#include "net/address.h"
#include "net/hangup.h"
#include "net/http.h"

namespace octavo {
namespace {

using Clock = std::chrono::steady_clock;

// As a browser would, for the spaces and accents that people leave in.
std::string escaped(std::string_view url) { return percent_encode(url, "!#$%&'()*+,/:;=?@[]"); }

bool is_redirect(int status) { return (status >= 301 && status <= 303) || status == 307 || status == 308; }

class Download {
 public:
  Download(const DownloadPolicy& policy, const std::stop_token& stop)
      : policy_(policy), deadline_(Clock::now() + policy.time_limit), on_stop_(stop, Abandon{abandoned_}) {}

  std::string run(Url url) {
    try {
      std::string body = follow(std::move(url));
      check_time();  // A body of no stated length seems whole when it is cut off.
      return body;
    } catch (const TransientError&) {
      check_time();
      throw;
    }
  }

 private:
  struct Abandon {
    std::stop_source& source;
    void operator()() const { source.request_stop(); }
  };

  void check_time() const {
    if (abandoned_.stop_requested()) throw Error("the request was abandoned");
    if (Clock::now() < deadline_) return;
    throw Error("fetching it took more than {:g} s", std::chrono::duration<double>(policy_.time_limit).count());
  }

  std::string follow(Url url) {
    for (int redirects = 0; redirects <= policy_.max_redirects; ++redirects) {
      const std::unique_ptr<HttpExchange> exchange = ask(url);
      if (exchange->status() == 200) return read_body(*exchange);
      if (!is_redirect(exchange->status())) throw Error("{} answered with status {}", url.origin(), exchange->status());
      const std::string location = exchange->header("Location");
      std::optional<Url> next = location.empty() ? std::nullopt : url.resolve(escaped(location));
      if (!next) throw Error("{} redirected to something that is not an http or https URL", url.origin());
      url = std::move(*next);
    }
    throw Error("its URL was redirected more than {} times", policy_.max_redirects);
  }

  // For HttpExchange. A host that is trusted has one, which is empty.
  std::vector<std::string> addresses_for(const Url& url) const {
    if (!policy_.trusted_hosts.empty()) {
      if (std::ranges::count(policy_.trusted_hosts, url.host) > 0) return {""};
      throw Error("the host {:.200} is not among --allowed-media-domains", url.host);
    }
    std::vector<std::string> addresses = resolve_host(url.host);
    if (std::ranges::all_of(addresses, is_public_address)) return addresses;
    throw Error("the host {:.200} is not a public one, so --allowed-media-domains must name it", url.host);
  }

  std::unique_ptr<HttpExchange> ask(const Url& url) {
    // Some hosts turn away a client without a name.
    const HttpExchange::Headers headers = {{"Accept", "image/jpeg, image/png, image/webp, */*;q=0.1"},
                                           {"Accept-Encoding", "identity"},
                                           {"User-Agent", "Octavo"}};
    const auto timeout = std::chrono::ceil<std::chrono::seconds>(policy_.time_limit);
    const std::vector<std::string> addresses = addresses_for(url);
    for (size_t i = 0;; ++i) {
      check_time();
      try {
        return std::make_unique<HttpExchange>("GET", url, headers, timeout, "", &hangup_, addresses[i]);
      } catch (const TransientError&) {
        if (i + 1 == addresses.size()) throw;
      }
    }
  }

  std::string read_body(HttpExchange& exchange) const {
    const auto check_size = [&](uint64_t size) {
      if (size > policy_.max_bytes) throw Error("it is larger than {}", format_bytes(policy_.max_bytes));
    };
    check_size(std::strtoull(exchange.header("Content-Length").c_str(), nullptr, 10));
    std::string body;
    for (std::string_view part = exchange.read(); !part.empty(); part = exchange.read()) {
      check_size(body.size() + part.size());
      body += part;
    }
    return body;
  }

  // A socket's timeout starts anew with each byte, so a thread keeps the time. It goes on hanging up,
  // since the connection may not have been made yet.
  void keep_time(const std::stop_token& finished) {
    constexpr std::chrono::milliseconds kInterval{20};
    const std::stop_callback on_finish(finished, Abandon{abandoned_});
    std::mutex mutex;
    std::condition_variable_any never_notified;
    std::unique_lock lock(mutex);
    const auto is_finished = [&] { return finished.stop_requested(); };
    never_notified.wait_until(lock, abandoned_.get_token(), deadline_, is_finished);
    do {
      hangup_.hang_up();
    } while (!never_notified.wait_for(lock, finished, kInterval, is_finished));
  }

  const DownloadPolicy& policy_;
  const Clock::time_point deadline_;
  std::stop_source abandoned_;
  const std::stop_callback<Abandon> on_stop_;
  Hangup hangup_;
  std::jthread timekeeper_{[this](const std::stop_token& finished) { keep_time(finished); }};
};

}  // namespace

std::string download(std::string_view url, const DownloadPolicy& policy, const std::stop_token& stop) {
  constexpr size_t kLongestUrl = 16 << 10;
  if (url.size() > kLongestUrl) throw Error("its URL is longer than {} bytes", kLongestUrl);
  std::optional<Url> parsed = Url::parse(escaped(url));
  if (!parsed) throw Error("its URL is malformed");
  return Download(policy, stop).run(std::move(*parsed));
}

}  // namespace octavo
