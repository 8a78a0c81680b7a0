// The engine as a binding wants it. Whatever has named fields comes as a JSON object, with the names
// that the server's requests have, and is read by the server's code.
//
// An unknown option or a value of the wrong type throws server::SchemaError, and other bad input
// InvalidArgument.

#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/export.h"
#include "embed/text.h"
#include "engine/generation.h"
#include "engine/model_info.h"
#include "media/prompt.h"
#include "media/source.h"

namespace octavo::embed {

struct Loaded;

using Images = std::vector<media::ImageSource>;

// A submitted request, which keeps its model loaded. One thread at a time may use it. Destroying it
// aborts it. See Generation.
class OCTAVO_PRIVATE_EXPORT Running {
 public:
  Running(std::shared_ptr<Loaded> model, Generation generation);
  Running(Running&&) noexcept;
  Running& operator=(Running&&) = delete;
  ~Running();

  const Request& request() const;
  Update poll();
  Update wait();
  bool finished() const;

 private:
  std::shared_ptr<Loaded> model_;
  Generation generation_;  // After the model, so that it goes first.
};

// Any thread may use it. Copies share the engine.
class OCTAVO_PRIVATE_EXPORT Model {
 public:
  // The keys are the names of the table of options, with underscores or dashes. Null leaves an option
  // alone. Also throws LoadError and DeviceError.
  explicit Model(std::string_view options);

  const ModelInfo& info() const;
  // Throws if the model was loaded without its tokenizer.
  const Text& text() const;
  bool has_text() const;

  // The prompt for `messages` and the other fields of a chat request that shape it: as text, and as tokens.
  // Each part of the type "image_pil" stands for the next of `attached`.
  std::pair<std::string, media::Prompt> render_chat(std::string_view fields, const Images& attached = {}) const;

  // From a `prompt` of text or of ids, with a placeholder for each image; and `add_special_tokens` and
  // `mm_processor_kwargs`.
  media::Prompt read_prompt(std::string_view fields, const Images& images) const;

  // See Engine::read_adapter.
  std::shared_ptr<const Adapter> read_adapter(std::string name, const std::string& source) const;

  // A request without its prompt or adapter, from the fields for sampling, `priority` and `cache_salt`.
  Request read_request(std::string_view fields) const;

  // As in vLLM's Python API, a max_tokens that does not fit the context is cut to what does. See
  // Engine::submit for `on_ready`, which may be empty.
  Running start(Request request, media::Prompt prompt, const std::function<void(size_t)>& on_ready) const;

  void reset_prefix_cache() const;

  // See Controls.
  void pause(std::string_view mode) const;
  void resume() const;
  bool is_paused() const;
  void sleep(int level, std::string_view mode) const;
  void wake_up(const std::vector<std::string>& tags) const;
  bool is_sleeping() const;
  void reload_weights(const std::string& folder) const;

 private:
  std::shared_ptr<Loaded> loaded_;
};

}  // namespace octavo::embed
