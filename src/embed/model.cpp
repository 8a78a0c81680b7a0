#include "embed/model.h"

#include <atomic>

#include "base/error.h"
#include "embed/settings.h"
#include "engine/controls.h"
#include "server/conversation.h"
#include "server/model.h"
#include "server/openai_request.h"

namespace octavo::embed {

struct Loaded {
  // The arguments are what can fail quickly, before the model is read.
  Loaded(const Settings& settings, const server::ModelSettings& checked)
      : engine(settings.engine), served(engine, checked), seed(settings.seed) {
    if (engine.tokenizer() != nullptr) {
      text.emplace(*engine.tokenizer(), engine.info().tokenizer_folder, served.chat_template());
    }
  }

  Engine engine;
  const server::ServedModel served;
  std::optional<Text> text;
  const std::optional<uint64_t> seed;
  std::atomic<uint64_t> seeds_taken = 0;
};

Running::Running(std::shared_ptr<Loaded> model, Generation generation)
    : model_(std::move(model)), generation_(std::move(generation)) {}
Running::Running(Running&&) noexcept = default;
Running::~Running() = default;

const Request& Running::request() const { return generation_.request(); }

Update Running::poll() { return generation_.poll(); }

Update Running::wait() { return generation_.wait(); }

bool Running::finished() const { return generation_.finished(); }

Model::Model(std::string_view options) {
  const Settings settings = read_settings(options);
  loaded_ = std::make_shared<Loaded>(settings, server::ModelSettings(settings.engine, settings.prompts));
}

const ModelInfo& Model::info() const { return loaded_->engine.info(); }

bool Model::has_text() const { return loaded_->text.has_value(); }

const Text& Model::text() const {
  if (!has_text()) throw InvalidArgument("prompt", "with skip_tokenizer_init only token ids go in and out");
  return *loaded_->text;
}

std::pair<std::string, media::Prompt> Model::render_chat(std::string_view fields, const Images& attached) const {
  server::Conversation conversation =
      server::read_conversation({loaded_->served, server::Field::parse(fields)}, attached);
  return {std::move(conversation.text), std::move(conversation.prompt)};
}

media::Prompt Model::read_prompt(std::string_view fields, const Images& images) const {
  const auto given = server::Field::parse(fields);
  const media::Processor& processor = loaded_->served.processor_for("multi_modal_data");
  const media::Attachments attachments{images, given["mm_processor_kwargs"].json()};
  const server::Field prompt = given["prompt"];
  if (!prompt.is_string()) return processor.read(prompt.as<std::vector<TokenId>>(), attachments);
  loaded_->served.tokenizer_for(prompt);
  return processor.read(prompt.as<std::string>(), given["add_special_tokens"].value_or(true), attachments);
}

std::shared_ptr<const Adapter> Model::read_adapter(std::string name, const std::string& source) const {
  return loaded_->engine.read_adapter(std::move(name), source);
}

Request Model::read_request(std::string_view fields) const {
  const auto body = server::Field::parse(fields);
  refuse_unsupported(body, {});
  Request request = {{}, read_sampling(body, info()), body["priority"].value_or(0), read_cache_salt(body)};
  SamplingParams& params = request.params;
  body["logprobs"].read(params.logprobs);
  if (body["max_tokens"]) params.max_tokens = read_max_tokens(body["max_tokens"], params.prompt_logprobs.has_value());
  return request;
}

Running Model::start(Request request, media::Prompt prompt, const std::function<void(size_t)>& on_ready) const {
  constexpr uint64_t kSeedStride = 0x9e3779b97f4a7c15;  // Keeps the runs of neighbouring seeds apart.
  check_fit(prompt, info().max_model_len);
  request.prompt = std::move(prompt.tokens);
  request.images = std::move(prompt.images);
  SamplingParams& params = request.params;
  if (params.max_tokens > 0)
    params.max_tokens = server::fit_max_tokens(params.max_tokens, request.prompt.size(), info());
  if (loaded_->seed && !params.seed) params.seed = *loaded_->seed + kSeedStride * ++loaded_->seeds_taken;
  std::vector<Request> requests;
  requests.push_back(std::move(request));
  return {loaded_, std::move(loaded_->engine.submit(std::move(requests), on_ready).front())};
}

void Model::reset_prefix_cache() const { loaded_->engine.reset_prefix_cache(); }

void Model::pause(std::string_view mode) const { loaded_->engine.controls().pause(parse_pause_mode(mode)); }

void Model::resume() const { loaded_->engine.controls().resume(); }

bool Model::is_paused() const { return loaded_->engine.controls().is_paused(); }

void Model::sleep(int level, std::string_view mode) const {
  loaded_->engine.controls().sleep(level, parse_pause_mode(mode));
}

void Model::wake_up(const std::vector<std::string>& tags) const { loaded_->engine.controls().wake_up(tags); }

bool Model::is_sleeping() const { return loaded_->engine.controls().is_sleeping(); }

void Model::reload_weights(const std::string& folder) const { loaded_->engine.controls().reload_weights(folder); }

}  // namespace octavo::embed
