#include "ascend/model.h"

#include "ascend/numbers.h"
#include "ascend/supported.h"
#include "common/entry.h"

namespace octavo::ascend {
namespace {

// Comes before all else, which takes the program on trust and needs a current device.
Device& ready_for(Device& device, const OctavoProgram& program) {
  require_support(program);
  if (program.peers != nullptr && program.peers->ranks > 1) Hccl();  // So that a lack is named before any rank waits.
  device.bind();
  return device;
}

}  // namespace

Model::Model(Device& device, const OctavoProgram& program)
    : device_(ready_for(device, program)),
      limits_(program.limits),
      logits_(program.logits),
      vocabulary_(backend::vocabulary_of(program)),
      stream_(device.cann()),
      cache_(device.cann(), stream_, program),
      forward_(device, stream_, cache_, program),
      host_logits_(Memory::pinned(device.cann(), sizeof(float) * limits_.outputs * vocabulary_)),
      slots_(limits_.slots),
      answers_(limits_.outputs),
      top_logprobs_(static_cast<size_t>(limits_.outputs) * limits_.top_logprobs) {
  for (int thread = 0; thread < device.host_threads(); ++thread) {
    samplers_.emplace_back(backend::plain_logit_passes(), vocabulary_);
  }
}

// A step may be in flight, and a device that has failed has nothing left to wait for.
Model::~Model() {
  OctavoError ignored;
  backend::guarded(&ignored, [this] {
    device_.bind();
    stream_.synchronize();
  });
}

OctavoFootprint Model::measure(Device& device, const OctavoProgram& program) {
  ready_for(device, program);
  return {.size = sizeof(OctavoFootprint),
          .weight_bytes = Weights::bytes(program),
          .workspace_bytes = Forward::workspace_bytes(program) + Stream::kWorkspaceBytes,
          .page_bytes = Cache::page_bytes(program)};
}

void Model::allocate_cache(int pages, int host_pages) {
  device_.bind();
  cache_.allocate(pages, host_pages);
}

void Model::forward(const OctavoStep& step) {
  if (is_in_flight_) throw backend::Failure(OCTAVO_FAILED, "forward was called with a step in flight");
  is_in_flight_ = true;
  device_.bind();
  for (const OctavoAdmission& admission : std::span(step.admissions, step.admission_count)) {
    slots_[admission.slot] = {backend::SamplingState(admission)};
  }
  cache_.update(std::span(step.page_updates, step.page_update_count));
  cache_.copy(std::span(step.copies, step.copy_count));
  form_batch(step);
  forward_.run(batch_);
  if (logits_ == OCTAVO_NONE || batch_.outputs.empty()) return;
  const Tensor logits = forward_.rows_of(logits_, std::ssize(batch_.outputs));
  stream_.copy_bytes(host_logits_.data(), logits.data(), logits.bytes(), ACL_MEMCPY_DEVICE_TO_HOST);
}

void Model::form_batch(const OctavoStep& step) {
  batch_ = {.spans = {step.spans, step.spans + step.span_count}};
  for (int row = 0; const OctavoSpan& span : batch_.spans) {
    for (int position = span.length - span.token_count; position < span.length; ++position, ++row) {
      batch_.tokens.push_back(step.tokens[row] == OCTAVO_NONE ? slots_[span.slot].last_drawn : step.tokens[row]);
      batch_.positions.push_back(position);
      batch_.slots.push_back(span.slot);
      if (position >= span.length - span.output_count) batch_.outputs.push_back(row);
    }
  }
}

void Model::sample(const OctavoQueries& queries) {
  queries_.assign(queries.rows, queries.rows + queries.count);
  masks_.assign(queries.count, {});
  for (int row = 0; queries.masks != nullptr && row < queries.count; ++row) {
    if (const uint32_t* mask = queries.masks[row]) masks_[row].assign(mask, mask + backend::ceil_div(vocabulary_, 32));
  }
}

OctavoAnswers Model::wait() {
  if (!is_in_flight_) throw backend::Failure(OCTAVO_FAILED, "wait was called with no step in flight");
  device_.bind();
  stream_.synchronize();
  is_in_flight_ = false;
  const auto count = static_cast<int32_t>(queries_.size());
  device_.share_out(count, [&](int thread, int first, int end) {
    for (int output = first; output < end; ++output) answer(output, samplers_[thread]);
  });
  return {sizeof(OctavoAnswers), count, answers_.data(), top_logprobs_.data()};
}

// Only one row of a slot draws, and the others do not read its state.
void Model::answer(int output, backend::Sampler& sampler) {
  const int row = batch_.outputs[output];
  Slot& slot = slots_[batch_.slots[row]];
  const float* logits = reinterpret_cast<const float*>(host_logits_.data()) + static_cast<size_t>(output) * vocabulary_;
  answers_[output] =
      sampler.answer(logits, queries_[output], masks_[output], slot.sampling, {batch_.positions[row] + 1},
                     top_logprobs_.data() + static_cast<size_t>(output) * limits_.top_logprobs);
  if (queries_[output].token != OCTAVO_NONE) return;
  slot.last_drawn = answers_[output].token;
  slot.sampling.record(slot.last_drawn);
}

void Model::read_value(int value, int row_count, float* out) {
  device_.bind();
  const Tensor rows = forward_.rows_of(value, row_count);
  std::vector<std::byte> bytes(rows.bytes());
  download(device_.cann(), bytes.data(), rows);
  widen(bytes.data(), forward_.value(value).dtype, std::span(out, count_of(rows.shape)));
}

}  // namespace octavo::ascend

const OctavoBackend* octavo_backend() {
  return &octavo::backend::Entry<octavo::ascend::Device, octavo::ascend::Model>::kTable;
}
