// Programs and schedules that several tests share.

#pragma once

#include <array>

#include "conformance/harness/runner.h"

namespace octavo::conformance {

// On both sides of the sizes at which back ends change kernels.
inline constexpr std::array kRowCounts{1, 2, 7, 8, 9, 16, 17, 33, 64, 65, 129, 300, 1100};
inline constexpr OctavoLimits kLargeLimits{.slots = 130, .tokens = 1100, .outputs = 300, .positions = 1200};

struct DecoderShape {
  int layers = 2, width = 72, hidden = 104, heads = 2, kv_heads = 1, head_dim = 64;
  Rotation rotation{.pairs = 32};
  bool gpt = false;       // Layer norms, biases, learned positions and no gate.
  OctavoFormat format{};  // Of every linear but the head.
  int window = 0;
  bool takes_images = false;
  bool adapted = false;  // Every linear, the head excepted.
  bool biased_heads = false;
  OctavoActivationKind ungated = OCTAVO_GELU_TANH;
};

// A whole transformer, from the embedding to the logits.
void add_decoder(Program& program, const DecoderShape& shape);

// Likewise, and finished.
Program decoder(Program program, const DecoderShape& shape = {});

// Draws with noise, top-k, top-p and penalties, and never kPoison.
Settings seeded(uint64_t key);

// Raises the limits to kLargeLimits.
void enlarge(Program& program);

// The cache that run_row_counts needs, in tokens.
int row_count_capacity(const Program& program);

// On poisoned memory, for each of kRowCounts that the limits allow: a step of one span and a step
// of one-token spans; then steps of both kinds of span together. Sequences take the banks, and none, by turns.
void run_row_counts(Runner& runner);

// Steps of random spans, with random outputs, until the sequences have no tokens left.
void run_randomly(Runner& runner, std::vector<Sequence*> sequences, int longest_span, uint64_t seed);

// Runs the tokens whole and alone, then in other chunks, then among others; and returns what differs.
// They use the last bank if there are any, and the others use all.
std::string rule_faults(Runner& runner, int length, std::initializer_list<int> chunks, int neighbours);

// Checks a prompt against the reference at a stride, before anything else has run.
std::string prompt_faults(Runner& runner, int length, int stride);

// Checks one step of `length` rows against the reference at a stride. Then, if the device keeps the
// rule, steps of fewer rows against that one: on both sides of every size that a tile is likely to have.
// The program must keep nothing from token to token.
std::string row_count_faults(Runner& runner, int length, int stride);

// Checks a sequence against the reference, in steps that it shares with one of NaNs.
std::string faults_beside_nans(const Device& device, const Program& program);

}  // namespace octavo::conformance
