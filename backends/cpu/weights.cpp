#include "cpu/weights.h"

#include <algorithm>
#include <cstring>

#include "common/weight_bytes.h"
#include "cpu/program.h"

namespace octavo::cpu {
namespace {

// The shape of each weight, with a count of 0 for those that are not matrices.
std::vector<PackedMatrix> shape_matrices(const OctavoProgram& program) {
  std::vector<PackedMatrix> matrices;
  for (const OctavoWeight& weight : std::span(program.weights, program.weight_count)) {
    matrices.push_back({weight.dtype, weight.format, 0, weight.rows, weight.columns, nullptr});
  }
  for (const MatrixUse& use : matrix_uses(program)) {
    matrices[use.weight].count = use.count;
    matrices[use.weight].rows = program.weights[use.weight].rows / use.count;
  }
  return matrices;
}

// A weight of one row may be read in both ways.
bool is_vector(const PackedMatrix& shape) {
  return shape.format.packing == OCTAVO_PLAIN && (shape.count == 0 || shape.count * shape.rows == 1);
}

template <typename T>
void pack_plain(const T* rows, int row_count, size_t columns, T* panel) {
  constexpr size_t kGroup = kInterleave<T>;
  // A strip at a time, since more rows than that would evict each other.
  for (int first = 0; first < row_count; first += kStripWidth) {
    const int count = std::min(kStripWidth, row_count - first);
    for (size_t step = 0; step < columns; step += kGroup) {
      const T* const from = rows + first * columns + step;
      T* const to = panel + panel_index<T>(step, first);
      if (step + kGroup <= columns) {
        for (int row = 0; row < count; ++row) std::copy_n(from + row * columns, kGroup, to + row * kGroup);
      } else {
        for (int row = 0; row < count; ++row) to[row * kGroup] = from[row * columns];
      }
    }
  }
}

// From the order 0 1 2 3 4 5 6 7 to 0 4 1 5 2 6 3 7.
uint32_t interleave_nibbles(uint32_t word) {
  const auto swap = [](uint32_t x, uint32_t mask, int distance) {
    const uint32_t difference = (x ^ x >> distance) & mask;
    return x ^ difference ^ difference << distance;
  };
  return swap(swap(word, 0x0000FF00, 8), 0x00F000F0, 4);
}

// One line, from a word in each of some rows.
void pack_line(OctavoPacking packing, const std::byte* words, size_t stride, int rows, std::byte* line) {
  for (int row = 0; row < rows; ++row, words += stride) {
    if (packing == OCTAVO_FP8) {
      for (int step = 0; step < line_steps(OCTAVO_FP8); ++step) line[step * kPanelWidth + row] = words[step];
      continue;
    }
    uint32_t word = 0;
    std::memcpy(&word, words, sizeof word);
    if (packing != OCTAVO_INT8) word = interleave_nibbles(word);
    std::memcpy(line + row * sizeof word, &word, sizeof word);
  }
}

void pack_groups(const std::byte* source, const OctavoRowLayout& from, int rows, const PanelLayout& to,
                 std::byte* out) {
  const size_t scale_bytes = to.scale_bytes(), group_bytes = to.group / line_steps(to.packing) * sizeof(uint32_t);
  for (int group = 0; group < from.groups; ++group) {
    for (int row = 0; row < rows; ++row) {
      const std::byte* const start = source + row * from.bytes;
      std::memcpy(out + row * scale_bytes, start + from.scales_at + group * scale_bytes, scale_bytes);
      if (to.has_zeros) out[to.zeros_at() + row] = start[from.zeros_at + group];
    }
    out += to.lines_at();
    const size_t end = std::min((group + 1) * group_bytes, from.scales_at);
    for (size_t at = group * group_bytes; at < end; at += sizeof(uint32_t), out += kLineBytes) {
      pack_line(to.packing, source + at, from.bytes, rows, out);
    }
  }
}

// `panel` counts through the whole stack.
void pack_panel(const OctavoProgram& program, int weight, const PackedMatrix& stack, int panel, std::byte* staging) {
  const int first_row = panel % stack.panels() * kPanelWidth;
  const int row_count = std::min(kPanelWidth, stack.rows - first_row);
  program.read_weight(program.reader, weight, panel / stack.panels() * stack.rows + first_row, row_count, staging);
  if (stack.format.packing != OCTAVO_PLAIN) {
    return pack_groups(staging, backend::row_layout(program.weights[weight]), row_count, stack.layout(),
                       stack.panel(panel));
  }
  with_type(stack.dtype, [&]<typename T>(T) {
    pack_plain(reinterpret_cast<const T*>(staging), row_count, stack.columns, reinterpret_cast<T*>(stack.panel(panel)));
  });
}

std::vector<float> read_vector(const OctavoProgram& program, int index) {
  const OctavoWeight& weight = program.weights[index];
  std::vector<float> vector(static_cast<size_t>(weight.rows) * weight.columns);
  with_type(weight.dtype, [&]<typename T>(T) {
    std::vector<T> stored(vector.size());
    program.read_weight(program.reader, index, 0, weight.rows, stored.data());
    for (size_t i = 0; i < vector.size(); ++i) vector[i] = hwy::ConvertScalarTo<float>(stored[i]);
  });
  return vector;
}

template <typename Scale>
void read_int8_row(const PackedMatrix& matrix, int row, float* out) {
  constexpr int kSteps = line_steps(OCTAVO_INT8);
  const PanelLayout layout = matrix.layout();
  const int column = row % kPanelWidth;
  for (int first = 0; first < matrix.columns; first += layout.group) {
    const auto* const group =
        reinterpret_cast<const uint8_t*>(matrix.panel(row / kPanelWidth)) + layout.group_offset(first);
    const auto scale = hwy::ConvertScalarTo<float>(reinterpret_cast<const Scale*>(group)[column]);
    const int zero = layout.has_zeros ? group[layout.zeros_at() + column] : middle_number(OCTAVO_INT8);
    const uint8_t* const words = group + layout.lines_at() + column * kSteps;
    for (int step = 0; step < std::min(layout.group, matrix.columns - first); ++step) {
      const int number = words[step / kSteps * kLineBytes + step % kSteps];
      out[first + step] = static_cast<float>(number - zero) * scale;
    }
  }
}

}  // namespace

void PackedMatrix::read_row(int row, float* out) const {
  with_type(dtype, [&]<typename T>(T) {
    if (format.packing == OCTAVO_INT8) return read_int8_row<T>(*this, row, out);
    const T* stored = reinterpret_cast<const T*>(panel(row / kPanelWidth));
    for (int i = 0; i < columns; ++i)
      out[i] = hwy::ConvertScalarTo<float>(stored[panel_index<T>(i, row % kPanelWidth)]);
  });
}

Weights::Weights(const OctavoProgram& program, ThreadPool& pool)
    : matrices_(shape_matrices(program)), vectors_(program.weight_count) {
  for (int index = 0; index < program.weight_count; ++index) {
    if (is_vector(matrices_[index])) vectors_[index] = read_vector(program, index);
  }
  pack_matrices(program, pool);
}

size_t Weights::bytes(const OctavoProgram& program) {
  size_t bytes = 0;
  for (const PackedMatrix& shape : shape_matrices(program)) {
    bytes += shape.bytes() + (is_vector(shape) ? sizeof(float) * shape.rows * shape.columns : 0);
  }
  return bytes;
}

void Weights::pack_matrices(const OctavoProgram& program, ThreadPool& pool) {
  size_t bytes = 0, widest = 0;
  for (const PackedMatrix& matrix : matrices_) bytes += matrix.bytes();
  memory_ = Memory(bytes, "the weights");

  // In the order of their use, so that reading past the end of one prefetches the next.
  struct Panel {
    int weight, index;
  };
  std::vector<Panel> panels;
  std::byte* next = memory_.data();
  for (const MatrixUse& use : matrix_uses(program)) {
    PackedMatrix& matrix = matrices_[use.weight];
    if (matrix.data != nullptr) continue;
    matrix.data = next;
    next += matrix.bytes();
    widest = std::max(widest, kPanelWidth * backend::row_bytes(program.weights[use.weight]));
    for (int index = 0; index < matrix.count * matrix.panels(); ++index) panels.push_back({use.weight, index});
  }

  const PerThread<std::byte> staging(pool.size(), widest);
  pool.for_ranges(static_cast<int>(panels.size()), 1, [&](int begin, int end, int thread) {
    for (int i = begin; i < end; ++i) {
      pack_panel(program, panels[i].weight, matrices_[panels[i].weight], panels[i].index, staging[thread]);
    }
  });
}

}  // namespace octavo::cpu
