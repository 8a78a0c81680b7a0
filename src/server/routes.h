// The handlers. They throw what ApiError::from describes.

#pragma once

#include <string_view>

#include "server/field.h"
#include "server/http.h"
#include "server/job.h"
#include "server/model.h"

namespace octavo::server {

Job read_completion(const ServedModel& model, const Field& body);
Job read_chat_completion(const ServedModel& model, const Field& body);
Job read_response(const ServedModel& model, const Field& body);
Job read_anthropic_message(const ServedModel& model, const Field& body);

HttpResponse count_anthropic_tokens(const ServedModel& model, const Field& body);
HttpResponse tokenize(const ServedModel& model, const Field& body);
HttpResponse detokenize(const ServedModel& model, const Field& body);

// These take no time.
HttpResponse report_health(const ServedModel& model);
HttpResponse report_load(const ServedModel& model);
HttpResponse report_metrics(const ServedModel& model);
HttpResponse report_models(const ServedModel& model);
HttpResponse report_version(const ServedModel& model);
HttpResponse reset_prefix_cache(const ServedModel& model);

}  // namespace octavo::server
