#include "worker/model.h"

#include <utility>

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

OctavoAdmission describe(const Admission& admission) {
  return {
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
      .bank = admission.bank,
  };
}

}  // namespace

// Calls `use` with the program as a back end sees it.
template <typename Use>
void Model::with_description(const Use& use) {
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
      .limits = limits_,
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

Model::Model(const Device& device, Program program, const OctavoLimits& limits, const OctavoPeers* peers)
    : device_(&device),
      program_(std::move(program)),
      limits_(limits),
      peers_(peers),
      arena_bytes_(plan_arena(program_, limits)),
      handle_(nullptr, device.table().unload) {
  for (const OctavoCacheGroup& group : program_.cache_groups) {
    cache_groups_.push_back(group.window > 0 ? CacheGroup::sliding_window(group.window) : CacheGroup::full_attention());
  }
  with_description([&](const OctavoProgram& description) {
    device_->call(&OctavoBackend::measure, device_->handle(), &description, &footprint_);
  });
}

void Model::load() {
  with_description([&](const OctavoProgram& description) {
    OctavoModel* model = nullptr;
    device_->call(&OctavoBackend::load, device_->handle(), &description, &model);
    handle_.reset(model);
  });
  program_.weights.clear();
}

void Model::allocate_cache(const CacheSpec& cache) {
  scheduled_state_pages_ = cache.state_pages;
  device_->call(&OctavoBackend::allocate_cache, handle_.get(), cache.pages, cache.host_pages);
}

// A state gets as many pages as the stage that needs the most, and the others leave some unused.
std::vector<OctavoPageUpdate> Model::fit_states(std::vector<OctavoPageUpdate> updates) const {
  const int own = footprint_.state_pages, scheduled = scheduled_state_pages_;
  const auto is_state = [&](const OctavoPageUpdate& update) { return update.group == count(cache_groups_); };
  std::erase_if(updates, [&](const auto& update) { return is_state(update) && update.index % scheduled >= own; });
  for (OctavoPageUpdate& update : updates) {
    if (is_state(update) && update.index >= scheduled) update.index -= scheduled - own;
  }
  return updates;
}

// Those of this rank's sites, which point into `storage`.
std::vector<OctavoFactors> Model::list_factors(const Adapter& adapter, std::deque<Adapter::Factors>& storage) const {
  std::vector<OctavoFactors> factors;
  for (const OctavoOp& op : program_.ops) {
    if (op.kind != OCTAVO_OP_ADAPT) continue;
    for (int site = op.adapt.first_site; site < op.adapt.first_site + op.adapt.part_count; ++site) {
      const Adapter::Factors& part = storage.emplace_back(cut_factors(adapter, program_.sites[site], program_.dtype));
      if (part.rank > 0) factors.push_back({site, part.rank, part.scale, part.down.data(), part.up.data()});
    }
  }
  return factors;
}

void Model::forward(const Step& step, std::span<const OctavoInset> insets) {
  std::vector<OctavoAdmission> admissions;
  admissions.reserve(step.admissions.size());
  for (const Admission& admission : step.admissions) admissions.push_back(describe(admission));
  std::deque<Adapter::Factors> storage;
  std::deque<std::vector<OctavoFactors>> factors;
  std::vector<OctavoBankUpdate> bank_updates;
  for (const auto& [bank, adapter] : step.bank_updates) {
    factors.push_back(list_factors(*adapter, storage));
    bank_updates.push_back({bank, count(factors.back()), factors.back().data()});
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
      .inset_count = count(insets),
      .bank_update_count = count(bank_updates),
      .insets = insets.data(),
      .bank_updates = bank_updates.data(),
  };
  device_->call(&OctavoBackend::forward, handle_.get(), &description);
}

void Model::sample(const Step& step, std::span<const uint32_t* const> masks) {
  const OctavoQueries queries = {.size = sizeof queries,
                                 .count = program_.logits != OCTAVO_NONE ? count(step.queries) : 0,
                                 .rows = step.queries.data(),
                                 .masks = masks.empty() ? nullptr : masks.data()};
  device_->call(&OctavoBackend::sample, handle_.get(), &queries);
}

StepResult Model::wait(const Step& step) {
  OctavoAnswers answers = {.size = sizeof answers};
  device_->call(&OctavoBackend::wait, handle_.get(), &answers);
  sparse_tally_ = {answers.kept_keys, answers.causal_keys};
  if (program_.logits == OCTAVO_NONE) return {};
  OCTAVO_CHECK(answers.count == count(step.queries));

  StepResult result(answers.count);
  for (int row = 0; row < answers.count; ++row) {
    const OctavoAnswer& answer = answers.rows[row];
    if (answer.token < 0 || answer.token >= program_.vocab_size) {
      throw DeviceError("{}: the device drew {}, which is not a token", device_->backend(), answer.token);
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

std::vector<float> Model::read_value(int32_t value, int rows) {
  std::vector<float> numbers(static_cast<size_t>(rows) * program_.values[value].width);
  device_->call(&OctavoBackend::read_value, handle_.get(), value, rows, numbers.data());
  return numbers;
}

}  // namespace octavo
