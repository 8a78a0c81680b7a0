#include "server/job.h"

#include <iterator>
#include <optional>

#include "server/submission.h"

namespace octavo::server {
namespace {

// Turns the engine's updates into choices, and counts their tokens.
class Progress {
 public:
  Progress(Engine& engine, std::vector<Request> requests, const Wake& wake)
      : submission_(engine, std::move(requests), wake),
        n_(submission_.request(0).params.n),
        prompts_(submission_.size()),
        choices_(submission_.size() * n_) {}

  size_t choices() const { return choices_.size(); }
  bool finished() const { return submission_.finished(); }

  // Calls `receive(index, delta)` for each choice that has grown.
  template <typename Receive>
  void poll(const Receive& receive) {
    submission_.poll([&](size_t prompt, Update update) {
      if (update.prompt) prompts_[prompt] = std::move(*update.prompt);
      for (ChoiceDelta& delta : update.choices) {
        const size_t index = prompt * n_ + delta.index;
        choices_[index].tokens += std::ssize(delta.tokens);
        ++choices_[index].deltas;
        receive(index, delta);
      }
    });
  }

  Choice piece(size_t index, const ChoiceDelta& delta) const {
    return choice(index, delta, choices_[index].deltas == 1);
  }
  Choice whole(size_t index, const ChoiceDelta& output) const { return choice(index, output, true); }

  // A prompt counts once, however many choices it has.
  Usage usage() const {
    Usage usage;
    for (size_t i = 0; i < prompts_.size(); ++i) {
      usage.prompt_tokens += std::ssize(submission_.request(i).prompt);
      usage.cached_tokens += prompts_[i].cached_tokens;
    }
    for (const Counts& counts : choices_) usage.completion_tokens += counts.tokens;
    return usage;
  }

 private:
  struct Counts {
    int64_t tokens = 0;
    int64_t deltas = 0;
  };

  Choice choice(size_t index, const ChoiceDelta& output, bool first) const {
    const size_t prompt_index = index / n_;
    const std::vector<TokenId>& prompt = submission_.request(prompt_index).prompt;
    const PromptResult& result = prompts_[prompt_index];
    const Usage usage{std::ssize(prompt), result.cached_tokens, choices_[index].tokens};
    return {index, prompt_index, first, prompt, result.logprobs, output, usage};
  }

  Submission submission_;
  size_t n_;
  std::vector<PromptResult> prompts_;
  std::vector<Counts> choices_;
};

class StreamedJob : public EventStream {
 public:
  StreamedJob(Engine& engine, Job& job, const Wake& wake)
      : progress_(engine, std::move(job.requests), wake), format_(std::move(job.format)) {}

  bool poll(std::string& out) override {
    try {
      progress_.poll(
          [&](size_t index, const ChoiceDelta& delta) { format_->append_piece(out, progress_.piece(index, delta)); });
      if (progress_.finished()) format_->append_end(out, progress_.usage());
      return progress_.finished();
    } catch (const std::exception& error) {
      format_->append_error(out, ApiError::from(error));
      return true;
    }
  }

 private:
  Progress progress_;
  std::unique_ptr<Format> format_;
};

// Polls as it goes, like a stream, because polling is what finds stop strings.
class WholeJob : public PendingResponse {
 public:
  WholeJob(Engine& engine, Job& job, const Wake& wake)
      : progress_(engine, std::move(job.requests), wake),
        format_(std::move(job.format)),
        outputs_(progress_.choices()) {}

  bool poll() override {
    try {
      progress_.poll([&](size_t index, ChoiceDelta& delta) { extend(outputs_[index], delta); });
    } catch (const std::exception& error) {
      error_ = ApiError::from(error);
    }
    return error_ || progress_.finished();
  }

  Reply finish() override {
    if (error_) return format_->error_response(*error_);
    try {
      std::vector<Choice> choices;
      choices.reserve(outputs_.size());
      for (size_t i = 0; i < outputs_.size(); ++i) choices.push_back(progress_.whole(i, outputs_[i]));
      return HttpResponse{.body = format_->response(choices, progress_.usage())};
    } catch (const std::exception& error) {
      return format_->error_response(ApiError::from(error));
    }
  }

 private:
  static void extend(ChoiceDelta& output, ChoiceDelta& delta) {
    std::ranges::move(delta.tokens, std::back_inserter(output.tokens));
    output.text += delta.text;
    output.text_offsets.insert(output.text_offsets.end(), delta.text_offsets.begin(), delta.text_offsets.end());
    output.finish = std::move(delta.finish);
  }

  Progress progress_;
  std::unique_ptr<Format> format_;
  std::vector<ChoiceDelta> outputs_;
  std::optional<ApiError> error_;
};

// Unlike those of outputs, these cost the device next to nothing, and each choice may repeat them.
void check_prompt_logprobs(std::span<const Request> requests) {
  constexpr double kMost = 1 << 23;
  double count = 0;
  for (const Request& request : requests) {
    const SamplingParams& params = request.params;
    if (params.prompt_logprobs)
      count += (*params.prompt_logprobs + 1.0) * params.n * static_cast<double>(request.prompt.size());
  }
  if (count <= kMost) return;
  throw InvalidArgument("prompt_logprobs", "prompt_logprobs would put {} logprobs in the reply, but the limit is {}",
                        count, kMost);
}

}  // namespace

void throw_renamed(const InvalidArgument& error, const FieldNames& names) {
  for (const auto& [ours, theirs] : names) {
    if (error.field() != ours) continue;
    std::string message = error.what();
    if (message.starts_with(error.field() + ' ')) message.replace(0, ours.size(), theirs);
    throw InvalidArgument(std::string(theirs), "{}", message);
  }
}

void prepare_job(const Engine& engine, const Job& job) {
  try {
    engine.prepare(job.requests.front());
  } catch (const InvalidArgument& error) {
    throw_renamed(error, job.field_names);
    throw;
  }
}

Reply start_job(Engine& engine, Job job, const Wake& wake) {
  try {
    check_prompt_logprobs(job.requests);
    if (job.stream) return std::make_unique<StreamedJob>(engine, job, wake);
    return std::make_unique<WholeJob>(engine, job, wake);
  } catch (const InvalidArgument& error) {
    throw_renamed(error, job.field_names);
    throw;
  }
}

}  // namespace octavo::server
