#include "conformance/harness/workloads.h"

#include <numeric>

#include "conformance/harness/checks.h"

namespace octavo::conformance {
namespace {

// The most that a sequence of run_row_counts grows after its first span.
constexpr int kGrowth = 24;

Settings bank_by_turns(const OctavoLimits& limits, size_t turn) {
  return {.bank = static_cast<int>(turn % (limits.banks + 1)) - 1};
}

}  // namespace

void add_decoder(Program& program, const DecoderShape& shape) {
  const bool bias = shape.gpt;
  const OctavoNormKind kind = shape.gpt ? OCTAVO_NORM_LAYER : OCTAVO_NORM_RMS;
  const int group = program.add_cache_group(shape.layers, shape.kv_heads, shape.head_dim, shape.window);
  int residual = program.embed(shape.width);
  if (shape.takes_images) residual = program.input(residual);
  if (shape.gpt) residual = program.add_positions(residual, 2);
  int x = program.norm(residual, OCTAVO_NONE, kind, bias).out;
  const auto add_norm = [&](int update) {
    const Normed normed = program.norm(update, residual, kind, bias);
    residual = normed.sum;
    return normed.out;
  };
  const auto linear = [&](const std::vector<int>& widths, bool is_biased = false) {
    const int base = program.linear(x, std::reduce(widths.begin(), widths.end()), bias || is_biased, shape.format);
    return shape.adapted ? program.adapt(x, base, widths) : base;
  };
  for (int layer = 0; layer < shape.layers; ++layer) {
    x = linear({shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim, shape.kv_heads * shape.head_dim},
               shape.biased_heads);
    x = program.attention(program.rope_store(x, {group, layer}, shape.rotation), {group, layer});
    x = add_norm(linear({shape.width}));
    x = linear(std::vector(shape.gpt ? 1 : 2, shape.hidden));
    x = program.activation(x, shape.gpt ? shape.ungated : OCTAVO_SILU, !shape.gpt);
    x = add_norm(linear({shape.width}));
  }
  program.set_logits(program.linear(program.select(x), kVocabulary));
}

Program decoder(Program program, const DecoderShape& shape) {
  add_decoder(program, shape);
  program.finish();
  return program;
}

Settings seeded(uint64_t key) {
  return {.sampling = {.temperature = 1,
                       .top_k = 200,
                       .top_p = 0.9F,
                       .repetition_penalty = 1.3F,
                       .frequency_penalty = 0.5F,
                       .suppress_until = INT32_MAX,
                       .noise_key = key},
          .suppressed = {kPoison}};
}

void enlarge(Program& program) {
  program.limits.slots = kLargeLimits.slots;
  program.limits.tokens = kLargeLimits.tokens;
  program.limits.outputs = kLargeLimits.outputs;
  program.limits.positions = kLargeLimits.positions;
}

int row_count_capacity(const Program& program) {
  int capacity = program.limits.slots * kGrowth;
  for (const int count : kRowCounts) capacity += count <= program.limits.tokens ? count : 0;
  return capacity;
}

void run_row_counts(Runner& runner) {
  const OctavoLimits& limits = runner.program().limits;
  runner.poison();
  std::vector<Sequence*> sequences;
  for (const int count : kRowCounts) {
    if (count > limits.tokens) break;
    sequences.push_back(
        &runner.admit(random_tokens(count + kGrowth, count), bank_by_turns(limits, sequences.size() + 1)));
    runner.run_in_chunks(*sequences.back(), count, count);
  }
  std::ranges::reverse(sequences);  // The longest take part in the most steps.
  const size_t prefilled = sequences.size();
  while (std::ssize(sequences) < limits.slots)
    sequences.push_back(
        &runner.admit(random_tokens(kGrowth, 5000 + sequences.size()), bank_by_turns(limits, sequences.size())));

  for (const int count : kRowCounts) {
    if (count > limits.slots) break;
    std::vector<Piece> pieces(count);
    for (int i = 0; i < count; ++i) pieces[i] = {sequences[i]};
    runner.run(pieces);
  }
  for (const int longest : {3, 9}) {
    std::vector<Piece> pieces;
    for (size_t i = 0; i <= prefilled; ++i) {
      const int count = i % 3 == 1 ? 1 : longest - static_cast<int>(i % 2);
      pieces.push_back({sequences[i], count, std::min(count, static_cast<int>(i % 4))});
    }
    runner.run(pieces);
  }
}

void run_randomly(Runner& runner, std::vector<Sequence*> sequences, int longest_span, uint64_t seed) {
  const OctavoLimits& limits = runner.program().limits;
  const auto left = [](const Sequence* sequence) {
    return static_cast<int>(sequence->tokens.size()) - 1 - sequence->length;
  };
  Random random(seed);
  while (!sequences.empty()) {
    random.shuffle(sequences);
    const int longest = random.between(0, 2) == 0 ? 1 : longest_span;
    int tokens = limits.tokens;
    int outputs = limits.outputs;
    std::vector<Piece> pieces;
    for (int i = random.between(1, static_cast<int>(sequences.size())); i-- > 0 && tokens > 0;) {
      const int count =
          random.between(0, 2) == 0 ? 1 : random.between(1, std::min({longest, tokens, left(sequences[i])}));
      const Piece& piece = pieces.emplace_back(Piece{sequences[i], count, random.between(0, std::min(count, outputs))});
      tokens -= piece.count;
      outputs -= piece.outputs;
    }
    runner.run(pieces);
    std::erase_if(sequences, [&](const Sequence* sequence) { return left(sequence) == 0; });
  }
}

std::string rule_faults(Runner& runner, int length, std::initializer_list<int> chunks, int neighbours) {
  const Program& program = runner.program();
  const Tokens tokens = random_tokens(length + 1, 1);
  const Settings settings{.bank = program.limits.banks - 1};
  runner.poison();
  Sequence& whole = runner.admit(tokens, settings);
  runner.run_in_chunks(whole, program.limits.tokens, length);
  runner.release(whole);

  std::string faults;
  for (const int chunk : chunks) {
    Sequence& cut = runner.admit(tokens, settings);
    runner.run_in_chunks(cut, chunk, std::min(length, chunk * 70));
    runner.release(cut);
    faults += differences(program, whole, cut);
  }
  // Every other neighbour has the same tokens, and so is checked too.
  std::vector<Sequence*> crowd;
  for (int i = 0; i <= neighbours; ++i)
    crowd.push_back(&runner.admit(random_tokens(i == 0 ? length + 1 : 20, 1 + i % 2 * i),
                                  i % 2 == 0 ? settings : bank_by_turns(program.limits, i / 2)));
  run_randomly(runner, crowd, 40, length);
  for (size_t i = 0; i < crowd.size() && faults.empty(); i += 2) faults += differences(program, whole, *crowd[i]);
  return faults;
}

std::string prompt_faults(Runner& runner, int length, int stride) {
  Sequence& sequence = runner.admit(random_tokens(length + 1, 2));
  runner.run_in_chunks(sequence, runner.program().limits.tokens, length);
  runner.release(sequence);
  return value_faults(runner, stride);
}

std::string row_count_faults(Runner& runner, int length, int stride) {
  std::string faults = prompt_faults(runner, length, stride);
  if (!runner.keeps_rule()) return faults;
  const Sequence& whole = runner.sequences().back();
  int failures = 0;
  for (const int count :
       {1, 2, 4, 7, 8, 9, 16, 17, 24, 32, 33, 48, 64, 65, 96, 128, 129, 192, 256, 300, 512, 700, 1100}) {
    if (count >= length) break;
    // From the prompt's end, so that a row is not where it was in its tile.
    Sequence& part = runner.admit(whole.tokens, {}, length - count);
    runner.run({{&part, count, 1}});
    const std::string found = differences(runner.program(), whole, part);
    if (!found.empty()) faults += format("a step of {} rows differs\n{}", count, ++failures <= 2 ? found : "");
    runner.release(part);
    part.rows.clear();
  }
  return faults;
}

std::string faults_beside_nans(const Device& device, const Program& program) {
  Runner runner(device, program, 400);
  Sequence& sound = runner.admit(random_tokens(100, 1));
  Sequence& poisoned = runner.admit(Tokens(100, kPoison));
  for (const int count : {1, 3, 60}) runner.run({{&poisoned, count}, {&sound, count}});
  poisoned.rows.clear();
  return value_faults(runner);
}

}  // namespace octavo::conformance
