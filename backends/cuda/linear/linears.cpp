#include "cuda/linear/linears.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "cuda/linear/probe.h"

namespace octavo::cuda {
namespace {

// Left for a norm's blocks, so that they are in place before the product ends.
constexpr int kSpareSharedBytes = 6 * 1024;
// For a weight with fewer elements, cuBLASLt is not worth opening.
constexpr int64_t kSmallestForCublas = 1 << 18;
constexpr int kFewestCublasRows = 8;
constexpr int kManyRounds = 12;
// What a further launch costs, about 5 microseconds, in the units of `estimate_time` times slices.
constexpr int kLaunchTime = 4000;

bool runs_on_hopper(const Gpu& gpu, const Product& product) { return gpu.is_hopper() && suits_hopper(product); }

int count_rounds(const Gpu& gpu, const Product& product, const HopperTile& tile) {
  return ceil_div(ceil_div(product.rows, tile.rows) * ceil_div(product.columns, tile.columns), gpu.sm_count);
}

// The time for a slice of K, in units of what a multiprocessor takes to receive a row of one. Fitted on an H100.
int estimate_time(const Gpu& gpu, const Product& product, const HopperTile& tile) {
  const int receiving = tile.rows + tile.columns;
  const int multiplying = tile.rows * tile.columns / 64 + receiving / 4;
  // Further row tiles find the weight in the L2 cache, which is cheaper but not free.
  const int reading_memory = product.columns * (17 + 3 * ceil_div(product.rows, tile.rows)) / (5 * gpu.sm_count);
  return std::max(reading_memory, count_rounds(gpu, product, tile) * std::max(receiving, multiplying));
}

// Pairs spare the L2 cache, and so the power budget, on long runs. An odd number of row tiles gets an idle one more.
bool gains_by_pairs(const Gpu& gpu, const Product& product, const HopperTile& tile) {
  Product evened = product;
  evened.rows = round_up(product.rows, 2 * tile.rows);
  const int rounds = count_rounds(gpu, product, tile);
  const bool long_run = tile.stage_slices == 1 && product.depth >= 2048 && rounds > 1;
  return long_run && count_rounds(gpu, evened, tile) <= rounds + rounds / 32;
}

HopperPlan plan_for_hopper(const Gpu& gpu, const Product& product) {
  // Of tiles that keep up with the memory, the smallest spreads the work most evenly. But each round ends in a pause.
  const auto cost = [&](int index) {
    const HopperTile& tile = kHopperTiles[index];
    return std::tuple(!suits_tile(product, index), estimate_time(gpu, product, tile),
                      count_rounds(gpu, product, tile) > kManyRounds);
  };
  const int tile = std::ranges::min(std::views::iota(0, int{kHopperTiles.size()}), {}, cost);
  return {.tile = tile,
          .shared_bytes = gpu.shared_bytes - kSpareSharedBytes,
          .paired = gains_by_pairs(gpu, product, kHopperTiles[tile])};
}

// The same product for only some of its rows. `first` is a multiple of a tile's.
Product rows_of(Product product, int first, int count) {
  const auto skip_rounded = [&](RoundedRows& rows, int width) {
    if (!rows.exist()) return;
    rows.numbers += int64_t{first} * rounded_width(width);
    rows.scales += first;
  };
  skip_rounded(product.rounded_in, product.depth);
  skip_rounded(product.rounded_out, product.out_columns());
  const int out_bytes = product.epilogue == Epilogue::kF32 ? sizeof(float) : sizeof(uint16_t);
  product.in = static_cast<const uint16_t*>(product.in) + int64_t{first} * product.depth;
  product.out = static_cast<std::byte*>(product.out) + int64_t{first} * product.out_columns() * out_bytes;
  product.rows = count;
  return product;
}

// The rows for a first launch. When the last round would leave much of the card idle, its rows go better in a second
// one, with smaller tiles.
int count_leading_rows(const Gpu& gpu, const Product& product) {
  const HopperTile& largest = kHopperTiles[(product.rounded_in.grouped ? kGroupedTileCount : kHopperTiles.size()) - 1];
  const int full_rounds = count_rounds(gpu, product, largest) - 1;
  const int rows = full_rounds * gpu.sm_count / ceil_div(product.columns, largest.columns) * largest.rows;
  if (rows == 0) return product.rows;
  const auto time = [&](int count) {
    const Product part = rows_of(product, 0, count);
    const int64_t slices = product.row_bytes() / kSliceBytes;
    return slices * estimate_time(gpu, part, kHopperTiles[plan_for_hopper(gpu, part).tile]);
  };
  return time(rows) + time(product.rows - rows) + kLaunchTime < time(product.rows) ? rows : product.rows;
}

void launch_on_hopper(const Queue& queue, const Product& product) {
  const HopperPlan plan = plan_for_hopper(queue.gpu, product);
  product.rounded() ? multiply_rounded_on_hopper(queue, product, plan) : multiply_on_hopper(queue, product, plan);
}

}  // namespace

bool Linears::fuses_gate(const Gpu& gpu, Product product) {
  product.epilogue = Epilogue::kSiluGate;
  return runs_on_hopper(gpu, product);
}

void Linears::check_cublas(const Queue& queue, std::span<const Product> products) {
  for (const Product& product : products) {
    if (product.rounded()) continue;
    if (runs_on_hopper(queue.gpu, product) || int64_t{product.columns} * product.depth < kSmallestForCublas) continue;
    if (cublas_ == nullptr) cublas_ = Cublas::open();
    if (cublas_ == nullptr) return;
    const Shape shape = shape_of(product);
    if (!algorithms_.contains(shape)) algorithms_[shape] = find_exact_algorithms(queue, product);
  }
}

Linears::Algorithms Linears::find_exact_algorithms(const Queue& queue, Product product) const {
  const Probe probe(queue, product);
  const int most_rows = product.rows;
  Algorithms exact;
  for (int rows = kFewestCublasRows; rows / 2 < std::max(most_rows, kFewestCublasRows); rows *= 2) {
    product.rows = std::min(rows, most_rows);
    for (const Cublas::Algorithm& algorithm : cublas_->algorithms(product)) {
      if (!cublas_->multiply(queue, product, algorithm) || !probe.output_is_exact(queue, product.rows)) continue;
      exact[product.rows] = algorithm;
      break;
    }
  }
  return exact;
}

void Linears::multiply(const Queue& queue, const Product& product) const {
  if (runs_on_hopper(queue.gpu, product)) {
    const int leading = count_leading_rows(queue.gpu, product);
    launch_on_hopper(queue, rows_of(product, 0, leading));
    if (leading < product.rows) launch_on_hopper(queue, rows_of(product, leading, product.rows - leading));
    return;
  }
  if (const auto shape = algorithms_.find(shape_of(product)); shape != algorithms_.end() && !product.rounded()) {
    const auto found = shape->second.lower_bound(product.rows);
    if (found != shape->second.end() && cublas_->multiply(queue, product, found->second)) return;
  }
  multiply_portably(queue, product);
}

}  // namespace octavo::cuda
