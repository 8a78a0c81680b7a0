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

constexpr size_t kMaxOps = 1 << 15;
constexpr uint64_t kMaxWeightBytes = uint64_t{1} << 56;

Value shaped_like(Value value, Value part) { return {value.id, value.width, part.first, part.whole}; }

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
  Weight weight = is_tied(vocabulary) && options_.quantization.stored.method().empty()
                      ? matrices_.take(table_spec(table, vocabulary.size, vocabulary.width)).weight
                      : take_table(table, vocabulary.size, vocabulary.width);
  keep_vocabulary(weight);
  embedding_ = new_weight(std::move(weight));
  const Value out = new_value(vocabulary.width);
  // transformers rounds the scale too, and the models were trained so.
  new_op(OCTAVO_OP_EMBED).embed = {.out = out.id,
                                   .table = embedding_,
                                   .scale = round_to(options_.dtype, vocabulary.scale),
                                   .first_token = options_.rank.vocabulary(vocabulary.size).first};
  const Value text = sum_over_ranks(out);
  if (!options_.takes_images) return text;
  const Value all = new_value(text.width);
  new_op(OCTAVO_OP_INPUT).input = {.in = text.id, .out = all.id};
  return all;
}

Value Builder::add_positions(Value in, const std::string& module, int offset, int positions) {
  if (positions > kMaxWidth) throw LoadError("config.json gives {} an impossible {} positions", module, positions);
  const int32_t table = new_weight(take_table(module, offset + positions, in.width));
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
        spec.bias ? load_bias(std::span(projections).subspan(first, end - first), options_.rank) : OCTAVO_NONE;
    const Value product = multiply(in, std::move(run), bias);
    if (!out) {
      out = product;
      continue;
    }
    std::vector<int> all(out->width + product.width);
    std::iota(all.begin(), all.end(), 0);
    out = gather(*out, product, all);
  }
  const Projection& leading = projections.front();
  return {adapt(in, *out, projections, options_.rank).id, out->width, share_of(leading, options_.rank).first,
          static_cast<int>(leading.width)};
}

Value Builder::row_linear(Value in, const Projection& projection, const LinearSpec& spec) {
  const bool is_part = in.whole > 0;
  Matrix matrix = matrices_.take({projection.module, stored_width(projection), is_part ? in.whole : in.width,
                                  MatrixSpec::Role::kLinear, spec.transposed, Interval{in.first, in.width}});
  // Only one of the parts may add it.
  const bool has_bias = spec.bias && (!is_part || options_.rank.index == 0);
  if (spec.bias) source_.allow_unused_tensor(projection.module + ".bias");
  const Value product = multiply(in, std::move(matrix), has_bias ? load_bias({&projection, 1}, {}) : OCTAVO_NONE);
  const Value out = adapt(in, product, {&projection, 1}, {});
  return is_part ? sum_over_ranks(out) : out;
}

Value Builder::activate(Value in, OctavoActivationKind kind) { return activation(in, kind, false); }

Value Builder::gate(Value in, OctavoActivationKind kind) { return activation(in, kind, true); }

Value Builder::sigmoid_gate(Value in, Value gate) {
  OCTAVO_CHECK(in.width == gate.width);
  const Value out = new_value(in.width);
  new_op(OCTAVO_OP_GATE).gate = {.in = in.id, .gate = gate.id, .addend = OCTAVO_NONE, .out = out.id};
  return shaped_like(out, in);
}

Value Builder::attend(Value qkv, const AttentionSpec& spec) {
  const Interval heads = options_.rank.heads(spec.module, spec.heads);
  const int kv_heads = options_.rank.heads(spec.module, spec.kv_heads, true).size;
  OCTAVO_CHECK(qkv.width == (heads.size + 2 * kv_heads) * spec.head_dim && heads.size % kv_heads == 0);
  const auto head_norm = [&](const std::string& module) {
    return module.empty() ? OCTAVO_NONE : load_norm(module, spec.head_dim, spec.norm);
  };
  const OctavoCacheLayer cache = new_cache_layer(spec, kv_heads);
  const Value queries = new_value(heads.size * spec.head_dim);
  new_op(OCTAVO_OP_ROPE_STORE).rope_store = {
      .in = qkv.id,
      .out = queries.id,
      .query_norm = head_norm(spec.query_norm),
      .key_norm = head_norm(spec.key_norm),
      .frequencies = spec.rope ? share_frequencies(spec.rope->frequencies) : OCTAVO_NONE,
      .heads = heads.size,
      .cache = cache,
      .norm_epsilon = spec.norm.epsilon,
      .rope_scale = spec.rope ? spec.rope->scale : 1,
      .norm_offset = spec.norm.offset,
  };
  const Value out = new_value(queries.width);
  new_op(OCTAVO_OP_ATTENTION).attention = {
      .in = queries.id,
      .out = out.id,
      .heads = heads.size,
      .cache = cache,
      .scale = spec.scale,
      .softcap = spec.softcap,
      .sinks = spec.sinks.empty() ? OCTAVO_NONE : load_heads(spec.sinks, spec.heads, heads, 0),
  };
  return shaped_like(out, qkv);
}

