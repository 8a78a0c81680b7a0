#include "ascend/attention.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "ascend/supported.h"

namespace octavo::ascend {
namespace {

int blocks_for(int length) { return backend::ceil_div(length, kBlockSize); }

std::set<std::pair<int, float>> rotations_of(const OctavoProgram& program) {
  std::set<std::pair<int, float>> rotations;
  for (const OctavoOp* op : ops_of(program)) {
    if (op->kind != OCTAVO_OP_ROPE_STORE || op->rope_store.frequencies == OCTAVO_NONE) continue;
    rotations.emplace(op->rope_store.frequencies, op->rope_store.rope_scale);
  }
  return rotations;
}

}  // namespace

Attention::Attention(const Resources& resources, const Cache& cache, const OctavoProgram& program)
    : resources_(resources), cache_(cache) {
  for (const auto& key : rotations_of(program)) rotations_[key].frequencies = read_vector(program, key.first);
  for (int group = 0; group < program.cache_group_count; ++group) groups_.push_back({program.cache_groups[group]});
  if (groups_.empty()) return;

  // The operator slides this one triangle over sequences of any length. 1 hides a key.
  std::vector<int8_t> triangle(kMaskSize * kMaskSize);
  for (int64_t row = 0; row < kMaskSize; ++row) {
    std::fill_n(triangle.begin() + row * kMaskSize + row + 1, kMaskSize - row - 1, 1);
  }
  mask_memory_ = Memory::on_device(resources.cann, triangle.size());
  mask_ = Tensor::dense(mask_memory_.data(), ACL_INT8, {kMaskSize, kMaskSize});
  upload(resources.cann, mask_, triangle.data());
}

size_t Attention::staging_bytes(const OctavoProgram& program) {
  const OctavoLimits& limits = program.limits;
  size_t bytes = program.cache_group_count * (padded(sizeof(int32_t) * limits.tokens) +
                                              padded(sizeof(int32_t) * limits.slots * blocks_for(limits.positions)));
  for (const auto& [weight, scale] : rotations_of(program)) {
    bytes += 2 * padded(sizeof(float) * limits.tokens * 2 * program.weights[weight].columns);
  }
  return bytes;
}

void Attention::begin(const Batch& batch) {
  for (auto& [key, rotation] : rotations_) stage_angles(batch, key.second, rotation);
  for (int group = 0; group < std::ssize(groups_); ++group) stage_tables(batch, group);
  plan_calls(batch);
}

void Attention::stage_angles(const Batch& batch, float scale, Rotation& rotation) const {
  const int64_t rows = std::ssize(batch.positions), pairs = std::ssize(rotation.frequencies);
  std::vector<float> cosines(rows * 2 * pairs), sines(cosines.size());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t pair = 0, at = row * 2 * pairs; pair < pairs; ++pair, ++at) {
      const float angle = static_cast<float>(batch.positions[row]) * rotation.frequencies[pair];
      cosines[at] = cosines[at + pairs] = scale * std::cos(angle);
      sines[at] = sines[at + pairs] = scale * std::sin(angle);
    }
  }
  rotation.cosines = resources_.staging.put(ACL_FLOAT, {1, rows, 1, 2 * pairs}, cosines.data());
  rotation.sines = resources_.staging.put(ACL_FLOAT, {1, rows, 1, 2 * pairs}, sines.data());
}

void Attention::stage_tables(const Batch& batch, int index) {
  std::vector<int32_t> places(batch.positions.size());
  for (size_t row = 0; row < places.size(); ++row) {
    const int position = batch.positions[row];
    places[row] = cache_.block(batch.slots[row], index, position / kBlockSize) * kBlockSize + position % kBlockSize;
  }
  groups_[index].places = resources_.staging.put(places);

  const int width = blocks_for(std::ranges::max(batch.spans, {}, &OctavoSpan::length).length);
  std::vector<int32_t> blocks(batch.spans.size() * width);
  for (size_t row = 0; row < batch.spans.size(); ++row) {
    for (int block = 0; block < blocks_for(batch.spans[row].length); ++block) {
      blocks[row * width + block] = cache_.block(batch.spans[row].slot, index, block);
    }
  }
  groups_[index].blocks = resources_.staging.put(ACL_INT32, {std::ssize(batch.spans), width}, blocks.data());
}

