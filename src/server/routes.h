// The handlers. They throw what ApiError::from describes.

#pragma once

#include <string_view>

#include "server/field.h"
#include "server/http.h"
#include "server/job.h"
#include "server/json_writer.h"
#include "server/model.h"

namespace octavo::server {

Job read_completion(const Call& call);
Job read_chat_completion(const Call& call);
Job read_response(const Call& call);
Job read_anthropic_message(const Call& call);

HttpResponse count_anthropic_tokens(const Call& call);
HttpResponse tokenize(const Call& call);
HttpResponse detokenize(const Call& call);
HttpResponse load_lora_adapter(const Call& call);
HttpResponse unload_lora_adapter(const Call& call);
HttpResponse pause_generation(const Call& call);
HttpResponse resume_generation(const Call& call);
HttpResponse go_to_sleep(const Call& call);
HttpResponse wake_up(const Call& call);
HttpResponse reload_weights(const Call& call);

// These take no time.
HttpResponse report_page(const ServedModel& model);
HttpResponse report_paused(const ServedModel& model);
HttpResponse report_sleeping(const ServedModel& model);
HttpResponse report_health(const ServedModel& model);
HttpResponse report_load(const ServedModel& model);
HttpResponse report_metrics(const ServedModel& model);
HttpResponse report_models(const ServedModel& model);
HttpResponse report_version(const ServedModel& model);
HttpResponse reset_prefix_cache(const ServedModel& model);

template <typename Value>
HttpResponse object_with(std::string_view name, const Value& value) {
  HttpResponse response;
  JsonWriter(response.body).begin_object().field(name, value).end_object();
  return response;
}

}  // namespace octavo::server