Value Builder::delta_rule(Value in, const DeltaRuleSpec& spec) {
  const Interval key_heads = options_.rank.heads(spec.module, spec.key_heads, true);
  const Interval value_heads = options_.rank.heads(spec.module, spec.value_heads);
  const Value out = new_value(value_heads.size * spec.value_dim);
  Weight convolution = take_convolution(spec, key_heads, value_heads);
  OCTAVO_CHECK(in.width >= convolution.columns + out.width + 2 * value_heads.size &&
               value_heads.size % key_heads.size == 0);

  // Made up, it gives a memory of hundreds of tokens.
  const int32_t decay_rate = load_heads(spec.module + ".A_log", spec.value_heads, value_heads, 0.01F);
  if (auto* logarithms = std::get_if<ComputedRows>(&program_.weights[decay_rate].parts.front().source)) {
    for (float& rate : logarithms->values) rate = std::exp(rate);
  }
  new_op(OCTAVO_OP_DELTA_RULE).delta_rule = {
      .in = in.id,
      .out = out.id,
      .convolution = new_weight(std::move(convolution)),
      .decay_rate = decay_rate,
      .decay_bias = load_heads(spec.module + ".dt_bias", spec.value_heads, value_heads, 0),
      .norm = load_norm(spec.module + ".norm", spec.value_dim, {}),
      .key_heads = key_heads.size,
      .key_dim = spec.key_dim,
      .value_heads = value_heads.size,
      .value_dim = spec.value_dim,
      .norm_epsilon = spec.norm_epsilon,
  };
  return {out.id, out.width, value_heads.first * spec.value_dim, spec.value_heads * spec.value_dim};
}

Value Builder::experts(Value in, const ExpertsSpec& spec) {
  OCTAVO_CHECK(spec.chosen >= 1 && spec.chosen <= spec.count);
  const int64_t all = checked_width(spec.router, int64_t{spec.count} + spec.shared);
  checked_width(spec.module, all * std::max<int64_t>(int64_t{2} * spec.inner, in.width));
  ExpertWeights weights = take_experts(matrices_, spec, in.width, options_.rank);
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
  const Value sum = sum_over_ranks(out);
  return weights.shared == spec.shared ? sum : add_shared_expert(in, sum, spec);
}

