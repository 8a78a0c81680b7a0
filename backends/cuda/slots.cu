#include <span>

#include "cuda/slots.h"
#include "cuda/support/launch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kThreads = 1024;

struct alignas(8) StagedEntry {
  int32_t index;
  int32_t value;
};

struct alignas(8) StagedRow {
  int32_t span;  // -1 for padding.
  int32_t token;
};

struct alignas(16) StagedSpan : BatchSpan {};

struct StagedStep {
  std::span<StagedEntry> lengths, pages;
  std::span<StagedSpan> spans;
  std::span<StagedRow> rows;
  std::span<int32_t> output_rows;
};

// A staged array whose first element for each thread is read at once: a trip to the host's memory takes longer than
// all the rest, so the arrays make theirs together.
template <typename T>
class Fetched {
 public:
  __device__ explicit Fetched(std::span<T> array) : array_(array) {
    if (threadIdx.x < array.size()) first_ = array.data()[threadIdx.x];
  }

  template <typename Visit>
  __device__ void for_each(const Visit& visit) const {
    for (unsigned i = threadIdx.x; i < array_.size(); i += kThreads) visit(i, i < kThreads ? first_ : array_.data()[i]);
  }

 private:
  std::span<T> array_;
  T first_ = {};
};

__global__ void __launch_bounds__(kThreads) begin_step_kernel(const Slots::Arrays to, const StagedStep step) {
  const Fetched lengths(step.lengths), pages(step.pages);
  const Fetched spans(step.spans);
  const Fetched rows(step.rows);
  const Fetched output_rows(step.output_rows);
  await_earlier_kernels();

  if (threadIdx.x == 0) *to.span_count = step.spans.size();
  lengths.for_each([&](int, StagedEntry entry) { to.lengths[entry.index] = entry.value; });
  pages.for_each([&](int, StagedEntry entry) { to.page_tables[entry.index] = entry.value; });
  output_rows.for_each([&](int i, int32_t row) { to.output_rows[i] = row; });
  __syncthreads();

  spans.for_each([&](int i, BatchSpan span) {
    span.first_position = to.lengths[span.slot];
    to.lengths[span.slot] = span.first_position + span.token_count;
    to.spans[i] = span;
  });
  __syncthreads();

  rows.for_each([&](int i, StagedRow row) {
    const BatchSpan span = row.span < 0 ? BatchSpan{.slot = -1, .first_row = i} : to.spans[row.span];
    to.rows[i] = {span.slot, span.first_position + i - span.first_row};
    to.tokens[i] = row.token == OCTAVO_NONE ? to.last_tokens[span.slot] : row.token;
  });
}

}  // namespace

Slots::Slots(const OctavoLimits& limits, int groups) {
  const int pages_per_slot = ceil_div(limits.positions, limits.page_size);
  const size_t table_entries = static_cast<size_t>(groups) * limits.slots * pages_per_slot;
  if (table_entries > INT32_MAX) throw backend::Failure(OCTAVO_UNSUPPORTED, "the page tables would exceed 8 GiB");

  // Run first to measure, and then to place.
  const auto lay_out = [&](int32_t* memory) {
    size_t words = 0;
    const auto place = [&]<typename T>(T*& array, size_t count) {
      if (memory != nullptr) array = reinterpret_cast<T*>(memory + words);
      words += round_up(count * (sizeof(T) / sizeof(int32_t)), 64);
    };
    place(arrays_.lengths, limits.slots);
    place(arrays_.last_tokens, limits.slots);
    place(arrays_.page_tables, table_entries);
    place(arrays_.span_count, 1);
    place(arrays_.spans, limits.slots);
    place(arrays_.rows, limits.tokens);
    place(arrays_.tokens, limits.tokens);
    place(arrays_.output_rows, limits.outputs);
    return words;
  };
  memory_ = allocate_zeros<int32_t>(lay_out(nullptr));
  lay_out(memory_.get());
  batch_ = {.span_count = arrays_.span_count,
            .spans = arrays_.spans,
            .rows = arrays_.rows,
            .page_tables = arrays_.page_tables,
            .slots = limits.slots,
            .pages_per_slot = pages_per_slot,
            .page_size = limits.page_size};
}

void Slots::begin_step(const Queue& queue, Staging& staging, const OctavoStep& step, RowCounts padded) const {
  const StagedStep staged = {.lengths = staging.take<StagedEntry>(step.admission_count),
                             .pages = staging.take<StagedEntry>(step.page_update_count),
                             .spans = staging.take<StagedSpan>(step.span_count),
                             .rows = staging.take<StagedRow>(padded.tokens),
                             .output_rows = staging.take<int32_t>(padded.outputs)};
  for (int i = 0; i < step.admission_count; ++i)
    staged.lengths[i] = {step.admissions[i].slot, step.admissions[i].length};
  for (int i = 0; i < step.page_update_count; ++i) {
    const OctavoPageUpdate& update = step.page_updates[i];
    staged.pages[i] = {(update.group * batch_.slots + update.slot) * batch_.pages_per_slot + update.index, update.page};
  }
  int row = 0, output = 0;
  for (int i = 0; i < step.span_count; ++i) {
    const OctavoSpan& span = step.spans[i];
    staged.spans[i] = {{.slot = span.slot, .first_row = row, .token_count = span.token_count}};
    for (int left = span.token_count; left > 0; --left, ++row) {
      staged.rows[row] = {i, step.tokens[row]};
      if (left <= span.output_count) staged.output_rows[output++] = row;
    }
  }
  std::fill(staged.rows.begin() + row, staged.rows.end(), StagedRow{-1, 0});
  std::fill(staged.output_rows.begin() + output, staged.output_rows.end(), 0);
  launch(queue, begin_step_kernel, {.grid = 1, .block = kThreads}, arrays_, staged);
}

}  // namespace octavo::cuda
