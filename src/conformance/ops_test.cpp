// Each op, and each chain that a back end may fuse, against the reference.

#include <cstring>

#include "conformance/fixture.h"

namespace octavo::conformance {
namespace {

constexpr std::array kActivations{OCTAVO_SILU, OCTAVO_GELU, OCTAVO_GELU_TANH, OCTAVO_RELU};

struct Heads {
  int heads, kv_heads, head_dim;
  Rotation rotation;

  int width() const { return (heads + 2 * kv_heads) * head_dim; }
};

constexpr std::array kHeads{
    Heads{3, 3, 16, {}},
    Heads{6, 2, 64, {.pairs = 32}},
    Heads{4, 1, 80, {.pairs = 10}},
    Heads{7, 1, 64, {.pairs = 16, .scale = 1.25F, .norms = true}},
    Heads{8, 1, 128, {.pairs = 64, .norms = true}},
    Heads{2, 2, 128, {.norms = true}},
    Heads{8, 2, 16, {.pairs = 8, .scale = 0.75F}},
};

TEST_P(Conformance, DescribesItself) {
  const OctavoDeviceInfo& info = device().info();
  EXPECT_NE(info.name[0], '\0');
  EXPECT_GT(info.free_bytes, 0U);
  EXPECT_LE(info.free_bytes, info.total_bytes);
  EXPECT_GT(info.page_size, 0);
  EXPECT_TRUE(info.max_steps_in_flight == 1 || info.max_steps_in_flight == 2);
}

TEST_P(Conformance, KeepsWithinTheSizeOfAStruct) {
  constexpr int32_t kUntouched = -7;
  OctavoDeviceInfo shorter{.size = offsetof(OctavoDeviceInfo, page_size), .page_size = kUntouched};
  call("describe", device().api().describe, device().handle(), &shorter);
  EXPECT_EQ(shorter.dtypes, device().info().dtypes);
  EXPECT_EQ(shorter.page_size, kUntouched);

  struct {
    OctavoDeviceInfo info;
    uint64_t later_ability;
  } longer{{.size = sizeof longer}, 0};
  call("describe", device().api().describe, device().handle(), &longer.info);
  EXPECT_EQ(longer.info.page_size, device().info().page_size);
  EXPECT_EQ(longer.later_ability, 0U);
}

TEST_P(Conformance, NamesAnUnknownOpBeforeReadingWeights) {
  Program program = new_program();
  program.activation(program.embed(8), OCTAVO_RELU, false);
  program.finish();
  const int32_t unknown = 4242;
  std::memcpy(&program.ops[1].kind, &unknown, sizeof unknown);
  std::vector<const OctavoOp*> ops;
  OctavoProgram view = program.view(ops);
  view.read_weight = [](void*, int32_t weight, int32_t, int32_t, void*) { ADD_FAILURE() << "read weight " << weight; };

  OctavoFootprint footprint{.size = sizeof footprint};
  OctavoError error{};
  EXPECT_EQ(device().api().measure(device().handle(), &view, &footprint, &error), OCTAVO_UNSUPPORTED);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "4242", error.message);

  OctavoModel* model = nullptr;
  error = {};
  EXPECT_EQ(device().api().load(device().handle(), &view, &model, &error), OCTAVO_UNSUPPORTED);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "4242", error.message);
}

TEST_P(Conformance, MeasuresWeightsWorkspaceAndPages) {
  Program program = new_program();
  add_decoder(program, {.layers = 3, .width = 256, .hidden = 512, .heads = 4, .kv_heads = 2});
  program.add_cache_group(1, 1, 64);
  program.finish();
  const size_t element = size_of(base_dtype(program.dtype));
  uint64_t weight_bytes = 0;
  for (const Weight& weight : program.weights) weight_bytes += weight.data.size() * size_of(base_dtype(weight.dtype));
  std::vector<const OctavoOp*> ops;

  const OctavoFootprint footprint = measure(device(), program);
  EXPECT_GE(footprint.weight_bytes, weight_bytes);
  EXPECT_LE(footprint.weight_bytes, 2 * weight_bytes);
  EXPECT_GE(footprint.workspace_bytes, program.view(ops).arena_bytes);
  EXPECT_GE(footprint.page_bytes, program.limits.page_size * 3 * 2 * 2 * 64 * element);
  EXPECT_EQ(footprint.state_pages, 0);
}

