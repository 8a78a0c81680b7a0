#include "cpu/adapters.h"

#include <algorithm>
#include <span>

#include "cpu/linear.h"
#include "cpu/program.h"

namespace octavo::cpu {
namespace {

// The columns of output that a tile takes at once. Their products stay in the L1 cache until they are added.
constexpr int kChunkWidth = 4 * kPanelWidth;

// An odd number of cache lines, so that neighbouring rows fall into different sets.
size_t padded_stride(int width) { return round_up(width, kRunSteps) + kStripWidth; }

size_t middle_stride(const OctavoProgram& program) {
  size_t stride = 0;
  for (const OctavoOp* op : ops_of(program)) {
    if (op->kind != OCTAVO_OP_ADAPT) continue;
    stride = std::max(stride, padded_stride(op->adapt.part_count * round_up(program.limits.adapter_rank, kStripWidth)));
  }
  return stride;
}

size_t middles_bytes(const OctavoProgram& program) {
  return sizeof(float) * middle_stride(program) * program.limits.tokens;
}

size_t inputs_size(const OctavoProgram& program) {
  size_t stride = 0;
  for (const OctavoOp* op : ops_of(program)) {
    if (op->kind == OCTAVO_OP_ADAPT) stride = std::max(stride, padded_stride(program.values[op->adapt.in].width));
  }
  return kMostTileRows * stride;
}

// An op's output, cut into chunks that each lie in one part or after them all.
class Chunks {
 public:
  struct Chunk {
    int part;  // `part_count` for the columns after the last.
    int part_start;
    Range columns;  // From the part's start.
  };

  Chunks(const OctavoAdapt& op, int width) {
    for (int part = 0; part <= op.part_count; ++part) {
      starts_[part + 1] = part < op.part_count ? starts_[part] + op.widths[part] : width;
      count_ += ceil_div(part_width(part), kChunkWidth);
    }
  }

  int count() const { return count_; }
  Chunk operator[](int index) const {
    int part = 0;
    for (; index * kChunkWidth >= part_width(part); ++part) index -= ceil_div(part_width(part), kChunkWidth);
    return {part, starts_[part], {index * kChunkWidth, std::min((index + 1) * kChunkWidth, part_width(part))}};
  }

 private:
  int part_width(int part) const { return starts_[part + 1] - starts_[part]; }

  int starts_[OCTAVO_ADAPTED_PARTS + 2] = {};
  int count_ = 0;
};

}  // namespace

// Some rows of one bank, or of none, in the hands of one thread.
class Adapters::Tile {
 public:
  Tile(const Adapters& adapters, const OctavoAdapt& op, const Values& values, const std::vector<Factors>& banks,
       Range rows)
      : kernels_(adapters.device_.kernels()),
        dtype_(adapters.dtype_),
        paired_(kernels_.pairs.multiply != nullptr && dtype_ == OCTAVO_BF16),
        op_(op),
        values_(values),
        rows_(std::span(adapters.orders_[values.rows].rows).subspan(rows.begin, rows.size())),
        factors_(rows_[0].bank == OCTAVO_NONE ? nullptr : &banks[rows_[0].bank]),
        middle_stride_(adapters.middle_stride_),
        middles_(adapters.middles_.data<float>() + rows.begin * middle_stride_) {}

  int down_strips() const { return factors_ ? factors_->down_strips : 0; }

  // Fills the columns of the middles that these strips give.
  void multiply_down(Range strips, float* inputs) const {
    strips.end = std::min(strips.end, down_strips());
    if (strips.size() <= 0) return;
    const size_t stride = padded_stride(values_.in_width);
    for (size_t row = 0; row < rows_.size(); ++row) {
      const float* const in = values_.in + static_cast<size_t>(rows_[row].index) * values_.in_width;
      to_left(in, values_.in_width, inputs + row * stride);
    }
    const int depth = paired_ ? round_up(values_.in_width, kRunSteps) : values_.in_width;
    alignas(64) float products[kMostTileRows][kPanelWidth];
    for (int first = strips.begin; first < strips.end; first += kPanelStrips) {
      const int count = std::min(kPanelStrips, strips.end - first);
      multiply({.depth = depth,
                .left = inputs,
                .left_stride = stride,
                .strip_count = count,
                .out = products[0],
                .out_stride = kPanelWidth},
               factors_->down + first * factors_->down_strip_bytes, factors_->down_strip_bytes);
      for (size_t row = 0; row < rows_.size(); ++row) {
        // Rounding writes past its end, where another thread's strips may go.
        if (paired_) kernels_.pairs.round(products[row], count * kStripWidth, products[row]);
        std::copy_n(products[row], middle_column(count), middles_ + row * middle_stride_ + middle_column(first));
      }
    }
  }

