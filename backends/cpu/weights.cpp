#include "cpu/weights.h"

#include <algorithm>
#include <cstring>

namespace octavo::cpu {
namespace {

int matrix_of(const OctavoOp& op) {
  switch (op.kind) {
    case OCTAVO_OP_EMBED: return op.embed.table;
    case OCTAVO_OP_ADD_POSITIONS: return op.add_positions.table;
    case OCTAVO_OP_LINEAR: return op.linear.weight;
    default: return OCTAVO_NONE;
  }
}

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

template <typename T>
void pack_panel(const OctavoProgram& program, int weight, const PackedMatrix& matrix, int panel, T* staging) {
  const int row_count = std::min(kPanelWidth, matrix.rows - panel * kPanelWidth);
  program.read_weight(program.reader, weight, panel * kPanelWidth, row_count, staging);
  for (int row = 0; row < row_count; row += kStripWidth) {
    pack_strip(staging + static_cast<size_t>(row) * matrix.columns, std::min(kStripWidth, row_count - row),
               matrix.columns, reinterpret_cast<T*>(matrix.strip(panel * kPanelStrips + row / kStripWidth)));
  }
}

std::vector<float> read_vector(const OctavoProgram& program, int weight) {
  const int columns = program.weights[weight].columns;
  std::vector<float> vector(round_up(columns, kPanelWidth));
  with_type(program.weights[weight].dtype, [&]<typename T>(T) {
    std::vector<T> stored(columns);
    program.read_weight(program.reader, weight, 0, 1, stored.data());
    for (int i = 0; i < columns; ++i) vector[i] = hwy::ConvertScalarTo<float>(stored[i]);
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

Weights::Weights(const OctavoProgram& program, ThreadPool& pool) : vectors_(program.weight_count) {
  for (int index = 0; index < program.weight_count; ++index) {
    const OctavoWeight& weight = program.weights[index];
    matrices_.push_back({weight.dtype, weight.rows, weight.columns, nullptr});
    if (weight.rows == 1) vectors_[index] = read_vector(program, index);
  }
  pack_matrices(program, pool);
}

void Weights::pack_matrices(const OctavoProgram& program, ThreadPool& pool) {
  struct Panel {
    int weight, index;
  };
  std::vector<Panel> panels;
  std::vector<bool> listed(program.weight_count);
  size_t bytes = 0, widest = 0;
  for (int op = 0; op < program.op_count; ++op) {
    const int weight = matrix_of(*program.ops[op]);
    if (weight == OCTAVO_NONE || listed[weight]) continue;
    listed[weight] = true;
    for (int index = 0; index < matrices_[weight].panels(); ++index) panels.push_back({weight, index});
    bytes += matrices_[weight].bytes();
    widest = std::max(widest, matrices_[weight].strip_bytes());
  }

  // In the order of their use, so that reading past the end of one prefetches the next.
  memory_ = Memory(bytes, "the weights");
  std::byte* next = memory_.data();
  for (const Panel& panel : panels) {
    if (panel.index > 0) continue;
    matrices_[panel.weight].data = next;
    next += matrices_[panel.weight].bytes();
  }

  const PerThread<std::byte> staging(pool.size(), widest * kPanelStrips);
  pool.for_ranges(static_cast<int>(panels.size()), 1, [&](int begin, int end, int thread) {
    for (int i = begin; i < end; ++i) {
      const PackedMatrix& matrix = matrices_[panels[i].weight];
      with_type(matrix.dtype, [&]<typename T>(T) {
        pack_panel(program, panels[i].weight, matrix, panels[i].index, reinterpret_cast<T*>(staging[thread]));
      });
    }
  });
}

}  // namespace octavo::cpu
