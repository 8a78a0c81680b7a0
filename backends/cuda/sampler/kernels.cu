// Drawing and scoring each take two kernels. The first spreads a row over the GPU, a warp to a chunk, and leaves a
// summary of each. The second gives the row a block, which returns to the logits only where a filter makes it.

#include "common/noise.h"
#include "cuda/sampler/kernels.h"
#include "cuda/sampler/logits.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kSmallBlock = 128;

__device__ bool draws(const SampleRow& row) { return row.query.token == OCTAVO_NONE; }
__device__ bool wants_logprobs(const SampleRow& row) { return row.query.top_logprobs != OCTAVO_NONE; }

// Where a block has a row, that is its x.
__device__ float* row_logits(const SamplerMemory& memory) {
  return memory.logits + int64_t{blockIdx.x} * memory.vocabulary;
}
__device__ ChunkSummary* row_summaries(const SamplerMemory& memory) {
  return memory.summaries + int64_t{blockIdx.x} * memory.chunks();
}
__device__ uint32_t* slot_counts(const SamplerMemory& memory, int slot) {
  return memory.counts + int64_t{slot} * memory.vocabulary;
}

__device__ Logits raw_logits(const SamplerMemory& memory) { return {row_logits(memory), memory.vocabulary}; }

__device__ Logits adjusted_logits(const SamplerMemory& memory, const SampleRow& row) {
  return {row_logits(memory), memory.vocabulary, has_penalties(row.sampling) ? slot_counts(memory, row.slot) : nullptr,
          row.mask,           row.sampling,      memory.rows + blockIdx.x + 1 - row.guesses_before,
          row.guesses_before};
}

__device__ uint64_t row_noise(const SampleRow& row) {
  return backend::position_noise(row.sampling.noise_key, row.position);
}

__device__ void record_draw(const SamplerMemory& memory, const SampleRow& row, int token) {
  memory.last_tokens[row.slot] = token;
  if (has_penalties(row.sampling)) ++slot_counts(memory, row.slot)[token];
}

__device__ float uniform(uint64_t noise, int token) {
  const float u = fmaf(static_cast<float>(backend::token_noise(noise, token)), 0x1p-32F, 0x1p-33F);
  return fminf(u, 1.0F - 0x1p-24F);
}

// As a key, for its ties to go the same way.
__device__ __noinline__ Key score_of(float scaled, uint64_t noise, int token) {
  return make_key(scaled - logf(-log1pf(-uniform(noise, token))), token);
}

// Cheap, and close where the noise is large. The margin covers the fast logarithm's error.
__device__ float score_bound(float scaled, uint64_t noise, int token) {
  constexpr float kLog2 = 0.69314718F, kMargin = 1e-3F;
  return scaled + fmaf(__log2f(uniform(noise, token)), -kLog2, kMargin);
}

// A warp finds the chunk's winner among the keys from `floor` up, of which there must be one. Each lane scores its most
// promising token, and then only those whose bound reaches the best of these scores.
__device__ void find_winner(const ChunkShare& share, Scale scale, uint64_t noise, Key floor, ChunkSummary& summary) {
  float bounds[ChunkShare::kTokens];
  float best_bound = -INFINITY, best_x = 0;
  int best_token = -1;
  share.for_each([&](int i, int token) {
    const bool running = floor == 0 || make_key(share.x[i], token) >= floor;
    bounds[i] = running ? score_bound(scale(share.x[i]), noise, token) : NAN;
    if (bounds[i] >= best_bound) {
      best_bound = bounds[i];
      best_x = share.x[i];
      best_token = token;
    }
  });
  Key winner = make_key(best_x, best_token);
  Key winner_score = best_token < 0 ? 0 : score_of(scale(best_x), noise, best_token);
  const float lead = logit_of(Max::over_warp(winner_score));
  share.for_each([&](int i, int token) {
    if (!(bounds[i] >= lead) || token == best_token) return;
    if (const Key score = score_of(scale(share.x[i]), noise, token); score > winner_score) {
      winner = make_key(share.x[i], token);
      winner_score = score;
    }
  });
  if (Max::over_warp(winner_score) == winner_score) {
    summary.winner = winner;
    summary.score = logit_of(winner_score);
  }
}

// The largest key of a warp's chunk.
__device__ Key find_top(const ChunkShare& share) {
  float top_x = share.x[0];
  int top_token = share.first;
  share.for_each([&](int i, int token) {
    if (share.x[i] > top_x) {
      top_x = share.x[i];
      top_token = token;
    }
  });
  return Max::over_warp(share.first < share.vocabulary ? make_key(top_x, top_token) : 0);
}

__global__ void count_kernel(const SamplerMemory memory, const History* histories) {
  const History history = histories[blockIdx.x];
  await_earlier_kernels();
  uint32_t* counts = slot_counts(memory, history.slot);
  for (int token = threadIdx.x; token < memory.vocabulary; token += blockDim.x) counts[token] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < history.count; i += blockDim.x) {
    uint32_t* count = counts + history.tokens[i];
    i < history.prompt_count ? atomicOr(count, kInPrompt) : atomicAdd(count, 1);
  }
}