  void write(const Chunks::Chunk& chunk) const {
    const int width = chunk.columns.size();
    const auto at = [&](size_t row) {
      return static_cast<size_t>(rows_[row].index) * values_.width + chunk.part_start + chunk.columns.begin;
    };
    if (factors_ == nullptr || chunk.part == op_.part_count || factors_->parts[chunk.part].rank == 0) {
      for (size_t row = 0; row < rows_.size(); ++row) std::copy_n(values_.base + at(row), width, values_.out + at(row));
      return;
    }
    const Factors::Part& part = factors_->parts[chunk.part];
    alignas(64) float products[kMostTileRows][kChunkWidth];
    for (int done = 0; done < width; done += kPanelWidth) {
      const std::byte* const panel = part.up + (chunk.columns.begin + done) / kPanelWidth * part.up_panel_bytes;
      multiply({.depth = paired_ ? round_up(part.rank, kStripWidth) : part.rank,
                .left = middles_ + middle_column(part.first_strip),
                .left_stride = middle_stride_,
                .strip_count = kPanelStrips,
                .is_panel = true,
                .out = products[0] + done,
                .out_stride = kChunkWidth,
                .upcoming = panel + kLookAhead,
                .upcoming_step = (paired_ ? 4 : 2) * element_bytes(dtype_) * kPanelWidth},
               panel, kCacheLine);
    }
    for (size_t row = 0; row < rows_.size(); ++row) {
      kernels_.blend(products[row], part.scale, values_.base + at(row), 1, width, values_.out + at(row));
    }
  }

 private:
  int middle_column(int strip) const { return strip * (paired_ ? kStripWidth / 2 : kStripWidth); }

  void to_left(const float* in, int count, float* out) const {
    if (paired_) return kernels_.pairs.round(in, count, out);
    std::copy_n(in, count, out);
  }

  // Completes a product whose depth is in single steps, with strips that begin at even distances.
  void multiply(Product product, const std::byte* first_strip, size_t strip_stride) const {
    const std::byte* strips[kPanelStrips];
    for (int s = 0; s < kPanelStrips; ++s)
      strips[s] = first_strip + std::min(s, product.strip_count - 1) * strip_stride;
    if (paired_) product.depth /= 2;
    product.rows = static_cast<int>(rows_.size());
    product.strips = strips;
    product.run_depth = product.depth;
    (paired_ ? kernels_.pairs.multiply : kernels_.multiply[dtype_])(product);
  }

  const Kernels& kernels_;
  OctavoDType dtype_;
  bool paired_;  // Inputs and middles are rounded to BF16.
  const OctavoAdapt& op_;
  const Values& values_;
  std::span<const Row> rows_;
  const Factors* factors_;
  size_t middle_stride_;
  float* middles_;
};

Adapters::Adapters(Device& device, const OctavoProgram& program)
    : device_(device),
      dtype_(program.dtype),
      banks_(program),
      middle_stride_(middle_stride(program)),
      middles_(middles_bytes(program), "the adapters' products"),
      inputs_(device.pool().size(), inputs_size(program)) {
  for (Order& order : orders_) {
    order.rows.reserve(program.limits.tokens);
    order.tiles.reserve(program.limits.banks + 1 + program.limits.tokens / kMostTileRows);
  }
}

size_t Adapters::workspace_bytes(const OctavoProgram& program, int threads) {
  return Banks::bytes(program) + middles_bytes(program) + PerThread<float>::bytes(threads, inputs_size(program));
}

void Adapters::Order::sort() {
  std::ranges::sort(rows);
  tiles.clear();
  for (Range same = {0, 0}; same.end < std::ssize(rows); same.begin = same.end) {
    while (same.end < std::ssize(rows) && rows[same.end].bank == rows[same.begin].bank) ++same.end;
    const int count = ceil_div(same.size(), kMostTileRows);
    for (int index = 0; index < count; ++index) tiles.push_back(part_of(same, count, index));
  }
}

void Adapters::sort_rows(const Batch& batch) {
  if (middle_stride_ == 0) return;
  for (Order& order : orders_) order.rows.clear();
  for (int row = 0; row < std::ssize(batch.rows); ++row) {
    orders_[OCTAVO_ROWS_TOKENS].rows.push_back({batch.rows[row].bank, row});
  }
  for (int output = 0; output < std::ssize(batch.outputs); ++output) {
    orders_[OCTAVO_ROWS_OUTPUTS].rows.push_back({batch.rows[batch.outputs[output]].bank, output});
  }
  for (Order& order : orders_) order.sort();
}

void Adapters::run(const OctavoAdapt& op, const Values& values) {
  ThreadPool& pool = device_.pool();
  const Order& order = orders_[values.rows];
  const std::vector<Factors>& banks = banks_.factors(op);
  const int tiles = static_cast<int>(order.tiles.size());
  const auto tile_at = [&](int index) { return Tile(*this, op, values, banks, order.tiles[index]); };

  int strips = 0;
  for (int index = 0; index < tiles; ++index) strips = std::max(strips, tile_at(index).down_strips());
  if (strips == 0) {
    return pool.for_rows(static_cast<int>(order.rows.size()), values.width, [&](size_t row) {
      std::copy_n(values.base + row * values.width, values.width, values.out + row * values.width);
    });
  }

  for_panels(pool, tiles, strips,
             [&](int index, Range some, int thread) { tile_at(index).multiply_down(some, inputs_[thread]); });
  const Chunks chunks(op, values.width);
  for_panels(pool, tiles, chunks.count(), [&](int index, Range some, int /*thread*/) {
    const Tile tile = tile_at(index);
    for (int chunk = some.begin; chunk < some.end; ++chunk) tile.write(chunks[chunk]);
  });
}

}  // namespace octavo::cpu
