#include "cuda/attention/attention.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <numbers>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "common/program.h"
#include "cuda/attention/kernels.h"
#include "cuda/attention/schedule.h"
#include "cuda/attention/sparse/spans.h"
#include "cuda/support/device_list.h"

namespace octavo::cuda {
namespace {

using namespace attention;

// Enough to divide the keys of all the rows that could gain by it.
constexpr int64_t kPartialBytes = 64 << 20;

void require(bool condition, const std::string& need, double found) {
  if (condition) return;
  std::array<char, 32> number = {};
  std::snprintf(number.data(), number.size(), "%g", found);
  throw backend::Failure(OCTAVO_UNSUPPORTED, "attention on CUDA needs " + need + ", not " + number.data());
}

bool has_fp8_cache(const OctavoProgram& program) { return program.cache_packing == OCTAVO_FP8; }

// Within these bounds, nothing that is derived from a scale leaves the range of F32.
void check_scales(const OctavoProgram& program, const OctavoCacheLayer& place) {
  if (!has_fp8_cache(program)) return;
  for (const float scale : {place.key_scale, place.value_scale}) {
    require(scale >= 1e-20F && scale <= 1e20F, "an FP8 cache's scales to be from 1e-20 to 1e+20", scale);
  }
}

void check_support(const OctavoProgram& program) {
  require(program.cache_packing == OCTAVO_PLAIN || has_fp8_cache(program), "a cache whose packing is plain or FP8",
          program.cache_packing);
  const int page_size = program.limits.page_size;
  require(page_size > 0 && page_size % kBlockKeys == 0, "a page size (--block-size) that is a multiple of 16",
          page_size);
  for (const OctavoCacheGroup& group : std::span(program.cache_groups, program.cache_group_count)) {
    require(group.head_dim % 8 == 0 && group.head_dim <= kMostWidth, "a head size that is a multiple of 8 up to 256",
            group.head_dim);
  }
  for (const OctavoOp* op : backend::ops_of(program)) {
    if (op->kind == OCTAVO_OP_ATTENTION) {
      require(op->attention.scale > 0, "a positive scale", op->attention.scale);
      // A capped score is off by about 2^-23 of the cap.
      require(op->attention.softcap <= 10'000, "a softcap of at most 10000", op->attention.softcap);
      check_scales(program, op->attention.cache);
    }
    if (op->kind == OCTAVO_OP_ROPE_STORE) check_scales(program, op->rope_store.cache);
    if (op->kind == OCTAVO_OP_ROPE_STORE && op->rope_store.frequencies != OCTAVO_NONE) {
      const int turned = 2 * program.weights[op->rope_store.frequencies].columns;
      require(turned % 4 == 0, "a rotary dimension that is a multiple of 4", turned);
    }
  }
}

int window_of(const OctavoCacheGroup& group) { return group.window > 0 ? group.window : kNoWindow; }

// Layers that agree in this share their lists of work, whatever their groups.
using WorkloadKey = std::tuple<int, int, int, int, bool>;

WorkloadKey workload_key(const OctavoCacheGroup& group, const OctavoAttention& op) {
  return {op.heads, group.kv_heads, padded_width(group.head_dim), window_of(group), op.patterns != nullptr};
}

// What the workspace holds. Layers run one after another, and so share all of it but the lists of work.
struct WorkspaceShape {
  std::map<WorkloadKey, ScheduleShape> workloads;
  size_t arrivals = 0, partial_floats = 0, total_floats = 0;
};

WorkspaceShape size_workspace(const OctavoProgram& program, const Gpu& gpu) {
  WorkspaceShape workspace;
  for (const OctavoOp* op : backend::ops_of(program)) {
    if (op->kind != OCTAVO_OP_ATTENTION) continue;
    const OctavoCacheGroup& group = program.cache_groups[op->attention.cache.group];
    const int width = padded_width(group.head_dim);
    ScheduleShape shape = {
        .group = op->attention.heads / group.kv_heads,
        .kv_heads = group.kv_heads,
        .width = width,
        .window = window_of(group),
        .decode_blocks = most_decode_blocks_per_sm(gpu, width, has_fp8_cache(program)) * gpu.sm_count,
        .prefill_blocks = gpu.sm_count,
        .skips_sparse = op->attention.patterns != nullptr};
    const int64_t room = kPartialBytes / (partial_floats(shape.width) * int64_t{sizeof(float)}) / shape.kv_heads;
    shape.partials = static_cast<int>(std::min(most_partials(program.limits, shape), room));
    workspace.workloads.try_emplace(workload_key(group, op->attention), shape);

    const size_t partials = static_cast<size_t>(shape.partials) * shape.kv_heads;
    workspace.arrivals = std::max(workspace.arrivals, partials);
    workspace.partial_floats = std::max(workspace.partial_floats, partials * partial_floats(shape.width));
    if (gpu.is_hopper() && totals_fit_on_hopper(shape.width)) continue;
    workspace.total_floats =
        std::max(workspace.total_floats, static_cast<size_t>(gpu.sm_count) * total_floats(shape.width));
  }
  return workspace;
}

// The work of all the layers that have one WorkloadKey.
struct Workload {
  Workload(const OctavoLimits& limits, const ScheduleShape& schedule_shape)
      : shape(schedule_shape),
        decode(most_work(limits, shape), end_marks(shape.decode_blocks, shape.kv_heads)),
        prefill(most_work(limits, shape), end_marks(shape.prefill_blocks, shape.kv_heads)) {}

  ScheduleShape shape;
  DeviceList<Work> decode, prefill;
};

// Blocks on one multiprocessor hide each other's pauses between tasks. With few tasks it matters more that no
// multiprocessor gets two long ones.
int decode_blocks_per_sm(const Gpu& gpu, const AttentionStep& step, const Layer& layer) {
  if (step.plan.fused && step.rows * layer.kv_heads <= gpu.sm_count) return 1;
  return most_decode_blocks_per_sm(gpu, padded_width(layer.head_dim), layer.fp8);
}

CacheScale make_scale(float scale) {
  constexpr float kLargestE4M3 = 448;
  return {.value = scale, .inverse = 1 / scale, .largest = kLargestE4M3 * scale};
}

Rope make_rope(const RopeStoreCall& call) {
  return {.in = call.in,
          .query_norm = call.query_norm,
          .key_norm = call.key_norm,
          .frequencies = call.frequencies,
          .frequency_count = call.frequencies == nullptr ? 0 : call.frequency_count,
          .norm_epsilon = call.op.norm_epsilon,
          .norm_offset = call.op.norm_offset,
          .scale = call.op.rope_scale,
          .key_scale = make_scale(call.op.cache.key_scale),
          .value_scale = make_scale(call.op.cache.value_scale)};
}

Scoring make_scoring(const OctavoAttention& op, bool fp8) {
  constexpr float kLog2E = std::numbers::log2e_v<float>;
  const float scale = fp8 ? op.scale * op.cache.key_scale : op.scale;
  if (op.softcap > 0) return {.scale = op.softcap * kLog2E, .squeeze = 2 * kLog2E * scale / op.softcap};
  return {.scale = scale * kLog2E, .squeeze = 0};
}

}  // namespace

struct Attention::State {
  OctavoDType dtype;
  bool fp8;
  int page_size;
  std::vector<OctavoCacheGroup> groups;
  CacheLayout cache;

