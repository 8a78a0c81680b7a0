#include "worker/worker.h"

#include <utility>

namespace octavo {

Worker::Worker(Device device, Build build, const std::filesystem::path& folder, const OctavoPeers* peers)
    : device_(std::move(device)), build_(std::move(build)), peers_(peers) {
  stage_folder(folder);
  survey_ = staged_->survey();
}

void Worker::stage_folder(const std::filesystem::path& folder) {
  Programs programs = build_(folder, device_.describe());
  staged_origin_ = {folder, programs.checkpoints.empty() ? "" : programs.checkpoints.front()->stamp()};
  staged_ = std::make_unique<Models>(device_, std::move(programs), peers_);
}

std::vector<Survey> Worker::stage(const WeightsChoice& weights) {
  try {
    stage_folder(weights.folder.empty() ? last_origin_.folder : std::filesystem::path(weights.folder));
  } catch (const std::exception& error) {
    throw LoadError("{}", error.what());
  }
  if (weights.must_be_unchanged && staged_origin_.stamp != last_origin_.stamp) {
    throw LoadError("the weights in {} have changed since they were loaded: reload_weights takes them as they are",
                    last_origin_.folder.string());
  }
  return {staged_->survey()};
}

void Worker::load() {
  loaded_ = std::move(staged_);
  loaded_->load();
}

void Worker::allocate_cache(const CacheSpec& cache) {
  loaded_->allocate_cache(cache);
  last_origin_ = staged_origin_;
}

void Worker::unload() {
  staged_.reset();
  loaded_.reset();
}

}  // namespace octavo
