// What a sequence carries from step to step: recurrent states, their snapshots, and copies of pages.

#include "conformance/fixture.h"

namespace octavo::conformance {
namespace {

constexpr DeltaShape kNarrow{.key_heads = 2, .value_heads = 4};
constexpr DeltaShape kBroad{.key_dim = 128, .value_heads = 3, .value_dim = 128, .padded_to = 64};

Program with_deltas(Program program, std::initializer_list<DeltaShape> layers) {
  for (const DeltaShape& shape : layers) program.delta_rule(program.embed(shape.width()), shape);
  return program;
}

Program finished(Program program) {
  program.finish();
  return program;
}

Piece snapshotting(Sequence& sequence, int count, int after) {
  return {.sequence = &sequence, .count = count, .snapshot_after = after};
}

TEST_P(Conformance, DeltaRuleWithHeadsOf64) {
  Program program = with_deltas(new_program(), {kNarrow});
  expect_matches_reference(program);
}

TEST_P(Conformance, DeltaRuleWithHeadsOf128) {
  Program program = with_deltas(new_program(), {kBroad});
  expect_matches_reference(program, 2);
}

TEST_P(Conformance, DeltaRuleInSeveralLayersAndPagesOfAnySize) {
  // A state in many pages, in a few that do not divide it, and in part of one.
  for (const int layers : {1, 7, 60}) {
    Program program = with_deltas(new_program(), {{.value_heads = 1}, {}, {.value_heads = 1}});
    program.add_cache_group(layers, 1, 64);
    expect_matches_reference(program, 3);
    const OctavoFootprint footprint = measure(device(), program);
    EXPECT_GE(footprint.state_pages * footprint.page_bytes, sizeof(float) * 4 * 64 * 64);
  }
}

TEST_P(Conformance, DeltaRuleOfUnusualShapesIsRightOrRefused) {
  for (const DeltaShape& shape :
       {DeltaShape{.value_dim = 128}, DeltaShape{.key_dim = 128}, DeltaShape{.taps = 2},
        DeltaShape{.key_dim = 32, .value_dim = 32}, DeltaShape{.key_dim = 16, .value_dim = 32}}) {
    const Program program = finished(with_deltas(new_program(), {shape}));
    std::vector<const OctavoOp*> ops;
    const OctavoProgram view = program.view(ops);
    OctavoFootprint footprint{.size = sizeof footprint};
    OctavoError error{};
    if (device().api().measure(device().handle(), &view, &footprint, &error) == OCTAVO_UNSUPPORTED) continue;
    Runner runner(device(), program, 100);
    run_randomly(runner, {&runner.admit(random_tokens(60, 1)), &runner.admit(random_tokens(30, 2))}, 9, 1);
    EXPECT_NO_FAULTS(value_faults(runner));
  }
}

TEST_P(Conformance, DeltaRuleBetweenProducts) {
  Program program = new_program();
  program.linear(program.delta_rule(program.linear(program.embed(64), kNarrow.width()), kNarrow), 64);
  expect_matches_reference(program, 3);
}

TEST_P(Conformance, DeltaRuleForgetsWhatItsSlotAndPagesHeld) {
  const Program program = finished(with_deltas(new_program(), {{}, {}}));
  Runner runner(device(), program, 200);
  for (const int first_span : {40, 1, 2, 3, 1, 17}) {
    if (first_span % 2 == 1) runner.poison(1);
    Sequence& sequence = runner.admit(random_tokens(first_span + 8, runner.sequences().size()));
    runner.run({{&sequence, first_span}});
    run_randomly(runner, {&sequence}, 3, first_span);
    runner.release(sequence);
  }
  EXPECT_NO_FAULTS(value_faults(runner));
}

TEST_P(Conformance, DeltaRuleKeepsTheRule) {
  REQUIRE_THE_RULE();
  for (const DeltaShape& shape : {kNarrow, kBroad}) {
    const Program program = finished(with_deltas(new_program(), {shape}));
    Runner runner(device(), program, 1000);
    EXPECT_NO_FAULTS(rule_faults(runner, 150, {1, 2, 3, 5, 65}, 12));
  }
}

// Each snapshot goes on in another slot, after its source has moved on.
std::string snapshot_faults(const Device& device, const Program& program) {
  Runner runner(device, program, 1000, {.snapshots = 20});
  runner.poison();
  const Tokens tokens = random_tokens(200, 1);
  Sequence& whole = runner.admit(tokens);
  runner.run_in_chunks(whole, program.limits.tokens);
  Sequence& a = runner.admit(tokens);
  Sequence& b = runner.admit(tokens);
  runner.run({snapshotting(a, 40, 32), snapshotting(b, 1, 1)});
  runner.run({snapshotting(a, 8, 8), snapshotting(b, 4, 1)});
  runner.run({{&a, 15}, snapshotting(b, 2, 2)});
  runner.run({snapshotting(a, 1, 1), {&b}});
  runner.run({snapshotting(b, 1, 1), snapshotting(a, 1, 1)});
  runner.run({snapshotting(b, 100, 71), snapshotting(a, 20, 2)});
  runner.run({{&a}, {&b}});
  runner.run({{&a, 5}, {&b, 30}});

  std::string faults = differences(program, whole, a) + differences(program, whole, b);
  for (Sequence* source : {&a, &b}) {
    for (const auto& [length, pages] : source->snapshots) {
      Sequence& decoded = runner.fork(*source, length, tokens);
      runner.run_in_chunks(decoded, 1, length + 4);
      Sequence& prefilled = runner.fork(*source, length, tokens);
      runner.run({{&prefilled, 6}});
      const std::string found = differences(program, whole, decoded) + differences(program, whole, prefilled);
      if (!found.empty()) faults += format("from the snapshot at {}:\n{}", length, faults.empty() ? found : "");
      runner.release(decoded);
      runner.release(prefilled);
    }
  }
  return faults;
}

TEST_P(Conformance, DeltaRuleGoesOnFromSnapshots) {
  REQUIRE_THE_RULE();
  EXPECT_NO_FAULTS(snapshot_faults(device(), finished(with_deltas(new_program(), {kNarrow, kNarrow}))));
  EXPECT_NO_FAULTS(snapshot_faults(device(), finished(with_deltas(new_program(), {kBroad}))));
}

TEST_P(Conformance, LargeDeltaRuleOfQwen) {
  SKIP_ON_THE_HOST();
  Program program =
      with_deltas(new_program(), {{.key_heads = 16, .key_dim = 128, .value_heads = 48, .value_dim = 128}});
  enlarge(program);
  program.limits.slots = 70;
  program.add_cache_group(16, 4, 128);
  program.finish();
  Runner runner(device(), program, 3000);
  EXPECT_NO_FAULTS(prompt_faults(runner, 150, 15));
  REQUIRE_THE_RULE();
  EXPECT_NO_FAULTS(rule_faults(runner, 1100, {1, 3, 300}, 64));
  EXPECT_NO_FAULTS(snapshot_faults(device(), program));
}

// Sequences of one length go to the host and back, each into what another has just left, with as many
// steps in flight as the device takes. Their answers must be those of sequences that never moved.
class Shuttle {
 public:
  Shuttle(const Device& device, const Program& program, int length)
      : runner_(device, program, 10 * (length + kTail), {.host_pages = 3 * pages(device, program, length)}),
        depth_(device.info().max_steps_in_flight),
        length_(length) {
    // Or a span would take a page that is being saved beside it.
    OCTAVO_CHECK(length % 16 > 0 && length % 16 + kTail <= 16);
    runner_.poison();
    for (uint64_t seed = 0; seed < 4; ++seed) {
      Sequence& still = runner_.admit(random_tokens(length + kTail + 1, seed));
      runner_.run_in_chunks(still, program.limits.tokens, length);
      runner_.run_in_chunks(still, kTail, length + kTail);
      still.rows.clear();
      stills_.push_back(&still);
    }
    bystander_ = &runner_.admit(random_tokens(3, 9));
  }