  std::map<WorkloadKey, Workload> workloads;
  std::unique_ptr<SparseSpans> sparse;
  DeviceBuffer<float> partial_results, prefill_totals;
  DeviceBuffer<uint32_t> arrivals;
  // Slots that were admitted with tokens in their pages, and have not run since. Another span of their first step may
  // be writing those tokens.
  std::vector<bool> inherits;

  Layer layer(const Batch& batch, OctavoCacheLayer place, int heads) const {
    const OctavoCacheGroup& group = groups[place.group];
    return {.dtype = dtype,
            .fp8 = fp8,
            .heads = heads,
            .kv_heads = group.kv_heads,
            .head_dim = group.head_dim,
            .window = window_of(group),
            .rows = batch.rows,
            .page_tables = batch.page_tables + static_cast<size_t>(place.group) * batch.slots * batch.pages_per_slot,
            .pages_per_slot = batch.pages_per_slot,
            .pages = cache.cell(place.layer, 0),
            .page_stride = cache.shape.cell_bytes,
            .block_stride = 2U * block_bytes(padded_width(group.head_dim), fp8),
            .by_group = Divisor(heads / group.kv_heads),
            .by_kv_heads = Divisor(group.kv_heads),
            .by_page_blocks = Divisor(page_size / kBlockKeys)};
  }

