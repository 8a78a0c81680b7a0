#pragma once

#include <vector>

#include "engine/metrics.h"
#include "engine/output.h"
#include "engine/request.h"
#include "schedule/job.h"

namespace octavo {

// Adds one request to the metrics, on the thread that polls it. The engine's thread only stamps
// tokens with the time, so a caller that polls late does not change what is measured.
class Meter {
 public:
  // The request is taken to arrive now.
  Meter(Metrics& metrics, const Request& request, int max_model_len, bool prefix_caching);

  void count_token(int choice, const Progress& progress);
  void count_finish(int choice, FinishReason reason);
  void count_unfinished(bool engine_failed);

 private:
  struct Timeline {
    int cached_tokens = 0;
    int tokens = 0;
    Instant admitted;
    Instant first_token;
    Instant last_token;
  };

  Metrics* metrics_;
  int prompt_tokens_;
  int max_tokens_;
  bool queries_cache_;
  Instant arrival_ = Instant::clock::now();
  std::vector<Timeline> choices_;
  int unfinished_;
  int longest_output_ = 0;
};

}  // namespace octavo