  std::string faults() {
    Sequence& a = prefill(0);
    Sequence& b = prefill(1);
    runner_.save(b, OCTAVO_SAVE);
    Sequence& c = prefill(2);  // Overwrites b's pages in the step that saves them.

    runner_.save(a, OCTAVO_SAVE);
    Sequence& b_loaded = runner_.load(b, OCTAVO_LOAD);         // Into a's pages.
    runner_.save(c, OCTAVO_SAVE_BESIDE);                       // Into b's host pages.
    Sequence& a_loaded = runner_.load(a, OCTAVO_LOAD_BESIDE);  // Just saved, and into c's pages.
    finish(b_loaded, 1, "saved under a span, and loaded over pages being saved");
    finish(a_loaded, 0, "saved, and loaded beside the same step");

    Sequence& c_loaded = runner_.load(c, OCTAVO_LOAD_BESIDE);
    step({bystander_});
    runner_.save(c_loaded, OCTAVO_SAVE_BESIDE);
    step({bystander_});
    Sequence& d = prefill(3);  // Overwrites c's pages in the very next step.
    finish(runner_.load(c_loaded, OCTAVO_LOAD), 2, "saved and loaded beside steps");

    runner_.save(d, OCTAVO_SAVE);
    Sequence& d_loaded = runner_.load(d, OCTAVO_LOAD);
    const bool can_fork = !runner_.program().has(OCTAVO_OP_DELTA_RULE);
    if (can_fork) finish(runner_.fork(d_loaded, length_, d.tokens), 3, "saved, loaded and cloned in one step");
    finish(d_loaded, 3, "saved and loaded in one step");

    for (; in_flight_ > 0; --in_flight_) runner_.retire();
    std::string text;
    for (const Check& check : checks_) {
      const std::string found = differences(runner_.program(), *check.still, *check.moved);
      if (!found.empty()) text += format("{}: {}", check.history, found);
    }
    return text;
  }

 private:
  static constexpr int kTail = 12;

