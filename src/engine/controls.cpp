#include "engine/controls.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <tuple>
#include <utility>

#include "base/log.h"
#include "engine/loop.h"

namespace octavo {
namespace {

// The scheduler, the cache's plan and the adapters that have been read must all still hold.
void check_alike(const Survey& old, const Survey& staged) {
  const auto require = [](bool is_alike, std::string_view what) {
    if (!is_alike) throw LoadError("the new weights are of another model: they differ in {}", what);
  };
  const auto lookbacks = [](const Survey& rank) {
    std::vector<int> all(rank.cache_groups.size());
    std::ranges::transform(rank.cache_groups, all.begin(), &CacheGroup::lookback);
    return std::tuple(all, rank.footprint.page_bytes, rank.footprint.state_pages);
  };
  const auto tile = [](const Survey& rank) {
    return std::tuple(rank.tiles.tile.side, rank.tiles.tile.features, rank.tiles.tile.is_mutual, rank.tiles.places);
  };
  const auto shape = [](const Adaptable& linear) { return std::pair(linear.inputs, linear.outputs); };
  require(old.vocab_size == staged.vocab_size, "their vocabulary");
  require(old.dtype == staged.dtype, "their dtype, which --dtype can fix");
  require(lookbacks(old) == lookbacks(staged), "their layers or heads");
  require(std::memcmp(&old.limits, &staged.limits, sizeof old.limits) == 0, "their longest context");
  require(tile(old) == tile(staged), "their encoder of images");
  require(std::ranges::equal(old.adaptable, staged.adaptable, {}, shape, shape), "the shapes of their linears");
}

}  // namespace

Controls::Controls(Loop& loop, std::vector<Survey> ranks, CacheSpec cache)
    : loop_(loop), cache_(std::move(cache)), ranks_(std::move(ranks)) {}

void Controls::pause(PauseMode mode) {
  const std::scoped_lock lock(mutex_);
  loop_.pause(mode);
  is_paused_ = true;
}

void Controls::resume() {
  const std::scoped_lock lock(mutex_);
  is_paused_ = false;
  go_on();
}

void Controls::sleep(int level, PauseMode mode) {
  if (level != 1 && level != 2) throw InvalidArgument("level", "level must be 1 or 2, not {}", level);
  const std::scoped_lock lock(mutex_);
  loop_.pause(mode);
  if (is_sleeping_) return;
  loop_.replace_models([](Runner& runner) { runner.unload(); });
  weights_on_waking_ = {.must_be_unchanged = level == 1};
  woken_tags_.clear();
  is_sleeping_ = true;
  log_info("Asleep: the device's memory is free");
}

void Controls::wake_up(const std::vector<std::string>& tags) {
  for (const std::string& tag : tags) {
    if (tag != "weights" && tag != "kv_cache") {
      throw InvalidArgument("tags", "tags may be weights and kv_cache, but not '{:.40}'", tag);
    }
  }
  const std::scoped_lock lock(mutex_);
  woken_tags_.insert(tags.begin(), tags.end());
  if (!is_sleeping_ || (!tags.empty() && woken_tags_.size() < 2)) return;
  stage(weights_on_waking_);
  load_staged();
  go_on();
  log_info("Awake");
}

void Controls::reload_weights(const std::string& folder) {
  std::error_code ignored;
  if (!folder.empty() && (folder.find('\0') != std::string::npos || !std::filesystem::is_directory(folder, ignored))) {
    throw LoadError("{:.400} is not a folder", folder);
  }
  const std::scoped_lock lock(mutex_);
  WeightsChoice weights = {.folder = is_sleeping_ ? weights_on_waking_.folder : ""};
  if (!folder.empty()) weights.folder = std::filesystem::absolute(folder);
  stage(weights);
  if (is_sleeping_) {
    loop_.replace_models([](Runner& runner) { runner.unload(); });
    weights_on_waking_ = weights;
    return;
  }
  loop_.pause(PauseMode::kWait);
  try {
    load_staged();
  } catch (const DeviceError& error) {
    // If the old ones cannot come back either, it sleeps.
    weights_on_waking_ = {.must_be_unchanged = true};
    stage(weights_on_waking_);
    load_staged();
    go_on();
    throw LoadError("the new weights did not load, and the old ones are back: {}", error.what());
  }
  go_on();
  log_info("Reloaded the weights from {}", weights.folder.empty() ? "their folder" : weights.folder);
}

void Controls::stage(const WeightsChoice& weights) {
  std::vector<uint64_t> free_bytes;
  loop_.between_steps([&](Runner& runner) {
    staged_ = runner.stage(weights);
    free_bytes = runner.free_bytes();
  });
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    check_alike(ranks_[rank], staged_[rank]);
    check_room(rank, staged_[rank], free_bytes[rank]);
  }
}

// A rank that fails to load would end all the others.
void Controls::check_room(size_t rank, const Survey& staged, uint64_t free_bytes) const {
  const auto bytes_of = [&](const Survey& survey) {
    // A host takes its cache only as that is used.
    const uint64_t cache = survey.device.is_host != 0 ? 0 : cache_.pages * survey.footprint.page_bytes;
    return survey.footprint.weight_bytes + survey.footprint.workspace_bytes + cache;
  };
  const uint64_t room = free_bytes + (is_sleeping_ ? 0 : bytes_of(ranks_[rank]));
  if (bytes_of(staged) <= room) return;
  throw LoadError("the model needs {} on {}, but only {} is free", format_bytes(bytes_of(staged)), staged.device.name,
                  format_bytes(room));
}

// It sleeps if this fails.
void Controls::load_staged() {
  loop_.replace_models([&](Runner& runner) {
    try {
      runner.load();
      runner.allocate_cache(cache_);
    } catch (const DeviceError&) {
      is_sleeping_ = true;
      runner.unload();
      throw;
    }
  });
  ranks_ = staged_;
  is_sleeping_ = false;
}

void Controls::go_on() {
  if (!is_paused_ && !is_sleeping_) loop_.resume();
}

}  // namespace octavo