void Builder::predict(Value hidden, const Vocabulary& vocabulary) {
  if (is_tied(vocabulary)) {
    source_.allow_unused(vocabulary.head + ".weight");
    const Value out = new_value(program_.weights[embedding_].rows());
    new_op(OCTAVO_OP_LINEAR).linear = {.in = hidden.id, .out = out.id, .weight = embedding_, .bias = OCTAVO_NONE};
  } else {
    Matrix matrix = matrices_.take(table_spec(vocabulary.head, vocabulary.size, hidden.width));
    keep_vocabulary(matrix.weight);
    multiply(hidden, std::move(matrix));
  }
  OctavoLinear& head = program_.ops.back().linear;
  head.softcap = vocabulary.softcap;
  program_.vocab_size = vocabulary.size;
  program_.logits = head.out;
  program_.values[head.out].dtype = OCTAVO_F32;
  if (options_.rank.count == 1) return;
  program_.logits = transfer(OCTAVO_OP_JOIN, {program_.logits}, vocabulary.size).id;
  program_.values[program_.logits].dtype = OCTAVO_F32;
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

int32_t Builder::load_vector(const std::string& name, int size, float neutral) {
  return new_weight({name, options_.dtype, size, {source_.take_vector(name, size, neutral)}});
}

int32_t Builder::load_norm(const std::string& module, int size, const NormSpec& spec) {
  const float neutral = 1 - spec.offset;
  if (spec.affine) return load_vector(module + ".weight", size, neutral);
  return new_weight({"ones", options_.dtype, size, {{1, ConstantRows{neutral}}}});
}

int32_t Builder::load_bias(std::span<const Projection> projections, TensorRank rank) {
  const std::string name = projections.front().module + ".bias";
  if (source_.is_made_up()) {
    int width = 0;
    for (const Projection& projection : projections) width += share_of(projection, rank).size;
    return load_vector(name, width, 0);
  }
  std::vector<float> biases;
  for (const Projection& projection : projections) {
    const std::vector<float> all = source_.take_floats(projection.module + ".bias", stored_width(projection));
    for (const Interval run : stored_rows(projection, rank)) {
      biases.insert(biases.end(), all.begin() + run.first, all.begin() + run.end());
    }
  }
  return new_vector(name, options_.dtype, std::move(biases));
}

// An F32 for each head.
int32_t Builder::load_heads(const std::string& name, int count, Interval kept, float made_up) {
  if (source_.is_made_up()) return new_weight({name, DType::kF32, kept.size, {{1, ConstantRows{made_up}}}});
  const std::vector<float> all = source_.take_floats(name, count);
  return new_vector(name, DType::kF32, {all.begin() + kept.first, all.begin() + kept.end()});
}

Weight Builder::take_table(const std::string& module, int rows, int columns) {
  const std::string name = table_spec(module, rows, columns).module + ".weight";
  return {name, options_.dtype, columns, {source_.take_matrix(name, rows, columns)}};
}

int32_t Builder::share_frequencies(const std::vector<float>& frequencies) {
  const auto [entry, is_new] = frequencies_.try_emplace(frequencies);
  if (is_new) entry->second = new_vector("rotary frequencies", DType::kF32, frequencies);
  return entry->second;
}

OctavoCacheLayer Builder::new_cache_layer(const AttentionSpec& spec, int kv_heads) {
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
                                   .kv_heads = kv_heads,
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

Matrix Builder::take_projection(Projection projection, int columns, bool transposed) {
  if (source_.is_made_up()) projection.stripes.reset();  // They would only cost a part each.
  Matrix matrix =
      matrices_.take({projection.module, stored_width(projection), columns, MatrixSpec::Role::kLinear, transposed});
  const WeightPart all = matrix.part();
  matrix.weight.parts.clear();
  for (const Interval run : stored_rows(projection, options_.rank)) matrix.weight.parts.push_back(all.slice(run));
  return matrix;
}

Weight Builder::take_convolution(const DeltaRuleSpec& spec, Interval key_heads, Interval value_heads) {
  const int all_keys = spec.key_heads * spec.key_dim;
  const Interval keys = key_heads.times(spec.key_dim), values = value_heads.times(spec.value_dim);
  Weight weight = {spec.module + ".conv1d.weight", options_.dtype, 2 * keys.size + values.size};
  const int taps = checked_width(weight.name, spec.taps);
  if (source_.is_made_up()) {
    weight.parts = {source_.make_up(taps)};
    return weight;
  }
  const Tensor& tensor = source_.take(weight.name, {2 * all_keys + spec.value_heads * spec.value_dim, 1, taps});
  const StoredRows stored = {tensor.data, *tensor.dtype, tensor.strides[2], tensor.strides[0]};
  std::vector<float> kept(static_cast<size_t>(taps) * weight.columns);
  float* next = kept.data();
  for (int tap = 0; tap < taps; ++tap) {
    for (const Interval run : {keys, keys.shifted(all_keys), values.shifted(2 * all_keys)}) {
      convert(stored.from(tap, run.first).data, stored.dtype, next, DType::kF32, run.size, stored.column_stride);
      next += run.size;
    }
  }
  weight.parts = {{taps, ComputedRows{std::move(kept)}}};
  return weight;
}

void Builder::keep_vocabulary(Weight& weight) const {
  const Interval share = options_.rank.vocabulary(weight.rows());
  const int stored = std::clamp(weight.rows() - share.first, 0, share.size);
  weight.parts = {weight.parts.front().slice({share.first, stored}), {share.size - stored, ConstantRows{0}}};
}

Value Builder::transfer(OctavoOpKind kind, Value in, int width) {
  const Value out = new_value(width);
  new_op(kind).transfer = {in.id, out.id};
  return out;
}

Value Builder::sum_over_ranks(Value part) {
  return options_.rank.count == 1 ? part : transfer(OCTAVO_OP_SUM, part, part.width);
}

Value Builder::multiply(Value in, Matrix matrix, int32_t bias) {
  if (!matrix.order.empty()) in = gather(in, std::nullopt, matrix.order);
  const Value out = new_value(matrix.weight.rows());
  new_op(OCTAVO_OP_LINEAR).linear = {
      .in = in.id, .out = out.id, .weight = new_weight(std::move(matrix.weight)), .bias = bias};
  return out;
}

// A rank with a part of the input adds its part of the adapter's product, and the sum over ranks completes both.
Value Builder::adapt(Value in, Value base, std::span<const Projection> projections, TensorRank rank) {
  if (!options_.takes_adapters) return base;
  OCTAVO_CHECK(projections.size() <= OCTAVO_ADAPTED_PARTS);
  const Value out = new_value(base.width);
  OctavoAdapt& op = new_op(OCTAVO_OP_ADAPT).adapt;
  op = {.in = in.id, .base = base.id, .out = out.id, .first_site = static_cast<int32_t>(program_.sites.size())};
  for (const Projection& projection : projections) {
    op.widths[op.part_count++] = share_of(projection, rank).size;
    AdapterSite& site = program_.sites.emplace_back();
    site.linear = {source_.spellings(projection.module), std::max(in.whole, in.width), stored_width(projection)};
    site.inputs = {in.first, in.width};
    site.outputs = stored_rows(projection, rank);
  }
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
  return shaped_like(out, in);
}

}  // namespace octavo
