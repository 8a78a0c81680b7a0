#include "program/builder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "program/cache_groups.h"
#include "program/select_outputs.h"

namespace octavo {
namespace {

// Far beyond any real model, and low enough that sums of widths cannot overflow.
constexpr int64_t kMaxWidth = 1 << 24;
constexpr size_t kMaxOps = 1 << 15;
constexpr uint64_t kMaxWeightBytes = uint64_t{1} << 56;

int checked_width(const std::string& module, int64_t width) {
  if (width > kMaxWidth) throw LoadError("config.json gives {} an impossible width of {}", module, width);
  return static_cast<int>(width);
}

float round_to(DType dtype, float value) {
  uint32_t bits = 0;
  convert(&value, DType::kF32, &bits, dtype, 1);
  convert(&bits, dtype, &value, DType::kF32, 1);
  return value;
}

void append_rows(WeightSource& source, const Projection& projection, bool transposed, Weight& weight) {
  const std::string name = projection.module + ".weight";
  const int width = checked_width(projection.module, projection.width);
  if (!projection.stripes || source.is_made_up()) {
    weight.parts.push_back(source.take_matrix(name, width, weight.columns, transposed));
    return;
  }
  OCTAVO_CHECK(!transposed);
  const Stripes& stripes = *projection.stripes;
  const StoredRows all = source.take_rows(name, width * stripes.count, weight.columns);
  for (int row = 0; row < width; row += stripes.width) {
    weight.parts.push_back({stripes.width, all.from(row * stripes.count + stripes.index * stripes.width)});
  }
}

// With random weights, attention soon makes all of a sequence's tokens alike, and they would all go
// to the same few experts. So each token's embedding is made five times as large as what a block adds.
void spread_made_up_routing(Program& program) {
  if (std::ranges::find(program.ops, OCTAVO_OP_EXPERTS, &OctavoOp::kind) == program.ops.end()) return;
  OctavoEmbed& embed = std::ranges::find(program.ops, OCTAVO_OP_EMBED, &OctavoOp::kind)->embed;
  embed.scale = 5 * RandomRows::kDeviation * static_cast<float>(program.values[embed.out].width);
}

}  // namespace

void Residual::add(Value branch) {
  OCTAVO_CHECK(!addend && branch.width == sum.width);
  addend = branch;
}

Builder::Builder(const TensorMap* tensors, const BuildOptions& options)
    : options_(options), source_(tensors, options.dtype), program_{.dtype = options.dtype} {}

int Builder::choose_context(int usual, int most, int window) {
  const bool is_capped = options_.disable_sliding_window && window > 0;
  program_.max_model_len = options_.max_model_len.value_or(is_capped ? std::min(usual, window) : usual);
  if (program_.max_model_len > most) {
    throw InvalidArgument("max_model_len", "--max-model-len is {}, but the model has only {} positions",
                          program_.max_model_len, most);
  }
  if (is_capped && program_.max_model_len > window) {
    throw InvalidArgument("max_model_len",
                          "--max-model-len is {}, but --disable-sliding-window limits it to the window of {}",
                          program_.max_model_len, window);
  }
  return program_.max_model_len;
}

Value Builder::embed(const Vocabulary& vocabulary) {
  // Of two tied tensors, a checkpoint may keep either.
  const bool only_head = !source_.has(vocabulary.embedding + ".weight") && source_.has(vocabulary.head + ".weight");
  embedding_ = load_table(vocabulary.tied && only_head ? vocabulary.head : vocabulary.embedding, vocabulary.size,
                          vocabulary.width);
  const Value out = new_value(vocabulary.width);
  // transformers rounds the scale too, and the models were trained so.
  new_op(OCTAVO_OP_EMBED).embed = {
      .out = out.id, .table = embedding_, .scale = round_to(options_.dtype, vocabulary.scale)};
  return out;
}

Value Builder::add_positions(Value in, const std::string& module, int offset, int positions) {
  if (positions > kMaxWidth) throw LoadError("config.json gives {} an impossible {} positions", module, positions);
  const int32_t table = load_table(module, offset + positions, in.width);
  const Value out = new_value(in.width);
  new_op(OCTAVO_OP_ADD_POSITIONS).add_positions = {.in = in.id, .out = out.id, .table = table, .offset = offset};
  return out;
}

Value Builder::norm(Residual& stream, const std::string& module, const NormSpec& spec) {
  const int width = stream.sum.width;
  const Value out = new_value(width);
  OctavoNorm norm = {
      .in = stream.sum.id,
      .residual = OCTAVO_NONE,
      .sum = OCTAVO_NONE,
      .out = out.id,
      .weight = load_norm(module, width, spec),
      .bias = spec.affine && spec.kind == OCTAVO_NORM_LAYER ? load_vector(module + ".bias", width, 0) : OCTAVO_NONE,
      .kind = spec.kind,
      .epsilon = spec.epsilon,
      .weight_offset = spec.offset,
  };
  if (stream.addend) {
    norm.in = stream.addend->id;
    norm.residual = stream.sum.id;
    stream = {new_value(width)};
    norm.sum = stream.sum.id;
  }
  new_op(OCTAVO_OP_NORM).norm = norm;
  return out;
}

Value Builder::column_linear(Value in, const std::vector<Projection>& projections, const LinearSpec& spec) {
  Weight weight = {.name = projections.front().module + ".weight", .dtype = options_.dtype, .columns = in.width};
  for (const Projection& projection : projections) append_rows(source_, projection, spec.transposed, weight);
  if (const int excess = weight.rows() % spec.multiple; excess > 0) {
    OCTAVO_CHECK(!spec.bias);
    weight.parts.push_back({spec.multiple - excess, ConstantRows{0}});
  }
  const Value out = new_value(weight.rows());
  new_op(OCTAVO_OP_LINEAR).linear = {
      .in = in.id,
      .out = out.id,
      .weight = new_weight(std::move(weight)),
      .bias = spec.bias ? load_bias(projections, out.width) : OCTAVO_NONE,
  };
  return out;
}

// The two differ in how they would be split between devices, which a model thus need not know.
Value Builder::row_linear(Value in, const Projection& projection, const LinearSpec& spec) {
  return column_linear(in, {projection}, spec);
}

Value Builder::activate(Value in, OctavoActivationKind kind) { return activation(in, kind, false); }

Value Builder::gate(Value in, OctavoActivationKind kind) { return activation(in, kind, true); }

Value Builder::sigmoid_gate(Value in, Value gate) {
  OCTAVO_CHECK(in.width == gate.width);
  const Value out = new_value(in.width);
  new_op(OCTAVO_OP_GATE).gate = {.in = in.id, .gate = gate.id, .addend = OCTAVO_NONE, .out = out.id};
  return out;
}

Value Builder::attend(Value qkv, const AttentionSpec& spec) {
  OCTAVO_CHECK(qkv.width == (spec.heads + 2 * spec.kv_heads) * spec.head_dim && spec.heads % spec.kv_heads == 0);
  const auto head_norm = [&](const std::string& module) {
    return module.empty() ? OCTAVO_NONE : load_norm(module, spec.head_dim, spec.norm);
  };
  const OctavoCacheLayer cache = {.group = static_cast<int32_t>(program_.cache_groups.size())};
  program_.cache_groups.push_back({.layers = 1,
                                   .kv_heads = spec.kv_heads,
                                   .head_dim = spec.head_dim,
                                   .window = spec.window < program_.max_model_len ? spec.window : 0});
  const Value queries = new_value(spec.heads * spec.head_dim);
  new_op(OCTAVO_OP_ROPE_STORE).rope_store = {
      .in = qkv.id,
      .out = queries.id,
      .query_norm = head_norm(spec.query_norm),
      .key_norm = head_norm(spec.key_norm),
      .frequencies = spec.rope ? share_frequencies(spec.rope->frequencies) : OCTAVO_NONE,
      .heads = spec.heads,
      .cache = cache,
      .norm_epsilon = spec.norm.epsilon,
      .rope_scale = spec.rope ? spec.rope->scale : 1,
      .norm_offset = spec.norm.offset,
  };
  const Value out = new_value(queries.width);
  new_op(OCTAVO_OP_ATTENTION).attention = {
      .in = queries.id,
      .out = out.id,
      .heads = spec.heads,
      .cache = cache,
      .scale = spec.scale,
      .softcap = spec.softcap,
      .sinks = spec.sinks.empty() ? OCTAVO_NONE : load_vector(spec.sinks, spec.heads, 0, DType::kF32),
  };
  return out;
}

Value Builder::delta_rule(Value in, const DeltaRuleSpec& spec) {
  const Value out = new_value(spec.value_heads * spec.value_dim);
  const int channels = 2 * spec.key_heads * spec.key_dim + out.width;
  OCTAVO_CHECK(in.width >= channels + out.width + 2 * spec.value_heads && spec.value_heads % spec.key_heads == 0);

  Weight convolution = {spec.module + ".conv1d.weight", options_.dtype, channels};
  Weight decay_rate = {spec.module + ".A_log", DType::kF32, spec.value_heads};
  const int taps = checked_width(convolution.name, spec.taps);
  if (source_.is_made_up()) {
    convolution.parts = {source_.make_up(taps)};
    decay_rate.parts = {{1, ConstantRows{0.01F}}};  // A memory of hundreds of tokens.
  } else {
    const Tensor& kernels = source_.take(convolution.name, {channels, 1, taps});
    convolution.parts = {{taps, StoredRows{kernels.data, *kernels.dtype, kernels.strides[2], kernels.strides[0]}}};
    std::vector<float> rates = source_.take_floats(decay_rate.name, spec.value_heads);
    for (float& rate : rates) rate = std::exp(rate);
    decay_rate.parts = {{1, ComputedRows{std::move(rates)}}};
  }
  new_op(OCTAVO_OP_DELTA_RULE).delta_rule = {
      .in = in.id,
      .out = out.id,
      .convolution = new_weight(std::move(convolution)),
      .decay_rate = new_weight(std::move(decay_rate)),
      .decay_bias = load_vector(spec.module + ".dt_bias", spec.value_heads, 0, DType::kF32),
      .norm = load_norm(spec.module + ".norm", spec.value_dim, {}),
      .key_heads = spec.key_heads,
      .key_dim = spec.key_dim,
      .value_heads = spec.value_heads,
      .value_dim = spec.value_dim,
      .norm_epsilon = spec.norm_epsilon,
  };
  return out;
}

Value Builder::experts(Value in, const ExpertsSpec& spec) {
  OCTAVO_CHECK(spec.chosen >= 1 && spec.chosen <= spec.count);
  const int64_t all = checked_width(spec.router, int64_t{spec.count} + spec.shared);
  checked_width(spec.module, all * std::max<int64_t>(int64_t{2} * spec.inner, in.width));
  ExpertWeights weights = take_experts(source_, spec, in.width);
  const auto optional = [&](std::optional<Weight>& bias) { return bias ? new_weight(std::move(*bias)) : OCTAVO_NONE; };
  const Value out = new_value(in.width);
  new_op(OCTAVO_OP_EXPERTS).experts = {
      .in = in.id,
      .out = out.id,
      .router = new_weight(std::move(weights.router)),
      .router_bias = optional(weights.router_bias),
      .order = OCTAVO_NONE,
      .up = new_weight(std::move(weights.up)),
      .up_bias = optional(weights.up_bias),
      .down = new_weight(std::move(weights.down)),
      .down_bias = optional(weights.down_bias),
      .count = spec.count,
      .shared = spec.shared,
      .chosen = spec.chosen,
      .limit = spec.limit,
      .renormalise = spec.renormalise,
  };
  return out;
}

void Builder::predict(Value hidden, const Vocabulary& vocabulary) {
  // As in transformers, a stored head that differs from the embedding wins over the config.
  const std::string head = vocabulary.head + ".weight";
  const bool tied =
      vocabulary.tied && (!source_.has(head) || source_.are_copies(head, program_.weights[embedding_].name));
  if (tied) source_.allow_unused(head);
  const int32_t weight = tied ? embedding_ : load_table(vocabulary.head, vocabulary.size, hidden.width);

  program_.logits = new_value(vocabulary.size).id;
  program_.values.back().dtype = OCTAVO_F32;
  new_op(OCTAVO_OP_LINEAR).linear = {
      .in = hidden.id, .out = program_.logits, .weight = weight, .bias = OCTAVO_NONE, .softcap = vocabulary.softcap};
}

Program Builder::finish() && {
  OCTAVO_CHECK(program_.logits != OCTAVO_NONE && program_.max_model_len > 0);
  if (program_.cache_groups.empty()) throw LoadError("config.json describes no attention layer, which Octavo needs");
  source_.check_all_taken();
  if (source_.is_made_up()) spread_made_up_routing(program_);
  merge_cache_groups(program_);
  select_outputs(program_);
  return std::move(program_);
}

Value Builder::new_value(int width) {
  program_.values.push_back({.rows = OCTAVO_ROWS_TOKENS, .dtype = to_backend(options_.value_dtype), .width = width});
  return {static_cast<int32_t>(program_.values.size() - 1), width};
}

OctavoOp& Builder::new_op(OctavoOpKind kind) {
  if (program_.ops.size() == kMaxOps) throw LoadError("config.json describes impossibly many layers");
  return program_.ops.emplace_back(OctavoOp{.size = sizeof(OctavoOp), .kind = kind});
}

int32_t Builder::new_weight(Weight weight) {
  weight_bytes_ += weight.bytes();
  if (weight_bytes_ > kMaxWeightBytes) throw LoadError("config.json describes impossibly many weights");
  program_.weights.push_back(std::move(weight));
  return static_cast<int32_t>(program_.weights.size() - 1);
}

int32_t Builder::new_vector(const std::string& name, DType dtype, std::vector<float> values) {
  const auto size = static_cast<int>(values.size());
  return new_weight({name, dtype, size, {{1, ComputedRows{std::move(values)}}}});
}

int32_t Builder::load_vector(const std::string& name, int size, float neutral, std::optional<DType> dtype) {
  return new_weight({name, dtype.value_or(options_.dtype), size, {source_.take_vector(name, size, neutral)}});
}

int32_t Builder::load_norm(const std::string& module, int size, const NormSpec& spec) {
  const float neutral = 1 - spec.offset;
  if (spec.affine) return load_vector(module + ".weight", size, neutral);
  return new_weight({"ones", options_.dtype, size, {{1, ConstantRows{neutral}}}});
}

int32_t Builder::load_bias(const std::vector<Projection>& projections, int width) {
  const std::string name = projections.front().module + ".bias";
  if (source_.is_made_up()) return load_vector(name, width, 0);
  std::vector<float> biases;
  for (const Projection& projection : projections) {
    const auto size = static_cast<int>(projection.width);
    const Stripes stripes = projection.stripes.value_or(Stripes{size});
    for (int index = 0; const float bias : source_.take_floats(projection.module + ".bias", size * stripes.count)) {
      if (index++ / stripes.width % stripes.count == stripes.index) biases.push_back(bias);
    }
  }
  return new_vector(name, options_.dtype, std::move(biases));
}

int32_t Builder::load_table(const std::string& module, int rows, int columns) {
  if (rows > kMaxWidth || columns > kMaxWidth) {
    throw LoadError("config.json gives {} an impossible shape of [{}, {}]", module, rows, columns);
  }
  const std::string name = module + ".weight";
  return new_weight({name, options_.dtype, columns, {source_.take_matrix(name, rows, columns)}});
}

int32_t Builder::share_frequencies(const std::vector<float>& frequencies) {
  const auto [entry, is_new] = frequencies_.try_emplace(frequencies);
  if (is_new) entry->second = new_vector("rotary frequencies", DType::kF32, frequencies);
  return entry->second;
}

Value Builder::activation(Value in, OctavoActivationKind kind, bool gated) {
  const Value out = new_value(gated ? in.width / 2 : in.width);
  new_op(OCTAVO_OP_ACTIVATION).activation = {.in = in.id, .out = out.id, .kind = kind, .gated = gated};
  return out;
}

}  // namespace octavo
