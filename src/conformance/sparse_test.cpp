// Sparse spans. Columns, diagonals and blocks are planted in the queries so clearly that the masks are known in
// advance.

#include <array>

#include "conformance/fixture.h"

namespace octavo::conformance {
namespace {

constexpr int kTile = OCTAVO_SPARSE_TILE, kBlock = OCTAVO_SPARSE_KEYS, kPooled = OCTAVO_POOLED_KEYS;
constexpr int kDenseEnd = 768, kFirstEnd = 1280, kSparseEnd = 1571, kLength = 1575;
constexpr int kKvHeads = 2;

struct Plant {
  int index;
  float score;
  bool is_kept = true;
};

struct Head {
  OctavoPattern pattern;
  std::vector<Plant> columns, diagonals;
};

// Where the rest is not negligible, a mask that keeps too much shows too.
const std::vector<Head>& heads() {
  constexpr int kColumns = OCTAVO_KEPT_COLUMNS, kDiagonals = OCTAVO_KEPT_DIAGONALS;
  static const std::vector<Head> all = {
      {{OCTAVO_A_SHAPE, 150, 200}},
      {{OCTAVO_A_SHAPE, 0, 1}},
      {{OCTAVO_VERTICAL_SLASH, kColumns + 3, kDiagonals + 2}, {{45, 5}, {401, 5}, {1003, 5}}, {{320, 5}, {777, 5}}},
      {{OCTAVO_VERTICAL_SLASH, kColumns + 1, 1}, {{222, 3, false}, {623, 6}}},
      {{OCTAVO_VERTICAL_SLASH, 1 << 30, 1}},
      {{OCTAVO_VERTICAL_SLASH, 0, 1 << 30}},
      {{.kind = OCTAVO_BY_MASS, .share = 0.5F}, {}, {{300, 16.5F, false}, {705, 18}}},
      {{.kind = OCTAVO_BY_MASS, .share = 0.95F}, {}, {{300, 16.5F}, {705, 18}}},
      {{.kind = OCTAVO_BLOCK_SPARSE, .blocks = 2}},
      {{.kind = OCTAVO_BLOCK_SPARSE, .blocks = 1 << 30}},
  };
  return all;
}

std::array<int, 2> planted_blocks(int position) { return {position / kTile % 5, position / kTile + 1}; }

// A span's last queries must see a column, if they are to find it.
bool keeps_column(const Head& head, int position, int key) {
  if (key < (head.pattern.kind == OCTAVO_A_SHAPE ? 0 : OCTAVO_KEPT_COLUMNS)) return true;
  if (head.columns.empty()) return key < head.pattern.columns;
  return key < position &&
         std::ranges::any_of(head.columns, [&](Plant plant) { return plant.is_kept && plant.index == key; });
}

bool keeps_block(const Head& head, int tile_begin, int key) {
  const int nearest = tile_begin - key / kBlock * kBlock - (kBlock - 1), furthest = nearest + kBlock + kTile - 2;
  if (nearest < (head.pattern.kind == OCTAVO_A_SHAPE ? 0 : OCTAVO_KEPT_DIAGONALS)) return true;
  if (head.diagonals.empty()) return nearest < head.pattern.diagonals;
  return std::ranges::any_of(
      head.diagonals, [&](Plant plant) { return plant.is_kept && nearest <= plant.index && plant.index <= furthest; });
}

bool sees(int index, int position, int key) {
  const int tile_begin = position / kTile * kTile;
  if (position < kDenseEnd || position >= kSparseEnd || key >= tile_begin) return true;
  const Head& head = heads()[index];
  if (head.pattern.kind != OCTAVO_BLOCK_SPARSE)
    return keeps_column(head, position, key) || keeps_block(head, tile_begin, key);
  return head.pattern.blocks > 2 || std::ranges::count(planted_blocks(position), key / kPooled) > 0;
}

// Keys are random signs, and a query is a sum of those that it is to find.
class Planter {
 public:
  explicit Planter(int head_dim)
      : head_dim_(head_dim), width_((std::ssize(heads()) + 2 * kKvHeads) * head_dim), numbers_(kLength * width_) {
    Random random(head_dim);
    for (float& number : numbers_) number = (random.bits() & 1) != 0 ? 1 : -1;
    for (int position = 0; position < kLength; ++position) {
      for (int head = 0; head < std::ssize(heads()); ++head) plant(position, head);
    }
  }

  Weight table(OctavoDType dtype) && {
    round_to(dtype, numbers_);
    return {kLength, static_cast<int>(width_), dtype, std::move(numbers_)};
  }

 private:
  float* part(int position, ptrdiff_t head) { return &numbers_[position * width_ + head * head_dim_]; }

