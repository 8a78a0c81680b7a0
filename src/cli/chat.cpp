#include "cli/chat.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <future>
#include <iostream>

#include "base/descriptor.h"
#include "base/json.h"
#include "base/log.h"
#include "net/hangup.h"
#include "net/openai_client.h"

namespace octavo {
namespace {

constexpr std::chrono::hours kTimeout{1};
constexpr std::chrono::milliseconds kInterruptCheckInterval{20};

// While this lives, Ctrl-C is an event to ask for. Threads must start after it.
class Interrupts {
 public:
  Interrupts() {
    sigset_t sigint;
    sigemptyset(&sigint);
    sigaddset(&sigint, SIGINT);
    descriptor_ = {signalfd(-1, &sigint, SFD_NONBLOCK | SFD_CLOEXEC), "watch for Ctrl-C"};
    pthread_sigmask(SIG_BLOCK, &sigint, &before_);
  }
  ~Interrupts() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;

  // Whether one has come since the last call.
  bool take() const {
    signalfd_siginfo signal{};
    return read(descriptor_.get(), &signal, sizeof signal) > 0;
  }

  // Returns false if one came first.
  bool wait_for_input() const {
    std::array<pollfd, 2> sources = {{{STDIN_FILENO, POLLIN, 0}, {descriptor_.get(), POLLIN, 0}}};
    poll(sources.data(), sources.size(), -1);
    return !take();
  }

 private:
  sigset_t before_{};
  Descriptor descriptor_;
};

// Shows an answer as it comes, and its reasoning on standard error.
class Answer {
 public:
  const std::string& text() const { return text_; }
  const std::string& finish_reason() const { return finish_reason_; }

  void take(const Json& chunk) {
    for (const Json& choice : chunk.value("choices", Json::array())) {
      const Json delta = choice.value("delta", Json());
      show(std::cerr, string_in(delta, delta.contains("reasoning") ? "reasoning" : "reasoning_content"));
      const std::string content = string_in(delta, "content");
      show(std::cout, content);
      text_ += content;
      if (finish_reason_.empty()) finish_reason_ = string_in(choice, "finish_reason");
    }
  }

  void end_line() {
    if (open_line_ != nullptr) *std::exchange(open_line_, nullptr) << '\n' << std::flush;
  }

 private:
  static std::string string_in(const Json& object, const char* key) {
    const auto found = object.find(key);
    return found != object.end() && found->is_string() ? found->get<std::string>() : "";
  }

  void show(std::ostream& out, const std::string& piece) {
    if (piece.empty()) return;
    if (open_line_ != &out) end_line();
    open_line_ = &out;
    if (!(out << piece << std::flush)) throw Error("cannot write the answer");
  }

  std::string text_;
  std::string finish_reason_;
  std::ostream* open_line_ = nullptr;
};

class Conversation {
 public:
  explicit Conversation(const ChatOptions& options)
      : client_(options.url, options.api_key, kTimeout),
        url_(client_.url_of("/v1/chat/completions")),
        model_(options.model_name.empty() ? client_.first_model("--model-name") : options.model_name) {
    if (!options.system_prompt.empty()) messages_.push_back({{"role", "system"}, {"content", options.system_prompt}});
  }

  const std::string& model() const { return model_; }

  // An interrupted answer is kept as far as it came. Throws Error, and the message is then forgotten.
  void say(const std::string& message, const Interrupts* interrupts = nullptr) {
    Json messages = messages_;
    messages.push_back({{"role", "user"}, {"content", message}});
    const std::string body = to_text({{"model", model_}, {"messages", messages}, {"stream", true}});

    Answer answer;
    Hangup hangup;
    const auto receive = [&](const Json& chunk, auto /*arrival*/) { answer.take(chunk); };
    std::future<bool> is_done =
        std::async(std::launch::async, [&] { return client_.stream(url_, body, receive, &hangup); });
    bool is_interrupted = false;
    while (is_done.wait_for(kInterruptCheckInterval) != std::future_status::ready) {
      is_interrupted = is_interrupted || (interrupts != nullptr && interrupts->take());
      if (is_interrupted) hangup.hang_up();
    }
    answer.end_line();

    if (is_interrupted && answer.text().empty()) return;
    if (!is_interrupted && !is_done.get() && answer.finish_reason().empty()) throw Error("the answer broke off");
    if (answer.finish_reason() == "length") log_warning("The answer reached the limit on its length");
    messages.push_back({{"role", "assistant"}, {"content", answer.text()}});
    messages_ = std::move(messages);
  }

 private:
  OpenAiClient client_;
  Url url_;
  std::string model_;
  Json messages_ = Json::array();
};

// Returns false if the line was a message, and failed.
bool take_line(Conversation& conversation, std::string line, const Interrupts* interrupts) {
  if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
  if (line.ends_with('\r')) line.pop_back();
  try {
    if (line.find_first_not_of(" \t") != std::string::npos) conversation.say(line, interrupts);
    return true;
  } catch (const std::exception& error) {
    log_error("{}", error.what());
    return false;
  }
}

void chat_on_terminal(Conversation& conversation) {
  const Interrupts interrupts;
  std::cerr << format("Chatting with {}. Ctrl-C stops an answer, and Ctrl-D leaves.\n", conversation.model());
  for (std::string line; std::cin;) {
    std::cerr << "> ";
    if (interrupts.wait_for_input() && std::getline(std::cin, line)) take_line(conversation, line, &interrupts);
    std::cerr << '\n';
  }
}

void chat_on_pipe(Conversation& conversation) {
  int failures = 0;
  for (std::string line; std::getline(std::cin, line);) failures += take_line(conversation, line, nullptr) ? 0 : 1;
  if (failures > 0) throw Error("{} of the messages got no answer", failures);
}

}  // namespace

void run_chat(const ChatOptions& options) {
  Conversation conversation(options);
  if (!options.quick.empty()) {
    conversation.say(options.quick);
  } else if (isatty(STDIN_FILENO) != 0) {
    chat_on_terminal(conversation);
  } else {
    chat_on_pipe(conversation);
  }
}

}  // namespace octavo