// A call's sequences may not have more blocks between them than the cache has, though a shared prefix counts each time.
void Attention::plan_calls(const Batch& batch) {
  constexpr int kMostSpans = 4096;
  calls_.clear();
  int64_t blocks = 0;
  for (int index = 0, row = 0; const OctavoSpan& span : batch.spans) {
    blocks += blocks_for(span.length);
    if (calls_.empty() || blocks > cache_.block_count() || index - calls_.back().first_span == kMostSpans) {
      calls_.push_back({index, row});
      blocks = blocks_for(span.length);
    }
    row += span.token_count;
    calls_.back().query_ends.push_back(row - calls_.back().first_row);
    calls_.back().lengths.push_back(span.length);
    ++index;
  }
}

void Attention::store(const OctavoRopeStore& op, const Tensor& in, const Tensor& out) {
  const Group& group = groups_[op.cache.group];
  const int kv_heads = group.shape.kv_heads, width = group.shape.head_dim;
  const Tensor heads = in.split(1, width);
  const Tensor keys = resources_.scratch.take(in.dtype, {in.shape[0], kv_heads, width});
  const Tensor values = resources_.scratch.take(in.dtype, keys.shape);
  prepare_heads(op, op.query_norm, heads.slice(1, 0, op.heads), out.split(1, width));
  prepare_heads(op, op.key_norm, heads.slice(1, op.heads, kv_heads), keys);
  resources_.stream.copy(values, heads.slice(1, op.heads + kv_heads, kv_heads));
  // No compression, the plain layout, and dense inputs.
  resources_.stream.launch(resources_.cann.aclnnScatterPaKvCache, keys, cache_.keys(op.cache).split(2, width),
                           group.places, values, cache_.values(op.cache).split(2, width), nullptr, nullptr, nullptr,
                           nullptr, nullptr, nullptr, nullptr);
}

// The rotation is in F32, since the operator takes its cosines in the type of what it turns.
void Attention::prepare_heads(const OctavoRopeStore& op, int norm, const Tensor& in, const Tensor& out) {
  constexpr int64_t kHalves = 0;  // Element i pairs with element i + n.
  const auto& [cann, stream, weights, staging, scratch] = resources_;
  const Rotation* rotation = op.frequencies == OCTAVO_NONE ? nullptr : &rotations_.at({op.frequencies, op.rope_scale});
  const int64_t turned = rotation == nullptr ? 0 : rotation->cosines.shape.back();
  if (norm != OCTAVO_NONE) {
    resources_.rms_norm(in, weights.vector(norm, op.norm_offset), op.norm_epsilon, out);
  } else if (turned < in.shape[2]) {
    stream.copy(out, in);
  }
  if (rotation == nullptr) return;

  const Tensor before = scratch.take(ACL_FLOAT, {1, in.shape[0], in.shape[1], turned});
  const Tensor after = scratch.take(ACL_FLOAT, before.shape);
  stream.copy(before[0], (norm != OCTAVO_NONE ? out : in).slice(2, 0, turned));
  stream.launch(cann.aclnnRotaryPositionEmbedding, before, rotation->cosines, rotation->sines, kHalves, after);
  stream.copy(out.slice(2, 0, turned), after[0]);
}

void Attention::attend(const OctavoAttention& op, const Tensor& in, const Tensor& out) {
  constexpr int64_t kCausalFromTheEnd = 3, kHighPrecision = 0, kUnbounded = INT32_MAX;
  constexpr std::nullptr_t kUnused = nullptr;
  char layout[] = "TND";
  const Group& group = groups_[op.cache.group];
  for (const Call& call : calls_) {
    const auto heads_of = [&](const Tensor& value) {
      return value.slice(0, call.first_row, call.query_ends.back()).split(1, group.shape.head_dim);
    };
    // clang-format off
    resources_.stream.launch(resources_.cann.aclnnFusedInferAttentionScoreV3,
        heads_of(in), ListOf{cache_.keys(op.cache)}, ListOf{cache_.values(op.cache)},
        /* position bias */ kUnused, mask_, call.query_ends, call.lengths,
        /* quantization */ kUnused, kUnused, kUnused, kUnused, kUnused, kUnused, kUnused,
        group.blocks.slice(0, call.first_span, std::ssize(call.lengths)),
        /* padding */ kUnused, kUnused, /* a quantized cache */ kUnused, kUnused, kUnused, kUnused,
        /* a shared prefix */ kUnused, kUnused, kUnused, /* latent attention */ kUnused, kUnused, kUnused,
        op.heads, op.scale, /* keys before and after */ kUnbounded, kUnbounded, +layout, group.shape.kv_heads,
        kCausalFromTheEnd, kHighPrecision, kBlockSize,
        /* a quantized cache */ 0, /* log-sum-exp */ false, /* a quantized cache */ 0, 0,
        heads_of(out), /* log-sum-exp */ kUnused);
    // clang-format on
  }
}

}  // namespace octavo::ascend
