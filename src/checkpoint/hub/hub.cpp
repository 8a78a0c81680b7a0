#include "checkpoint/hub/hub.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <future>

#include "base/log.h"
#include "checkpoint/bytes.h"
#include "checkpoint/hub/local.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr size_t kConnections = 4;
// With a copy at hand, a Hub that does not answer is not worth a long wait.
constexpr std::chrono::seconds kTimeoutWithCopy{5};

enum class Kind { kModel, kAdapter };

// "name" or "owner/name".
bool is_model_id(const std::string& text) {
  return stays_in_folder(text) && std::ranges::count(text, '/') <= 1 && text == percent_encode(text, "/") &&
         !text.starts_with('.') && text.find('~') == std::string::npos && text.find("--") == std::string::npos;
}

// All that the request needs of these files, but for the weights.
FileNames small_files(const FileNames& present, const HubRequest& request) {
  FileNames known{"config.json",       "generation_config.json",   "quantize_config.json",
                  "quant_config.json", "preprocessor_config.json", "processor_config.json"};
  if (request.tokenizer) {
    known.insert({"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                  "chat_template.jinja", "chat_template.json"});
    if (!present.contains("tokenizer.json")) known.insert({"vocab.json", "merges.txt", "tokenizer.model"});
  }
  FileNames chosen;
  for (const std::string& name : present) {
    const bool is_template = name.starts_with("additional_chat_templates/") && name.ends_with(".jinja");
    if (known.contains(name) || (request.tokenizer && is_template)) chosen.insert(name);
  }
  return chosen;
}

// What keeps a snapshot from serving the request, if anything.
std::optional<std::string> lack_of(const fs::path& snapshot, const HubRequest& request) {
  if (!fs::exists(snapshot / "config.json")) return "config.json";
  FileNames present;
  for (const fs::directory_entry& entry : fs::directory_iterator(snapshot)) {
    if (entry.exists()) present.insert(entry.path().filename().string());
  }
  if (request.tokenizer && !present.contains("tokenizer.json") && !present.contains("merges.txt")) return "a tokenizer";
  if (!request.weights) return std::nullopt;
  const FileNames weights = choose_weight_files(present);
  if (weights.empty()) return "weights";
  if (!is_shard_index(*weights.begin())) return std::nullopt;
  for (const std::string& shard : read_shard_index(snapshot / *weights.begin())) {
    if (!fs::exists(snapshot / shard)) return shard;
  }
  return std::nullopt;
}

std::optional<std::string> lack_of_adapter(const fs::path& folder) {
  if (!fs::exists(folder / kAdapterConfig)) return kAdapterConfig;
  if (std::ranges::any_of(kAdapterWeights, [&](const char* name) { return fs::exists(folder / name); })) return {};
  return kAdapterWeights.front();
}

// Starts no more jobs after one has failed, and throws its error.
void in_parallel(size_t jobs, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  const auto take_jobs = [&] {
    try {
      for (size_t job = next++; job < jobs; job = next++) work(job);
    } catch (...) {
      next = jobs;
      throw;
    }
  };
  std::vector<std::future<void>> threads(std::min(jobs, kConnections));
  for (auto& thread : threads) thread = std::async(std::launch::async, take_jobs);
  for (auto& thread : threads) thread.get();
}

class Locator {
 public:
  Locator(const HubRequest& request, Kind kind, const HubSettings& settings)
      : request_(request),
        kind_(kind),
        settings_(settings),
        revision_(request.revision.empty() ? "main" : request.revision),
        local_(settings.cache, request.model),
        remote_(settings, request.model, revision_) {
    if (!stays_in_folder(revision_)) throw LoadError("\"{}\" is not a branch, tag or commit", printable(revision_));
  }

  fs::path locate() const {
    const std::optional<std::string> commit = local_.commit_of(revision_);
    const std::optional<std::string> lack = commit ? lack_in(local_.snapshot(*commit)) : "the revision " + revision_;
    if (settings_.offline) {
      if (!lack) return local_.snapshot(*commit);
      throw LoadError("{} is not a folder, HF_HUB_OFFLINE is set, and its cache in {} lacks {}", request_.model,
                      settings_.cache.string(), *lack);
    }
    Listing listing;
    if (lack) {
      with_retries([&] { listing = remote_.list(settings_.timeout); });
      return synchronise(listing);
    }
    try {
      return synchronise(remote_.list(std::min(settings_.timeout, kTimeoutWithCopy)));
    } catch (const std::runtime_error& error) {
      log_warning("using the cached copy of {}, because {}", request_.model, error.what());
      return local_.snapshot(*commit);
    }
  }

 private:
  std::optional<std::string> lack_in(const fs::path& snapshot) const {
    return kind_ == Kind::kModel ? lack_of(snapshot, request_) : lack_of_adapter(snapshot);
  }

  // The ref moves last, so that it leads to a whole snapshot if the download is cut short.
  fs::path synchronise(const Listing& listing) const {
    kind_ == Kind::kModel ? fetch_model(listing) : fetch_adapter(listing);
    local_.set_commit(revision_, listing.commit);
    return local_.snapshot(listing.commit);
  }

  void fetch_model(const Listing& listing) const {
    const std::string& id = request_.model;
    if (!listing.files.contains("config.json"))
      throw LoadError("{} has no config.json: it is not a transformers model", id);
    FileNames weights = request_.weights ? choose_weight_files(listing.files) : FileNames();
    if (request_.weights && weights.empty()) throw LoadError("{} has no *.safetensors and no pytorch_model.bin", id);

    const bool sharded = !weights.empty() && is_shard_index(*weights.begin());
    FileNames first = small_files(listing.files, request_);
    if (sharded) first.insert(*weights.begin());
    fetch(listing.commit, first, "the small files of " + id);
    const fs::path snapshot = local_.snapshot(listing.commit);
    fetch(listing.commit, sharded ? read_shard_index(snapshot / *weights.begin()) : weights, "the weights of " + id);
  }

  void fetch_adapter(const Listing& listing) const {
    const std::string& id = request_.model;
    if (!listing.files.contains(kAdapterConfig))
      throw LoadError("{} has no {}: it is not an adapter", id, kAdapterConfig);
    const auto* weights =
        std::ranges::find_if(kAdapterWeights, [&](const char* name) { return listing.files.contains(name); });
    if (weights == kAdapterWeights.end()) throw LoadError("{} has no {}", id, kAdapterWeights.front());
    fetch(listing.commit, {kAdapterConfig, *weights}, "the adapter " + id);
  }

  void fetch(const std::string& commit, const FileNames& names, const std::string& label) const {
    std::vector<RemoteFile> files;
    for (const std::string& name : names) {
      if (!fs::exists(local_.snapshot(commit) / name)) files.push_back({.name = name});
    }
    if (files.empty()) return;
    in_parallel(files.size(),
                [&](size_t i) { with_retries([&] { files[i] = remote_.inspect(commit, files[i].name); }); });

    uint64_t total = 0;
    uint64_t held = 0;
    for (const RemoteFile& file : files) {
      total += file.size;
      held += local_.bytes_held(file);
    }
    local_.require_space(total - held);
    ProgressBar progress("downloading " + label, held, total, ProgressBar::Unit::kBytes);
    in_parallel(files.size(), [&](size_t i) { local_.fetch(remote_, commit, files[i], progress); });
  }

  const HubRequest& request_;
  Kind kind_;
  const HubSettings& settings_;
  std::string revision_;
  LocalRepository local_;
  RemoteRepository remote_;
};

fs::path locate(const HubRequest& request, Kind kind) {
  const bool is_model = kind == Kind::kModel;
  std::error_code unreadable;
  const fs::file_status status = fs::status(request.model, unreadable);
  if (fs::is_directory(status)) return request.model;
  if (!is_model_id(request.model) || (fs::exists(status) && fs::path(request.model).has_extension())) {
    if (fs::exists(status)) {
      throw LoadError("{} is a file: name the {}'s folder", request.model, is_model ? "model" : "adapter");
    }
    throw LoadError("\"{}\" is not a folder ({}), nor {}", printable(request.model), unreadable.message(),
                    is_model ? "a model's id such as openai-community/gpt2" : "an adapter's id on the Hub");
  }
  HubSettings settings = HubSettings::from_environment();
  if (!request.cache.empty()) settings.cache = request.cache;
  if (!request.token.empty()) settings.token = request.token;
  try {
    return Locator(request, kind, settings).locate();
  } catch (const fs::filesystem_error& error) {
    throw LoadError("cannot use {} in the model cache: {}; HF_HOME moves the cache", error.path1().string(),
                    error.code().message());
  }
}

}  // namespace

fs::path locate_model(const HubRequest& request) { return locate(request, Kind::kModel); }

fs::path locate_adapter(const HubRequest& request) {
  fs::path folder = locate(request, Kind::kAdapter);
  if (const auto lack = lack_of_adapter(folder)) throw LoadError("{} has no {}", folder.string(), *lack);
  return folder;
}

}  // namespace octavo
