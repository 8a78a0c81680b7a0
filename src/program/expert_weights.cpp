#include "program/expert_weights.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "base/error.h"

namespace octavo {
namespace {

constexpr const char* kUp = ".gate_up_proj";
constexpr const char* kDown = ".down_proj";

StoredRows matrix_of(const Tensor& stack, int index) {
  const std::byte* data = stack.data + index * stack.strides[0] * size_of(*stack.dtype);
  return {data, *stack.dtype, stack.strides[1], stack.strides[2]};
}

struct Expert {
  Matrix gate, up, down;

  // Experts may differ in the order of their columns.
  bool is_like(const Expert& other) const {
    return gate.weight.is_like(other.gate.weight) && down.weight.is_like(other.down.weight);
  }
};

// Takes the experts out of the checkpoint, but for those in MXFP4.
class ExpertSource {
 public:
  ExpertSource(MatrixSource& source, const ExpertsSpec& spec, int hidden, TensorRank rank)
      : source_(source),
        tensors_(source.tensors()),
        spec_(spec),
        hidden_(hidden),
        rank_(rank),
        share_(rank.columns(spec.module, spec.inner)) {}

  // If they are made up, one stands for all.
  std::vector<Expert> take_routed() {
    const bool is_fused = !tensors_.is_made_up() && (spec_.interleaved || tensors_.has(spec_.module + kUp));
    const int count = tensors_.is_made_up() ? 1 : spec_.count;
    std::vector<Expert> experts;
    experts.reserve(count);
    for (int index = 0; index < count; ++index) {
      experts.push_back(is_fused ? take_fused(index) : take_from_mlp(format("{}.{}", spec_.module, index), 0, 1));
    }
    return experts;
  }

  std::vector<Expert> take_shared() {
    std::vector<Expert> experts;
    experts.reserve(spec_.shared);
    for (int index = 0; index < spec_.shared; ++index) {
      experts.push_back(take_from_mlp(spec_.shared_module, index, spec_.shared));
    }
    return experts;
  }

 private:
  // An MLP that is `count` experts wide is the sum of that many.
  Expert take_from_mlp(const std::string& module, int index, int count) {
    const auto name = [&](int projection) { return format("{}.{}", module, spec_.projections[projection]); };
    Interval inner = {index * spec_.inner, spec_.inner};
    MatrixSpec down = {name(2), hidden_, count * spec_.inner, kRole, false, inner};
    Expert expert;
    expert.down = source_.take(down);
    if (rank_.count > 1 && expert.down.order.empty()) {
      down.kept_columns = inner = share_.shifted(inner.first);
      expert.down = source_.take(down);
    } else if (rank_.count > 1) {
      // Shared out after sorting, every expert's part has whole groups, and so the same width.
      const Interval columns = rank_.columns(spec_.module, expert.down.weight.columns);
      expert.down = source_.cut(down, std::move(expert.down), columns);
    }
    const auto take_rows = [&](int projection) {
      Matrix matrix = source_.take({name(projection), count * spec_.inner, hidden_, kRole});
      matrix.weight.parts = {matrix.part().slice(inner)};
      return matrix;
    };
    expert.gate = take_rows(0);
    expert.up = take_rows(1);
    return expert;
  }

  Expert take_fused(int index) {
    const auto take = [&](const char* suffix, int64_t rows, int64_t columns) {
      if (!spec_.interleaved)
        return matrix_of(tensors_.take(spec_.module + suffix, {spec_.count, rows, columns}), index);
      return matrix_of(tensors_.take(spec_.module + suffix, {spec_.count, columns, rows}), index).transposed();
    };
    const StoredRows both = take(kUp, int64_t{2} * spec_.inner, hidden_);
    const MatrixSpec up = {spec_.module, share_.size, hidden_, kRole};
    Expert expert;
    expert.gate = source_.adopt(up, (spec_.interleaved ? both.every(2) : both).from(share_.first));
    expert.up =
        source_.adopt(up, (spec_.interleaved ? both.from(1).every(2) : both.from(spec_.inner)).from(share_.first));
    expert.down =
        source_.adopt({spec_.module, hidden_, spec_.inner, kRole, false, share_}, take(kDown, hidden_, spec_.inner));
    return expert;
  }

