// Races that are too rare for one run to show.

#include "conformance/fixture.h"

namespace octavo::conformance {
namespace {

// Many blocks read the same keys from the L2 cache, so a tile's copy is soon on the heels of the previous one's
// readers.
TEST_P(Conformance, LargeRepeatsOfShortSpansOnALongContextAgree) {
  if (device().info().is_host != 0 || device().info().keeps_rule == 0) GTEST_SKIP() << "for GPUs that keep the rule";
  constexpr int kContext = 65'536;
  constexpr int kSpan = 400;
  Program program = new_program();
  program.limits = {.slots = 2,
                    .tokens = 4096,
                    .outputs = 2,
                    .positions = kContext + kSpan + 1,
                    .page_size = program.limits.page_size,
                    .top_logprobs = 3};
  const OctavoCacheLayer cache{program.add_cache_group(1, 1, 128), 0};
  program.attention(program.rope_store(program.embed(6 * 128), cache, {.pairs = 64}), cache);
  program.finish();
  Runner runner(device(), program, kContext + 2 * kSpan);
  const Tokens tokens = random_tokens(kContext + kSpan + 1, 1);
  Sequence& prefilled = runner.admit(tokens);
  runner.run_in_chunks(prefilled, 4000, kContext + kSpan);
  for (int repeat = 0; repeat < 300 && !HasFailure(); ++repeat) {
    Sequence& fork = runner.fork(prefilled, kContext, tokens);
    runner.run({{&fork, kSpan}});
    EXPECT_NO_FAULTS(differences(program, prefilled, fork));
    runner.release(fork);
    fork.rows.clear();
  }
}

}  // namespace
}  // namespace octavo::conformance