__global__ void load_kernel(const SamplerMemory memory, const SampleRow* rows) {
  __shared__ SampleRow row;
  admit_next_kernel();
  if (threadIdx.x < sizeof row / 8) {
    reinterpret_cast<uint64_t*>(&row)[threadIdx.x] = reinterpret_cast<const uint64_t*>(rows + blockIdx.x)[threadIdx.x];
  }
  __syncthreads();
  await_earlier_kernels();
  if (threadIdx.x == 0) {
    if (row.guesses_before > 0) row.guess = memory.tokens[memory.output_rows[blockIdx.x]];
    memory.rows[blockIdx.x] = row;
  }
  for (int i = threadIdx.x; i < row.edit_count; i += blockDim.x) {
    const LogitEdit edit = row.edits[i];
    float& logit = row_logits(memory)[edit.token];
    row.edits[i].saved = logit;
    logit = edit.suppressed && row.position < row.sampling.suppress_until ? -INFINITY : logit + edit.bias;
  }
}

template <bool Drawing>
__global__ void __launch_bounds__(kSmallBlock) summary_kernel(const SamplerMemory memory) {
  admit_next_kernel();
  await_earlier_kernels();
  const SampleRow row = memory.rows[blockIdx.x];
  const int chunk = (blockIdx.y * kSmallBlock + threadIdx.x) / kWarpSize;
  if (chunk >= memory.chunks() || !(Drawing ? draws(row) : wants_logprobs(row))) return;

  const Logits logits = Drawing ? adjusted_logits(memory, row) : raw_logits(memory);
  const ChunkShare share = logits.load(chunk);
  const Key top = find_top(share);
  const Scale scale = logits.scale_from(top);
  float mass = 0.0F;
  if (!Drawing || row.sampling.top_p < 1) {
    share.for_each([&](int i, int) { mass += scale.mass(share.x[i]); });
    mass = Sum::over_warp(mass);
  }

  ChunkSummary& summary = row_summaries(memory)[chunk];
  if (threadIdx.x % kWarpSize == 0) {
    summary.top = top;
    summary.mass = mass;
  }
  if (Drawing && row.sampling.temperature != 0) find_winner(share, scale, row_noise(row), 0, summary);
}

// A chunk's score, measured from the row's top.
__device__ Key row_score(const RankedRow& ranked, const ChunkSummary& summary) {
  return make_key(ranked.scale()(logit_of(summary.top)) + summary.score, token_of(summary.winner));
}

// The best score among the chunks whose winner is still in the running, or 0.
__device__ Key leading_score(const RankedRow& ranked, Key floor) {
  Key best = 0;
  for (int chunk = threadIdx.x; chunk < ranked.chunks; chunk += kRowThreads) {
    if (ranked.summaries[chunk].winner >= floor) best = max(best, row_score(ranked, ranked.summaries[chunk]));
  }
  return reduce_block<Max>(best);
}

// The winner among the keys from `floor` up. A chunk whose winner fell below it is looked at again, unless even that
// winner would have lost.
__device__ Key winner_from(const RankedRow& ranked, uint64_t noise, Key floor) {
  const Key lead = leading_score(ranked, floor);
  for (int chunk = threadIdx.x / kWarpSize; chunk < ranked.chunks; chunk += kRowThreads / kWarpSize) {
    ChunkSummary& summary = ranked.summaries[chunk];
    if (summary.top < floor || row_score(ranked, summary) <= lead) continue;
    __syncwarp();
    find_winner(ranked.logits.load(chunk), ranked.logits.scale_from(summary.top), noise, floor, summary);
  }
  __syncthreads();
  return ranked.summaries[token_of(leading_score(ranked, floor)) / kChunkTokens].winner;
}

// Top-p's floor is never computed. A winner is kept if less than top_p of the mass ranks above it; if not, the winner
// among those above it is tried. That takes about 1 - log(top_p) rounds.
__device__ Key draw(const RankedRow& ranked, const OctavoSampling& sampling, uint64_t noise) {
  if (sampling.temperature == 0) return ranked.top;
  Key floor = 0;
  if (sampling.min_p > 0) {
    const float drop = fmaxf(logf(sampling.min_p) / ranked.logits.coldness, -FLT_MAX);
    floor = make_key(__fadd_ru(logit_of(ranked.top), drop), -1);
  }
  if (sampling.top_k > 0 && sampling.top_k < ranked.logits.vocabulary) {
    floor = ranked.floor_for_count(sampling.top_k, floor);
  }
  const float allowed = sampling.top_p < 1 ? sampling.top_p * ranked.mass_from(floor) : 0.0F;
  for (;;) {
    const Key winner = winner_from(ranked, noise, floor);
    floor = winner + 1;
    if (sampling.top_p >= 1 || winner == ranked.top || ranked.mass_from(floor) < allowed) return winner;
  }
}

