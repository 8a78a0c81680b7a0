#include "cpu/delta_rule.h"

#include <algorithm>
#include <cmath>

#include "cpu/program.h"

namespace octavo::cpu {
namespace {

// The tokens that a tile of the state goes through while it is in the L1 cache.
constexpr int kChunkTokens = 32;

// The sizes of one value head's parts, in floats.
struct Layout {
  Layout(const OctavoDeltaRule& op, int tap_count)
      : taps(tap_count),
        tiles(ceil_div(op.value_dim, kStateWidth)),
        row(2 * op.key_dim + op.value_dim),
        mixed_row(2 * op.key_dim + tiles * kStateWidth),
        history(round_up((taps - 1) * row, kStripWidth)),
        tile(op.key_dim * kStateWidth) {}

  size_t record() const { return history + tiles * tile; }
  size_t spare() const { return std::max(history, tile); }
  size_t inputs() const { return (taps - 1 + kChunkTokens) * row; }
  size_t scratch() const { return spare() + inputs() + kChunkTokens * mixed_row; }

  int taps, tiles;
  size_t row, mixed_row;  // q, k and v before the convolution; and after it, where v fills whole tiles.
  size_t history, tile;
};

// Calls visit(op, layout) for each delta rule.
template <typename Visit>
void for_delta_rules(const OctavoProgram& program, const Visit& visit) {
  for (const OctavoOp* op : ops_of(program)) {
    if (op->kind != OCTAVO_OP_DELTA_RULE) continue;
    visit(op->delta_rule, Layout(op->delta_rule, program.weights[op->delta_rule.convolution].rows));
  }
}

size_t scratch_size(const OctavoProgram& program) {
  size_t size = 0;
  for_delta_rules(program,
                  [&](const OctavoDeltaRule&, const Layout& layout) { size = std::max(size, layout.scratch()); });
  return size;
}

// A head's record in a slot's pages. Offsets count from its start.
class Record {
 public:
  Record(const Pages& pages, const std::vector<int32_t>& table, size_t start, size_t size)
      : pages_(pages), table_(table), page_floats_(pages.page_bytes() / sizeof(float)), start_(start), size_(size) {}

  void clear() const {
    for_pieces(0, size_, [&](size_t done, size_t count) { std::fill_n(at(done), count, 0.0F); });
  }

  // To the same place, that many entries further on in the table.
  void copy_ahead(int entries) const {
    for_pieces(0, size_,
               [&](size_t done, size_t count) { std::copy_n(at(done), count, at(done + entries * page_floats_)); });
  }

  // Calls change(floats) on a part: in place, or through `spare` if it crosses the end of a page.
  template <typename Change>
  void update(size_t offset, size_t size, float* spare, const Change& change) const {
    if (size <= left_in_page(offset)) return change(at(offset));
    for_pieces(offset, size, [&](size_t done, size_t count) { std::copy_n(at(offset + done), count, spare + done); });
    change(spare);
    for_pieces(offset, size, [&](size_t done, size_t count) { std::copy_n(spare + done, count, at(offset + done)); });
  }

 private:
  float* at(size_t offset) const {
    return reinterpret_cast<float*>(pages_[table_[(start_ + offset) / page_floats_]]) +
           (start_ + offset) % page_floats_;
  }
  size_t left_in_page(size_t offset) const { return page_floats_ - (start_ + offset) % page_floats_; }

  template <typename Body>
  void for_pieces(size_t offset, size_t size, const Body& body) const {
    for (size_t done = 0; done < size; done += left_in_page(offset + done)) {
      body(done, std::min(size - done, left_in_page(offset + done)));
    }
  }

  const Pages& pages_;
  const std::vector<int32_t>& table_;
  size_t page_floats_, start_, size_;
};

// One value head of one span, in the hands of one thread.
class Head {
 public:
  Head(const Kernels& kernels, const Weights& weights, const OctavoDeltaRule& op, const Layout& layout,
       const Record& record, int head, float* scratch)
      : kernels_(kernels),
        weights_(weights),
        op_(op),
        layout_(layout),
        record_(record),
        head_(head),
        spare_(scratch),
        inputs_(spare_ + layout.spare()),
        mixed_(inputs_ + layout.inputs()) {
    const int key_head = head / (op.value_heads / op.key_heads);
    const int keys = op.key_heads * op.key_dim, values = op.value_heads * op.value_dim;
    parts_[0] = {key_head * op.key_dim, 0, op.key_dim};
    parts_[1] = {keys + key_head * op.key_dim, op.key_dim, op.key_dim};
    parts_[2] = {2 * keys + head * op.value_dim, 2 * op.key_dim, op.value_dim};
    z_column_ = parts_[2].column + values;
    b_column_ = 2 * keys + 2 * values + head;
  }

