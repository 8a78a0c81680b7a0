// What moves between ranks. Nothing is rounded on the way but a sum, once, so the checks are for equality.

#include "conformance/fixture.h"
#include "conformance/harness/group.h"

namespace octavo::conformance {
namespace {

// Enough for each of kRowCounts up to a step of 129 rows.
const Tokens kTokens = random_tokens(352, 7);
constexpr int kRows = 351;

// A host may have too few of any device but its own processors.
#define OPEN_GROUP(group, ranks, stages)                                                 \
  std::optional<Group> group;                                                            \
  try {                                                                                  \
    (group).emplace(GetParam().backend, ranks, stages);                                  \
  } catch (const Error& reason) {                                                        \
    ASSERT_FALSE(subject()->is_strict && device().info().is_host != 0) << reason.what(); \
    GTEST_SKIP() << reason.what();                                                       \
  }

// Of the embeddings in these tables.
std::vector<float> sum_in_order(const std::vector<const Weight*>& tables, int position, OctavoDType dtype) {
  std::vector<float> sum(tables.front()->columns);
  for (const Weight* table : tables) {
    for (size_t column = 0; column < sum.size(); ++column) sum[column] += table->row(kTokens[position])[column];
  }
  round_to(dtype, sum);
  return sum;
}

TEST_P(Conformance, EmbeddingOfAPartOfTheVocabulary) {
  Program program = new_program();
  program.embed_from(program.add_weight(336, 72, 1), 1, 0);
  program.embed_from(program.add_weight(336, 72, 1), 2.5F, 336);
  program.embed_from(program.add_weight(344, 1032, 1), 1, 672);
  expect_matches_reference(program, 3);
}

TEST_P(Conformance, SumsInTheOrderOfTheRanks) {
  constexpr int kRanks = 3;
  OPEN_GROUP(group, kRanks, 1);
  for (const int width : {8, 2328}) {
    std::vector<Program> programs(kRanks, new_program());
    std::vector<const Weight*> tables;
    int sum = OCTAVO_NONE;
    for (int rank = 0; rank < kRanks; ++rank) {
      // In even columns the first two cancel, so any other order loses the third's low bits, whatever the dtype.
      Weight table = random_weight(kVocabulary, width, GetParam().dtype, rank < 2 ? 8192 : 0x1p-6F, 0, rank / 2);
      for (size_t even = 0; rank == 1 && even < table.data.size(); even += 2) table.data[even] *= -1;
      sum = programs[rank].sum(programs[rank].embed_from(programs[rank].keep(std::move(table))));
    }
    const std::vector<Sequence> sequences = group->run(programs, kTokens);
    tables.reserve(kRanks);
    for (const Program& program : programs) tables.push_back(&program.weights.front());
    for (const Sequence& sequence : sequences) {
      ASSERT_EQ(sequence.rows.at(sum).size(), kRows);
      for (const auto& [position, row] : sequence.rows.at(sum)) {
        ASSERT_EQ(row.numbers, sum_in_order(tables, position, programs.front().value_dtype)) << row.where;
      }
    }
  }
}

TEST_P(Conformance, JoinsLogitsAsFarAsTheVocabularyReaches) {
  constexpr int kRanks = 3, kShare = 344;
  constexpr float kSoftcap = 2;
  OPEN_GROUP(group, kRanks, 1);
  std::vector<Program> programs(kRanks, new_program());
  int copy = OCTAVO_NONE;
  for (uint64_t seed = 100; Program& program : programs) {
    const int hidden = program.select(program.embed(72));
    const int head = program.keep(random_weight(kShare, 72, GetParam().dtype, 0.2F, 0, seed++));
    copy = program.linear_from(hidden, head);
    program.set_logits(copy, kSoftcap);
    program.set_logits(program.linear_from(hidden, head), kSoftcap);
    program.join_logits(kVocabulary);
  }
  const std::vector<Sequence> sequences = group->run(programs, kTokens);
  for (const Sequence& sequence : sequences) {
    for (const auto& [position, row] : sequence.rows.at(programs.front().logits)) {
      std::vector<float> whole;
      for (const Sequence& other : sequences) {
        std::ranges::copy(other.rows.at(copy).at(position).numbers, std::back_inserter(whole));
      }
      whole.resize(kVocabulary);
      ASSERT_EQ(row.numbers, whole) << row.where;
      ASSERT_EQ(sequence.answers.at(position).answer.logprob, sequences.front().answers.at(position).answer.logprob);
    }
  }
}

TEST_P(Conformance, PassesValuesFromStageToStage) {
  constexpr int kRanks = 2, kStages = 3;
  constexpr std::array kWidths{72, 1032};
  OPEN_GROUP(group, kRanks, kStages);
  std::vector<Program> programs(kRanks * kStages, new_program());
  std::vector<int> received;
  for (int rank = 0; rank < kRanks; ++rank) {
    Program &first = programs[rank], &middle = programs[kRanks + rank], &last = programs[2 * kRanks + rank];
    received.clear();
    for (const int width : kWidths) {
      first.send(first.embed(width, static_cast<float>(1 + rank)));
      middle.send(middle.receive(width));
      received.push_back(last.receive(width));
    }
  }
  const std::vector<Sequence> sequences = group->run(programs, kTokens);
  for (int rank = 0; rank < kRanks; ++rank) {
    EXPECT_TRUE(sequences[rank].answers.empty());
    for (size_t index = 0; index < kWidths.size(); ++index) {
      const auto& rows = sequences[2 * kRanks + rank].rows.at(received[index]);
      ASSERT_EQ(rows.size(), kRows);
      for (const auto& [position, row] : rows) {
        ASSERT_EQ(row.numbers, sum_in_order({&programs[rank].weights[index]}, position, OCTAVO_F32)) << row.where;
      }
    }
  }
}

}  // namespace
}  // namespace octavo::conformance
