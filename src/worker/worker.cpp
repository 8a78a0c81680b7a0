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

double attention_parity(const Program& program) {
  // Attention kernels reach about this share of the arithmetic rate of matrix products.
  constexpr double kAttentionEfficiency = 0.75;
  double per_token = 0;
  double per_key = 0;
  for (const OctavoOp& op : program.ops) {
    if (op.kind == OCTAVO_OP_ATTENTION) {
      const double work = 2.0 * program.values[op.attention.in].width;
      const int window = program.cache_groups[op.attention.cache.group].window;
      per_key += window == 0 ? work : 0;
      per_token += work * window;
    } else if (op.kind == OCTAVO_OP_LINEAR && program.values[op.linear.in].rows == OCTAVO_ROWS_TOKENS) {
      per_token += static_cast<double>(program.values[op.linear.in].width) * program.values[op.linear.out].width;
    } else if (op.kind == OCTAVO_OP_EXPERTS) {
      per_token += 3.0 * (op.experts.chosen + op.experts.shared) * program.values[op.experts.in].width *
                   program.weights[op.experts.down].columns;
    }
  }
  constexpr double kNever = 1e9;
  return per_key == 0 ? kNever : kAttentionEfficiency * per_token / per_key;
}

}  // namespace

// Calls `use` with the program as a back end sees it.
template <typename Use>
void Worker::with_description(const Use& use) {
  Program& program = program_;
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
      .limits = survey_.limits,
      .op_count = count(ops),
      .value_count = count(program.values),
      .weight_count = count(weights),
      .cache_group_count = count(program.cache_groups),
      .ops = ops.data(),
      .values = program.values.data(),
      .weights = weights.data(),
      .cache_groups = program.cache_groups.data(),
      .arena_bytes = arena_bytes_,
      .logits = program.logits,
      .read_weight = read_weight,
      .reader = &program,
      .peers = peers_,
  });
}

Worker::Worker(Device device, Program program, std::unique_ptr<Checkpoint> checkpoint, const OctavoLimits& limits,
               const OctavoPeers* peers)
    : device_(std::move(device)),
      checkpoint_(std::move(checkpoint)),
      program_(std::move(program)),
      peers_(peers),
      has_logits_(program_.logits != OCTAVO_NONE),
      arena_bytes_(plan_arena(program_, limits)),
      survey_{.device = device_.describe(),
              .limits = limits,
              .footprint = {.size = sizeof(OctavoFootprint)},
              .dtype = program_.dtype,
              .vocab_size = program_.vocab_size,
              .attention_parity = attention_parity(program_),
              .backend = device_.backend(),
              .passed_over = device_.passed_over()},
      model_(nullptr, device_.table().unload) {
  for (const OctavoCacheGroup& group : program_.cache_groups) {
    survey_.cache_groups.push_back(group.window > 0 ? CacheGroup::sliding_window(group.window)
                                                    : CacheGroup::full_attention());
  }
  with_description([&](const OctavoProgram& description) {
    device_.call(&OctavoBackend::measure, device_.handle(), &description, &survey_.footprint);
  });
}

void Worker::load() {
  with_description([&](const OctavoProgram& description) {
    OctavoModel* model = nullptr;
    device_.call(&OctavoBackend::load, device_.handle(), &description, &model);
    model_.reset(model);
  });
  values_ = std::move(program_.values);
  program_ = {};
  checkpoint_.reset();
}

void Worker::allocate_cache(const CacheSpec& cache) {
  scheduled_state_pages_ = cache.state_pages;
  device_.call(&OctavoBackend::allocate_cache, model_.get(), cache.pages, cache.host_pages);
}

// A state gets as many pages as the stage that needs the most, and the others leave some unused.
std::vector<OctavoPageUpdate> Worker::fit_states(std::vector<OctavoPageUpdate> updates) const {
  const int own = survey_.footprint.state_pages, scheduled = scheduled_state_pages_;
  const auto is_state = [&](const OctavoPageUpdate& update) { return update.group == count(survey_.cache_groups); };
  std::erase_if(updates, [&](const auto& update) { return is_state(update) && update.index % scheduled >= own; });
  for (OctavoPageUpdate& update : updates) {
    if (is_state(update) && update.index >= scheduled) update.index -= scheduled - own;
  }
  return updates;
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
  const std::vector<OctavoPageUpdate> page_updates = fit_states(step.page_updates);
  const OctavoStep description = {
      .size = sizeof description,
      .admission_count = count(admissions),
      .page_update_count = count(page_updates),
      .copy_count = count(step.copies),
      .span_count = count(step.spans),
      .token_count = count(step.tokens),
      .admissions = admissions.data(),
      .page_updates = page_updates.data(),
      .copies = step.copies.data(),
      .spans = step.spans.data(),
      .tokens = step.tokens.data(),
  };
  device_.call(&OctavoBackend::forward, model_.get(), &description);
}

void Worker::sample(const Step& step, std::span<const uint32_t* const> masks) {
  const OctavoQueries queries = {.size = sizeof queries,
                                 .count = has_logits_ ? count(step.queries) : 0,
                                 .rows = step.queries.data(),
                                 .masks = masks.empty() ? nullptr : masks.data()};
  device_.call(&OctavoBackend::sample, model_.get(), &queries);
}

StepResult Worker::wait(const Step& step) {
  OctavoAnswers answers = {.size = sizeof answers};
  device_.call(&OctavoBackend::wait, model_.get(), &answers);
  sparse_tally_ = {answers.kept_keys, answers.causal_keys};
  if (!has_logits_) return {};
  OCTAVO_CHECK(answers.count == count(step.queries));

  StepResult result(answers.count);
  for (int row = 0; row < answers.count; ++row) {
    const OctavoAnswer& answer = answers.rows[row];
    if (answer.token < 0 || answer.token >= survey_.vocab_size) {
      throw DeviceError("{}: the device drew {}, which is not a token", device_.backend(), answer.token);
    }
    result[row].token = answer.token;
    if (step.queries[row].top_logprobs == OCTAVO_NONE) continue;
    result[row].logprob = answer.logprob;
    result[row].rank = answer.rank;
    for (int place = 0; place < step.queries[row].top_logprobs; ++place) {
      const OctavoLogprob& entry = answers.top[static_cast<size_t>(row) * survey_.limits.top_logprobs + place];
      result[row].top.push_back({entry.token, entry.logprob});
    }
  }
  return result;
}

std::vector<float> Worker::read_value(int32_t value, int rows) {
  std::vector<float> numbers(static_cast<size_t>(rows) * values_[value].width);
  device_.call(&OctavoBackend::read_value, model_.get(), value, rows, numbers.data());
  return numbers;
}

}  // namespace octavo