  static constexpr auto kRole = MatrixSpec::Role::kExpert;

  MatrixSource& source_;
  WeightSource& tensors_;
  const ExpertsSpec& spec_;
  int hidden_;
  TensorRank rank_;
  Interval share_;  // Of an expert's inner columns.
};

// What `down` needs its input to be gathered into, the rows before it can make in that order.
WeightPart in_order_of(const Matrix& down, const Matrix& before) {
  if (down.order.empty()) return before.part();
  return {down.weight.columns, ReorderedRows{std::make_shared<const WeightPart>(before.part()),
                                             std::make_shared<const std::vector<int>>(down.order)}};
}

std::optional<Weight> stack_orders(const std::string& module, const std::vector<Expert>& experts) {
  if (std::ranges::all_of(experts, [](const Expert& expert) { return expert.gate.order.empty(); })) return std::nullopt;
  Weight orders = {module + ".order", DType::kF32, experts.front().gate.weight.columns};
  for (const Expert& expert : experts) {
    std::vector<float> order(orders.columns);
    for (int i = 0; i < orders.columns; ++i) {
      order[i] = static_cast<float>(expert.gate.order.empty() ? i : expert.gate.order[i]);
    }
    orders.parts.push_back({1, ComputedRows{std::move(order)}});
  }
  return orders;
}

void stack(const std::string& module, const std::vector<Expert>& experts, ExpertWeights& weights) {
  const auto like = [&](const Weight& weight, const char* suffix) {
    return Weight{module + suffix, weight.dtype, weight.columns, {}, weight.format};
  };
  weights.up = like(experts.front().gate.weight, kUp);
  weights.down = like(experts.front().down.weight, kDown);
  for (const Expert& expert : experts) {
    if (!expert.gate.stacks_with(expert.up) || !expert.is_like(experts.front())) {
      throw LoadError("{} is not quantized as the other matrices of {} are, which is not supported",
                      expert.up.weight.name, module);
    }
    weights.up.parts.push_back(in_order_of(expert.down, expert.gate));
    weights.up.parts.push_back(in_order_of(expert.down, expert.up));
    weights.down.parts.push_back(expert.down.part());
  }
  weights.order = stack_orders(module, experts);
}

// Gives `count` experts of their own to weights that have the form of made-up ones.
void make_up_stacks(WeightSource& source, int count, int hidden, ExpertWeights& weights) {
  weights.up.parts = {source.make_up(count * 2 * weights.down.columns, weights.up.format.packing)};
  weights.down.parts = {source.make_up(count * hidden, weights.down.format.packing)};
  if (weights.order) weights.order->parts.resize(count, WeightPart(weights.order->parts.front()));
}

Mxfp4Rows take_blocks(WeightSource& source, const std::string& name, int count, int rows, int columns) {
  const int blocks = columns / kMxfp4Block;
  return {source.take_bytes(name + "_blocks", "U8", {count, rows, blocks, kMxfp4Block / 2}),
          source.take_bytes(name + "_scales", "U8", {count, rows, blocks}), 1, columns};
}

Mxfp4Rows from_element(const Mxfp4Rows& rows, int64_t first, int step) {
  return {rows.numbers + first / 2, rows.scales + first / kMxfp4Block, step, rows.stored_columns};
}

void take_mxfp4(WeightSource& source, const ExpertsSpec& spec, int hidden, Interval share, ExpertWeights& weights) {
  if (hidden % kMxfp4Block != 0 || spec.inner % kMxfp4Block != 0) {
    throw LoadError("MXFP4 needs sizes that are multiples of {}, but config.json gives {} the sizes {} and {}",
                    kMxfp4Block, spec.module, hidden, spec.inner);
  }
  weights.up = {spec.module + kUp, source.dtype(), hidden, {}, {OCTAVO_MXFP4}};
  weights.down = {spec.module + kDown, source.dtype(), share.size, {}, {OCTAVO_MXFP4}};
  if (source.is_made_up()) return;
  const Mxfp4Rows up = take_blocks(source, weights.up.name, spec.count, 2 * spec.inner, hidden);
  const Mxfp4Rows down = take_blocks(source, weights.down.name, spec.count, hidden, spec.inner);
  for (int expert = 0; expert < spec.count; ++expert) {
    for (const int half : {0, 1}) {
      const int64_t row = 2 * (int64_t{expert} * spec.inner + share.first) + half;
      weights.up.parts.push_back({share.size, from_element(up, row * hidden, 2)});
    }
  }
  weights.down.parts = {{spec.count * hidden, from_element(down, share.first, 1)}};
}

// A row for each expert, of `runs` runs that are stored interleaved, and of which only a part is kept.
Weight take_biases(WeightSource& source, const std::string& name, int experts, int runs, int run_length,
                   Interval kept) {
  const int columns = runs * kept.size;
  if (source.is_made_up()) return {name, source.dtype(), columns, {{experts, ConstantRows{0}}}};
  const StoredRows stored = source.take_rows(name, experts, runs * run_length);
  std::vector<float> values(static_cast<size_t>(experts) * columns);
  for (int run = 0; run < experts * runs; ++run) {
    convert(stored.from(run / runs, kept.first * runs + run % runs).data, stored.dtype,
            &values[static_cast<size_t>(run) * kept.size], DType::kF32, kept.size, stored.column_stride * runs);
  }
  return {name, source.dtype(), columns, {{experts, ComputedRows{std::move(values)}}}};
}

Weight take_router(MatrixSource& source, const ExpertsSpec& spec, int shared, int hidden) {
  Weight router = {spec.router + ".weight", source.tensors().dtype(), hidden};
  router.parts = {source.take_plain(spec.router, spec.count, hidden)};
  if (shared > 0) router.parts.resize(1 + shared, source.take_plain(spec.shared_router, 1, hidden));
  return router;
}

}  // namespace

ExpertWeights take_experts(MatrixSource& matrices, const ExpertsSpec& spec, int hidden, TensorRank rank) {
  OCTAVO_CHECK(!spec.interleaved || spec.shared == 0);
  WeightSource& source = matrices.tensors();
  const Interval share = rank.columns(spec.module, spec.inner);
  ExpertWeights weights;
  if (spec.interleaved && (source.is_made_up() ? spec.made_up_packed : source.has(spec.module + kUp + "_blocks"))) {
    take_mxfp4(source, spec, hidden, share, weights);
  } else {
    ExpertSource reader(matrices, spec, hidden, rank);
    std::vector<Expert> experts = reader.take_routed();
    const std::vector<Expert> shared = reader.take_shared();
    const auto fits = [&](const Expert& expert) {
      return expert.is_like(experts.front()) && expert.gate.stacks_with(expert.up);
    };
    if (std::ranges::all_of(shared, fits)) {
      experts.insert(experts.end(), shared.begin(), shared.end());
      weights.shared = spec.shared;
    }
    stack(spec.module, experts, weights);
  }
  if (source.is_made_up()) make_up_stacks(source, spec.count + weights.shared, hidden, weights);
  weights.router = take_router(matrices, spec, weights.shared, hidden);

  if (spec.interleaved) {
    const std::string name = spec.router + ".bias";
    weights.router_bias = {name, source.dtype(), spec.count, {source.take_vector(name, spec.count, 0)}};
    weights.up_bias =
        take_biases(source, weights.up.name + "_bias", spec.count, 2, spec.inner, {share.first, weights.down.columns});
    weights.down_bias = take_biases(source, weights.down.name + "_bias", spec.count, 1, hidden, {0, hidden});
    if (rank.index > 0) weights.down_bias.reset();
  }
  return weights;
}

}  // namespace octavo
