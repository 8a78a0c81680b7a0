// Runs the generations of one HTTP request. A protocol supplies only the requests and a Format.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "server/api_error.h"
#include "server/http.h"

namespace octavo::server {

struct Usage {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t completion_tokens = 0;
};

// All of a choice, or in a stream the next piece of it.
struct Choice {
  size_t index = 0;  // Prompt by prompt, n for each.
  size_t prompt_index = 0;
  bool first = true;  // Whether nothing of it came before.
  std::span<const TokenId> prompt;
  std::span<const ScoredToken> prompt_logprobs;
  const ChoiceDelta& output;
  Usage usage;  // Of this choice and its prompt, so far.
};

// How a protocol spells the results.
class Format {
 public:
  virtual ~Format() = default;

  virtual std::string response(std::span<const Choice> choices, const Usage& usage) = 0;
  virtual HttpResponse error_response(const ApiError& error) const { return error.response(); }

  // A stream is any number of pieces, then its end or an error.
  virtual void append_piece(std::string& events, const Choice& choice) = 0;
  virtual void append_end(std::string& events, const Usage& usage) = 0;
  virtual void append_error(std::string& events, const ApiError& error) = 0;
};

// The engine's name for a field, and the client's.
using FieldNames = std::vector<std::pair<std::string_view, std::string_view>>;

// Throws the error under the client's name for its field. Returns if that is the same.
void throw_renamed(const InvalidArgument& error, const FieldNames& names);

struct Job {
  std::vector<Request> requests;  // With equal n.
  FieldNames field_names;
  std::unique_ptr<Format> format;
  bool stream = false;
};

// These throw as Engine::submit does, but name the client's field. The first is optional: see Engine::prepare.
void prepare_job(const Engine& engine, const Job& job);
Reply start_job(Engine& engine, Job job, const Wake& wake);

}  // namespace octavo::server
