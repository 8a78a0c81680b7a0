#include "conformance/harness/program.h"

#include <array>
#include <limits>
#include <numeric>
#include <tuple>

#include "base/format.h"

namespace octavo::conformance {
namespace {

constexpr int kNeverRead = std::numeric_limits<int>::max();

void read_weight(void* reader, int32_t index, int32_t first_row, int32_t row_count, void* out) {
  static_cast<const Program*>(reader)->weights[index].read(first_row, row_count, out);
}

OctavoCacheLayer with_scales(OctavoCacheLayer cache) {
  const auto place = static_cast<float>(1 + cache.layer + 2 * cache.group);
  if (cache.key_scale == 0) cache.key_scale = 0.0113F * place;
  if (cache.value_scale == 0) cache.value_scale = 0.37F / place;
  return cache;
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
      input_dtype(device.bf16_inputs != 0 && program_dtype == OCTAVO_BF16 ? OCTAVO_BF16 : value_dtype),
      limits{.slots = 35,
             .tokens = 129,
             .outputs = 67,
             .positions = 400,
             .page_size = device.page_size,
             .top_logprobs = 5} {}

int Program::keep(Weight weight) {
  weights.push_back(std::move(weight));
  return static_cast<int>(weights.size()) - 1;
}

int Program::add_weight(int rows, int columns, float spread, float mean) {
  return keep(random_weight(rows, columns, dtype, spread, mean, weights.size()));
}

int Program::add_f32_row(std::vector<float> numbers) {
  return keep({1, static_cast<int>(numbers.size()), OCTAVO_F32, std::move(numbers)});
}

int Program::add_orders(int rows, int width, int sources) {
  Weight orders{rows, width, OCTAVO_F32};
  Random random(weights.size());
  std::vector<float> order(std::max(width, sources), -1);
  std::iota(order.begin(), order.begin() + sources, 0.0F);
  for (int row = 0; row < rows; ++row) {
    random.shuffle(order);
    orders.data.insert(orders.data.end(), order.begin(), order.begin() + width);
  }
  return keep(std::move(orders));
}

int Program::add_frequencies(int pairs) {
  std::vector<float> frequencies(pairs);
  for (int i = 0; i < pairs; ++i) frequencies[i] = static_cast<float>(0.97 * std::pow(500.0, -1.0 * i / pairs));
  return add_f32_row(std::move(frequencies));
}

// Most compete with the keys. The exponentials of two overflow and vanish.
int Program::add_sinks(int heads) {
  Weight sinks = random_weight(1, heads, OCTAVO_F32, 1.5F, 5, weights.size());
  if (heads > 3) std::tie(sinks.data[2], sinks.data[3]) = std::pair(120.0F, -120.0F);
  return keep(std::move(sinks));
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

int Program::embed_from(int table, float scale, int first_token) {
  OctavoEmbed& op = add_op(OCTAVO_OP_EMBED, scale == 1 ? "embed" : format("embed*{}", scale), {}).embed;
  op = {.out = add_value(OCTAVO_ROWS_TOKENS, weights[table].columns),
        .table = table,
        .scale = scale,
        .first_token = first_token};
  return op.out;
}

int Program::add_input(int in, int width) {
  OctavoInput& op = add_op(OCTAVO_OP_INPUT, "input", {in}).input;
  op = {.in = in, .out = add_value(OCTAVO_ROWS_TOKENS, width)};
  return op.out;
}

int Program::input(int in) { return add_input(in, values[in].width); }

int Program::patches(int width) {
  is_encoder_ = true;
  return add_input(OCTAVO_NONE, width);
}

int Program::add_positions(int in, int offset) {
  OctavoAddPositions& op = add_op(OCTAVO_OP_ADD_POSITIONS, format("add_positions+{}", offset), {in}).add_positions;
  op = {.in = in,
        .out = add_value_like(in),
        .table = add_weight(limits.positions + offset, values[in].width, 1),
        .offset = offset};
  return op.out;
}

Normed Program::norm(int in, int residual, OctavoNormKind kind, bool bias, float epsilon, float weight_offset) {
  const int width = values[in].width;
  const std::string label = format("{}_norm{}{}", kind == OCTAVO_NORM_RMS ? "rms" : "layer",
                                   weight_offset != 0 ? "+offset" : "", bias ? "+bias" : "");
  OctavoNorm& op = add_op(OCTAVO_OP_NORM, label, {in, residual}).norm;
  op = {.in = in,
        .residual = residual,
        .sum = residual == OCTAVO_NONE ? OCTAVO_NONE : add_value_like(in),
        .out = add_value_like(in),
        .weight = add_weight(1, width, 0.3F, 1 - weight_offset),
        .bias = bias ? add_weight(1, width, 0.5F) : OCTAVO_NONE,
        .kind = kind,
        .epsilon = epsilon,
        .weight_offset = weight_offset};
  return {.out = op.out, .sum = op.sum};
}

int Program::linear(int in, int width, bool bias, const OctavoFormat& packed) {
  const int depth = values[in].width;
  const int weight = packed.packing == OCTAVO_PLAIN ? add_weight(width, depth, 1 / std::sqrt(static_cast<float>(depth)))
                                                    : keep(random_stack(width, depth, dtype, packed, weights.size()));
  return linear_from(in, weight, bias ? add_weight(1, width, 0.5F) : OCTAVO_NONE);
}

int Program::linear_from(int in, int weight, int bias) {
  const std::string label =
      format("linear<{}>{}", conformance::describe(weights[weight].format), bias == OCTAVO_NONE ? "" : "+bias");
  OctavoLinear& op = add_op(OCTAVO_OP_LINEAR, label, {in}).linear;
  op = {.in = in, .out = add_value(values[in].rows, weights[weight].rows), .weight = weight, .bias = bias};
  return op.out;
}

int Program::adapt(int in, int base, const std::vector<int>& widths) {
  OctavoAdapt& op = add_op(OCTAVO_OP_ADAPT, format("adapt<from site {}>", next_site_), {in, base}).adapt;
  op = {.in = in,
        .base = base,
        .out = add_value_like(base),
        .first_site = next_site_,
        .part_count = static_cast<int>(widths.size())};
  std::ranges::copy(widths, op.widths);
  next_site_ += op.part_count + op.part_count % 2;
  return op.out;
}

int Program::activation(int in, OctavoActivationKind kind, bool gated) {
  constexpr std::array kNames{"silu", "gelu", "gelu_tanh", "relu", "gelu_quick"};
  OctavoActivation& op =
      add_op(OCTAVO_OP_ACTIVATION, format("{}{}", gated ? "gated_" : "", kNames[kind]), {in}).activation;
  op = {.in = in, .out = add_value(values[in].rows, values[in].width / (gated ? 2 : 1)), .kind = kind, .gated = gated};
  return op.out;
}

int Program::gate(int in, int gate, int addend) {
  OctavoGate& op = add_op(OCTAVO_OP_GATE, "gate", {in, gate, addend}).gate;
  op = {.in = in, .gate = gate, .addend = addend, .out = add_value_like(in)};
  return op.out;
}

int Program::gather(int in, int more, int width) {
  const int sources = values[in].width + (more == OCTAVO_NONE ? 0 : values[more].width);
  OctavoGather& op = add_op(OCTAVO_OP_GATHER, "gather", {in, more}).gather;
  op = {.in = in, .more = more, .out = add_value(values[in].rows, width), .order = add_orders(1, width, sources)};
  return op.out;
}

int Program::experts(int in, const Mixture& mixture) {
  const int width = values[in].width;
  const int all = mixture.count + mixture.shared;
  const bool is_ordered = mixture.ordered_width > 0;
  const auto bias = [&](int rows, int columns) {
    return mixture.biases ? add_weight(rows, columns, 0.5F) : OCTAVO_NONE;
  };
  const auto stack = [&](int rows, int columns, const OctavoFormat& packed) {
    return keep(random_stack(all * rows, columns, dtype, packed, weights.size()));
  };
  const std::string label =
      format("experts<{} of {} and {} shared, {} wide, limit {}{}{}{}; up {}; down {}>", mixture.chosen, mixture.count,
             mixture.shared, mixture.hidden, mixture.limit, mixture.renormalise ? ", renormalised" : "",
             mixture.biases ? ", biases" : "", is_ordered ? format(", ordered into {}", mixture.ordered_width) : "",
             conformance::describe(mixture.up), conformance::describe(mixture.down));
  OctavoExperts& op = add_op(OCTAVO_OP_EXPERTS, label, {in}).experts;
  op = {.in = in,
        .out = add_value_like(in),
        .router = add_weight(all, width, 1 / std::sqrt(static_cast<float>(width))),
        .router_bias = bias(1, all),
        .order = is_ordered ? add_orders(all, mixture.ordered_width, width) : OCTAVO_NONE,
        .up = stack(2 * mixture.hidden, is_ordered ? mixture.ordered_width : width, mixture.up),
        .up_bias = bias(all, 2 * mixture.hidden),
        .down = stack(width, mixture.hidden, mixture.down),
        .down_bias = bias(all, width),
        .count = mixture.count,
        .shared = mixture.shared,
        .chosen = mixture.chosen,
        .limit = mixture.limit,
        .renormalise = mixture.renormalise};
  return op.out;
}

int Program::delta_rule(int in, const DeltaShape& shape) {
  // Heads remember from less than a token to hundreds. The first one's softplus overflows if it is naive.
  constexpr std::array kRates{1e-4F, 0.5F, 0.003F, 12.0F, 0.05F};
  std::vector<float> rates(shape.value_heads);
  for (size_t head = 0; head < rates.size(); ++head) rates[head] = kRates[head % kRates.size()];
  Weight biases = random_weight(1, shape.value_heads, OCTAVO_F32, 1, 0, weights.size());
  biases.data[0] = 100;

  const int value_width = shape.value_heads * shape.value_dim;
  const std::string label = format("delta_rule<{} key heads of {}, {} value heads of {}, {} taps>", shape.key_heads,
                                   shape.key_dim, shape.value_heads, shape.value_dim, shape.taps);
  OctavoDeltaRule& op = add_op(OCTAVO_OP_DELTA_RULE, label, {in}).delta_rule;
  op = {.in = in,
        .out = add_value(OCTAVO_ROWS_TOKENS, value_width),
        .convolution = add_weight(shape.taps, 2 * shape.key_heads * shape.key_dim + value_width, 0.5F),
        .decay_rate = add_f32_row(std::move(rates)),
        .decay_bias = keep(std::move(biases)),
        .norm = add_weight(1, shape.value_dim, 0.3F, 1),
        .key_heads = shape.key_heads,
        .key_dim = shape.key_dim,
        .value_heads = shape.value_heads,
        .value_dim = shape.value_dim,
        .norm_epsilon = 1e-4F};  // Near the mean square, so that the scale of q matters.
  return op.out;
}

int Program::add_cache_group(int layers, int kv_heads, int head_dim, int window) {
  groups.push_back({.layers = layers, .kv_heads = kv_heads, .head_dim = head_dim, .window = window});
  return static_cast<int>(groups.size()) - 1;
}

int Program::rope_store(int in, OctavoCacheLayer cache, Rotation rotation) {
  cache = with_scales(cache);
  const OctavoCacheGroup& group = groups[cache.group];
  const int heads = values[in].width / group.head_dim - 2 * group.kv_heads;
  const auto norm_weight = [&] {
    return rotation.norms ? add_weight(1, group.head_dim, 0.3F, 1 - rotation.norm_offset) : OCTAVO_NONE;
  };
  const std::string scales = cache_packing == OCTAVO_FP8
                                 ? format(", FP8 scaled by {:.3g} and {:.3g}", cache.key_scale, cache.value_scale)
                                 : "";
  const std::string label =
      format("rope_store<{}:{} heads of {}, {} pairs{}, pages of {}{}>", heads, group.kv_heads, group.head_dim,
             rotation.pairs, rotation.norms ? ", norms" : "", limits.page_size, scales);
  OctavoRopeStore& op = add_op(OCTAVO_OP_ROPE_STORE, label, {in}).rope_store;
  op = {.in = in,
        .out = add_value(OCTAVO_ROWS_TOKENS, heads * group.head_dim),
        .query_norm = norm_weight(),
        .key_norm = norm_weight(),
        .frequencies = rotation.pairs > 0 ? add_frequencies(rotation.pairs) : OCTAVO_NONE,
        .heads = heads,
        .cache = cache,
        .norm_epsilon = 0.25F,
        .rope_scale = rotation.scale,
        .norm_offset = rotation.norm_offset};
  return op.out;
}

int Program::attention(int queries, OctavoCacheLayer cache, Scores scores) {
  cache = with_scales(cache);
  const int head_dim = groups[cache.group].head_dim;
  const int heads = values[queries].width / head_dim;
  const std::string label = format("attention<group {}, layer {}, window {}, softcap {}{}>", cache.group, cache.layer,
                                   groups[cache.group].window, scores.softcap, scores.sinks ? ", sinks" : "");
  OctavoAttention& op = add_op(OCTAVO_OP_ATTENTION, label, {queries}).attention;
  // Sharper than a model's, so that single keys matter.
  op = {.in = queries,
        .out = add_value_like(queries),
        .heads = heads,
        .cache = cache,
        .scale = 2 / std::sqrt(static_cast<float>(head_dim)),
        .softcap = scores.softcap,
        .sinks = scores.sinks ? add_sinks(heads) : OCTAVO_NONE,
        .patterns = scores.patterns};
  return op.out;
}

int Program::select(int in) {
  OctavoSelect& op = add_op(OCTAVO_OP_SELECT, "select", {in}).select;
  op = {.in = in, .out = add_value(OCTAVO_ROWS_OUTPUTS, values[in].width)};
  return op.out;
}

int Program::merge(int in, int count, bool averages) {
  merged_rows = count;
  OctavoMerge& op = add_op(OCTAVO_OP_MERGE, format("{}<{}>", averages ? "mean" : "merge", count), {in}).merge;
  op = {.in = in,
        .out = add_value(OCTAVO_ROWS_OUTPUTS, values[in].width * (averages ? 1 : count)),
        .count = count,
        .averages = averages};
  return op.out;
}

void Program::set_logits(int value, float softcap) {
  ops[writers_[value]].linear.softcap = softcap;
  logits = value;
  values[value].dtype = OCTAVO_F32;
}

int Program::sum(int in) {
  OctavoTransfer& op = add_op(OCTAVO_OP_SUM, "sum", {in}).transfer;
  op = {.in = in, .out = add_value_like(in)};
  return op.out;
}

void Program::join_logits(int width) {
  OctavoTransfer& op = add_op(OCTAVO_OP_JOIN, "join", {logits}).transfer;
  op = {.in = logits, .out = add_value(OCTAVO_ROWS_OUTPUTS, width)};
  logits = op.out;
  values[logits].dtype = OCTAVO_F32;
}

void Program::send(int in) { add_op(OCTAVO_OP_SEND, "send", {in}).transfer = {.in = in, .out = OCTAVO_NONE}; }

int Program::receive(int width) {
  OctavoTransfer& op = add_op(OCTAVO_OP_RECEIVE, "receive", {}).transfer;
  op = {.in = OCTAVO_NONE, .out = add_value(OCTAVO_ROWS_TOKENS, width)};
  return op.out;
}

void Program::finish() {
  if (logits == OCTAVO_NONE && !is_encoder_ && !has(OCTAVO_OP_SEND)) set_logits(linear(select(embed(8)), kVocabulary));
  if (groups.empty()) add_cache_group(1, 1, 64);
  for (const Weight& weight : weights) weight_views_.push_back(weight.view());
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
          .cache_packing = cache_packing,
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
          .reader = const_cast<Program*>(this),
          .peers = peers ? &*peers : nullptr};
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
