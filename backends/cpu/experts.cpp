#include "cpu/experts.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cpu/gather.h"
#include "cpu/linear.h"
#include "cpu/program.h"

namespace octavo::cpu {
namespace {

// Room for about 2,000 tokens of a model that picks 3 billion of its parameters.
constexpr size_t kRoundBytes = size_t{256} << 20;
constexpr int kBlockRows = Blocking().rows;

struct Pick {
  int expert;
  int row;  // Of the token's copy.
  float share;
};

struct Shape {
  // A Matrix is an OctavoWeight or a PackedMatrix.
  template <typename Matrix>
  Shape(const OctavoExperts& op, const Matrix& router, const Matrix& up, const Matrix& down, int out)
      : experts(op.count + op.shared),
        picks(op.chosen + op.shared),
        in_width(router.columns),
        ordered_width(up.columns),
        inner_width(down.columns),
        out_width(out),
        rounded_bytes(std::max({rounded_row_bytes(router), rounded_row_bytes(up), rounded_row_bytes(down)})) {}

  size_t copy_width() const { return std::max(ordered_width, out_width); }
  size_t token_bytes() const {
    return (experts + picks * (copy_width() + 2 * inner_width)) * sizeof(float) +
           picks * (rounded_bytes + sizeof(Pick));
  }
  int round_tokens() const { return static_cast<int>(std::max<size_t>(kRoundBytes / token_bytes(), 1)); }

  int experts, picks;
  size_t in_width, ordered_width, inner_width, out_width;
  size_t rounded_bytes;  // For the input of any of its products.
};

// Writes a token's picks but for their rows: the chosen experts, best first, and then the shared ones.
void route(const Kernels& kernels, const OctavoExperts& op, float* scores, Pick* picks) {
  const float max = kernels.logits.scale_logits(scores, 1, op.count, scores);
  for (int expert = 0; expert < op.count; ++expert) {
    int place = std::min(expert, op.chosen);
    for (; place > 0 && scores[expert] > scores[picks[place - 1].expert]; --place) {
      if (place < op.chosen) picks[place] = picks[place - 1];
    }
    if (place < op.chosen) picks[place].expert = expert;
  }

  const std::span chosen(picks, op.chosen);
  double total = 0;
  for (Pick& pick : chosen) {
    pick.share = std::exp(scores[pick.expert] - max);
    total += pick.share;
  }
  if (!op.renormalise) total = kernels.logits.sum_exp(scores, op.count, max, -INFINITY);
  for (Pick& pick : chosen) pick.share = static_cast<float>(pick.share / total);
  for (int i = 0; i < op.shared; ++i) {
    picks[op.chosen + i] = {.expert = op.count + i, .share = 1 / (1 + std::exp(-scores[op.count + i]))};
  }
}

}  // namespace

// The tokens that the workspace holds at once.
class Experts::Round {
 public:
  Round(Experts& experts, const OctavoExperts& op, const Shape& shape, int tokens)
      : experts_(experts),
        kernels_(experts.device_.kernels()),
        pool_(experts.device_.pool()),
        weights_(experts.weights_),
        op_(op),
        shape_(shape),
        tokens_(tokens),
        copy_count_(static_cast<size_t>(tokens) * shape.picks),
        rounded_(experts.workspace_.data()),
        copies_(reinterpret_cast<float*>(rounded_ + copy_count_ * shape.rounded_bytes)),
        gates_(copies_ + copy_count_ * shape.copy_width()),
        ups_(gates_ + copy_count_ * shape.inner_width),
        scores_(ups_ + copy_count_ * shape.inner_width),
        picks_(reinterpret_cast<Pick*>(scores_ + static_cast<size_t>(tokens) * shape.experts)) {}

  void run(const float* in, float* out) const {
    pick(in);
    group();
    scatter(in);
    multiply_up();
    multiply_down();
    combine(out);
  }

 private:
  std::span<Pick> picks_of(size_t token) const {
    return {picks_ + token * shape_.picks, static_cast<size_t>(shape_.picks)};
  }

  void pick(const float* in) const {
    run_linear(experts_.device_,
               {in, tokens_, weights_.matrix(op_.router), weights_.vector(op_.router_bias), scores_, rounded_});
    pool_.for_rows(tokens_, shape_.experts * shape_.picks, [&](size_t token) {
      route(kernels_, op_, scores_ + token * shape_.experts, picks_of(token).data());
    });
  }

  // A counting sort, which also cuts each expert's rows into blocks.
  void group() const {
    std::vector<int>& places = experts_.places_;
    std::vector<Block>& blocks = experts_.blocks_;
    const std::span picks(picks_, copy_count_);
    places.assign(shape_.experts, 0);
    for (const Pick& pick : picks) ++places[pick.expert];
    blocks.clear();
    for (int expert = 0, row = 0; expert < shape_.experts; ++expert) {
      const int count = std::exchange(places[expert], row);
      const int parts = ceil_div(count, kBlockRows);
      for (int part = 0; part < parts; ++part) blocks.push_back({expert, part_of({row, row + count}, parts, part)});
      row += count;
    }
    for (Pick& pick : picks) pick.row = places[pick.expert]++;
    // Threads claim less and less at a time, so the blocks that cost most go last.
    std::ranges::sort(blocks, {}, [](const Block& block) { return block.rows.size(); });
  }

