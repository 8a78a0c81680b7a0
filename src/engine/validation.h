// What a request must satisfy to be admitted. Failures throw InvalidArgument.

#pragma once

#include <span>

#include "engine/model_info.h"
#include "engine/request.h"

namespace octavo {

void check_params(const SamplingParams& params, const ModelInfo& model);

// Checks the params too.
void check_request(const Request& request, const ModelInfo& model);

// Bounds the memory by which n multiplies valid requests that arrive together.
void check_total_size(std::span<const Request> requests);

}  // namespace octavo
