#include "program/builder.h"

#include <utility>

#include "base/error.h"
#include "program/select_outputs.h"

namespace octavo {
namespace {

// Far beyond any real model, and low enough that sums of widths cannot overflow.
constexpr int64_t kMaxWidth = 1 << 24;
constexpr size_t kMaxOps = 1 << 15;

}  // namespace

void Residual::add(Value branch) {
  OCTAVO_CHECK(!addend && branch.width == sum.width);
  addend = branch;
}

Builder::Builder(const TensorMap* tensors, const BuildOptions& options)
    : options_(options), source_(tensors, options.dtype), program_{.dtype = options.dtype} {}

int Builder::choose_context(int usual, int most) {
  program_.max_model_len = options_.max_model_len.value_or(usual);
  if (program_.max_model_len > most) {
    throw InvalidArgument("max_model_len", "--max-model-len is {}, but the model has only {} positions",
                          program_.max_model_len, most);
  }
  return program_.max_model_len;
}

Value Builder::embed(const Vocabulary& vocabulary) {
  // Of two tied tensors, a checkpoint may keep either.
  const bool only_head = !source_.has(vocabulary.embedding + ".weight") && source_.has(vocabulary.head + ".weight");
  embedding_ = load_table(vocabulary.tied && only_head ? vocabulary.head : vocabulary.embedding, vocabulary.size,
                          vocabulary.width);
  const Value out = new_value(vocabulary.width);
  new_op(OCTAVO_OP_EMBED).embed = {.out = out.id, .table = embedding_, .scale = 1};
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
      .weight = spec.affine ? load_vector(module + ".weight", width, 1)
                            : new_vector("ones", options_.dtype, std::vector<float>(width, 1)),
      .bias = spec.affine && spec.kind == OCTAVO_NORM_LAYER ? load_vector(module + ".bias", width, 0) : OCTAVO_NONE,
      .kind = spec.kind,
      .epsilon = spec.epsilon,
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
  std::vector<float> biases;
  for (const Projection& projection : projections) {
    if (projection.width > kMaxWidth) {
      throw LoadError("config.json gives {} an impossible width of {}", projection.module, projection.width);
    }
    const auto width = static_cast<int>(projection.width);
    weight.parts.push_back(source_.take_matrix(projection.module + ".weight", width, in.width, spec.transposed));
    if (!spec.bias) continue;
    const std::vector<float> bias = source_.take_vector(projection.module + ".bias", width, 0);
    biases.insert(biases.end(), bias.begin(), bias.end());
  }
  const Value out = new_value(weight.rows());
  new_op(OCTAVO_OP_LINEAR).linear = {
      .in = in.id,
      .out = out.id,
      .weight = new_weight(std::move(weight)),
      .bias = spec.bias ? new_vector(projections.front().module + ".bias", options_.dtype, biases) : OCTAVO_NONE,
  };
  return out;
}

// The two differ in how they would be split between devices, which a model thus need not know.
Value Builder::row_linear(Value in, const Projection& projection, const LinearSpec& spec) {
  return column_linear(in, {projection}, spec);
}

Value Builder::activate(Value in, OctavoActivationKind kind) { return activation(in, kind, false); }

Value Builder::gate(Value in, OctavoActivationKind kind) { return activation(in, kind, true); }

Value Builder::attend(Value qkv, const AttentionSpec& spec) {
  OCTAVO_CHECK(qkv.width == (spec.heads + 2 * spec.kv_heads) * spec.head_dim && spec.heads % spec.kv_heads == 0);
  const auto head_norm = [&](const std::string& module) {
    return module.empty() ? OCTAVO_NONE : load_vector(module + ".weight", spec.head_dim, 1);
  };
  const OctavoCacheLayer cache = new_cache_layer(spec.kv_heads, spec.head_dim);
  const Value queries = new_value(spec.heads * spec.head_dim);
  new_op(OCTAVO_OP_ROPE_STORE).rope_store = {
      .in = qkv.id,
      .out = queries.id,
      .query_norm = head_norm(spec.query_norm),
      .key_norm = head_norm(spec.key_norm),
      .frequencies = spec.rope ? share_frequencies(spec.rope->frequencies) : OCTAVO_NONE,
      .heads = spec.heads,
      .cache = cache,
      .norm_epsilon = spec.norm_epsilon,
      .rope_scale = spec.rope ? spec.rope->scale : 1,
  };
  const Value out = new_value(queries.width);
  new_op(OCTAVO_OP_ATTENTION).attention = {
      .in = queries.id, .out = out.id, .heads = spec.heads, .cache = cache, .scale = spec.scale, .sinks = OCTAVO_NONE};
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
  new_op(OCTAVO_OP_LINEAR).linear = {.in = hidden.id, .out = program_.logits, .weight = weight, .bias = OCTAVO_NONE};
}

Program Builder::finish() && {
  OCTAVO_CHECK(program_.logits != OCTAVO_NONE && program_.max_model_len > 0);
  source_.check_all_taken();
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
  program_.weights.push_back(std::move(weight));
  return static_cast<int32_t>(program_.weights.size() - 1);
}

int32_t Builder::new_vector(const std::string& name, DType dtype, std::vector<float> values) {
  const auto size = static_cast<int>(values.size());
  return new_weight({name, dtype, size, {{1, ComputedRows{std::move(values)}}}});
}

int32_t Builder::load_vector(const std::string& name, int size, float neutral) {
  return new_vector(name, options_.dtype, source_.take_vector(name, size, neutral));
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

OctavoCacheLayer Builder::new_cache_layer(int kv_heads, int head_dim) {
  if (program_.cache_groups.empty()) program_.cache_groups.push_back({.kv_heads = kv_heads, .head_dim = head_dim});
  OctavoCacheGroup& group = program_.cache_groups.front();
  OCTAVO_CHECK(group.kv_heads == kv_heads && group.head_dim == head_dim);
  return {.group = 0, .layer = group.layers++};
}

Value Builder::activation(Value in, OctavoActivationKind kind, bool gated) {
  const Value out = new_value(gated ? in.width / 2 : in.width);
  new_op(OCTAVO_OP_ACTIVATION).activation = {.in = in.id, .out = out.id, .kind = kind, .gated = gated};
  return out;
}

}  // namespace octavo
