#include "cli/plan.h"

#include <iostream>

#include "engine/loading.h"

namespace octavo {

void print_plan(const EngineOptions& options) {
  const MemoryPlan plan = plan_model(options);
  std::cout << explain(plan) << std::flush;
  plan.require_fit();
}

}  // namespace octavo