TEST_P(Conformance, EmbeddingScale) {
  Program program = new_program();
  const int table = program.add_weight(kVocabulary, 72, 1);
  program.embed_from(table, 8.4853F);
  program.embed_from(program.add_weight(kVocabulary, 1032, 1), 0.3F);
  const int residual = program.embed_from(table, 12);
  program.norm(program.embed_from(table, 3), residual, OCTAVO_NORM_RMS, false);
  program.set_logits(program.linear_from(program.select(program.embed_from(table, 0.25F)), table));
  expect_matches_reference(program, 3);
}

TEST_P(Conformance, EmbedPositionsAndSelect) {
  Program program = new_program();
  for (const int width : {8, 72, 1032}) {
    program.embed(width);
    program.add_positions(program.embed(width), width == 8 ? 0 : 2);
    program.select(program.embed(width));
  }
  expect_matches_reference(program);
}

TEST_P(Conformance, TableSharedWithTheLogits) {
  Program program = new_program();
  const int table = program.add_weight(kVocabulary, 72, 1);
  program.embed_from(table);
  program.set_logits(program.linear_from(program.select(program.embed_from(table)), table));
  expect_matches_reference(program);
}

TEST_P(Conformance, PackedTableSharedWithTheLogits) {
  if (device().info().int8_input_group == 0) GTEST_SKIP() << "the device takes no packed tables";
  Formats formats = formats_of(Scheme::kInt8InputGroups);
  if (formats.empty()) formats = formats_of(Scheme::kInt8);
  for (const OctavoFormat& packed : formats) {
    if (packed.packing != OCTAVO_INT8) continue;
    Program program = new_program();
    const int table = program.keep(random_stack(kVocabulary, 160, program.dtype, packed, 1));
    program.embed_from(table, packed.has_zeros != 0 ? 1 : 8.4853F);
    program.set_logits(program.linear_from(program.select(program.embed(160)), table));
    expect_matches_reference(program, 13);
  }
}

TEST_P(Conformance, Norms) {
  Program program = new_program();
  for (const OctavoNormKind kind : {OCTAVO_NORM_RMS, OCTAVO_NORM_LAYER}) {
    program.norm(program.embed(8), OCTAVO_NONE, kind, false);
    program.norm(program.embed(200, 0.1F), OCTAVO_NONE, kind, true, 0.02F);  // Epsilon matters.
    program.norm(program.embed(72, 1, 40), OCTAVO_NONE, kind, true);         // A one-pass variance cancels.
    program.norm(program.embed(72, 2000), OCTAVO_NONE, kind, false);         // The squares overflow F16.
    program.norm(program.select(program.embed(72)), OCTAVO_NONE, kind, false);
    for (const int width : {136, 1032}) {
      const int residual = program.embed(width, 3, 1);
      program.norm(program.embed(width), residual, kind, width == 136);
    }
  }
  expect_matches_reference(program);
}

TEST_P(Conformance, NormOffsets) {
  Program program = new_program();
  program.norm(program.embed(72), OCTAVO_NONE, OCTAVO_NORM_RMS, false, 1e-6F, 1);
  program.norm(program.embed(136), OCTAVO_NONE, OCTAVO_NORM_LAYER, true, 1e-6F, 0.5F);
  // As in Gemma, where a block's result is normalised before it is added.
  const int residual = program.embed(256);
  const int update =
      program.norm(program.linear(program.embed(64), 256), OCTAVO_NONE, OCTAVO_NORM_RMS, false, 1e-6F, 1).out;
  program.norm(update, residual, OCTAVO_NORM_RMS, false, 1e-6F, 1);
  expect_matches_reference(program, 3);
}

TEST_P(Conformance, LargeNorms) {
  Program program = new_program();
  for (const int width : {4096, 8200}) {
    const int residual = program.embed(width);
    program.norm(program.embed(width), residual, width == 4096 ? OCTAVO_NORM_RMS : OCTAVO_NORM_LAYER, width != 4096);
  }
  expect_matches_reference(program, 16);
}

TEST_P(Conformance, Activations) {
  Program program = new_program();
  for (const OctavoActivationKind kind : kActivations) {
    program.activation(program.embed(136, 3), kind, false);
    program.activation(program.embed(2 * 200, 3), kind, true);
    program.activation(program.embed(8, 100), kind, false);  // Exponentials overflow.
    program.activation(program.select(program.embed(2 * 8)), kind, true);
  }
  expect_matches_reference(program);
}

TEST_P(Conformance, Gates) {
  Program program = new_program();
  for (const auto& [width, spread] : {std::pair{136, 3.0F}, {1032, 1.0F}, {8, 100.0F}}) {
    const int gates = program.embed(width, spread);
    program.gate(program.embed(width), gates);
  }
  const int gates = program.select(program.embed(72));
  program.gate(program.select(program.embed(72)), gates);
  expect_matches_reference(program, 3);
}