  void scatter(const float* in) const {
    const size_t width = shape_.ordered_width;
    const float* const orders = weights_.vector(op_.order);
    pool_.for_rows(tokens_, width * shape_.picks, [&](int token) {
      const std::span row(in + token * shape_.in_width, shape_.in_width);
      for (const Pick& pick : picks_of(token)) {
        float* const copy = copies_ + pick.row * width;
        if (orders) {
          gather(orders + pick.expert * width, row, row.data(), {copy, width});
        } else {
          std::ranges::copy(row, copy);
        }
      }
    });
  }

  // Calls body(block, panels) to cover all the blocks, and all the panels of a matrix of `weight`.
  template <typename Body>
  void for_blocks(int weight, const Body& body) const {
    const std::vector<Block>& blocks = experts_.blocks_;
    for_panels(pool_, static_cast<int>(blocks.size()), weights_.matrix(weight).panels(),
               [&](int block, Range panels, int /*thread*/) { body(blocks[block], panels); });
  }

  // The product with matrix `index` of a stack.
  Linear linear(const float* in, int weight, int bias, int index, float* out) const {
    const PackedMatrix matrix = weights_.matrix(weight)[index];
    const float* const biases = weights_.vector(bias);
    return {in, static_cast<int>(copy_count_), matrix, biases ? biases + index * matrix.rows : nullptr, out, rounded_};
  }

  void multiply_up() const {
    round_input(experts_.device_, linear(copies_, op_.up, OCTAVO_NONE, 0, nullptr));
    for_blocks(op_.up, [&](const Block& block, Range panels) {
      multiply_block(kernels_, linear(copies_, op_.up, op_.up_bias, 2 * block.expert, gates_), block.rows, panels);
      multiply_block(kernels_, linear(copies_, op_.up, op_.up_bias, 2 * block.expert + 1, ups_), block.rows, panels);
      const int first = panels.begin * kPanelWidth;
      const int count = std::min<int>(panels.end * kPanelWidth, shape_.inner_width) - first;
      for (int row = block.rows.begin; row < block.rows.end; ++row) {
        const size_t at = row * shape_.inner_width + first;
        if (op_.limit > 0) {
          kernels_.activate_clamped(gates_ + at, ups_ + at, op_.limit, count, gates_ + at);
        } else {
          kernels_.activate(OCTAVO_SILU, gates_ + at, ups_ + at, count, gates_ + at);
        }
      }
    });
  }

  void multiply_down() const {
    round_input(experts_.device_, linear(gates_, op_.down, OCTAVO_NONE, 0, nullptr));
    for_blocks(op_.down, [&](const Block& block, Range panels) {
      multiply_block(kernels_, linear(gates_, op_.down, op_.down_bias, block.expert, copies_), block.rows, panels);
    });
  }

  void combine(float* out) const {
    const size_t width = shape_.out_width;
    pool_.for_rows(tokens_, width * shape_.picks, [&](int token) {
      float* const sum = out + token * width;
      std::fill_n(sum, width, 0.0F);
      for (const Pick& pick : picks_of(token))
        kernels_.blend(copies_ + pick.row * width, pick.share, sum, 1, width, sum);
    });
  }

  Experts& experts_;
  const Kernels& kernels_;
  ThreadPool& pool_;
  const Weights& weights_;
  const OctavoExperts& op_;
  const Shape& shape_;
  int tokens_;
  size_t copy_count_;
  std::byte* rounded_;
  float* copies_;  // The experts' inputs, and later their results.
  float* gates_;   // g, and later h.
  float* ups_;
  float* scores_;
  Pick* picks_;
};

Experts::Experts(Device& device, const Weights& weights, const OctavoProgram& program)
    : device_(device), weights_(weights), workspace_(workspace_bytes(program), "the experts") {
  for (const OctavoOp* op : ops_of(program)) {
    if (op->kind != OCTAVO_OP_EXPERTS) continue;
    const int experts = op->experts.count + op->experts.shared, picks = op->experts.chosen + op->experts.shared;
    places_.reserve(experts);
    blocks_.reserve(experts + static_cast<size_t>(program.limits.tokens) * picks / kBlockRows);
  }
}

size_t Experts::workspace_bytes(const OctavoProgram& program) {
  size_t bytes = 0;
  for (const OctavoOp* each : ops_of(program)) {
    if (each->kind != OCTAVO_OP_EXPERTS) continue;
    const OctavoExperts& op = each->experts;
    const Shape shape(op, program.weights[op.router], program.weights[op.up], program.weights[op.down],
                      program.values[op.out].width);
    bytes = std::max(bytes, shape.token_bytes() * std::min(shape.round_tokens(), program.limits.tokens));
  }
  return bytes;
}

void Experts::run(const OctavoExperts& op, const float* in, int rows, float* out) {
  const Shape shape(op, weights_.matrix(op.router), weights_.matrix(op.up), weights_.matrix(op.down),
                    weights_.rows(op.down));
  const int rounds = ceil_div(rows, shape.round_tokens());
  for (int round = 0; round < rounds; ++round) {
    const Range tokens = part_of({0, rows}, rounds, round);
    Round(*this, op, shape, tokens.size())
        .run(in + tokens.begin * shape.in_width, out + tokens.begin * shape.out_width);
  }
}

}  // namespace octavo::cpu
