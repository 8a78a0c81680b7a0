#include "program/builder.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "program/cache_groups.h"
#include "program/quantized_module.h"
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

MatrixSpec table_spec(const std::string& module, int rows, int columns) {
  if (rows > kMaxWidth || columns > kMaxWidth) {
    throw LoadError("config.json gives {} an impossible shape of [{}, {}]", module, rows, columns);
  }
  return {module, rows, columns, MatrixSpec::Role::kHead};
}

// Of two tied tensors, a checkpoint may keep either.
const std::string& stored_table(const WeightSource& source, const Vocabulary& vocabulary) {
  const bool only_head = !source.has(vocabulary.embedding + ".weight") && source.has(vocabulary.head + ".weight");
  return vocabulary.tied && only_head ? vocabulary.head : vocabulary.embedding;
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
    : options_(options),
      source_(tensors, options.dtype),
      matrices_(source_, options.quantization),
      program_{.dtype = options.dtype, .cache_packing = options.fp8_cache ? OCTAVO_FP8 : OCTAVO_PLAIN} {}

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
  const std::string& table = stored_table(source_, vocabulary);
  if (is_stored_quantized(source_, table)) throw LoadError("{} is quantized, which an embedding may not be", table);
  if (is_tied(vocabulary) && options_.quantization.stored.method().empty()) {
    embedding_ = new_weight(matrices_.take(table_spec(table, vocabulary.size, vocabulary.width)).weight);
  } else {
    embedding_ = load_table(table, vocabulary.size, vocabulary.width);
  }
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

// Neighbouring projections make one product if they are stored alike, as they nearly always are.
Value Builder::column_linear(Value in, const std::vector<Projection>& projections, const LinearSpec& spec) {
  std::vector<Matrix> matrices;
  matrices.reserve(projections.size());
  for (const Projection& projection : projections) {
    matrices.push_back(take_projection(projection, in.width, spec.transposed));
  }
  std::optional<Value> out;
  for (size_t first = 0, end = 0; first < matrices.size(); first = end) {
    Matrix run = std::move(matrices[end++]);
    std::vector<WeightPart>& parts = run.weight.parts;
    for (; end < matrices.size() && run.stacks_with(matrices[end]); ++end) {
      parts.insert(parts.end(), matrices[end].weight.parts.begin(), matrices[end].weight.parts.end());
    }
    const int excess = ((out ? out->width : 0) + run.weight.rows()) % spec.multiple;
    if (end == matrices.size() && excess > 0) {
      OCTAVO_CHECK(!spec.bias);
      parts.push_back({spec.multiple - excess, ConstantRows{0}});
    }
    const int32_t bias =
        spec.bias ? load_bias(std::span(projections).subspan(first, end - first), run.weight.rows()) : OCTAVO_NONE;
    const Value product = multiply(in, std::move(run), bias);
    if (!out) {
      out = product;
      continue;
    }
    std::vector<int> all(out->width + product.width);
    std::iota(all.begin(), all.end(), 0);
    out = gather(*out, product, all);
  }
  return *out;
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
  const OctavoCacheLayer cache = new_cache_layer(spec);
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
  ExpertWeights weights = take_experts(matrices_, spec, in.width);
  const auto optional = [&](std::optional<Weight>& weight) {
    return weight ? new_weight(std::move(*weight)) : OCTAVO_NONE;
  };
  const Value out = new_value(in.width);
  new_op(OCTAVO_OP_EXPERTS).experts = {
      .in = in.id,
      .out = out.id,
      .router = new_weight(std::move(weights.router)),
      .router_bias = optional(weights.router_bias),
      .order = optional(weights.order),
      .up = new_weight(std::move(weights.up)),
      .up_bias = optional(weights.up_bias),
      .down = new_weight(std::move(weights.down)),
      .down_bias = optional(weights.down_bias),
      .count = spec.count,
      .shared = weights.shared,
      .chosen = spec.chosen,
      .limit = spec.limit,
      .renormalise = spec.renormalise,
  };
  return weights.shared == spec.shared ? out : add_shared_expert(in, out, spec);
}

void Builder::predict(Value hidden, const Vocabulary& vocabulary) {
  if (is_tied(vocabulary)) {
    source_.allow_unused(vocabulary.head + ".weight");
    const Value out = new_value(vocabulary.size);
    new_op(OCTAVO_OP_LINEAR).linear = {.in = hidden.id, .out = out.id, .weight = embedding_, .bias = OCTAVO_NONE};
  } else {
    multiply(hidden, matrices_.take(table_spec(vocabulary.head, vocabulary.size, hidden.width)));
  }
  OctavoLinear& head = program_.ops.back().linear;
  head.softcap = vocabulary.softcap;
  program_.logits = head.out;
  program_.values[head.out].dtype = OCTAVO_F32;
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

int32_t Builder::load_bias(std::span<const Projection> projections, int width) {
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
  const std::string name = table_spec(module, rows, columns).module + ".weight";
  return new_weight({name, options_.dtype, columns, {source_.take_matrix(name, rows, columns)}});
}

int32_t Builder::share_frequencies(const std::vector<float>& frequencies) {
  const auto [entry, is_new] = frequencies_.try_emplace(frequencies);
  if (is_new) entry->second = new_vector("rotary frequencies", DType::kF32, frequencies);
  return entry->second;
}

OctavoCacheLayer Builder::new_cache_layer(const AttentionSpec& spec) {
  const auto take_scale = [&](char letter) {
    float scale = 1;
    for (const std::string& name :
         {format("{}.kv_scale", spec.module), format("{}.{}_proj.output_scale", spec.module, letter),
          format("{0}.{1}_proj.{1}_scale", spec.module, letter), format("{}.{}_scale", spec.module, letter)}) {
      if (options_.fp8_cache && source_.has(name)) scale = source_.take_scale(name);
      source_.allow_unused_tensor(name);
    }
    return scale;
  };
  for (const char* name : {".q_scale", ".prob_scale"}) source_.allow_unused_tensor(spec.module + name);
  for (const char* name : {".q_zero_point", ".k_zero_point", ".v_zero_point"}) source_.allow_zeros(spec.module + name);
  program_.cache_groups.push_back({.layers = 1,
                                   .kv_heads = spec.kv_heads,
                                   .head_dim = spec.head_dim,
                                   .window = spec.window < program_.max_model_len ? spec.window : 0});
  return {.group = static_cast<int32_t>(program_.cache_groups.size() - 1),
          .key_scale = take_scale('k'),
          .value_scale = take_scale('v')};
}

// As in transformers, a stored head that differs from the embedding wins over the config.
bool Builder::is_tied(const Vocabulary& vocabulary) const {
  const std::string head = vocabulary.head + ".weight";
  return vocabulary.tied && !is_stored_quantized(source_, vocabulary.head) &&
         (!source_.has(head) || source_.are_copies(head, stored_table(source_, vocabulary) + ".weight"));
}

Matrix Builder::take_projection(const Projection& projection, int columns, bool transposed) {
  const int width = checked_width(projection.module, projection.width);
  const Stripes stripes = source_.is_made_up() ? Stripes{width} : projection.stripes.value_or(Stripes{width});
  Matrix matrix =
      matrices_.take({projection.module, width * stripes.count, columns, MatrixSpec::Role::kLinear, transposed});
  const WeightPart all = matrix.part();
  matrix.weight.parts.clear();
  for (int row = 0; row < width; row += stripes.width) {
    matrix.weight.parts.push_back(all.slice({row * stripes.count + stripes.index * stripes.width, stripes.width}));
  }
  return matrix;
}

Value Builder::multiply(Value in, Matrix matrix, int32_t bias) {
  if (!matrix.order.empty()) in = gather(in, std::nullopt, matrix.order);
  const Value out = new_value(matrix.weight.rows());
  new_op(OCTAVO_OP_LINEAR).linear = {
      .in = in.id, .out = out.id, .weight = new_weight(std::move(matrix.weight)), .bias = bias};
  return out;
}

Value Builder::gather(Value in, std::optional<Value> more, std::span<const int> order) {
  const Value out = new_value(static_cast<int>(order.size()));
  new_op(OCTAVO_OP_GATHER).gather = {.in = in.id,
                                     .more = more ? more->id : OCTAVO_NONE,
                                     .out = out.id,
                                     .order = new_vector("order", DType::kF32, {order.begin(), order.end()})};
  return out;
}

Value Builder::add_shared_expert(Value in, Value routed, const ExpertsSpec& spec) {
  constexpr int kScoreWidth = 8;  // So that each row starts on 16 bytes.
  const auto projection = [&](int index, int64_t width) {
    return Projection{format("{}.{}", spec.shared_module, spec.projections[index]), width};
  };
  const int64_t inner = int64_t{spec.shared} * spec.inner;
  const Value wide = gate(column_linear(in, {projection(0, inner), projection(1, inner)}), OCTAVO_SILU);
  const Value shared = row_linear(wide, projection(2, in.width));
  Matrix router = {{spec.shared_router + ".weight", options_.dtype, in.width}};
  router.weight.parts = {matrices_.take_plain(spec.shared_router, 1, in.width), {kScoreWidth - 1, ConstantRows{0}}};
  const Value score = multiply(in, std::move(router));
  const Value out = new_value(in.width);
  new_op(OCTAVO_OP_GATE).gate = {.in = shared.id, .gate = score.id, .addend = routed.id, .out = out.id};
  return out;
}

Value Builder::activation(Value in, OctavoActivationKind kind, bool gated) {
  const Value out = new_value(gated ? in.width / 2 : in.width);
  new_op(OCTAVO_OP_ACTIVATION).activation = {.in = in.id, .out = out.id, .kind = kind, .gated = gated};
  return out;
}

}  // namespace octavo
