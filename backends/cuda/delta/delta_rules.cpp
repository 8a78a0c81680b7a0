#include "cuda/delta/delta_rules.h"

#include <algorithm>
#include <span>

#include "common/program.h"

namespace octavo::cuda {

uint64_t DeltaRules::state_bytes(const OctavoProgram& program) {
  uint64_t units = 0;
  for (const OctavoOp* op : backend::ops_of(program)) {
    if (op->kind == OCTAVO_OP_DELTA_RULE) units += delta::Shape(op->delta_rule).state_units();
  }
  return units * delta::kUnitBytes;
}

uint64_t DeltaRules::workspace_bytes(const OctavoProgram& program) {
  int width = 0;
  for (const OctavoOp* op : backend::ops_of(program)) {
    if (op->kind == OCTAVO_OP_DELTA_RULE) width = std::max(width, delta::Shape(op->delta_rule).scratch_width());
  }
  return sizeof(float) * width * program.limits.tokens;
}

DeltaRules::DeltaRules(const OctavoProgram& program) : scratch_(allocate<std::byte>(workspace_bytes(program))) {}

delta::Layer DeltaRules::add(const OctavoProgram& program, const OctavoDeltaRule& op, const Weights& weights,
                             const void* in, void* out) {
  const delta::Layer layer = {delta::Shape(op),
                              program.dtype,
                              program.weights[op.convolution].rows,
                              op.norm_epsilon,
                              program.values[op.in].width,
                              static_cast<const uint16_t*>(in),
                              static_cast<uint16_t*>(out),
                              static_cast<const uint16_t*>(weights[op.convolution]),
                              static_cast<const float*>(weights[op.decay_rate]),
                              static_cast<const float*>(weights[op.decay_bias]),
                              static_cast<const uint16_t*>(weights[op.norm]),
                              state_units_};
  state_units_ += layer.state_units();
  return layer;
}

void DeltaRules::plan(const OctavoStep& step) {
  long_spans_ = long_span_rows_ = 0;
  for (const OctavoSpan& span : std::span(step.spans, step.span_count)) {
    if (span.token_count == 1) continue;
    ++long_spans_;
    long_span_rows_ += span.token_count;
  }
}

void DeltaRules::launch(const Queue& queue, const Batch& batch, int rows, const delta::Layer& layer) const {
  const delta::Problem problem = {layer, batch, cache_, reinterpret_cast<float*>(scratch_.get())};
  if (rows > long_span_rows_) delta::launch_decode(queue, problem, long_spans_, rows - long_span_rows_);
  if (long_spans_ > 0) delta::launch_prefill(queue, problem, long_spans_, rows);
}

}  // namespace octavo::cuda
