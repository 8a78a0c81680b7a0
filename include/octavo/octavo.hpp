// Octavo inside a C++ program. It needs C++17, and the target octavo::octavo of find_package(octavo).
//
// Options are given by name and results are read through methods, so a program keeps working, without
// being rebuilt, when later versions add to either. A bad option or prompt throws std::invalid_argument;
// a model that cannot be loaded, or a device that fails, std::runtime_error.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#pragma GCC visibility push(default)

namespace octavo {
inline namespace v1 {

// An option's value: a bool, a number, a string, or anything that JSON can spell.
class Value {
 public:
  Value(bool value);
  Value(double value);
  template <typename Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
  Value(Integer value) : json_(std::to_string(value)) {}
  Value(const char* text);
  Value(const std::string& text);

  // As in Value::from_json(R"(["\n", "."])").
  static Value from_json(std::string_view json);
  const std::string& json() const { return json_; }

 private:
  std::string json_;
};

struct NamedValue {
  std::string name;
  Value value;
};

// As in {{"max_tokens", 64}, {"temperature", 0}}. The names are those of the Python API.
using Options = std::vector<NamedValue>;

class Message {
 public:
  Message(const std::string& role, const std::string& content);

  // Any message of OpenAI's chat API, such as one with tool calls or images.
  static Message from_json(std::string_view json);
  const std::string& json() const { return json_; }

 private:
  std::string json_;
};

// A running request. One thread at a time may use it. Destroying it aborts whatever is unfinished.
// What its methods return lasts until the next call of next() or wait(). `choice` is less than n.
class Reply {
 public:
  struct State;
  explicit Reply(std::unique_ptr<State> state);
  Reply(Reply&&) noexcept;
  Reply& operator=(Reply&&) noexcept;
  ~Reply();

  // Waits for more. Returns false, with nothing new, if all choices had already ended.
  bool next();
  // Waits for all choices to end.
  Reply& wait();

  const std::vector<std::int32_t>& prompt_token_ids() const;
  // Always whole characters of UTF-8.
  const std::string& text(std::size_t choice = 0) const;
  // What the last next() added to it.
  std::string_view new_text(std::size_t choice = 0) const;
  const std::vector<std::int32_t>& token_ids(std::size_t choice = 0) const;
  // Of those tokens, if the option logprobs was given.
  const std::vector<float>& logprobs(std::size_t choice = 0) const;
  // "stop", "length" or "abort"; empty until the choice has ended.
  std::string_view finish_reason(std::size_t choice = 0) const;

 private:
  std::unique_ptr<State> state_;
};

// A loaded model. Any thread may use it, and copies share it. The device is freed with the last copy
// and the last Reply.
class LLM {
 public:
  // `model` is a checkpoint's folder, or its id on the Hugging Face Hub.
  explicit LLM(const std::string& model, const Options& options = {});

  // The same model, whose requests use a LoRA adapter: a folder or a Hub id. It needs the option enable_lora.
  LLM with_adapter(const std::string& adapter) const;

  // These return at once, and requests that run together are batched. Options that are not given are the
  // model's defaults; without max_tokens, a reply may fill the context.
  Reply generate(std::string_view prompt, const Options& sampling = {}) const;
  Reply generate(const std::vector<std::int32_t>& prompt, const Options& sampling = {}) const;
  // `rendering` takes tools, chat_template, chat_template_kwargs and the like.
  Reply chat(const std::vector<Message>& messages, const Options& sampling = {}, const Options& rendering = {}) const;

  std::vector<std::int32_t> encode(std::string_view text, bool add_special_tokens = true) const;
  std::string decode(const std::vector<std::int32_t>& token_ids, bool skip_special_tokens = false) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace v1
}  // namespace octavo

#pragma GCC visibility pop
