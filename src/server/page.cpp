// GET /

#include "base/random_id.h"
#include "page_files.h"
#include "server/routes.h"

namespace octavo::server {

// One reply holds it all, so it works under any prefix. Its policy lets nothing else run, or load from elsewhere.
HttpResponse report_page(const ServedModel& /*model*/) {
  constexpr size_t kNonceLength = 24;
  const std::string nonce = random_id("", kNonceLength);
  const std::string policy = format(
      "default-src 'none'; script-src 'nonce-{0}'; style-src 'nonce-{0}'; img-src data:; connect-src 'self'; "
      "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
      nonce);
  return {
      .body = format("{1}<style nonce=\"{0}\">\n{2}</style>\n<script type=\"module\" nonce=\"{0}\">\n{3}</script>\n",
                     nonce, kPageHtml, kPageStyle, kPageScript),
      .content_type = "text/html; charset=utf-8",
      .headers = {{"Content-Security-Policy", policy}, {"Cache-Control", "no-store"}}};
}

}  // namespace octavo::server
