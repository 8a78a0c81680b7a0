#include "ascend/weights.h"

#include <cstring>

#include "ascend/numbers.h"
#include "ascend/supported.h"
#include "common/weight_bytes.h"

namespace octavo::ascend {
namespace {

// Calls use(first, count, bytes) for some rows at a time, so that the host never holds a whole matrix.
template <typename Use>
void read_rows(const Device& device, const OctavoProgram& program, int index, const Use& use) {
  constexpr size_t kChunkBytes = size_t{32} << 20;
  const int rows = program.weights[index].rows;
  const size_t row_bytes = backend::row_bytes(program.weights[index]);
  const int most = static_cast<int>(std::clamp<size_t>(kChunkBytes / row_bytes, 1, rows));
  const auto chunk = std::make_unique_for_overwrite<std::byte[]>(most * row_bytes);
  for (int first = 0; first < rows; first += most) {
    const int count = std::min(most, rows - first);
    device.share_out(count, [&](int /*thread*/, int begin, int end) {
      program.read_weight(program.reader, index, first + begin, end - begin, &chunk[begin * row_bytes]);
    });
    use(first, count, chunk.get());
  }
}

void load_table(const Device& device, const OctavoProgram& program, int index, const Tensor& table) {
  read_rows(device, program, index, [&](int first, int count, const std::byte* rows) {
    upload(device.cann(), table.slice(0, first, count), rows);
  });
  const Tensor last = table[table.shape[0] - 1];
  upload(device.cann(), last, std::vector<std::byte>(last.bytes()).data());
}

// CANN's numbers are signed, and its offsets are added: number - zero = (number - middle) + (middle - zero).
// `parts` are the numbers, the scales and any offsets, each with a row for each of the weight's.
Packed load_packed(const Device& device, const OctavoProgram& program, int index, const std::vector<Tensor>& parts) {
  const OctavoWeight& weight = program.weights[index];
  const OctavoRowLayout layout = backend::row_layout(weight);
  const bool is_int4 = weight.format.packing == OCTAVO_INT4, has_zeros = weight.format.has_zeros != 0;
  const int middle = is_int4 ? 8 : 128;
  const std::byte top_bits{static_cast<uint8_t>(is_int4 ? 0x88 : 0x80)};
  const size_t groups = layout.groups;

  read_rows(device, program, index, [&](int first, int count, const std::byte* rows) {
    std::vector<std::byte> numbers(count * layout.scales_at);
    std::vector<uint16_t> scales(count * groups), offsets(count * groups);
    for (int row = 0; row < count; ++row) {
      const std::byte* const in = rows + row * layout.bytes;
      std::transform(in, in + layout.scales_at, &numbers[row * layout.scales_at],
                     [=](std::byte unsigned_numbers) { return unsigned_numbers ^ top_bits; });
      std::memcpy(&scales[row * groups], in + layout.scales_at, groups * sizeof(uint16_t));
      for (size_t group = 0; has_zeros && group < groups; ++group) {
        const int zero = std::to_integer<int>(in[layout.zeros_at + group]);
        offsets[row * groups + group] = narrow_integer(middle - zero, weight.dtype);
      }
    }
    upload(device.cann(), parts[0].slice(0, first, count), numbers.data());
    upload(device.cann(), parts[1].slice(0, first, count), scales.data());
    if (has_zeros) upload(device.cann(), parts[2].slice(0, first, count), offsets.data());
  });

  // A group must be narrower than the row, and without groups the scales are a vector.
  const auto by_output = [&](const Tensor& part) { return groups > 1 ? part.transposed() : part.transposed()[0]; };
  return {parts[0].transposed(), by_output(parts[1]), has_zeros ? std::optional(by_output(parts[2])) : std::nullopt,
          groups > 1 ? weight.format.group : 0};
}

}  // namespace

std::vector<float> read_vector(const OctavoProgram& program, int weight) {
  std::vector<std::byte> row(backend::row_bytes(program.weights[weight]));
  program.read_weight(program.reader, weight, 0, 1, row.data());
  std::vector<float> numbers(program.weights[weight].columns);
  widen(row.data(), program.weights[weight].dtype, numbers);
  return numbers;
}

Weights::Weights(const Device& device, const OctavoProgram& program)
    : dtype_(program.dtype), pool_(device.cann(), bytes(program)), tensors_(plan(program)) {
  for (auto& [use, parts] : tensors_) {
    for (Tensor& part : parts) part = pool_.take(part.dtype, part.shape);
    if (use.form == Form::kTable) {
      load_table(device, program, use.weight, parts[0]);
    } else if (use.form == Form::kPacked) {
      packed_[use.weight] = load_packed(device, program, use.weight, parts);
    } else if (use.form == Form::kRow) {
      read_rows(device, program, use.weight,
                [&to = parts[0], &device](int, int, const std::byte* row) { upload(device.cann(), to, row); });
    } else {
      std::vector<float> numbers = read_vector(program, use.weight);
      for (float& number : numbers) number += use.form == Form::kOrder ? 1 : use.addend;
      if (use.form == Form::kOrder) {
        upload(device.cann(), parts[0], std::vector<int32_t>(numbers.begin(), numbers.end()).data());
      } else {
        upload(device.cann(), parts[0], numbers.data());
      }
    }
  }
}

size_t Weights::bytes(const OctavoProgram& program) {
  size_t total = 0;
  for (const auto& [use, parts] : plan(program)) {
    for (const Tensor& part : parts) total += padded(part.bytes());
  }
  return total;
}

std::optional<Tensor> Weights::bias(int weight, bool is_of_packed) const {
  if (weight == OCTAVO_NONE) return std::nullopt;
  return tensors_.at({weight, form_of_bias(dtype_, is_of_packed)}).front();
}

Weights::Form Weights::form_of_bias(OctavoDType dtype, bool is_of_packed) {
  return is_of_packed && dtype == OCTAVO_BF16 ? Form::kVector : Form::kRow;
}

Weights::Tensors Weights::plan(const OctavoProgram& program) {
  Tensors tensors;
  const auto need = [&](int weight, Form form, float addend = 0) {
    if (weight != OCTAVO_NONE) tensors[{weight, form, addend}] = shapes_of(program.weights[weight], form);
  };
  for (const OctavoOp* op : ops_of(program)) {
    if (op->kind == OCTAVO_OP_EMBED) {
      need(op->embed.table, Form::kTable);
    } else if (op->kind == OCTAVO_OP_ADD_POSITIONS) {
      need(op->add_positions.table, Form::kTable);
    } else if (op->kind == OCTAVO_OP_GATHER) {
      need(op->gather.order, Form::kOrder);
    } else if (op->kind == OCTAVO_OP_NORM) {
      need(op->norm.weight, Form::kVector, op->norm.weight_offset);
      need(op->norm.bias, Form::kVector);
    } else if (op->kind == OCTAVO_OP_ROPE_STORE) {
      need(op->rope_store.query_norm, Form::kVector, op->rope_store.norm_offset);
      need(op->rope_store.key_norm, Form::kVector, op->rope_store.norm_offset);
    } else if (op->kind == OCTAVO_OP_LINEAR) {
      const bool is_packed = program.weights[op->linear.weight].format.packing != OCTAVO_PLAIN;
      need(op->linear.weight, is_packed ? Form::kPacked : Form::kTable);
      need(op->linear.bias, form_of_bias(program.dtype, is_packed));
    }
  }
  return tensors;
}

std::vector<Tensor> Weights::shapes_of(const OctavoWeight& weight, Form form) {
  const auto shaped = [](aclDataType dtype, Shape shape) { return Tensor::dense(nullptr, dtype, std::move(shape)); };
  const aclDataType own = to_cann(weight.dtype);
  switch (form) {
    case Form::kTable: return {shaped(own, {weight.rows + 1, weight.columns})};
    case Form::kRow: return {shaped(own, {weight.columns})};
    case Form::kVector: return {shaped(ACL_FLOAT, {weight.columns})};
    case Form::kOrder: return {shaped(ACL_INT32, {weight.columns})};
    case Form::kPacked: break;
  }
  std::vector parts(weight.format.has_zeros != 0 ? 3 : 2,
                    shaped(own, {weight.rows, backend::row_layout(weight).groups}));
  parts[0] = shaped(weight.format.packing == OCTAVO_INT4 ? ACL_INT4 : ACL_INT8, {weight.rows, weight.columns});
  return parts;
}

}  // namespace octavo::ascend
