#include "worker/worker.h"

#include <vector>

#include "base/error.h"
#include "program/arena.h"

namespace octavo {
namespace {

template <typename Container>
int32_t count(const Container& container) {
  return static_cast<int32_t>(container.size());
}

void read_weight(void* program, int32_t weight, int32_t first_row, int32_t row_count, void* out) {
  static_cast<const Program*>(program)->weights[weight].read(first_row, row_count, static_cast<std::byte*>(out));
}

// Calls `use` with the program as a back end sees it.
template <typename Use>
void with_description(Program& program, const OctavoLimits& limits, const Use& use) {
  const uint64_t arena_bytes = plan_arena(program, limits);
  std::vector<const OctavoOp*> ops;
  ops.reserve(program.ops.size());
  for (const OctavoOp& op : program.ops) ops.push_back(&op);
  std::vector<OctavoWeight> weights;
  weights.reserve(program.weights.size());
  for (const Weight& weight : program.weights) {
    weights.push_back({weight.name.c_str(), to_backend(weight.dtype), weight.rows(), weight.columns, weight.format});
  }
  use(OctavoProgram{
      .size = sizeof(OctavoProgram),
      .dtype = to_backend(program.dtype),
      .cache_packing = program.cache_packing,
      .limits = limits,
      .op_count = count(ops),
      .value_count = count(program.values),
      .weight_count = count(weights),
      .cache_group_count = count(program.cache_groups),
      .ops = ops.data(),
      .values = program.values.data(),
      .weights = weights.data(),
      .cache_groups = program.cache_groups.data(),
      .arena_bytes = arena_bytes,
      .logits = program.logits,
      .read_weight = read_weight,
      .reader = &program,
  });
}

}  // namespace

OctavoFootprint measure(const Device& device, Program& program, const OctavoLimits& limits) {
  OctavoFootprint footprint = {.size = sizeof footprint};
  with_description(program, limits, [&](const OctavoProgram& description) {
    device.call(&OctavoBackend::measure, device.handle(), &description, &footprint);
  });
  return footprint;
}

Worker::Worker(Device device, Program program, const OctavoLimits& limits)
    : device_(std::move(device)),
      limits_(limits),
      vocab_size_(program.vocab_size()),
      model_(nullptr, device_.table().unload) {
  with_description(program, limits, [&](const OctavoProgram& description) {
    OctavoModel* model = nullptr;
    device_.call(&OctavoBackend::load, device_.handle(), &description, &model);
    model_.reset(model);
  });
}

void Worker::allocate_cache(const CacheSpec& cache) {
  device_.call(&OctavoBackend::allocate_cache, model_.get(), cache.pages, cache.host_pages);
}

void Worker::forward(const Step& step) {
  std::vector<OctavoAdmission> admissions;
  admissions.reserve(step.admissions.size());
  for (const Admission& admission : step.admissions) {
    admissions.push_back({
        .slot = admission.slot,
        .length = admission.length,
        .sampling = admission.sampling.settings,
        .bias_count = count(admission.sampling.biases),
        .suppressed_count = count(admission.sampling.suppressed),
        .biases = admission.sampling.biases.data(),
        .suppressed = admission.sampling.suppressed.data(),
        .history_count = count(admission.history),
        .prompt_count = admission.prompt_count,
        .history = admission.history.data(),
    });
  }
  const OctavoStep description = {
      .size = sizeof description,
      .admission_count = count(admissions),
      .page_update_count = count(step.page_updates),
      .copy_count = count(step.copies),
      .span_count = count(step.spans),
      .token_count = count(step.tokens),
      .admissions = admissions.data(),
      .page_updates = step.page_updates.data(),
      .copies = step.copies.data(),
      .spans = step.spans.data(),
      .tokens = step.tokens.data(),
  };
  device_.call(&OctavoBackend::forward, model_.get(), &description);
}

void Worker::sample(const Step& step, std::span<const uint32_t* const> masks) {
  const OctavoQueries queries = {.size = sizeof queries,
                                 .count = count(step.queries),
                                 .rows = step.queries.data(),
                                 .masks = masks.empty() ? nullptr : masks.data()};
  device_.call(&OctavoBackend::sample, model_.get(), &queries);
}

StepResult Worker::wait(const Step& step) {
  OctavoAnswers answers = {.size = sizeof answers};
  device_.call(&OctavoBackend::wait, model_.get(), &answers);
  OCTAVO_CHECK(answers.count == count(step.queries));

  StepResult result(answers.count);
  for (int row = 0; row < answers.count; ++row) {
    const OctavoAnswer& answer = answers.rows[row];
    if (answer.token < 0 || answer.token >= vocab_size_) {
      throw DeviceError("{}: the device drew {}, which is not a token", device_.backend(), answer.token);
    }
    result[row].token = answer.token;
    if (step.queries[row].top_logprobs == OCTAVO_NONE) continue;
    result[row].logprob = answer.logprob;
    result[row].rank = answer.rank;
    for (int place = 0; place < step.queries[row].top_logprobs; ++place) {
      const OctavoLogprob& entry = answers.top[static_cast<size_t>(row) * limits_.top_logprobs + place];
      result[row].top.push_back({entry.token, entry.logprob});
    }
  }
  return result;
}

}  // namespace octavo
