#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/field.h"
#include "server/job.h"
#include "server/json_writer.h"
#include "server/logprobs.h"
#include "server/model.h"

namespace octavo::server {

// Ends in the request's own id, or is random if that is absent.
std::string make_id(std::string_view prefix, const Field& request_id);

// What the replies of completions and chat have in common.
class OpenAiFormat : public Format {
 public:
  void append_end(std::string& events, const Usage& usage) final;
  void append_error(std::string& events, const ApiError& error) final;

 protected:
  struct Names {
    std::string_view id_prefix;
    std::string_view response;
    std::string_view chunk;
  };

  OpenAiFormat(const Names& names, const ServedModel& model, const Field& body, const SamplingParams& params);

  // These leave the writer inside the list of choices.
  JsonWriter begin_response(std::string& out) const;
  JsonWriter begin_chunk(std::string& events) const;
  // These take it from after that list.
  static void end_response(JsonWriter& json, const Usage& usage);
  void end_chunk(JsonWriter& json, std::string& events, const Usage& usage) const;

  // Each writes its fields, as null if they were not asked for.
  static void write_finish(JsonWriter& json, const std::optional<Finish>& finish, bool made_calls = false);
  void write_token_ids(JsonWriter& json, const Choice& choice) const;
  void write_prompt_token_ids(JsonWriter& json, const Choice& choice) const;
  void write_prompt_logprobs(JsonWriter& json, const Choice& choice) const;

  const LogprobWriter& logprobs() const { return logprobs_; }

 private:
  JsonWriter begin(std::string& out, std::string_view object) const;

  Names names_;
  std::string id_;
  int64_t created_;
  std::string model_name_;
  LogprobWriter logprobs_;
  std::optional<int> prompt_top_;
  bool return_token_ids_;
  bool final_usage_;
  bool continuous_usage_;
};

}  // namespace octavo::server
