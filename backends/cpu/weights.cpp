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
    matrices.push_back({weight.dtype, weight.format.packing, 0, weight.rows, weight.columns, nullptr});
  }
  for (const MatrixUse& use : matrix_uses(program)) {
    matrices[use.weight].count = use.count;
    matrices[use.weight].rows = program.weights[use.weight].rows / use.count;
  }
  return matrices;
}

// A weight of one row may be read in both ways.
bool is_vector(const PackedMatrix& shape) { return shape.count == 0 || shape.count * shape.rows == 1; }

template <typename T>
void pack_strip(const T* rows, int row_count, size_t columns, T* strip) {
  constexpr size_t kGroup = kInterleave<T>;
  size_t step = 0;
  for (; step + kGroup <= columns; step += kGroup) {
    for (int row = 0; row < row_count; ++row) {
      std::copy_n(rows + row * columns + step, kGroup, strip + strip_index<T>(step, row));
    }
  }
  for (int row = 0; step < columns && row < row_count; ++row) {
    strip[strip_index<T>(step, row)] = rows[row * columns + step];
  }
}

void pack_blocks(const std::byte* source, int columns, int column, Mxfp4Block* blocks) {
  const std::byte* exponent = source + columns / 2;
  for (Mxfp4Block& block : std::span(blocks, columns / Mxfp4Block::kSteps)) {
    for (auto& words : block.words) {
      std::memcpy(&words[column], source, sizeof(int32_t));
      source += sizeof(int32_t);
    }
    block.exponents[column] = static_cast<uint8_t>(*exponent++);
  }
}

// `panel` counts through the whole stack.
void pack_panel(const OctavoProgram& program, int weight, const PackedMatrix& stack, int panel, std::byte* staging) {
  const int first_row = panel % stack.panels() * kPanelWidth;
  const int row_count = std::min(kPanelWidth, stack.rows - first_row);
  const size_t row_bytes = backend::row_bytes(program.weights[weight]);
  program.read_weight(program.reader, weight, panel / stack.panels() * stack.rows + first_row, row_count, staging);
  if (stack.packing == OCTAVO_MXFP4) {
    for (int row = 0; row < row_count; ++row)
      pack_blocks(staging + row * row_bytes, stack.columns, row, stack.blocks(panel));
    return;
  }
  with_type(stack.dtype, [&]<typename T>(T) {
    for (int row = 0; row < row_count; row += kStripWidth) {
      pack_strip(reinterpret_cast<const T*>(staging + row * row_bytes), std::min(kStripWidth, row_count - row),
                 stack.columns, reinterpret_cast<T*>(stack.strip(panel * kPanelStrips + row / kStripWidth)));
    }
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

}  // namespace

void PackedMatrix::read_row(int row, float* out) const {
  with_type(dtype, [&]<typename T>(T) {
    const T* stored = reinterpret_cast<const T*>(strip(row / kStripWidth));
    for (int i = 0; i < columns; ++i)
      out[i] = hwy::ConvertScalarTo<float>(stored[strip_index<T>(i, row % kStripWidth)]);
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
  for (const PackedMatrix& matrix : matrices_) {
    bytes += matrix.bytes();
    if (matrix.count > 0) widest = std::max(widest, matrix.panel_bytes());
  }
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
