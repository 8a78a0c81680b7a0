#include "batch/run.h"

#include <filesystem>
#include <unordered_map>

#include "base/doorbell.h"
#include "base/error.h"
#include "base/log.h"
#include "base/progress_bar.h"
#include "batch/output.h"
#include "server/api.h"

namespace octavo {
namespace batch {
namespace {

// Without a key of its own, the API would ask for the environment's.
constexpr const char* kKey = "batch";
// No device runs more at once, unless --max-num-seqs asks it to.
constexpr int kMostUsualSeqs = 1024;

// Stands where the HTTP server would, between rows and the API.
class Runner {
 public:
  Runner(const Engine& engine, const server::HttpService& api, Input& input, Output& output)
      : engine_(engine),
        api_(api),
        input_(input),
        output_(output),
        progress_(format("Running {}", input.path()), output.rows(), input.size(), ProgressBar::Unit::kItems) {}

  void run() {
    // For each row that runs, another waits to take its place.
    const size_t window = 2 * static_cast<size_t>(engine_.options().max_num_seqs.value_or(kMostUsualSeqs));
    while (std::optional<Row> row = input_.next()) {
      if (output_.has(row->origin.index)) continue;
      adopt(row->origin, answer(*row));
      poll(false);
      while (open_.size() >= window) poll(true);
    }
    while (!open_.empty()) poll(true);
  }

 private:
  struct OpenRow {
    Origin origin;
    std::unique_ptr<server::PendingResponse> response;
  };

  server::Reply answer(Row& row) {
    if (!row.fault.empty()) return api_.refuse(400, row.fault);
    row.request.headers.emplace_back("authorization", format("Bearer {}", kKey));
    if (std::optional<server::HttpResponse> response = api_.answer_at_once(row.request)) return std::move(*response);
    return api_.answer(std::move(row.request), [this, index = row.origin.index] { ready_.ring(index); });
  }

  void adopt(const Origin& origin, server::Reply reply) {
    if (auto* pending = std::get_if<std::unique_ptr<server::PendingResponse>>(&reply)) {
      open_.emplace(origin.index, OpenRow{origin, std::move(*pending)});
      ready_.ring(origin.index);
    } else if (const auto* response = std::get_if<server::HttpResponse>(&reply)) {
      finish(origin, *response);
    } else {
      finish(origin, api_.refuse(400, "stream must be false in a batch"));
    }
  }

  void poll(bool waits) {
    for (const size_t index : ready_.answer(waits)) {
      const auto found = open_.find(index);
      if (found == open_.end() || !found->second.response->poll()) continue;
      const OpenRow row = std::move(open_.extract(found).mapped());
      adopt(row.origin, row.response->finish());
    }
  }

  void finish(const Origin& origin, const server::HttpResponse& response) {
    // That is no fault of the row's, so it is left for the next run.
    if (response.status >= 500 && engine_.failure()) throw DeviceError("the engine failed: {}", *engine_.failure());
    output_.append(origin, response);
    progress_.add(1);
  }

  const Engine& engine_;
  const server::HttpService& api_;
  Input& input_;
  Output& output_;
  ProgressBar progress_;
  Doorbell ready_;                            // Rung by the rows whose replies have news.
  std::unordered_map<size_t, OpenRow> open_;  // Last, as the engine uses ready_ until these are gone.
};

// The same however a folder's path is spelled.
std::string identity_of(const EngineOptions& options) {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::canonical(options.model, error);
  return error ? format("{}@{}", options.model, options.revision) : folder.string();
}

}  // namespace
}  // namespace batch

void run_batch(const EngineOptions& engine_options, const BatchOptions& options) {
  if (options.input_file.empty()) throw InvalidArgument("input-file", "run-batch needs an --input-file (-i)");
  if (options.output_file.empty()) throw InvalidArgument("output-file", "run-batch needs an --output-file (-o)");
  // What can fail quickly comes before the model.
  const server::ModelSettings settings(engine_options, options.server);
  batch::Input input(options.input_file, batch::identity_of(engine_options));
  batch::Output output(options.output_file, input);

  if (output.rows() < input.size()) {
    Engine engine(engine_options);
    const server::ServedModel model(engine, settings);
    const server::ApiKeys keys({batch::kKey});
    const server::Cors cors(options.server);
    const server::Api api(model, keys, cors, "");
    batch::Runner(engine, api, input, output).run();
  }
  output.finish();
  log_line(output.failures() > 0 ? "WARNING" : "INFO",
           format("{} has all {} rows, of which {} failed", options.output_file, output.rows(), output.failures()));
}

}  // namespace octavo
