#pragma once

#include <vector>

#include "cache/kv_cache.h"
#include "schedule/sequence.h"

namespace octavo {

// The positions, in order, at which a sequence that starts from `hit` should leave its recurrent
// state in the cache. Snapshots are large, so they go only where another sequence is likely to
// resume: where this one left its predecessors, at the end of its prompt, and now and then between.
std::vector<int> plan_snapshots(const Sequence& sequence, Hit hit, const CacheSpec& cache);

}  // namespace octavo