  struct Check {
    const Sequence *still, *moved;
    const char* history;
  };

  static int pages(const Device& device, const Program& program, int length) {
    return (length / program.limits.page_size + 1) * static_cast<int>(program.groups.size()) +
           measure(device, program).state_pages;
  }

  void step(const Piece& piece) {
    runner_.submit({piece});
    if (++in_flight_ < depth_) return;
    runner_.retire();
    --in_flight_;
  }

  Sequence& prefill(int index) {
    Sequence& sequence = runner_.admit(stills_[index]->tokens);
    step({&sequence, length_, 0});
    return sequence;
  }

  void finish(Sequence& sequence, int index, const char* history) {
    step({&sequence, kTail, kTail});
    checks_.push_back({stills_[index], &sequence, history});
  }

  Runner runner_;
  int depth_, length_, in_flight_ = 0;
  std::vector<Sequence*> stills_;
  Sequence* bystander_;
  std::vector<Check> checks_;
};

TEST_P(Conformance, CopiesOfKeysAndValues) {
  REQUIRE_THE_RULE();
  Program program = new_program();
  add_decoder(program, {});
  EXPECT_NO_FAULTS(Shuttle(device(), finished(program), 99).faults());
}

TEST_P(Conformance, Fp8CacheCopies) {
  REQUIRE_THE_RULE();
  Program program = new_fp8_cache_program();
  add_decoder(program, {});
  EXPECT_NO_FAULTS(Shuttle(device(), finished(program), 99).faults());
}

TEST_P(Conformance, CopiesOfDeltaStates) {
  REQUIRE_THE_RULE();
  Program program = new_program();
  const int x = program.delta_rule(program.embed(kNarrow.width()), kNarrow);
  program.set_logits(program.linear(program.select(x), kVocabulary));
  EXPECT_NO_FAULTS(Shuttle(device(), finished(program), 35).faults());
}

TEST_P(Conformance, LargeCopiesThatOutlastTheirSteps) {
  SKIP_ON_THE_HOST();
  REQUIRE_THE_RULE();
  Program program = new_program();
  enlarge(program);
  program.limits.slots = 16;
  add_decoder(program, {.layers = 1, .heads = 8, .kv_heads = 8, .head_dim = 128});
  program.groups[0].layers = 16;
  for (OctavoOp& op : program.ops) {  // The layer that a copy reaches last.
    if (op.kind == OCTAVO_OP_ROPE_STORE) op.rope_store.cache.layer = 15;
    if (op.kind == OCTAVO_OP_ATTENTION) op.attention.cache.layer = 15;
  }
  EXPECT_NO_FAULTS(Shuttle(device(), finished(program), 1027).faults());
}

// Every kind of layer in one program, so that pages pass from one use to another.
Program hybrid(Program program) {
  int residual = program.embed(64);
  int x = program.norm(residual, OCTAVO_NONE, OCTAVO_NORM_RMS, false, 1e-6F, 1).out;
  const auto add = [&](int update) {
    const Normed normed = program.norm(update, residual, OCTAVO_NORM_RMS, false, 1e-6F, 1);
    residual = normed.sum;
    x = normed.out;
  };
  add(program.linear(program.delta_rule(program.linear(x, kNarrow.width()), kNarrow), 64));
  for (const auto& [head_dim, window] : {std::pair{64, 20}, {256, 0}}) {
    const OctavoCacheLayer cache{program.add_cache_group(1, 1, head_dim, window), 0};
    const int gates = program.linear(x, 2 * head_dim);
    const int queries = program.rope_store(program.linear(x, 4 * head_dim), cache, {.pairs = 32});
    add(program.linear(program.gate(program.attention(queries, cache, {.sinks = window > 0}), gates), 64));
    add(program.experts(x, {.shared = 1}));
  }
  program.set_logits(program.linear(program.select(x), kVocabulary), 30);
  return finished(program);
}

void expect_rule_of_hybrid(const Device& device, const Program& program) {
  Runner runner(device, program, 1000);
  EXPECT_NO_FAULTS(rule_faults(runner, 150, {1, 17}, 12));
  EXPECT_NO_FAULTS(snapshot_faults(device, program));
  EXPECT_NO_FAULTS(Shuttle(device, program, 67).faults());
}

TEST_P(Conformance, HybridKeepsTheRule) {
  REQUIRE_THE_RULE();
  expect_rule_of_hybrid(device(), hybrid(new_program()));
}

TEST_P(Conformance, Fp8CacheInAHybridKeepsTheRule) {
  REQUIRE_THE_RULE();
  expect_rule_of_hybrid(device(), hybrid(new_fp8_cache_program()));
}

TEST_P(Conformance, Fp8CacheBesideAState) {
  Program program = with_deltas(new_fp8_cache_program(), {{}});
  const OctavoCacheLayer cache{program.add_cache_group(1, 1, 64), 0};
  program.attention(program.rope_store(program.embed(4 * 64), cache, {}), cache);
  expect_matches_reference(program, 5);
}

}  // namespace
}  // namespace octavo::conformance