  void attend(const Queue& queue, const AttentionStep& step, const AttentionCall& call, const Rope& rope) const {
    Problem problem = {.layer = layer(step.batch, call.op.cache, call.op.heads),
                       .queries = call.in,
                       .out = call.out,
                       .scoring = make_scoring(call.op, fp8),
                       .out_scale = fp8 ? call.op.cache.value_scale : 1,
                       .sinks = call.sinks};
    const Workload& workload = workloads.at(workload_key(groups[call.op.cache.group], call.op));
    if (call.op.patterns != nullptr) sparse->attend(queue, call.op, problem);
    if (step.plan.decode) {
      problem.work = workload.decode.device();
      launch_decode(queue, problem, rope, {partial_results.get(), arrivals.get()},
                    decode_blocks_per_sm(queue.gpu, step, problem.layer));
    }
    if (!step.plan.prefill) return;
    problem.work = workload.prefill.device();
    if (queue.gpu.is_hopper()) {
      launch_prefill_sm90(queue, problem, prefill_totals.get());
    } else {
      launch_prefill_portable(queue, problem, prefill_totals.get());
    }
  }
};

PageShape Attention::page_shape(const OctavoProgram& program) {
  check_support(program);
  PageShape shape;
  for (const OctavoCacheGroup& group : std::span(program.cache_groups, program.cache_group_count)) {
    const size_t blocks = size_t{2} * group.kv_heads * (program.limits.page_size / kBlockKeys);
    shape.planes = std::max(shape.planes, group.layers);
    shape.cell_bytes =
        std::max(shape.cell_bytes, blocks * block_bytes(padded_width(group.head_dim), has_fp8_cache(program)));
  }
  const auto keeps_state = [](const OctavoOp* op) { return op->kind == OCTAVO_OP_DELTA_RULE; };
  if (std::ranges::any_of(backend::ops_of(program), keeps_state)) {
    shape.cell_bytes = round_up(shape.cell_bytes, PageShape::kCellUnit);
  }
  return shape;
}

uint64_t Attention::workspace_bytes(const OctavoProgram& program, const Gpu& gpu) {
  const WorkspaceShape workspace = size_workspace(program, gpu);
  uint64_t bytes =
      workspace.arrivals * sizeof(uint32_t) + (workspace.partial_floats + workspace.total_floats) * sizeof(float);
  for (const auto& [key, shape] : workspace.workloads) bytes += 2 * sizeof(Work) * most_work(program.limits, shape);
  return bytes + SparseSpans::workspace_bytes(program);
}

Attention::Attention(const OctavoProgram& program, const Gpu& gpu) : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.dtype = program.dtype;
  state.fp8 = has_fp8_cache(program);
  state.page_size = program.limits.page_size;
  state.groups.assign(program.cache_groups, program.cache_groups + program.cache_group_count);
  state.inherits.resize(program.limits.slots);
  state.sparse = std::make_unique<SparseSpans>(program);
  const WorkspaceShape workspace = size_workspace(program, gpu);
  for (const auto& [key, shape] : workspace.workloads) state.workloads.try_emplace(key, program.limits, shape);
  if (state.workloads.empty()) return;
  state.partial_results = allocate<float>(workspace.partial_floats);
  state.arrivals = allocate_zeros<uint32_t>(workspace.arrivals);
  if (workspace.total_floats > 0) state.prefill_totals = allocate<float>(workspace.total_floats);
}

Attention::~Attention() = default;

void Attention::use_cache(const CacheLayout& cache) { state_->cache = cache; }

AttentionPlan Attention::plan(const Queue& queue, const OctavoStep& step) {
  const std::span spans(step.spans, step.span_count);
  AttentionPlan plan = {.fused = step.token_count == step.span_count};
  for (const OctavoAdmission& admission : std::span(step.admissions, step.admission_count)) {
    state_->inherits[admission.slot] = admission.length > 0;
  }
  for (const OctavoSpan& span : spans) {
    if (state_->inherits[span.slot]) plan.fused = false;
    state_->inherits[span.slot] = false;
  }
  state_->sparse->plan(spans);
  for (auto& [key, workload] : state_->workloads) {
    Schedule schedule = make_schedule(spans, std::span(step.insets, step.inset_count), workload.shape);
    plan.decode |= !schedule.decode.empty();
    plan.prefill |= !schedule.prefill.empty();
    plan.fused &= workload.shape.group <= kDecodeRows;
    workload.decode.assign(queue.stream, std::move(schedule.decode));
    workload.prefill.assign(queue.stream, std::move(schedule.prefill));
  }
  return plan;
}

void Attention::report_sparse(const Queue& queue, uint64_t* tally) const {
  state_->sparse->report(queue.stream, tally);
}

void Attention::rope_store(const Queue& queue, const AttentionStep& step, const RopeStoreCall& call) const {
  launch_rope_store(queue, state_->layer(step.batch, call.op.cache, call.op.heads), make_rope(call), call.out,
                    step.rows);
}

void Attention::attend(const Queue& queue, const AttentionStep& step, const AttentionCall& call) const {
  state_->attend(queue, step, call, {});
}

void Attention::rope_store_and_attend(const Queue& queue, const AttentionStep& step, const RopeStoreCall& store,
                                      const AttentionCall& call) const {
  if (!step.plan.fused) rope_store(queue, step, store);
  state_->attend(queue, step, call, step.plan.fused ? make_rope(store) : Rope());
}

}  // namespace octavo::cuda
