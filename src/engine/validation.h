// What a request must satisfy to be admitted. Failures throw InvalidArgument.

#pragma once

#include "engine/model_info.h"
#include "engine/request.h"

namespace octavo {

void check_params(const SamplingParams& params, const ModelInfo& model);

// Checks the params too.
void check_request(const Request& request, const ModelInfo& model);

}  // namespace octavo