TEST_P(Conformance, GatesWithAddendsAndNarrowGates) {
  Program program = new_program();
  for (const auto& [width, gate_width] : {std::pair{136, 136}, {136, 8}, {1032, 64}}) {
    const int gates = program.embed(gate_width, 3);
    const int addend = program.embed(width);
    program.gate(program.embed(width), gates, addend);
    program.gate(program.embed(width), gates);
  }
  // As a shared expert joins the routed ones, when their formats differ.
  const int in = program.select(program.embed(64));
  const int routed = program.experts(in, {});
  const int gates = program.linear(in, 8);
  program.gate(program.linear(in, 64), gates, routed);
  expect_matches_reference(program, 5);
}

TEST_P(Conformance, Gathers) {
  Program program = new_program();
  for (const auto& [from, to] : {std::pair{8, 8}, {72, 96}, {136, 40}, {2056, 2080}})
    program.gather(program.embed(from), OCTAVO_NONE, to);
  for (const auto& [first, second] : {std::pair{8, 200}, {128, 24}}) {
    const int more = program.embed(second);
    program.gather(program.embed(first), more, first + second + 8);
  }
  const int more = program.select(program.embed(16));
  program.gather(program.select(program.embed(72)), more, 88);
  const int repeated = program.gather(program.embed(64), OCTAVO_NONE, 64);
  std::fill_n(program.weights[program.writer(repeated).gather.order].data.begin(), 20, 63.0F);
  expect_matches_reference(program, 3);
}

TEST_P(Conformance, GathersAroundProducts) {
  Program program = new_program();
  const int in = program.embed(64);
  const auto joined = [&](int first, int second) {
    const int more = program.linear(in, second);
    return program.gather(program.linear(in, first), more, first + second);
  };
  program.activation(joined(96, 96), OCTAVO_SILU, true);
  const OctavoCacheLayer cache{program.add_cache_group(1, 1, 64), 0};
  program.attention(program.rope_store(joined(128, 128), cache, {.pairs = 32}), cache);
  const int normed = program.norm(program.embed(72), OCTAVO_NONE, OCTAVO_NORM_RMS, false).out;
  program.linear(program.gather(normed, OCTAVO_NONE, 96), 64);
  expect_matches_reference(program, 5);
}