  void plant(int position, int index) {
    const Head& head = heads()[index];
    float* const query = part(position, index);
    const auto add = [&](int key, float score) {
      const float* const signs = part(std::max(key, 0), std::ssize(heads()) + index / (std::ssize(heads()) / kKvHeads));
      // The program's scale is 2 / sqrt(head_dim).
      for (int i = 0; i < head_dim_; ++i) query[i] += signs[i] * score / (2 * std::sqrt(static_cast<float>(head_dim_)));
    };
    for (int i = 0; i < head_dim_; ++i) query[i] /= 4;
    for (const Plant& column : head.columns) add(column.index, column.score);
    for (const Plant& diagonal : head.diagonals) add(position - diagonal.index, diagonal.score);
    if (head.pattern.kind != OCTAVO_BLOCK_SPARSE) return;
    for (const int block : planted_blocks(position)) {
      for (int key = block * kPooled; key < (block + 1) * kPooled; ++key) add(key, 1);
    }
  }

  int head_dim_;
  ptrdiff_t width_;
  std::vector<float> numbers_;
};

class Sparse : public Conformance {
 protected:
  void SetUp() override {
    REQUIRE_ABILITY(sparse_prefill);
    for (const Head& head : heads()) patterns_.push_back(head.pattern);
  }

  // Its first tokens stand for their positions, and later ones do not matter.
  Program with_planted_layer(Program program, int head_dim, Scores scores = {}) const {
    program.limits = {.slots = 4,
                      .tokens = 1100,
                      .outputs = 4,
                      .positions = kLength,
                      .page_size = program.limits.page_size,
                      .top_logprobs = program.limits.top_logprobs};
    const OctavoCacheLayer cache{program.add_cache_group(1, kKvHeads, head_dim), 0, 0.5F, 0.25F};
    Weight table = Planter(head_dim).table(program.dtype);
    const int zeros = program.embed(table.columns, 0);
    const int in = program.add_positions(zeros, 0);
    program.weights[program.writer(in).add_positions.table] = std::move(table);
    scores.patterns = patterns_.data();
    program.attention(program.rope_store(in, cache, {}), cache, scores);
    program.sees = sees;
    program.finish();
    return program;
  }

  static Piece sparse_until(Sequence& sequence, int end) {
    return {.sequence = &sequence, .count = end - sequence.length, .is_sparse = true};
  }

  static Sequence& run_alone(Runner& runner) {
    Sequence& sequence = runner.admit(random_tokens(kLength, 1));
    runner.run({{&sequence, kDenseEnd}});
    for (const int end : {kFirstEnd, kSparseEnd}) runner.run({sparse_until(sequence, end)});
    for (const int count : {1, 3}) runner.run({{&sequence, count}});
    return sequence;
  }

  void expect_planted_masks(const Program& program) const {
    Runner runner(device(), program, 2 * kLength);
    runner.poison();
    run_alone(runner);
    EXPECT_NO_FAULTS(value_faults(runner, 83));
    uint64_t kept = 0;
    uint64_t causal = 0;
    for (int begin = kDenseEnd; begin < kSparseEnd; begin += kTile) {
      const int last = std::min(begin + kTile, kSparseEnd) - 1;
      for (int head = 0; head < std::ssize(heads()); ++head) {
        for (int key = 0; key <= last; ++key, ++causal) kept += sees(head, last, key) ? 1 : 0;
      }
    }
    EXPECT_EQ(runner.kept_keys(), kept);
    EXPECT_EQ(runner.causal_keys(), causal);
  }

 private:
  std::vector<OctavoPattern> patterns_;
};

TEST_P(Sparse, EachPatternAndHeadSize) {
  for (const int head_dim : {96, 128, 256}) expect_planted_masks(with_planted_layer(new_program(), head_dim));
}

TEST_P(Sparse, WithSinksASoftcapAndLargePages) {
  Program program = new_program();
  program.limits.page_size *= 3;
  expect_planted_masks(with_planted_layer(program, 128, {.softcap = 60, .sinks = true}));
}

TEST_P(Sparse, WithAnFp8Cache) { expect_planted_masks(with_planted_layer(new_fp8_cache_program(), 128)); }

TEST_P(Sparse, SpansKeepTheRule) {
  REQUIRE_THE_RULE();
  const Program program = with_planted_layer(new_program(), 64);
  const Device other(GetParam().backend, 3);
  Runner lonely(other, program, 2 * kLength);
  const Sequence& alone = run_alone(lonely);

  Runner runner(device(), program, 4 * kLength);
  runner.poison();
  Sequence& first = runner.admit(alone.tokens);
  Sequence& dense = runner.admit(alone.tokens);
  runner.run({{&dense, 40}, {&first, 500}});
  runner.run({{&first, kDenseEnd - 500}, {&dense, 1}});
  runner.run({{&dense, 1}, sparse_until(first, kFirstEnd)});
  Sequence& second = runner.fork(first, kDenseEnd, alone.tokens);
  runner.run({sparse_until(second, kFirstEnd), {&dense, 77}, sparse_until(first, kSparseEnd)});
  runner.run({{&first, 1}, sparse_until(second, kSparseEnd)});
  for (const Sequence* sequence : {&first, &second, &dense}) EXPECT_NO_FAULTS(differences(program, alone, *sequence));
}

INSTANTIATE_TEST_SUITE_P(Backend, Sparse, testing::ValuesIn(targets()), kTargetName);

}  // namespace
}  // namespace octavo::conformance
