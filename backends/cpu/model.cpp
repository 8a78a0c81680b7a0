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
      inset_width_(backend::inset_width_of(program)),
      pages_(page_bytes(program)),
      executor_(device, pages_, program),
      slots_(limits_.slots, {.pages = PageTables(program.cache_group_count + 1)}),
      answers_(limits_.outputs),
      top_logprobs_(top_logprobs_bytes(limits_), "logprobs") {
  for (int thread = 0; thread < device.pool().size(); ++thread)
    samplers_.emplace_back(device.kernels().logits, vocabulary_);
  batch_.rows.reserve(limits_.tokens);
  turns_.reserve(limits_.outputs);
}

OctavoFootprint Model::measure(Device& device, const OctavoProgram& program) {
  const OctavoLimits limits = supported_limits(program);
  const int threads = device.pool().size();
  return {
      .size = sizeof(OctavoFootprint),
      .weight_bytes = Weights::bytes(program),
      .workspace_bytes = Executor::workspace_bytes(program, threads) +
                         threads * backend::Sampler::workspace_bytes(vocabulary_of(program)) +
                         top_logprobs_bytes(limits),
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
    queued.admissions.push_back({admission.slot, admission.length, admission.bank, backend::SamplingState(admission)});
  }
  for (const OctavoInset& inset : std::span(step.insets, step.inset_count)) {
    queued.insets.push_back({{inset.first_row, inset.first_row + inset.row_count},
                             inset.is_mutual != 0,
                             {inset.values, inset.values + inset.row_count * inset_width_}});
  }
  for (const OctavoBankUpdate& update : std::span(step.bank_updates, step.bank_update_count)) {
    queued.bank_updates.push_back(executor_.banks().copy(update));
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
  for (const Banks::Update& update : step.bank_updates) executor_.banks().apply(update, device_.pool());
  update_slots(step);
  pages_.copy(step.copies, device_.pool());
  form_batch(step);
  place_insets(step);
  executor_.run(batch_);
  answer(step);
  record_draws(step);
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
    slot.bank = admission.bank;
    slot.sampling = std::move(admission.sampling);
  }
  for (const OctavoPageUpdate& update : step.page_updates) {
    std::vector<int32_t>& table = slots_[update.slot].pages[update.group];
    if (update.index >= std::ssize(table)) table.resize(update.index + 1);
    table[update.index] = update.page;
  }
}

void Model::form_batch(QueuedStep& step) {
  batch_.rows.clear();
  batch_.spans.clear();
  batch_.outputs.clear();
  turns_.clear();
  int row = 0;
  for (const OctavoSpan& span : step.spans) {
    Slot& slot = slots_[span.slot];
    slot.length -= span.rewind;
    batch_.spans.push_back({row, span.token_count, span.snapshot_after, span.is_sparse != 0});
    const int end = row + span.token_count, first_guess = end - span.guesses;
    for (; row < end; ++row) {
      int32_t& token = step.tokens[row];
      if (token == OCTAVO_NONE) token = slot.last_drawn;
      const int32_t position = slot.length++;
      batch_.rows.push_back({token, position, span.slot, position, slot.bank, &slot.pages});
      if (row < end - span.output_count) continue;
      batch_.outputs.push_back(row);
      turns_.push_back({position + 1, std::span(step.tokens).subspan(first_guess, std::max(row + 1 - first_guess, 0))});
    }
  }
}

void Model::place_insets(const QueuedStep& step) {
  for (const Inset& inset : step.insets) {
    for (int index = 0; index < inset.rows.size(); ++index) {
      Batch::Row& row = batch_.rows[inset.rows.begin + index];
      row.inset = inset.values.data() + index * inset_width_;
      if (inset.is_mutual) row.last_seen = batch_.rows[inset.rows.end - 1].position;
    }
  }
}

// A row supposes that the guesses before it hold, and so none waits for another.
void Model::answer(const QueuedStep& step) {
  device_.pool().for_each(static_cast<int>(step.queries.size()), [&](int output, int thread) {
    const Slot& slot = slots_[batch_.rows[batch_.outputs[output]].slot];
    OctavoLogprob* const top = top_logprobs_.data<OctavoLogprob>() + static_cast<size_t>(output) * limits_.top_logprobs;
    answers_[output] = samplers_[thread].answer(executor_.row(logits_, output), step.queries[output],
                                                step.masks[output], slot.sampling, turns_[output], top);
  });
}

void Model::record_draws(const QueuedStep& step) {
  bool counts = false;
  for (int output = 0; output < std::ssize(step.queries); ++output) {
    const std::span<const int32_t> guesses = turns_[output].guesses;
    counts = guesses.empty() || (counts && guesses.back() == answers_[output - 1].token);
    if (!counts || step.queries[output].token != OCTAVO_NONE) continue;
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
