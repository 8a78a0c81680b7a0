// Spans of one token. A block takes one value head of one span through the whole op, reading and writing its matrix
// once.

#include "cuda/delta/token.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda::delta {
namespace {

constexpr int kStrips = 2;  // For each warp.
constexpr int kWarpColumns = kStrips * Strip::kColumns;

struct Exchange {
  QueryAndKey token;
  float values[kMaxDim];  // And then the results.
  Gates gates;
};

// The first three teams each prepare a head, and the key head's first block keeps its history.
template <typename T>
__device__ void prepare(const Problem& problem, const BatchSpan& span, int value_head, Exchange& exchange) {
  const auto kind = static_cast<HeadKind>(team());
  const int group = problem.value_heads / problem.key_heads;
  const Preparer<T> preparer(problem, kind, kind == kValue ? value_head : value_head / group);
  Past past;
  past.load(problem, span, 0, preparer.column());
  History& history = StatePages::own(problem, span.slot).history(preparer.column());
  await_earlier_kernels();

  const auto input = preparer.load(span.first_row);
  float* const out = kind == kQuery ? exchange.token.query : kind == kKey ? exchange.token.key : exchange.values;
  preparer.prepare(past, input, out, &exchange.gates);
  if (!preparer.in_head() || (kind != kValue && value_head % group != 0)) return;
  history[span.first_position] = input.octet;
  if (span.snapshot_after == 0) return;
  past.push(input.octet);
  past.store(StatePages::snapshot(problem, span.slot).history(preparer.column()), span.first_position + 1);
}

template <typename T>
__global__ void __launch_bounds__(kMaxDim / kWarpColumns * kWarpSize, 2)
    decode_kernel(const __grid_constant__ Problem problem, int first_span) {
  __shared__ Exchange exchange;
  admit_next_kernel();
  const int index = first_span + blockIdx.x / problem.value_heads, head = blockIdx.x % problem.value_heads;
  if (index >= *problem.batch.span_count) return await_earlier_kernels();
  const BatchSpan span = problem.batch.spans[index];

  // No earlier kernel of the step touches this state, so loading it overlaps them.
  const auto column_of = [](int strip) { return threadIdx.x / kWarpSize * kWarpColumns + strip * Strip::kColumns; };
  Strip strips[kStrips];
  float4* stored[kStrips];
#pragma unroll
  for (int i = 0; i < kStrips; ++i) {
    stored[i] = StatePages::own(problem, span.slot).matrix(head * problem.value_dim + column_of(i));
  }
#pragma unroll
  for (int i = 0; i < kStrips; ++i) strips[i].load(span.first_position > 0 ? stored[i] : nullptr, problem.key_dim);
  if (team() <= kValue) prepare<T>(problem, span, head, exchange);
  await_earlier_kernels();
  const Finisher<T> finisher(problem, span.first_row, head);
  __syncthreads();

#pragma unroll
  for (int i = 0; i < kStrips; ++i) {
    float2& values = reinterpret_cast<float2*>(exchange.values + column_of(i))[Strip::pair()];
    const auto& [query, key] = exchange.token;
    strips[i].update(key, Strip::sum_parts(strips[i].project(key)), values, exchange.gates);
    const float2 results = Strip::sum_parts(strips[i].project(query));
    __syncwarp();
    if (Strip::lane() < Strip::kPairs) values = results;
    strips[i].store(stored[i], problem.key_dim);
    if (span.snapshot_after == 0) continue;
    strips[i].store(StatePages::snapshot(problem, span.slot).matrix(head * problem.value_dim + column_of(i)),
                    problem.key_dim);
  }
  __syncthreads();
  if (team() == 0) finisher.finish(finisher.load(exchange.values));
}

}  // namespace

void launch_decode(const Queue& queue, const Problem& problem, int first, int count) {
  const LaunchShape shape = {.grid = count * problem.value_heads,
                             .block = problem.value_dim / kWarpColumns * kWarpSize};
  with_element(problem.dtype, [&]<typename T>(T) { launch(queue, decode_kernel<T>, shape, problem, first); });
}

}  // namespace octavo::cuda::delta
