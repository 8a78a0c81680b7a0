#include "program/expert_weights.h"

#include "base/error.h"

namespace octavo {
namespace {

StoredRows matrix_of(const Tensor& stack, int index) {
  const std::byte* data = stack.data + index * stack.strides[0] * size_of(*stack.dtype);
  return {data, *stack.dtype, stack.strides[1], stack.strides[2]};
}

class Stacker {
 public:
  Stacker(WeightSource& source, const ExpertsSpec& spec, int hidden, ExpertWeights& weights)
      : source_(source), spec_(spec), hidden_(hidden), up_(weights.up), down_(weights.down) {}

  void make_up() {
    const int experts = spec_.count + spec_.shared;
    up_.parts = {source_.make_up(experts * 2 * spec_.inner, up_.packing)};
    down_.parts = {source_.make_up(experts * hidden_, down_.packing)};
  }

  // An MLP that is `count` experts wide is the sum of that many.
  void take_mlp(const std::string& module, int count) {
    const auto name = [&](int projection) { return format("{}.{}.weight", module, spec_.projections[projection]); };
    const int width = count * spec_.inner;
    const StoredRows gate = source_.take_rows(name(0), width, hidden_);
    const StoredRows up = source_.take_rows(name(1), width, hidden_);
    const StoredRows down = source_.take_rows(name(2), hidden_, width);
    for (int first = 0; first < width; first += spec_.inner) add(gate.from(first), up.from(first), down.from(0, first));
  }

  void take_fused() {
    const Tensor& up = source_.take(up_.name, {spec_.count, 2 * spec_.inner, hidden_});
    const Tensor& down = source_.take(down_.name, {spec_.count, hidden_, spec_.inner});
    for (int expert = 0; expert < spec_.count; ++expert) {
      const StoredRows both = matrix_of(up, expert);
      add(both, both.from(spec_.inner), matrix_of(down, expert));
    }
  }

  void take_interleaved() {
    const Tensor& up = source_.take(up_.name, {spec_.count, hidden_, 2 * spec_.inner});
    const Tensor& down = source_.take(down_.name, {spec_.count, spec_.inner, hidden_});
    for (int expert = 0; expert < spec_.count; ++expert) {
      const StoredRows both = matrix_of(up, expert).transposed();
      add(both.every(2), both.from(1).every(2), matrix_of(down, expert).transposed());
    }
  }

  void take_packed() {
    const PackedRows up = take_blocks(up_, 2 * spec_.inner);
    for (int expert = 0; expert < spec_.count; ++expert) {
      for (const int half : {0, 1}) {
        const int64_t first = (int64_t{expert} * 2 * spec_.inner + half) * hidden_;
        up_.parts.push_back({spec_.inner, PackedRows{up.numbers + first / 2, up.scales + first / kMxfp4Block, 2}});
      }
    }
    down_.parts = {{spec_.count * hidden_, take_blocks(down_, hidden_)}};
  }

 private:
  void add(const StoredRows& gate, const StoredRows& up, const StoredRows& down) {
    up_.parts.push_back({spec_.inner, gate});
    up_.parts.push_back({spec_.inner, up});
    down_.parts.push_back({hidden_, down});
  }

  PackedRows take_blocks(const Weight& weight, int rows) {
    const int blocks = weight.columns / kMxfp4Block;
    return {source_.take_bytes(weight.name + "_blocks", {spec_.count, rows, blocks, kMxfp4Block / 2}),
            source_.take_bytes(weight.name + "_scales", {spec_.count, rows, blocks})};
  }

  WeightSource& source_;
  const ExpertsSpec& spec_;
  int hidden_;
  Weight& up_;
  Weight& down_;
};

// A row for each expert, of `runs` runs that are stored interleaved.
Weight take_biases(WeightSource& source, const std::string& name, int experts, int runs, int run_length) {
  const int columns = runs * run_length;
  if (source.is_made_up()) return {name, source.dtype(), columns, {{experts, ConstantRows{0}}}};
  const StoredRows stored = source.take_rows(name, experts, columns);
  std::vector<float> values(static_cast<size_t>(experts) * columns);
  for (int run = 0; run < experts * runs; ++run) {
    convert(stored.from(run / runs, run % runs).data, stored.dtype, &values[static_cast<size_t>(run) * run_length],
            DType::kF32, run_length, stored.column_stride * runs);
  }
  return {name, source.dtype(), columns, {{experts, ComputedRows{std::move(values)}}}};
}

Weight take_router(WeightSource& source, const ExpertsSpec& spec, int hidden) {
  Weight router = {spec.router + ".weight", source.dtype(), hidden};
  router.parts = {source.take_matrix(router.name, spec.count, hidden)};
  if (spec.shared == 0) return router;
  router.parts.push_back(
      source.is_made_up()
          ? source.make_up(spec.shared)
          : WeightPart{spec.shared, source.take_rows(spec.shared_router + ".weight", 1, hidden).every(0)});
  return router;
}

}  // namespace

ExpertWeights take_experts(WeightSource& source, const ExpertsSpec& spec, int hidden) {
  OCTAVO_CHECK(!spec.interleaved || spec.shared == 0);
  ExpertWeights weights = {.router = take_router(source, spec, hidden),
                           .up = {spec.module + ".gate_up_proj", source.dtype(), hidden},
                           .down = {spec.module + ".down_proj", source.dtype(), spec.inner}};
  const bool is_packed =
      spec.interleaved && (source.is_made_up() ? spec.made_up_packed : source.has(weights.up.name + "_blocks"));
  if (is_packed) {
    if (hidden % kMxfp4Block != 0 || spec.inner % kMxfp4Block != 0) {
      throw LoadError("MXFP4 needs sizes that are multiples of {}, but config.json gives {} the sizes {} and {}",
                      kMxfp4Block, spec.module, hidden, spec.inner);
    }
    weights.up.packing = weights.down.packing = OCTAVO_MXFP4;
  }

  Stacker stacker(source, spec, hidden, weights);
  if (source.is_made_up()) {
    stacker.make_up();
  } else if (is_packed) {
    stacker.take_packed();
  } else if (spec.interleaved) {
    stacker.take_interleaved();
  } else if (source.has(weights.up.name)) {
    stacker.take_fused();
  } else {
    for (int expert = 0; expert < spec.count; ++expert) stacker.take_mlp(format("{}.{}", spec.module, expert), 1);
  }
  if (spec.shared > 0 && !source.is_made_up()) stacker.take_mlp(spec.shared_module, spec.shared);

  if (spec.interleaved) {
    const std::string name = spec.router + ".bias";
    weights.router_bias = {name, source.dtype(), spec.count, {source.take_vector(name, spec.count, 0)}};
    weights.up_bias = take_biases(source, weights.up.name + "_bias", spec.count, 2, spec.inner);
    weights.down_bias = take_biases(source, weights.down.name + "_bias", spec.count, 1, hidden);
  }
  return weights;
}

}  // namespace octavo
