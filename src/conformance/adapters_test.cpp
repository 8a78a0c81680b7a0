// Low-rank adapters, and the banks that hold them.

#include <bit>

#include "conformance/fixture.h"

namespace octavo::conformance {
namespace {

Program with_banks(Program program, int banks, int rank) {
  program.limits.banks = banks;
  program.limits.adapter_rank = rank;
  return program;
}

// An adapter for each list of ranks, in the banks from 0 on.
std::vector<Adapter> fill_banks(Runner& runner, std::initializer_list<std::vector<int>> ranks) {
  std::vector<Adapter> adapters;
  for (const std::vector<int>& each : ranks)
    adapters.push_back(random_adapter(runner.program(), each, adapters.size()));
  for (int bank = 0; bank < std::ssize(adapters); ++bank) runner.fill_bank(bank, adapters[bank]);
  return adapters;
}

Adapter adapter_of_nans(const Program& program) {
  Adapter adapter = random_adapter(program, {program.limits.adapter_rank}, 0);
  for (auto& [site, factors] : adapter) {
    std::ranges::fill(factors.down.data, NAN);
    std::ranges::fill(factors.up.data, NAN);
  }
  return adapter;
}

// Finishes the program. Its last bank is never filled.
std::string adapted_faults(const Device& device, Program program, std::initializer_list<std::vector<int>> ranks,
                           int stride) {
  program.limits.banks = static_cast<int>(ranks.size()) + 1;
  program.limits.adapter_rank = 0;
  for (const std::vector<int>& each : ranks) {
    program.limits.adapter_rank = std::max(program.limits.adapter_rank, std::ranges::max(each));
  }
  program.finish();
  Runner runner(device, program, row_count_capacity(program));
  const std::vector<Adapter> adapters = fill_banks(runner, ranks);
  run_row_counts(runner);
  return value_faults(runner, stride);
}

// A table's rows are exact, and so what has no factors must equal them.
TEST_P(Conformance, AdaptersWithPartsOfAnyWidth) {
  REQUIRE_ABILITY(adapters);
  Program program = new_program();
  program.adapt(program.embed(64), program.embed(256), {128, 64, 64});
  program.adapt(program.embed(72), program.embed(408), {1, 7, 33, 300, 2});
  program.adapt(program.embed(8), program.embed(64), {8, 1, 15, 16, 3, 5, 4, 12});
  program.adapt(program.select(program.embed(200)), program.select(program.embed(104)), {17, 80});
  EXPECT_NO_FAULTS(adapted_faults(device(), program, {{16}, {1, 8, 0, 17, 3, 40, 0}, {0, 0, 0, 0, 5}}, 2));
}

TEST_P(Conformance, AdaptersOfHighRank) {
  REQUIRE_ABILITY(adapters);
  Program program = new_program();
  program.adapt(program.embed(136), program.embed(160), {88, 72});
  EXPECT_NO_FAULTS(adapted_faults(device(), program, {{512, 65}, {32, 255}, {128, 64}}, 5));
}

TEST_P(Conformance, AdaptedDecoders) {
  REQUIRE_ABILITY(adapters);
  for (const bool gpt : {false, true}) {
    Program program = new_program();
    add_decoder(program, {.layers = 1, .gpt = gpt, .adapted = true});
    EXPECT_NO_FAULTS(adapted_faults(device(), program, {{8}, {16, 0, 4}}, 5));
  }
}

TEST_P(Conformance, LargeAdaptersOfLlama) {
  REQUIRE_ABILITY(adapters);
  SKIP_ON_THE_HOST();
  Program program = new_program();
  enlarge(program);
  program.adapt(program.embed(4096), program.embed(6144), {4096, 1024, 1024});
  program.adapt(program.embed(14'336), program.embed(4096), {4096});
  EXPECT_NO_FAULTS(adapted_faults(device(), program, {{16}, {16}, {8}, {64}, {16, 0}, {32}, {16}, {256, 16}}, 37));
}

TEST_P(Conformance, WhatHasNoFactorsKeepsTheBitsOfItsLinear) {
  REQUIRE_ABILITY(adapters);
  REQUIRE_THE_RULE();
  for (const OctavoFormat& packed : {OctavoFormat{}, OctavoFormat{.packing = OCTAVO_INT4, .group = 32}}) {
    Program program = with_banks(new_program(), 2, 8);
    const int in = program.embed(128);
    const int plain = program.linear(in, 192, true, packed);
    const OctavoLinear linear = program.writer(plain).linear;
    const int adapted = program.adapt(in, program.linear_from(in, linear.weight, linear.bias), {61, 70, 40});
    program.finish();
    Runner runner(device(), program, row_count_capacity(program));
    const std::vector<Adapter> adapters = fill_banks(runner, {{0, 8, 0}});
    run_row_counts(runner);
    for (const Sequence& sequence : runner.sequences()) {
      if (sequence.rows.empty()) continue;
      for (const auto& [position, seen] : sequence.rows.at(adapted)) {
        const std::vector<float>& base = sequence.rows.at(plain).at(position).numbers;
        int changed = 0;
        for (int column = 0; column < 192; ++column) {
          if (std::bit_cast<uint32_t>(seen.numbers[column]) == std::bit_cast<uint32_t>(base[column])) continue;
          ASSERT_TRUE(sequence.adapter != nullptr && column >= 61 && column < 131)
              << seen.where << ", column " << column;
          ++changed;
        }
        ASSERT_EQ(changed > 0, sequence.adapter != nullptr) << seen.where;
      }
    }
  }
}

TEST_P(Conformance, AdaptersKeepTheRule) {
  REQUIRE_ABILITY(adapters);
  REQUIRE_THE_RULE();
  const Program program = decoder(with_banks(new_program(), 3, 80), {.adapted = true});
  Runner runner(device(), program, 1000);
  const std::vector<Adapter> adapters = fill_banks(runner, {{4}, {80}, {16, 3, 0, 33, 70}});
  const Adapter nans = adapter_of_nans(program);
  runner.fill_bank(1, nans);
  EXPECT_NO_FAULTS(rule_faults(runner, 150, {1, 7, 33}, 20));
}

TEST_P(Conformance, AdaptersInAnyBankAndAtAnyThreadCount) {
  REQUIRE_ABILITY(adapters);
  REQUIRE_THE_RULE();
  const Program program = decoder(with_banks(new_program(), 3, 100), {.layers = 1, .hidden = 520, .adapted = true});
  const Adapter adapter = random_adapter(program, {16, 100, 7, 48}, 1);
  std::vector<Sequence> runs;
  for (int bank = 0; bank < 3; ++bank) {
    const Device threaded(GetParam().backend, 1 + 2 * bank);
    Runner runner(threaded, program, 100);
    runner.fill_bank(bank, adapter);
    Sequence& sequence = runner.admit(random_tokens(80, 1), {.bank = bank});
    runner.run_in_chunks(sequence, 70, 70);
    runner.run_in_chunks(sequence, 1);
    runs.push_back(sequence);
    EXPECT_NO_FAULTS(differences(program, runs.front(), sequence)) << "bank " << bank;
  }
}

TEST_P(Conformance, BanksAreOverwrittenWhileStepsAreInFlight) {
  REQUIRE_ABILITY(adapters);
  REQUIRE_THE_RULE();
  const Program program = decoder(with_banks(new_program(), 5, 40), {.layers = 1, .adapted = true});
  Runner runner(device(), program, 1000);
  const std::vector<Adapter> adapters = fill_banks(runner, {{40}, {3, 0, 17}, {0}, {0, 9}});
  const Tokens tokens = random_tokens(31, 1);
  std::vector<const Sequence*> expected;
  for (const int bank : {0, 1, OCTAVO_NONE, 3}) {
    Sequence& sequence = runner.admit(tokens, {.bank = bank});
    runner.run({{&sequence, 30, 30}});
    expected.push_back(&sequence);
  }

  // Each adapter comes in the step that uses it: after the one before, and then after NaNs at every site.
  const Adapter nans = adapter_of_nans(program);
  const int depth = device().info().max_steps_in_flight;
  int in_flight = 0;
  const auto submit = [&](const Adapter& adapter) {
    if (in_flight++ >= depth) runner.retire();
    runner.fill_bank(4, adapter);
    Sequence& sequence = runner.admit(tokens, {.bank = 4});
    runner.submit({{&sequence, 30, 30}});
    return &sequence;
  };
  std::vector<const Sequence*> found;
  for (const bool after_nans : {false, true}) {
    for (const Adapter& adapter : adapters) {
      if (after_nans) submit(nans);
      found.push_back(submit(adapter));
    }
  }
  for (int step = 0; step < depth; ++step) runner.retire();
  for (size_t i = 0; i < found.size(); ++i) {
    EXPECT_NO_FAULTS(differences(program, *expected[i % expected.size()], *found[i])) << "adapter " << i;
  }
}

TEST_P(Conformance, ASlotForgetsItsBank) {
  REQUIRE_ABILITY(adapters);
  const Program program = decoder(with_banks(new_program(), 2, 8), {.layers = 1, .adapted = true});
  Runner runner(device(), program, 100);
  const std::vector<Adapter> adapters = fill_banks(runner, {{8}, {4}});
  for (const int bank : {1, OCTAVO_NONE, 0, 1}) {
    Sequence& sequence = runner.admit(random_tokens(10, 1), {.bank = bank});
    runner.run_in_chunks(sequence, 9);
    runner.release(sequence);
  }
  EXPECT_NO_FAULTS(value_faults(runner));
}

TEST_P(Conformance, AProgramWithoutAdaptersIgnoresBanks) {
  const Program program = decoder(new_program(), {.layers = 1});
  Runner runner(device(), program, 100);
  runner.run_in_chunks(runner.admit(random_tokens(10, 1), {.bank = 12'345}), 9);
  EXPECT_NO_FAULTS(value_faults(runner));
}

TEST_P(Conformance, MeasuresBanks) {
  REQUIRE_ABILITY(adapters);
  const auto bytes = [&](int banks) {
    Program program = with_banks(new_program(), banks, 64);
    program.adapt(program.embed(512), program.embed(768), {512, 256});
    program.finish();
    const OctavoFootprint footprint = measure(device(), program);
    return footprint.weight_bytes + footprint.workspace_bytes;
  };
  const size_t bank_bytes = size_of(base_dtype(GetParam().dtype)) * 64 * (2 * 512 + 768);
  EXPECT_GE(bytes(9), bytes(1) + 8 * bank_bytes);
  EXPECT_LE(bytes(9), bytes(1) + 16 * bank_bytes);
}

}  // namespace
}  // namespace octavo::conformance
