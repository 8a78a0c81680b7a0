#include "cuda/model.h"

#include <cuda_fp16.h>

#include <algorithm>
#include <bit>
#include <span>

#include "common/program.h"
#include "cuda/supported.h"

namespace octavo::cuda {
namespace {

// Enough for any step, but for long lists of biases, history or pages.
size_t staging_bytes(const OctavoLimits& limits) {
  const size_t rows = static_cast<size_t>(limits.slots) + limits.tokens + limits.outputs;
  return rows * sizeof(SampleRow) + limits.positions * sizeof(int32_t);
}

// Products work on 8 rows at least and on tiles of 64 or more, so this padding costs next to nothing.
int graph_rows(int rows) {
  if (rows <= 8) return static_cast<int>(std::bit_ceil<unsigned>(rows));
  return round_up(rows, rows <= 64 ? 8 : rows <= 256 ? 32 : 64);
}

// Without attention, pages hold only states and may have any size.
PageShape page_shape(const OctavoProgram& program) {
  const PageShape shape = Attention::page_shape(program);
  return shape.bytes() > 0 ? shape : PageShape{.planes = 1, .cell_bytes = 16 * PageShape::kCellUnit};
}

int count_state_pages(const OctavoProgram& program) {
  return static_cast<int>(ceil_div(DeltaRules::state_bytes(program), page_shape(program).bytes()));
}

// Comes before the members that take the device's memory.
Stream accept(const Device& device, const OctavoProgram& program) {
  require_supported(device.gpu(), program);
  device.bind();
  return make_stream();
}

}  // namespace

Model::Frame::Frame(const OctavoLimits& limits)
    : staging(staging_bytes(limits)),
      answers(allocate_pinned<OctavoAnswer>(limits.outputs)),
      top(allocate_pinned<OctavoLogprob>(static_cast<size_t>(limits.outputs) * std::max(1, limits.top_logprobs))) {
  std::fill_n(sparse_tally.get(), 2, 0);
}

Model::Model(const Device& device, const OctavoProgram& program)
    : device_(device),
      limits_(program.limits),
      stream_(accept(device, program)),
      queue_{stream_.get(), device.gpu()},
      page_shape_(page_shape(program)),
      attention_(program, device.gpu()),
      adapters_(program),
      delta_rules_(program),
      weights_(program),
      slots_(program, count_state_pages(program)),
      transfers_(device, queue_, program),
      forward_(device.gpu(), program, weights_, slots_, attention_, adapters_, delta_rules_, transfers_) {
  if (program.logits != OCTAVO_NONE) {
    sampler_.emplace(limits_, backend::vocabulary_of(program), static_cast<float*>(forward_.address(program.logits)),
                     slots_.arrays());
  }
  while (frames_.size() < kStepsInFlight) frames_.emplace_back(limits_);
  weights_.upload(device, program);
  forward_.choose_kernels(queue_);
}

// A device that has failed has nothing left to wait for.
Model::~Model() { cudaStreamSynchronize(stream_.get()); }

OctavoFootprint Model::measure(const Device& device, const OctavoProgram& program) {
  require_supported(device.gpu(), program);
  const int state_pages = count_state_pages(program);
  return {.size = sizeof(OctavoFootprint),
          .weight_bytes = Weights::bytes(program),
          .workspace_bytes = Forward::workspace_bytes(program) + DeltaRules::workspace_bytes(program) +
                             Adapters::workspace_bytes(program) +
                             Slots::workspace_bytes(program.limits, program.cache_group_count, state_pages) +
                             Sampler::workspace_bytes(program.limits, backend::vocabulary_of(program)) +
                             Transfers::workspace_bytes(program) + Attention::workspace_bytes(program, device.gpu()),
          .page_bytes = page_shape(program).bytes(),
          .state_pages = state_pages};
}

void Model::allocate_cache(int32_t pages, int32_t host_pages) {
  device_.bind();
  cache_ = std::make_unique<Cache>(device_, page_shape_, pages, host_pages);
  attention_.use_cache(cache_->layout());
  delta_rules_.use_cache(cache_->layout());
}

void Model::forward(const OctavoStep& step) {
  device_.bind();
  Frame& frame = frame_of(submitted_);
  frame.staging.reset();
  const std::span spans(step.spans, step.span_count);
  frame.outputs = place_outputs(spans);

  RowCounts rows = {step.token_count, static_cast<int>(frame.outputs.size())};
  const bool as_graph = suits_graph(spans);
  if (as_graph) rows.tokens = rows.outputs = std::min({graph_rows(rows.tokens), limits_.tokens, limits_.outputs});

  if (sampler_) sampler_->admit(queue_, frame.staging, std::span(step.admissions, step.admission_count));
  slots_.begin_step(queue_, frame.staging, cache_->layout(), step, rows);
  const StepPlan plan = {attention_.plan(queue_, step), adapters_.plan(queue_, step, rows)};
  delta_rules_.plan(step);
  const std::span copies(step.copies, step.copy_count);
  cache_->copy_before_spans(queue_, frame.staging, copies);
  as_graph ? replay(rows.tokens, plan) : forward_.launch(queue_, rows, plan);
  cache_->copy_beside_spans(copies);
}

// Steps that only decode or check guesses are short and come in few shapes. Any other outlasts its own launching.
bool Model::suits_graph(std::span<const OctavoSpan> spans) const {
  const bool has_state = slots_.batch().state_pages > 0;
  return std::ranges::all_of(spans, [&](const OctavoSpan& span) {
    return span.output_count == span.token_count && span.token_count == (has_state ? 0 : span.guesses) + 1;
  });
}

void Model::replay(int rows, StepPlan plan) {
  Graph& graph = graphs_[{rows, plan}];
  if (graph == nullptr) graph = capture(queue_.stream, [&] { forward_.launch(queue_, {rows, rows}, plan); });
  check(cudaGraphLaunch(graph.get(), queue_.stream), "launch a graph");
}

void Model::sample(const OctavoQueries& queries) {
  device_.bind();
  Frame& frame = frame_of(submitted_++);
  if (sampler_) sampler_->sample(queue_, frame.staging, queries, frame.outputs, frame.answers.get(), frame.top.get());
  attention_.report_sparse(queue_, frame.sparse_tally.get());
  check(cudaEventRecord(frame.done.get(), queue_.stream), "end a step");
}

OctavoAnswers Model::wait() {
  device_.bind();
  const Frame& frame = frame_of(retired_++);
  check(cudaEventSynchronize(frame.done.get()), "run a step");
  return {.size = sizeof(OctavoAnswers),
          .count = sampler_ ? static_cast<int32_t>(frame.outputs.size()) : 0,
          .rows = frame.answers.get(),
          .top = frame.top.get(),
          .kept_keys = frame.sparse_tally.get()[0],
          .causal_keys = frame.sparse_tally.get()[1]};
}

void Model::read_value(int32_t index, int32_t row_count, float* out) const {
  device_.bind();
  const OctavoValue& value = forward_.value(index);
  const size_t count = static_cast<size_t>(row_count) * value.width;
  const auto read = [&]<typename T>(T* target) {
    check(cudaMemcpy(target, forward_.address(index), count * sizeof(T), cudaMemcpyDeviceToHost), "read a value");
  };
  if (value.dtype == OCTAVO_F32) return read(out);
  std::vector<uint16_t> elements(count);
  read(elements.data());
  std::ranges::transform(elements, out, [&](uint16_t bits) {
    return value.dtype == OCTAVO_BF16 ? std::bit_cast<float>(uint32_t{bits} << 16) : __half2float(__half_raw{bits});
  });
}

}  // namespace octavo::cuda

const OctavoBackend* octavo_backend() {
  return &octavo::backend::Entry<octavo::cuda::Device, octavo::cuda::Model>::kTable;
}
