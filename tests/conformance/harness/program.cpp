#include "conformance/harness/program.h"

#include <array>
#include <limits>
#include <numeric>

#include "base/format.h"

namespace octavo::conformance {
namespace {

constexpr int kNeverRead = std::numeric_limits<int>::max();

void read_weight(void* reader, int32_t index, int32_t first_row, int32_t row_count, void* out) {
  const Weight& weight = static_cast<const Program*>(reader)->weights[index];
  convert(weight.row(first_row), DType::kF32, out, base_dtype(weight.dtype),
          static_cast<size_t>(row_count) * weight.columns);
}

}  // namespace

Tokens random_tokens(int count, uint64_t seed) {
  Random random(seed);
  Tokens all(kVocabulary - 1);
  std::iota(all.begin(), all.end(), kPoison + 1);
  Tokens tokens;
  while (std::ssize(tokens) < count) {
    random.shuffle(all);
    tokens.insert(tokens.end(), all.begin(), all.end());
  }
  tokens.resize(count);
  return tokens;
}

Program::Program(const OctavoDeviceInfo& device, OctavoDType program_dtype)
    : dtype(program_dtype),
      value_dtype(device.f32_values != 0 ? OCTAVO_F32 : program_dtype),
      limits{.slots = 35,
             .tokens = 129,
             .outputs = 67,
             .positions = 400,
             .page_size = device.page_size,
             .top_logprobs = 5} {}

int Program::add_weight(int rows, int columns, float spread, float mean) {
  // A large weight repeats itself, which is quicker. With a prime period no two rows are alike.
  constexpr size_t kPeriod = 262'139;
  const size_t count = static_cast<size_t>(rows) * columns;
  Random random(weights.size());
  std::vector<float> pattern(std::min(count, kPeriod));
  for (float& number : pattern) number = mean + spread * random.centred();
  std::vector<float> narrow(pattern.size());
  convert(pattern.data(), DType::kF32, narrow.data(), base_dtype(dtype), pattern.size());
  convert(narrow.data(), base_dtype(dtype), pattern.data(), DType::kF32, pattern.size());

  std::vector<float>& data = weights.emplace_back(Weight{rows, columns, dtype, {}}).data;
  data.reserve(count);
  while (data.size() < count)
    data.insert(data.end(), pattern.data(), pattern.data() + std::min(kPeriod, count - data.size()));
  return static_cast<int>(weights.size()) - 1;
}

int Program::add_frequencies(int pairs) {
  Weight& weight = weights.emplace_back(Weight{1, pairs, OCTAVO_F32, {}});
  for (int i = 0; i < pairs; ++i) weight.data.push_back(static_cast<float>(0.97 * std::pow(500.0, -1.0 * i / pairs)));
  return static_cast<int>(weights.size()) - 1;
}

OctavoOp& Program::add_op(OctavoOpKind kind, std::string label, std::vector<int> inputs) {
  std::erase(inputs, OCTAVO_NONE);
  for (const int input : inputs) last_readers_[input] = static_cast<int>(ops.size());
  labels_.push_back(std::move(label));
  inputs_.push_back(std::move(inputs));
  return ops.emplace_back(OctavoOp{.size = sizeof(OctavoOp), .kind = kind});
}

int Program::add_value(OctavoRows rows, int width) {
  values.push_back({.rows = rows, .dtype = value_dtype, .width = width, .offset = 0});
  writers_.push_back(static_cast<int>(ops.size()) - 1);
  last_readers_.push_back(kNeverRead);
  return static_cast<int>(values.size()) - 1;
}

int Program::embed(int width, float spread, float mean, int vocabulary) {
  const int table = add_weight(vocabulary, width, spread, mean);
  std::fill_n(weights[table].data.begin() + kPoison * width, width, std::numeric_limits<float>::quiet_NaN());
  return embed_from(table);
}

int Program::embed_from(int table) {
  OctavoEmbed& op = add_op(OCTAVO_OP_EMBED, "embed", {}).embed;
  op = {.out = add_value(OCTAVO_ROWS_TOKENS, weights[table].columns), .table = table};
  return op.out;
}

int Program::add_positions(int in, int offset) {
  OctavoAddPositions& op = add_op(OCTAVO_OP_ADD_POSITIONS, format("add_positions+{}", offset), {in}).add_positions;
  op = {.in = in,
        .out = add_value_like(in),
        .table = add_weight(limits.positions + offset, values[in].width, 1),
        .offset = offset};
  return op.out;
}

Normed Program::norm(int in, int residual, OctavoNormKind kind, bool bias, float epsilon) {
  const int width = values[in].width;
  const std::string label = format("{}_norm{}", kind == OCTAVO_NORM_RMS ? "rms" : "layer", bias ? "+bias" : "");
  OctavoNorm& op = add_op(OCTAVO_OP_NORM, label, {in, residual}).norm;
  op = {.in = in,
        .residual = residual,
        .sum = residual == OCTAVO_NONE ? OCTAVO_NONE : add_value_like(in),
        .out = add_value_like(in),
        .weight = add_weight(1, width, 0.3F, 1),
        .bias = bias ? add_weight(1, width, 0.5F) : OCTAVO_NONE,
        .kind = kind,
        .epsilon = epsilon};
  return {.out = op.out, .sum = op.sum};
}

int Program::linear(int in, int width, bool bias) {
  const int depth = values[in].width;
  const int weight = add_weight(width, depth, 1 / std::sqrt(static_cast<float>(depth)));
  return linear_from(in, weight, bias ? add_weight(1, width, 0.5F) : OCTAVO_NONE);
}

int Program::linear_from(int in, int weight, int bias) {
  OctavoLinear& op = add_op(OCTAVO_OP_LINEAR, bias == OCTAVO_NONE ? "linear" : "linear+bias", {in}).linear;
  op = {.in = in, .out = add_value(values[in].rows, weights[weight].rows), .weight = weight, .bias = bias};
  return op.out;
}

int Program::activation(int in, OctavoActivationKind kind, bool gated) {
  constexpr std::array kNames{"silu", "gelu", "gelu_tanh", "relu"};
  OctavoActivation& op =
      add_op(OCTAVO_OP_ACTIVATION, format("{}{}", gated ? "gated_" : "", kNames[kind]), {in}).activation;
  op = {.in = in, .out = add_value(values[in].rows, values[in].width / (gated ? 2 : 1)), .kind = kind, .gated = gated};
  return op.out;
}

int Program::add_cache_group(int layers, int kv_heads, int head_dim) {
  groups.push_back({.layers = layers, .kv_heads = kv_heads, .head_dim = head_dim});
  return static_cast<int>(groups.size()) - 1;
}

int Program::rope_store(int in, OctavoCacheLayer cache, Rotation rotation) {
  const OctavoCacheGroup& group = groups[cache.group];
  const int heads = values[in].width / group.head_dim - 2 * group.kv_heads;
  const auto norm_weight = [&] { return rotation.norms ? add_weight(1, group.head_dim, 0.3F, 1) : OCTAVO_NONE; };
  const std::string label = format("rope_store<{}:{} heads of {}, {} pairs{}, pages of {}>", heads, group.kv_heads,
                                   group.head_dim, rotation.pairs, rotation.norms ? ", norms" : "", limits.page_size);
  OctavoRopeStore& op = add_op(OCTAVO_OP_ROPE_STORE, label, {in}).rope_store;
  op = {.in = in,
        .out = add_value(OCTAVO_ROWS_TOKENS, heads * group.head_dim),
        .query_norm = norm_weight(),
        .key_norm = norm_weight(),
        .frequencies = rotation.pairs > 0 ? add_frequencies(rotation.pairs) : OCTAVO_NONE,
        .heads = heads,
        .cache = cache,
        .norm_epsilon = 0.25F,
        .rope_scale = rotation.scale};
  return op.out;
}

int Program::attention(int queries, OctavoCacheLayer cache) {
  const int head_dim = groups[cache.group].head_dim;
  OctavoAttention& op = add_op(OCTAVO_OP_ATTENTION, "attention", {queries}).attention;
  // Sharper than a model's, so that single keys matter.
  op = {.in = queries,
        .out = add_value_like(queries),
        .heads = values[queries].width / head_dim,
        .cache = cache,
        .scale = 2 / std::sqrt(static_cast<float>(head_dim))};
  return op.out;
}

int Program::select(int in) {
  OctavoSelect& op = add_op(OCTAVO_OP_SELECT, "select", {in}).select;
  op = {.in = in, .out = add_value(OCTAVO_ROWS_OUTPUTS, values[in].width)};
  return op.out;
}

void Program::set_logits(int value) {
  logits = value;
  values[value].dtype = OCTAVO_F32;
}

void Program::finish() {
  if (logits == OCTAVO_NONE) set_logits(linear(select(embed(8)), kVocabulary));
  if (groups.empty()) add_cache_group(1, 1, 64);
  for (const Weight& weight : weights) weight_views_.push_back({"weight", weight.dtype, weight.rows, weight.columns});
  plan_arena();
}

// Each value takes the lowest offset that is free when it is written.
void Program::plan_arena() {
  const auto end_of = [&](const OctavoValue& value) {
    const uint64_t rows = value.rows == OCTAVO_ROWS_TOKENS ? limits.tokens : limits.outputs;
    return value.offset + (rows * value.width * size_of(base_dtype(value.dtype)) + 255) / 256 * 256;
  };
  for (size_t index = 0; index < values.size(); ++index) {
    OctavoValue& value = values[index];
    for (size_t other = 0; other < index;) {
      const bool live = last_readers_[other] > writers_[index] - OCTAVO_FUSION_WINDOW;
      const bool collides = live && value.offset < end_of(values[other]) && values[other].offset < end_of(value);
      if (collides) value.offset = end_of(values[other]);
      other = collides ? 0 : other + 1;
    }
    arena_bytes_ = std::max(arena_bytes_, end_of(value));
  }
}

OctavoProgram Program::view(std::vector<const OctavoOp*>& op_pointers) const {
  for (const OctavoOp& op : ops) op_pointers.push_back(&op);
  return {.size = sizeof(OctavoProgram),
          .dtype = dtype,
          .limits = limits,
          .op_count = static_cast<int>(ops.size()),
          .value_count = static_cast<int>(values.size()),
          .weight_count = static_cast<int>(weights.size()),
          .cache_group_count = static_cast<int>(groups.size()),
          .ops = op_pointers.data(),
          .values = values.data(),
          .weights = weight_views_.data(),
          .cache_groups = groups.data(),
          .arena_bytes = arena_bytes_,
          .logits = logits,
          .read_weight = read_weight,
          .reader = const_cast<Program*>(this)};
}

std::vector<int> Program::results() const {
  std::vector<int> found;
  for (int value = 0; value < std::ssize(values); ++value) {
    if (last_readers_[value] == kNeverRead) found.push_back(value);
  }
  return found;
}

std::string Program::describe(int value, int depth) const {
  const int op = writers_[value];
  const bool is_sum = ops[op].kind == OCTAVO_OP_NORM && ops[op].norm.sum == value;
  std::string inputs;
  for (const int input : inputs_[op])
    inputs += (inputs.empty() ? "" : ", ") + (depth > 1 ? describe(input, depth - 1) : "...");
  return format("{}{}({})[{}]", labels_[op], is_sum ? ".sum" : "", inputs, values[value].width);
}

}  // namespace octavo::conformance
