#include <algorithm>
#include <span>

#include "common/program.h"
#include "cuda/slots.h"
#include "cuda/support/launch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kThreads = 1024;

struct alignas(8) StagedEntry {
  int32_t index;
  int32_t value;
};

struct alignas(16) StagedRow {
  int32_t span;  // -1 for padding.
  int32_t token;
  int32_t later_seen = 0;  // How many rows after it it sees.
  int32_t inset = OCTAVO_NONE;
};

struct StagedStep {
  std::span<StagedEntry> pages;
  std::span<BatchSpan> spans;
  std::span<StagedRow> rows;
  std::span<int32_t> output_rows;
  const float* insets = nullptr;
  int inset_width = 0;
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
  const Fetched pages(step.pages);
  const Fetched spans(step.spans);
  const Fetched rows(step.rows);
  const Fetched output_rows(step.output_rows);
  await_earlier_kernels();

  if (threadIdx.x == 0) *to.span_count = step.spans.size();
  pages.for_each([&](int, StagedEntry entry) { to.page_tables[entry.index] = entry.value; });
  output_rows.for_each([&](int i, int32_t row) { to.output_rows[i] = row; });
  spans.for_each([&](int i, BatchSpan span) { to.spans[i] = span; });
  __syncthreads();

  rows.for_each([&](int i, StagedRow row) {
    const BatchSpan span = row.span < 0 ? BatchSpan{.slot = -1, .first_row = i} : to.spans[row.span];
    const int position = span.first_position + i - span.first_row;
    to.rows[i] = {{position, position + row.later_seen}, span.slot};
    to.insets[i] = row.inset == OCTAVO_NONE ? nullptr : step.insets + int64_t{row.inset} * step.inset_width;
    to.row_spans[i] = row.span;
    to.tokens[i] = row.token == OCTAVO_NONE ? to.last_tokens[span.slot] : row.token;
  });
}

void stage_insets(Staging& staging, std::span<const OctavoInset> insets, StagedStep& step) {
  size_t count = 0;
  for (const OctavoInset& inset : insets) count += inset.row_count;
  float* const values = staging.take<float>(count * step.inset_width).data();
  step.insets = values;
  for (int taken = 0; const OctavoInset& inset : insets) {
    std::copy_n(inset.values, int64_t{inset.row_count} * step.inset_width, values + int64_t{taken} * step.inset_width);
    for (int i = 0; i < inset.row_count; ++i) {
      step.rows[inset.first_row + i].later_seen = inset.is_mutual != 0 ? inset.row_count - 1 - i : 0;
      step.rows[inset.first_row + i].inset = taken++;
    }
  }
}

size_t count_group_entries(const OctavoLimits& limits, int groups) {
  return static_cast<size_t>(groups) * limits.slots * ceil_div(limits.positions, limits.page_size);
}

// Returns the words that the arrays take, and places them if there is memory.
size_t lay_out(const OctavoLimits& limits, int groups, int state_pages, int32_t* memory, Slots::Arrays& arrays) {
  const size_t table_entries = count_group_entries(limits, groups) + size_t{2} * state_pages * limits.slots;
  if (table_entries > INT32_MAX) throw backend::Failure(OCTAVO_UNSUPPORTED, "the page tables would exceed 8 GiB");
  size_t words = 0;
  const auto place = [&]<typename T>(T*& array, size_t count) {
    if (memory != nullptr) array = reinterpret_cast<T*>(memory + words);
    words += round_up(count * (sizeof(T) / sizeof(int32_t)), 64);
  };
  place(arrays.last_tokens, limits.slots);
  place(arrays.page_tables, table_entries);
  place(arrays.span_count, 1);
  place(arrays.spans, limits.slots);
  place(arrays.rows, limits.tokens);
  place(arrays.row_spans, limits.tokens);
  place(arrays.tokens, limits.tokens);
  place(arrays.insets, limits.tokens);
  place(arrays.output_rows, limits.outputs);
  return words;
}

}  // namespace

uint64_t Slots::workspace_bytes(const OctavoLimits& limits, int groups, int state_pages) {
  Arrays unplaced;
  return lay_out(limits, groups, state_pages, nullptr, unplaced) * sizeof(int32_t);
}

Slots::Slots(const OctavoProgram& program, int state_pages)
    : groups_(program.cache_group_count),
      inset_width_(backend::inset_width_of(program)),
      memory_(allocate_zeros<int32_t>(workspace_bytes(program.limits, groups_, state_pages) / sizeof(int32_t))) {
  const OctavoLimits& limits = program.limits;
  lay_out(limits, groups_, state_pages, memory_.get(), arrays_);
  batch_ = {.span_count = arrays_.span_count,
            .spans = arrays_.spans,
            .rows = arrays_.rows,
            .page_tables = arrays_.page_tables,
            .slots = limits.slots,
            .pages_per_slot = ceil_div(limits.positions, limits.page_size),
            .page_size = limits.page_size,
            .row_spans = arrays_.row_spans,
            .state_tables = arrays_.page_tables + count_group_entries(limits, groups_),
            .state_pages = state_pages};
}

int32_t Slots::entry_of(const OctavoPageUpdate& update) const {
  const int slot_entries = update.group == groups_ ? 2 * batch_.state_pages : batch_.pages_per_slot;
  return update.group * batch_.slots * batch_.pages_per_slot + update.slot * slot_entries + update.index;
}

void Slots::begin_step(const Queue& queue, Staging& staging, const CacheLayout& cache, const OctavoStep& step,
                       RowCounts padded) const {
  StagedStep staged = {.pages = staging.take<StagedEntry>(step.page_update_count),
                       .spans = staging.take<BatchSpan>(step.span_count),
                       .rows = staging.take<StagedRow>(padded.tokens),
                       .output_rows = staging.take<int32_t>(padded.outputs),
                       .inset_width = inset_width_};
  for (int i = 0; i < step.page_update_count; ++i) {
    staged.pages[i] = {entry_of(step.page_updates[i]), cache.place_of(step.page_updates[i].page)};
  }
  int row = 0, output = 0;
  for (int i = 0; i < step.span_count; ++i) {
    const OctavoSpan& span = step.spans[i];
    staged.spans[i] = {span.slot, row, span.token_count, span.length - span.token_count, span.snapshot_after};
    row += span.token_count;
    for (int left = span.output_count; left > 0; --left) staged.output_rows[output++] = row - left;
  }
  if (row > step.span_count) std::ranges::sort(staged.spans, std::greater(), &BatchSpan::token_count);
  for (int i = 0; i < step.span_count; ++i) {
    const BatchSpan span = staged.spans[i];
    for (int r = span.first_row; r < span.first_row + span.token_count; ++r) staged.rows[r] = {i, step.tokens[r]};
  }
  std::fill(staged.rows.begin() + row, staged.rows.end(), StagedRow{-1, 0});
  std::fill(staged.output_rows.begin() + output, staged.output_rows.end(), 0);
  stage_insets(staging, std::span(step.insets, step.inset_count), staged);
  launch(queue, begin_step_kernel, {.grid = 1, .block = kThreads}, arrays_, staged);
}

}  // namespace octavo::cuda
