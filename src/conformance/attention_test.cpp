// Attention beyond the plain kind: windows, softcaps, sinks, wide heads and an FP8 cache.

#include "conformance/fixture.h"

namespace octavo::conformance {
namespace {

// A cache group, and an attention for each of its layers.
struct Layers {
  int heads = 2, kv_heads = 1, head_dim = 64;
  int window = 0;
  Scores scores;
  Rotation rotation{.pairs = 32};
  int count = 1;
  float key_scale = 0, value_scale = 0;  // 0 leaves it to the program.
};

Program with_layers(Program program, std::initializer_list<Layers> groups) {
  for (const Layers& shape : groups) {
    const int group = program.add_cache_group(shape.count, shape.kv_heads, shape.head_dim, shape.window);
    for (int layer = 0; layer < shape.count; ++layer) {
      const int in = program.embed((shape.heads + 2 * shape.kv_heads) * shape.head_dim);
      const OctavoCacheLayer cache{group, layer, shape.key_scale, shape.value_scale};
      program.attention(program.rope_store(in, cache, shape.rotation), cache, shape.scores);
    }
  }
  return program;
}

// Decodes around every multiple of `interval`, while the pages behind the windows go to others.
std::string sliding_faults(Runner& runner, const Sequence& whole, int interval) {
  Sequence& sequence = runner.admit(whole.tokens);
  const auto run_to = [&](int length, int chunk) {
    while (sequence.length < length) {
      runner.run({{&sequence, std::min(chunk, length - sequence.length)}});
      runner.slide(sequence);
    }
  };
  for (int boundary = interval; boundary + 20 <= whole.length; boundary += interval) {
    run_to(boundary - 3, interval * 2 / 3);
    run_to(boundary + 3, 1);
    run_to(boundary + 20, 12);
  }
  runner.release(sequence);
  const std::string faults = differences(runner.program(), whole, sequence);
  return faults.empty() ? "" : "with the pages behind the windows poisoned:\n" + faults;
}

// Cache hits at many lengths, for which the entries behind the windows are never announced.
std::string hit_faults(Runner& runner, Sequence& whole) {
  const int page_size = runner.program().limits.page_size;
  std::vector<Piece> pieces(9);
  for (int i = 0; i < 9; ++i)
    pieces[i] = {&runner.fork(whole, (whole.length - 150) * i / 8 / page_size * page_size, whole.tokens)};
  runner.run({pieces.begin(), pieces.end() - 2});
  pieces[3].count = 40;
  pieces[8].count = 140;
  runner.run(pieces);
  for (Piece& piece : pieces) piece.count = 1;
  runner.run(pieces);
  for (const Piece& piece : pieces) {
    const std::string faults = differences(runner.program(), whole, *piece.sequence);
    if (!faults.empty()) return "after a cache hit:\n" + faults;
  }
  return "";
}

// A long prompt against the reference, and other ways to reach its rows against the prompt.
std::string long_faults(const Device& device, Program program, int length) {
  const int interval = length > 4096 ? 1024 : 128;
  program.limits.slots = 12;
  program.limits.outputs = 10;
  program.limits.tokens = 2 * interval + 44;
  program.limits.positions = length + 1;
  program.finish();
  Runner runner(device, program, 2 * length + program.limits.tokens);
  runner.poison();
  Sequence& whole = runner.admit(random_tokens(length + 1, 1));
  runner.run_in_chunks(whole, program.limits.tokens, length);
  std::string faults = value_faults(runner, length / 50);
  if (device.info().keeps_rule == 0) return faults;
  faults += sliding_faults(runner, whole, interval);
  return faults + hit_faults(runner, whole);
}

TEST_P(Conformance, HeadNormOffsets) {
  Program program = with_layers(new_program(), {{.rotation = {.pairs = 32, .norms = true, .norm_offset = 1}},
                                                {.head_dim = 128, .rotation = {.norms = true, .norm_offset = 0.5F}}});
  expect_matches_reference(program, 3);
}

TEST_P(Conformance, ShortWindows) {
  for (const int page_size : {device().info().page_size, 3 * device().info().page_size}) {
    Program program = new_program();
    program.limits.page_size = page_size;
    program = with_layers(program, {{.window = 1},
                                    {.window = 5, .count = 2},
                                    {.heads = 4, .kv_heads = 2, .window = page_size},
                                    {.head_dim = 128, .window = page_size + 1},
                                    {.heads = 3, .head_dim = 96, .window = 100},
                                    {.heads = 1, .window = 1'000'000},
                                    {.heads = 1}});
    expect_matches_reference(program, page_size == device().info().page_size ? 2 : 5);
  }
}

TEST_P(Conformance, WindowsAroundTiles) {
  const Program program = with_layers(
      new_program(),
      {{.window = 1}, {.window = 7, .count = 2}, {.window = 127}, {.head_dim = 128, .window = 128}, {.window = 129}});
  EXPECT_NO_FAULTS(long_faults(device(), program, 1100));
}

TEST_P(Conformance, WindowsAroundSegments) {
  const Program program = with_layers(
      new_program(), {{.heads = 1, .window = 511}, {.window = 512}, {.heads = 1, .window = 513}, {.heads = 1}});
  EXPECT_NO_FAULTS(long_faults(device(), program, 1600));
}

TEST_P(Conformance, LargeWindowsFarIntoAContext) {
  SKIP_ON_THE_HOST();
  const Program program = with_layers(new_program(), {{.heads = 8, .window = 128},
                                                      {.head_dim = 128, .window = 1024},
                                                      {.head_dim = 128, .window = 4096},
                                                      {.window = 2047}});
  EXPECT_NO_FAULTS(long_faults(device(), program, 18'000));
}

TEST_P(Conformance, SoftcapOfScores) {
  Program program = with_layers(new_program(), {{.scores = {.softcap = 2}},
                                                {.heads = 4, .head_dim = 128, .scores = {.softcap = 50}},
                                                {.heads = 1, .scores = {.softcap = 0.05F}}});
  expect_matches_reference(program, 2);
}

TEST_P(Conformance, SoftcapAcrossSegments) {
  const Program program = with_layers(new_program(), {{.head_dim = 128, .scores = {.softcap = 5}}});
  EXPECT_NO_FAULTS(long_faults(device(), program, 1100));
}

TEST_P(Conformance, Sinks) {
  Program program = with_layers(new_program(), {{.heads = 16, .kv_heads = 2, .scores = {.sinks = true}},
                                                {.head_dim = 128, .scores = {.softcap = 3, .sinks = true}}});
  expect_matches_reference(program, 3);
}

TEST_P(Conformance, SinksCountOnceAcrossSegmentsAndInAWindow) {
  const Program program =
      with_layers(new_program(), {{.heads = 8, .window = 128, .scores = {.sinks = true}}, {.scores = {.sinks = true}}});
  EXPECT_NO_FAULTS(long_faults(device(), program, 1100));
}

TEST_P(Conformance, WideHeads) {
  constexpr Rotation kPartial{.pairs = 32, .norms = true, .norm_offset = 1};
  Program program =
      with_layers(new_program(), {{.heads = 1, .head_dim = 256, .rotation = {}},
                                  {.heads = 4, .kv_heads = 2, .head_dim = 256, .rotation = {.pairs = 128}},
                                  {.heads = 6, .head_dim = 256, .rotation = kPartial},
                                  {.heads = 8, .head_dim = 256, .rotation = {.pairs = 128, .norms = true}}});
  expect_matches_reference(program, 7);
}

TEST_P(Conformance, WideHeadsAcrossSegments) {
  EXPECT_NO_FAULTS(long_faults(device(), with_layers(new_program(), {{.head_dim = 256}}), 1100));
}

TEST_P(Conformance, WideHeadsWithAWindowAndASoftcap) {
  const Program program = with_layers(new_program(), {{.head_dim = 256, .window = 200, .scores = {.softcap = 5}}});
  EXPECT_NO_FAULTS(long_faults(device(), program, 700));
}

TEST_P(Conformance, LargeWideHeadsFarIntoAContext) {
  SKIP_ON_THE_HOST();
  const Program program =
      with_layers(new_program(), {{.heads = 6, .head_dim = 256}, {.head_dim = 256, .window = 4096}});
  EXPECT_NO_FAULTS(long_faults(device(), program, 6000));
}

// Keys that are not rotated are known exactly, so these tolerances are as tight as a plain cache's.
TEST_P(Conformance, Fp8CacheWithEachHeadSize) {
  Program program = with_layers(new_fp8_cache_program(), {{.heads = 3, .kv_heads = 3, .head_dim = 16, .rotation = {}},
                                                          {.heads = 4, .kv_heads = 2, .rotation = {}, .count = 2},
                                                          {.head_dim = 80, .rotation = {}},
                                                          {.heads = 8, .head_dim = 128, .rotation = {}},
                                                          {.head_dim = 256, .rotation = {}}});
  expect_matches_reference(program, 5);
}

TEST_P(Conformance, Fp8CacheScalesAndClamps) {
  Program program = with_layers(new_fp8_cache_program(),
                                {{.rotation = {}, .key_scale = 1, .value_scale = 1},
                                 {.rotation = {}, .key_scale = 0.002F},  // Half are clamped.
                                 {.head_dim = 128, .rotation = {}, .value_scale = 0.0015F},
                                 {.rotation = {}, .key_scale = 90, .value_scale = 150},  // Most are subnormal.
                                 {.head_dim = 128, .key_scale = 0.002F, .value_scale = 0.003F}});
  expect_matches_reference(program, 5);
}

TEST_P(Conformance, Fp8CacheWithRotationsAndNorms) {
  Program program = with_layers(new_fp8_cache_program(),
                                {{.heads = 7},
                                 {.heads = 4, .head_dim = 96, .rotation = {.pairs = 10, .scale = 1.25F}},
                                 {.heads = 4, .kv_heads = 2, .head_dim = 128, .rotation = {.pairs = 64, .norms = true}},
                                 {.head_dim = 256, .rotation = {.pairs = 32, .norms = true, .norm_offset = 1}}});
  expect_matches_reference(program, 7);
}

TEST_P(Conformance, Fp8CacheWithWindowsSinksAndSoftcaps) {
  for (const int page_size : {device().info().page_size, 3 * device().info().page_size}) {
    Program program = new_fp8_cache_program();
    program.limits.page_size = page_size;
    program =
        with_layers(program, {{.window = 1},
                              {.window = 5, .rotation = {}},
                              {.head_dim = 128, .window = page_size + 1, .scores = {.softcap = 2}, .rotation = {}},
                              {.heads = 8, .window = 100, .scores = {.sinks = true}, .rotation = {}}});
    expect_matches_reference(program, 7);
  }
}

TEST_P(Conformance, Fp8CacheAcrossSegments) {
  const Program program =
      with_layers(new_fp8_cache_program(), {{.head_dim = 128},
                                            {.window = 129, .scores = {.sinks = true}, .rotation = {}},
                                            {.heads = 1, .head_dim = 256, .window = 200, .scores = {.softcap = 5}}});
  EXPECT_NO_FAULTS(long_faults(device(), program, 1100));
}

TEST_P(Conformance, LargeFp8CacheFarIntoAContext) {
  SKIP_ON_THE_HOST();
  const Program program =
      with_layers(new_fp8_cache_program(), {{.heads = 8, .kv_heads = 2, .head_dim = 128, .rotation = {.pairs = 64}},
                                            {.rotation = {}},
                                            {.head_dim = 256, .window = 4096, .rotation = {}}});
  EXPECT_NO_FAULTS(long_faults(device(), program, 9000));
}

TEST_P(Conformance, Fp8CacheHasAByteForEachElement) {
  const auto page_bytes = [&](const Program& empty) {
    Program program = with_layers(empty, {{.heads = 4, .kv_heads = 2, .head_dim = 128, .count = 3}});
    program.finish();
    return measure(device(), program).page_bytes;
  };
  EXPECT_EQ(page_bytes(new_fp8_cache_program()) * size_of(base_dtype(GetParam().dtype)), page_bytes(new_program()));
}

}  // namespace
}  // namespace octavo::conformance