__global__ void __launch_bounds__(kRowThreads) draw_kernel(const SamplerMemory memory, OctavoAnswer* answers) {
  extern __shared__ ChunkSummary summaries[];
  admit_next_kernel();
  await_earlier_kernels();
  const SampleRow row = memory.rows[blockIdx.x];
  if (!draws(row)) return;
  const RankedRow ranked(adjusted_logits(memory, row), row_summaries(memory), summaries);
  const int token = token_of(draw(ranked, row.sampling, row_noise(row)));
  __syncthreads();

  if (threadIdx.x == 0) {
    answers[blockIdx.x].token = token;
    memory.rows[blockIdx.x].query.token = token;
    if (row.guesses_before + row.guesses_after == 0) record_draw(memory, row, token);
  }
  for (int i = threadIdx.x; i < row.edit_count; i += kRowThreads) {
    row_logits(memory)[row.edits[i].token] = row.edits[i].saved;
  }
}

// A thread for each row, which goes through a span's rows if it has the first.
__global__ void settle_kernel(const SamplerMemory memory, int row_count) {
  admit_next_kernel();
  await_earlier_kernels();
  const int index = blockIdx.x * kSmallBlock + threadIdx.x;
  const SampleRow* row = memory.rows + index;
  if (index >= row_count || row->guesses_before > 0 || row->guesses_after == 0) return;
  for (;; ++row) {
    record_draw(memory, *row, row->query.token);
    if (row->guesses_after == 0 || row[1].guess != row->query.token) return;
  }
}

// Calls `write(place, key)` for the first `count` tokens, which it gathers and ranks a block's worth at a time.
template <typename Write>
__device__ void list_top(const RankedRow& ranked, int count, const Write& write) {
  __shared__ Key keys[kRowThreads];
  __shared__ int gathered;
  Key listed_from = ~Key{0};
  for (int first = 0; first < count; first += kRowThreads) {
    const int batch = min(kRowThreads, count - first);
    if (threadIdx.x == 0) gathered = 0;
    const Key floor = ranked.floor_for_count(first + batch, 0);
    ranked.for_each_from(floor, [&](Key key) {
      if (key < listed_from) keys[atomicAdd(&gathered, 1)] = key;
    });
    __syncthreads();
    if (threadIdx.x < batch) {
      int place = first;
      for (int other = 0; other < batch; ++other) place += keys[other] > keys[threadIdx.x];
      write(place, keys[threadIdx.x]);
    }
    listed_from = floor;
  }
}

__global__ void __launch_bounds__(kRowThreads)
    logprob_kernel(const SamplerMemory memory, OctavoAnswer* answers, OctavoLogprob* top) {
  extern __shared__ ChunkSummary summaries[];
  await_earlier_kernels();
  const SampleRow row = memory.rows[blockIdx.x];
  if (!wants_logprobs(row)) return;
  const RankedRow ranked(raw_logits(memory), row_summaries(memory), summaries);
  const float log_mass = logf(ranked.mass_from(0));
  const auto logprob = [&](Key key) { return ranked.scale()(logit_of(key)) - log_mass; };

  const int token = row.query.token;
  const Key key = make_key(fmaxf(row_logits(memory)[token], -INFINITY), token);
  const int rank = ranked.count_from(key);
  if (threadIdx.x == 0) answers[blockIdx.x] = {token, logprob(key), rank};
  list_top(ranked, min(row.query.top_logprobs, memory.vocabulary), [&](int place, Key listed) {
    top[int64_t{blockIdx.x} * memory.top_logprobs + place] = {token_of(listed), logprob(listed)};
  });
}

LaunchShape chunk_shape(const SamplerMemory& memory, int row_count) {
  return {.grid = dim3(row_count, ceil_div(memory.chunks() * kWarpSize, kSmallBlock)), .block = kSmallBlock};
}

LaunchShape row_shape(const SamplerMemory& memory, int row_count) {
  return {.grid = row_count, .block = kRowThreads, .shared_bytes = memory.chunks() * int{sizeof(ChunkSummary)}};
}

}  // namespace

void count_histories(const Queue& queue, const SamplerMemory& memory, std::span<const History> histories) {
  launch(queue, count_kernel, {.grid = histories.size(), .block = kRowThreads}, memory, histories.data());
}

void load_rows(const Queue& queue, const SamplerMemory& memory, std::span<const SampleRow> rows) {
  launch(queue, load_kernel, {.grid = rows.size(), .block = kSmallBlock}, memory, rows.data());
}

void draw_tokens(const Queue& queue, const SamplerMemory& memory, int row_count, OctavoAnswer* answers) {
  launch(queue, summary_kernel<true>, chunk_shape(memory, row_count), memory);
  launch(queue, draw_kernel, row_shape(memory, row_count), memory, answers);
}

void settle_guesses(const Queue& queue, const SamplerMemory& memory, int row_count) {
  launch(queue, settle_kernel, {.grid = ceil_div(row_count, kSmallBlock), .block = kSmallBlock}, memory, row_count);
}

void take_logprobs(const Queue& queue, const SamplerMemory& memory, int row_count, OctavoAnswer* answers,
                   OctavoLogprob* top) {
  launch(queue, summary_kernel<false>, chunk_shape(memory, row_count), memory);
  launch(queue, logprob_kernel, row_shape(memory, row_count), memory, answers, top);
}

}  // namespace octavo::cuda