TEST_P(Conformance, LargeGathers) {
  SKIP_ON_THE_HOST();
  Program program = new_program();
  program.limits.tokens = program.limits.positions = 300;
  const int more = program.embed(28'672);
  program.gather(program.embed(28'672), more, 2 * 28'672);
  program.finish();
  Runner runner(device(), program, 1000);
  EXPECT_NO_FAULTS(row_count_faults(runner, 300, 7));
}

TEST_P(Conformance, SoftcapOfLogits) {
  for (const auto& [depth, softcap] : {std::pair{72, 1.5F}, {128, 30.0F}, {64, 0.01F}}) {
    Program program = new_program();
    program.set_logits(program.linear(program.select(program.embed(depth, 4)), kVocabulary, depth == 72), softcap);
    expect_matches_reference(program, 5);
  }
}

TEST_P(Conformance, Linears) {
  Program program = new_program();
  for (const auto& [depth, width] : {std::pair{8, 8}, {24, 200}, {72, 40}, {128, 128}, {520, 72}}) {
    program.linear(program.embed(depth), width, false);
    program.linear(program.embed(depth), width, true);
  }
  program.linear(program.select(program.embed(40)), 24, true);
  program.set_logits(program.linear(program.select(program.embed(136)), kVocabulary, true));
  expect_matches_reference(program);
}

TEST_P(Conformance, LargeLinears) {
  Program program = new_program();
  enlarge(program);
  program.linear(program.embed(72), 136, true);
  program.linear(program.embed(2056), 72);
  program.linear(program.embed(256), 576);
  expect_matches_reference(program, 7);
}

TEST_P(Conformance, RopeUpToLargePositions) {
  Program program = new_program();
  program.limits.positions = 131'072;
  program.limits.slots = 4;
  for (const Heads& shape : kHeads) {
    const int group = program.add_cache_group(1, shape.kv_heads, shape.head_dim);
    program.rope_store(program.embed(shape.width()), {group, 0}, shape.rotation);
  }
  program.finish();
  Runner runner(device(), program, 400);
  const Tokens tokens = random_tokens(program.limits.positions + 1, 1);
  std::vector<Piece> spans;
  std::vector<Piece> singles;
  for (const int start : {0, 2040, 65'520, 131'072 - 32}) {
    Sequence* sequence = &runner.admit(tokens, {}, start);
    spans.push_back({sequence, 31});
    singles.push_back({sequence});
  }
  runner.run(spans);
  runner.run(singles);
  EXPECT_NO_FAULTS(value_faults(runner));
}

TEST_P(Conformance, Attention) {
  for (const Heads& shape : kHeads) {
    Program program = new_program();
    const OctavoCacheLayer cache{program.add_cache_group(1, shape.kv_heads, shape.head_dim), 0};
    program.attention(program.rope_store(program.embed(shape.width()), cache, shape.rotation), cache);
    expect_matches_reference(program);
  }
}

TEST_P(Conformance, AttentionWithHugeScores) {
  Program program = new_program();
  const OctavoCacheLayer cache{program.add_cache_group(1, 1, 64), 0};
  program.attention(program.rope_store(program.embed(4 * 64), cache, {}), cache);
  program.ops.back().attention.scale = 8;
  expect_matches_reference(program);
}

TEST_P(Conformance, AttentionInSeveralGroupsAndLayers) {
  Program program = new_program();
  for (const auto& [layers, kv_heads] : {std::pair{2, 1}, {1, 2}}) {
    const int group = program.add_cache_group(layers, kv_heads, 64);
    for (int layer = 0; layer < layers; ++layer) {
      const int in = program.embed((2 + 2 * kv_heads) * 64);
      program.attention(program.rope_store(in, {group, layer}, {.pairs = 32}), {group, layer});
    }
  }
  expect_matches_reference(program);
}

TEST_P(Conformance, FusedFeedForward) {
  Program program = new_program();
  for (const OctavoActivationKind kind : kActivations) {
    const bool gated = kind != OCTAVO_RELU;
    const bool bias = kind == OCTAVO_GELU || kind == OCTAVO_RELU;
    const OctavoNormKind norm = bias ? OCTAVO_NORM_LAYER : OCTAVO_NORM_RMS;
    const int width = bias ? 72 : 128;
    const int residual = program.embed(width);
    const Normed first = program.norm(program.embed(width), residual, norm, bias);
    const int hidden = program.activation(program.linear(first.out, 2 * width * (gated ? 2 : 1), bias), kind, gated);
    program.norm(program.linear(hidden, width, bias), first.sum, norm, bias);
  }
  expect_matches_reference(program);
}

TEST_P(Conformance, FusedProjectionAndAttention) {
  for (const Heads& shape : {kHeads[1], kHeads[2], kHeads[4]}) {
    Program program = new_program();
    const OctavoCacheLayer cache{program.add_cache_group(1, shape.kv_heads, shape.head_dim), 0};
    const int heads = program.linear(program.embed(64), shape.width(), !shape.rotation.norms);
    program.attention(program.rope_store(heads, cache, shape.rotation), cache);
    expect_matches_reference(program, 3);
  }
}

TEST_P(Conformance, ValuesWithTwoReadersSurviveFusion) {
  Program program = new_program();
  const int residual = program.embed(64);
  const int normed = program.norm(residual, OCTAVO_NONE, OCTAVO_NORM_RMS, false).out;
  const int wide = program.linear(normed, 4 * 64);
  const int narrow = program.linear(program.activation(wide, OCTAVO_SILU, true), 64);
  program.norm(narrow, residual, OCTAVO_NORM_RMS, false);
  const OctavoCacheLayer cache{program.add_cache_group(1, 1, 64), 0};
  const int queries = program.rope_store(wide, cache, {.pairs = 32});
  program.attention(queries, cache);
  for (const int value : {normed, wide, narrow, queries}) program.select(value);
  expect_matches_reference(program);
}

TEST_P(Conformance, Decoders) {
  for (const DecoderShape& shape : {DecoderShape{}, DecoderShape{.kv_heads = 2, .rotation = {}, .gpt = true}}) {
    Program program = new_program();
    add_decoder(program, shape);
    expect_matches_reference(program, 3);
  }
}

TEST_P(Conformance, LargeDecoder) {
  Program program = new_program();
  enlarge(program);
  add_decoder(
      program,
      {.layers = 1, .width = 64, .hidden = 128, .heads = 2, .kv_heads = 1, .head_dim = 128, .rotation = {.pairs = 64}});
  expect_matches_reference(program, 13);
}

}  // namespace
}  // namespace octavo::conformance