  // Takes up to kChunkTokens rows.
  void advance(const float* in, size_t in_width, int tokens, float* out) const {
    gather(in, in_width, tokens);
    float decays[kChunkTokens], strengths[kChunkTokens];
    for (int token = 0; token < tokens; ++token) {
      mix(token);
      const float* const b = in + token * in_width + b_column_;
      strengths[token] = 1 / (1 + std::exp(-*b));
      decays[token] = decay(b[op_.value_heads]);
    }

    float* const values = mixed_ + parts_[2].place;
    for (int tile = 0; tile < layout_.tiles; ++tile) {
      record_.update(layout_.history + tile * layout_.tile, layout_.tile, spare_, [&](float* state) {
        kernels_.recur({tokens, op_.key_dim, state, mixed_, mixed_ + parts_[1].place, values + tile * kStateWidth,
                        layout_.mixed_row, decays, strengths});
      });
    }

    const Normalisation how = {OCTAVO_NORM_RMS, op_.norm_epsilon, weights_.vector(op_.norm)};
    for (int token = 0; token < tokens; ++token) {
      float* const read = values + token * layout_.mixed_row;
      kernels_.normalise(read, op_.value_dim, how, read);
      kernels_.activate(OCTAVO_SILU, in + token * in_width + z_column_, read, op_.value_dim,
                        out + (token * op_.value_heads + head_) * op_.value_dim);
    }
  }

 private:
  // The head's q, k or v: where it is in the op's input, and where in the head's own rows.
  struct Part {
    int column, place, width;
  };

  // Puts the tokens' inputs after the remembered ones, and remembers the last of them all.
  void gather(const float* in, size_t in_width, int tokens) const {
    const size_t remembered = (layout_.taps - 1) * layout_.row;
    for (int token = 0; token < tokens; ++token) {
      float* const row = inputs_ + remembered + token * layout_.row;
      for (const Part& part : parts_) std::copy_n(in + token * in_width + part.column, part.width, row + part.place);
    }
    record_.update(0, remembered, spare_, [&](float* history) {
      std::copy_n(history, remembered, inputs_);
      std::copy_n(inputs_ + tokens * layout_.row, remembered, history);
    });
  }

  // Convolves a token's row, and scales its q and k.
  void mix(int token) const {
    float* const row = mixed_ + token * layout_.mixed_row;
    const size_t channels = weights_.columns(op_.convolution);
    for (const Part& part : parts_) {
      kernels_.convolve({layout_.taps, weights_.vector(op_.convolution) + part.column, channels, layout_.row},
                        inputs_ + token * layout_.row + part.place, part.width, row + part.place);
    }
    // An RMS norm leaves a length of sqrt(key_dim).
    const float inverse = 1.0F / op_.key_dim;
    float* const key = row + parts_[1].place;
    kernels_.normalise(row, op_.key_dim, {OCTAVO_NORM_RMS, 1e-6F * inverse, nullptr, inverse}, row);
    kernels_.normalise(key, op_.key_dim, {OCTAVO_NORM_RMS, 1e-6F * inverse, nullptr, std::sqrt(inverse)}, key);
  }

  // Never subnormal, which would slow every product with it.
  float decay(float a) const {
    const float x = a + weights_.vector(op_.decay_bias)[head_];
    const float softplus = std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x)));
    const float exponent = -weights_.vector(op_.decay_rate)[head_] * softplus;
    return exponent < -87 ? 0 : std::exp(exponent);
  }

  const Kernels& kernels_;
  const Weights& weights_;
  const OctavoDeltaRule& op_;
  const Layout& layout_;
  const Record& record_;
  int head_;
  float* spare_;
  float* inputs_;
  float* mixed_;
  Part parts_[3];
  int z_column_, b_column_;
};

}  // namespace

DeltaRule::DeltaRule(Device& device, const Weights& weights, const Pages& pages, const OctavoProgram& program)
    : device_(device),
      weights_(weights),
      pages_(pages),
      state_pages_(state_pages(program, pages.page_bytes())),
      offsets_(program.value_count),
      scratch_(device.pool().size(), scratch_size(program)) {
  size_t offset = 0;
  for_delta_rules(program, [&](const OctavoDeltaRule& op, const Layout& layout) {
    offsets_[op.out] = offset;
    offset += op.value_heads * layout.record();
  });
}

int DeltaRule::state_pages(const OctavoProgram& program, size_t page_bytes) {
  size_t floats = 0;
  for_delta_rules(program,
                  [&](const OctavoDeltaRule& op, const Layout& layout) { floats += op.value_heads * layout.record(); });
  return floats == 0 ? 0 : static_cast<int>(ceil_div(floats * sizeof(float), page_bytes));
}

size_t DeltaRule::workspace_bytes(const OctavoProgram& program, int threads) {
  return PerThread<float>::bytes(threads, scratch_size(program));
}

void DeltaRule::run(const OctavoDeltaRule& op, const Batch& batch, const float* in, size_t in_width, float* out) {
  const Layout layout(op, weights_.rows(op.convolution));
  const size_t out_width = op.value_heads * op.value_dim;
  device_.pool().for_each(static_cast<int>(batch.spans.size()) * op.value_heads, [&](int index, int thread) {
    const Batch::Span& span = batch.spans[index / op.value_heads];
    const Batch::Row& first = batch.rows[span.first_row];
    const int value_head = index % op.value_heads;
    const Record record(pages_, first.pages->back(), offsets_[op.out] + value_head * layout.record(), layout.record());
    const Head head(device_.kernels(), weights_, op, layout, record, value_head, scratch_[thread]);
    if (first.position == 0) record.clear();
    for (int done = 0; done < span.row_count;) {
      const int stop = done < span.snapshot_after ? span.snapshot_after : span.row_count;
      const int row = span.first_row + done, tokens = std::min(kChunkTokens, stop - done);
      head.advance(in + row * in_width, in_width, tokens, out + row * out_width);
      done += tokens;
      if (done == span.snapshot_after) record.copy_ahead(state_pages_);
    }
  });
}

}  // namespace octavo::cpu
