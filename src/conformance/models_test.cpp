// Tiny models of the main families against the reference, driven as a server drives them.

#include "conformance/fixture.h"

namespace octavo::conformance {
namespace {

constexpr DecoderShape kLlama{.width = 128, .hidden = 160, .heads = 4, .kv_heads = 2};

// Uneven prompts, some in chunks and most after a cache hit, join one batch. Then all draw, and feed on their draws.
std::string serving_faults(const Device& device, Program unfinished, const DecoderShape& shape) {
  const int page_size = unfinished.limits.page_size, shared = (130 + page_size - 1) / page_size * page_size;
  unfinished.limits.slots = 6;
  unfinished.limits.positions = shared + 40;
  const Program program = decoder(std::move(unfinished), shape);
  // The hits make the sequences together much longer than the cache.
  Runner runner(device, program, shared + 150);

  Sequence& first = runner.admit(random_tokens(shared + 21, 1));
  for (const int length : {shared / 3, shared - 9, shared + 3}) runner.run_in_chunks(first, 100, length);
  std::vector<Piece> pieces{{&first, 18}};
  for (const int tail : {1, 7, 30})
    pieces.push_back({&runner.fork(first, shared, random_tokens(shared + tail, tail)), tail});
  for (const int length : {3, 45}) pieces.push_back({&runner.admit(random_tokens(length, length)), length});
  for (const Piece& piece : pieces) {
    piece.sequence->settings.mask.assign((kVocabulary + 31) / 32, ~0U);
    piece.sequence->settings.mask[kPoison / 32] &= ~(1U << kPoison % 32);
  }
  for (int step = 0; step < 4; ++step) {
    Random(step).shuffle(pieces);
    runner.run(pieces);
    for (Piece& piece : pieces) piece = {.sequence = piece.sequence, .ends_with_last_drawn = true};
  }
  return value_faults(runner) + answer_faults(runner);
}

TEST_P(Conformance, TinyLlama) { EXPECT_NO_FAULTS(serving_faults(device(), new_program(), kLlama)); }

TEST_P(Conformance, TinyLlamaInLargerPages) {
  Program program = new_program();
  program.limits.page_size *= 2;
  EXPECT_NO_FAULTS(serving_faults(device(), program, kLlama));
}

TEST_P(Conformance, TinyLlamaInInt8) {
  DecoderShape shape = kLlama;
  shape.format = {OCTAVO_INT8};
  EXPECT_NO_FAULTS(serving_faults(device(), new_program(), shape));
}

TEST_P(Conformance, TinyLlamaInInt4) {
  DecoderShape shape = kLlama;
  shape.format = {OCTAVO_INT4, 128, 1};
  EXPECT_NO_FAULTS(serving_faults(device(), new_program(), shape));
}

TEST_P(Conformance, TinyQwen2) {
  EXPECT_NO_FAULTS(serving_faults(device(), new_program(), {.heads = 7, .biased_heads = true}));
}

TEST_P(Conformance, TinyQwen3) {
  EXPECT_NO_FAULTS(
      serving_faults(device(), new_program(), {.head_dim = 128, .rotation = {.pairs = 64, .norms = true}}));
}

TEST_P(Conformance, TinyOpt) {
  EXPECT_NO_FAULTS(
      serving_faults(device(), new_program(), {.kv_heads = 2, .rotation = {}, .gpt = true, .ungated = OCTAVO_RELU}));
}

}  // namespace
}  // namespace octavo::conformance
