#include "cpu/model.h"

#include <algorithm>
#include <cfenv>
#include <utility>

#include "common/entry.h"
#include "cpu/program.h"

namespace octavo::cpu {
namespace {

// The caller must round as the pool's threads do, even in a process that flushes subnormals to zero.
class DefaultRounding {
 public:
  DefaultRounding() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultRounding() { std::fesetenv(&saved_); }
  DefaultRounding(const DefaultRounding&) = delete;
  DefaultRounding& operator=(const DefaultRounding&) = delete;

 private:
  std::fenv_t saved_;
};

// Comes first, since all else takes the program's shapes on trust.
OctavoLimits supported_limits(const OctavoProgram& program) {
  require_support(program);
  return program.limits;
}

int vocabulary_of(const OctavoProgram& program) {
  return program.logits == OCTAVO_NONE ? 0 : program.values[program.logits].width;
}

// A program without attention needs pages only for its states, and any size would do.
size_t page_bytes(const OctavoProgram& program) {
  return program.cache_group_count > 0 ? KvCache::page_bytes(program) : size_t{64} << 10;
}

size_t top_logprobs_bytes(const OctavoLimits& limits) {
  return sizeof(OctavoLogprob) * limits.outputs * limits.top_logprobs;
}

}  // namespace

Model::Model(Device& device, const OctavoProgram& program, const Bound& /*bound*/)
    : device_(device),
      limits_(supported_limits(program)),
      logits_(program.logits),
      vocabulary_(vocabulary_of(program)),
      pages_(page_bytes(program)),
      executor_(device, pages_, program),
      slots_(limits_.slots, {.pages = PageTables(program.cache_group_count + 1)}),
      answers_(limits_.outputs),
      top_logprobs_(top_logprobs_bytes(limits_), "logprobs") {
  for (int thread = 0; thread < device.pool().size(); ++thread) samplers_.emplace_back(device.kernels(), vocabulary_);
  batch_.rows.reserve(limits_.tokens);
}

OctavoFootprint Model::measure(Device& device, const OctavoProgram& program) {
  const OctavoLimits limits = supported_limits(program);
  const int threads = device.pool().size();
  return {
      .size = sizeof(OctavoFootprint),
      .weight_bytes = Weights::bytes(program),
      .workspace_bytes = Executor::workspace_bytes(program, threads) +
                         threads * Sampler::workspace_bytes(vocabulary_of(program)) + top_logprobs_bytes(limits),
      .page_bytes = page_bytes(program),
      .state_pages = DeltaRule::state_pages(program, page_bytes(program)),
  };
}

void Model::forward(const OctavoStep& step) {
  QueuedStep queued = {
      .page_updates = {step.page_updates, step.page_updates + step.page_update_count},
      .copies = {step.copies, step.copies + step.copy_count},
      .spans = {step.spans, step.spans + step.span_count},
      .tokens = {step.tokens, step.tokens + step.token_count},
  };
  for (const OctavoAdmission& admission : std::span(step.admissions, step.admission_count)) {
    queued.admissions.push_back({admission.slot, admission.length, SamplingState(admission)});
  }
  queue_.push_back(std::move(queued));
}

void Model::sample(const OctavoQueries& queries) {
  if (queue_.empty()) throw backend::Failure(OCTAVO_FAILED, "sample was called before forward");
  QueuedStep& step = queue_.back();
  step.queries.assign(queries.rows, queries.rows + queries.count);
  step.masks.resize(queries.count);
  for (int row = 0; queries.masks != nullptr && row < queries.count; ++row) {
    if (const uint32_t* mask = queries.masks[row]) step.masks[row].assign(mask, mask + (vocabulary_ + 31) / 32);
  }
}

OctavoAnswers Model::wait() {
  if (queue_.empty()) throw backend::Failure(OCTAVO_FAILED, "wait was called with no step in flight");
  QueuedStep step = std::move(queue_.front());
  queue_.pop_front();

  const Bound bound(device_.pool().binding());
  const DefaultRounding rounding;
  update_slots(step);
  pages_.copy(step.copies, device_.pool());
  form_batch(step);
  executor_.run(batch_);
  answer(step);
  return {sizeof(OctavoAnswers),
          static_cast<int32_t>(step.queries.size()),
          answers_.data(),
          top_logprobs_.data<OctavoLogprob>(),
          executor_.sparse_attention().kept_keys(),
          executor_.sparse_attention().causal_keys()};
}

void Model::update_slots(QueuedStep& step) {
  for (Admission& admission : step.admissions) {
    Slot& slot = slots_[admission.slot];
    slot.length = admission.length;
    slot.sampling = std::move(admission.sampling);
  }
  for (const OctavoPageUpdate& update : step.page_updates) {
    std::vector<int32_t>& table = slots_[update.slot].pages[update.group];
    if (update.index >= std::ssize(table)) table.resize(update.index + 1);
    table[update.index] = update.page;
  }
}

void Model::form_batch(const QueuedStep& step) {
  batch_.rows.clear();
  batch_.spans.clear();
  batch_.outputs.clear();
  int row = 0;
  for (const OctavoSpan& span : step.spans) {
    Slot& slot = slots_[span.slot];
    batch_.spans.push_back({row, span.token_count, span.snapshot_after, span.is_sparse != 0});
    for (const int end = row + span.token_count; row < end; ++row) {
      const int32_t token = step.tokens[row] == OCTAVO_NONE ? slot.last_drawn : step.tokens[row];
      batch_.rows.push_back({token, slot.length++, span.slot, &slot.pages});
      if (row >= end - span.output_count) batch_.outputs.push_back(row);
    }
  }
}

void Model::answer(const QueuedStep& step) {
  const std::vector<OctavoQuery>& queries = step.queries;
  const int count = static_cast<int>(queries.size());
  device_.pool().for_each(count, [&](int output, int thread) {
    const Batch::Row& row = batch_.rows[batch_.outputs[output]];
    OctavoLogprob* const top = top_logprobs_.data<OctavoLogprob>() + static_cast<size_t>(output) * limits_.top_logprobs;
    answers_[output] = samplers_[thread].answer(executor_.row(logits_, output), queries[output], step.masks[output],
                                                slots_[row.slot].sampling, row.position + 1, top);
  });
  for (int output = 0; output < count; ++output) {
    if (queries[output].token != OCTAVO_NONE) continue;
    Slot& slot = slots_[batch_.rows[batch_.outputs[output]].slot];
    slot.last_drawn = answers_[output].token;
    slot.sampling.record(slot.last_drawn);
  }
}

void Model::read_value(int value, int row_count, float* out) const {
  std::copy(executor_.row(value, 0), executor_.row(value, row_count), out);
}

}  // namespace octavo::cpu

const OctavoBackend* octavo_backend() {
  return &octavo::backend::Entry<octavo::cpu::Device, octavo::cpu::Model>::kTable;
}
