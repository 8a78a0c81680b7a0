#include "program/matrix_source.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "program/e4m3.h"
#include "program/quantized_module.h"

namespace octavo {
namespace {

using Inputs = Scheme::Inputs;
using Role = MatrixSpec::Role;

// Beyond what made-up inputs reach.
constexpr float kMadeUpInputRange = 16;

Interval kept_columns(const MatrixSpec& spec) { return spec.kept_columns.value_or(Interval{0, spec.columns}); }

OctavoPacking packing_of(const Scheme& scheme) {
  return scheme.is_float ? OCTAVO_FP8 : scheme.bits == 4 ? OCTAVO_INT4 : OCTAVO_INT8;
}

// Whether the device can round inputs as `inputs` allows, or more finely.
bool rounds_as_allowed(const OctavoDeviceInfo& device, const OctavoFormat& format, Inputs inputs) {
  if (inputs == Inputs::kNot) return false;
  if (format.group == 0 && inputs != Inputs::kInGroups) {
    return format.packing == OCTAVO_FP8 ? device.fp8_inputs != 0 : device.int8_inputs != 0 && format.has_zeros == 0;
  }
  return format.packing == OCTAVO_FP8 && device.fp8_inputs != 0 && format.group == 128;
}

std::vector<int> shuffled_groups(int columns, int group) {
  std::vector<int> groups(columns);
  for (int column = 0; column < columns; ++column) {
    groups[column] = column / group;
    std::swap(groups[column], groups[scramble(column + 1) % (column + 1)]);
  }
  return groups;
}

}  // namespace

Matrix MatrixSource::take(const MatrixSpec& spec) {
  if (tensors_.is_made_up()) return make_up(spec);
  if (is_stored_quantized(tensors_, spec.module)) return take_stored_quantized(spec);
  const std::string name = spec.module + ".weight";
  return adopt(spec, spec.transposed ? tensors_.take_rows(name, spec.columns, spec.rows).transposed()
                                     : tensors_.take_rows(name, spec.rows, spec.columns));
}

Matrix MatrixSource::adopt(const MatrixSpec& spec, const StoredRows& rows) {
  return keep_columns(spec, [&](int first) { return WeightPart{spec.rows, rows.from(0, first)}; });
}

Matrix MatrixSource::cut(const MatrixSpec& spec, Matrix whole, Interval columns) const {
  auto plan = std::make_shared<const ColumnPlan>(plan_columns(columns, whole.weight.format.group));
  const OctavoFormat& format = whole.weight.format;
  const Inputs inputs = format.input == OCTAVO_FP8 ? Inputs::kByToken : Inputs::kNot;
  Matrix matrix = {shape(spec, plan->columns(), {format.packing, plan->group, format.has_zeros}, inputs, 0),
                   plan->order};
  if (!whole.order.empty()) {
    OCTAVO_CHECK(plan->order.empty());
    matrix.order.assign(whole.order.begin() + columns.first, whole.order.begin() + columns.end());
  }
  matrix.weight.parts = {
      {spec.rows, CutRows{std::make_shared<const Weight>(std::move(whole.weight)), std::move(plan)}}};
  return matrix;
}

// A group's scale must not depend on where its row is cut, so a cut group is quantized whole.
Matrix MatrixSource::keep_columns(const MatrixSpec& spec, const std::function<WeightPart(int first)>& part_from) const {
  const Interval kept = kept_columns(spec);
  Matrix matrix = {shape_by_recipe(spec, spec.columns)};
  const OctavoFormat& format = matrix.weight.format;
  const auto is_edge = [&](int column) {
    return column == spec.columns || column % (format.group > 0 ? format.group : spec.columns) == 0;
  };
  if (format.packing != OCTAVO_PLAIN && !(is_edge(kept.first) && is_edge(kept.end()))) {
    matrix.weight.parts = {part_from(0)};
    return cut(spec, std::move(matrix), kept);
  }
  matrix.weight.columns = kept.size;
  matrix.weight.parts = {part_from(kept.first)};
  return matrix;
}

WeightPart MatrixSource::take_plain(const std::string& module, int rows, int columns) {
  if (!is_stored_quantized(tensors_, module)) return tensors_.take_matrix(module + ".weight", rows, columns);
  const auto [weight, order] = take_stored_quantized({module, rows, columns});
  const std::vector<float> sorted = weight.elements();
  std::vector<float> values(static_cast<size_t>(rows) * columns);
  for (size_t i = 0; i < sorted.size(); ++i) {
    const int column = order.empty() ? static_cast<int>(i % weight.columns) : order[i % weight.columns];
    if (column >= 0) values[i / weight.columns * columns + column] = sorted[i];
  }
  return {rows, ComputedRows{std::move(values)}};
}

Matrix MatrixSource::take_stored_quantized(const MatrixSpec& spec) {
  const Scheme* scheme = options_.stored.scheme_of(tensors_.spellings(spec.module));
  if (scheme == nullptr) {
    throw LoadError("{} is quantized, but config.json has no quantization_config that says how", spec.module);
  }
  if (spec.transposed && (scheme->layout == Scheme::Layout::kBytes || scheme->layout == Scheme::Layout::kWords)) {
    throw LoadError("{} is stored transposed, which is supported only with GPTQ and AWQ", spec.module);
  }
  auto [rows, input_scale] =
      take_quantized(tensors_, spec.module, *scheme, spec.rows, spec.columns, kept_columns(spec));
  const OctavoFormat format = {packing_of(*scheme), rows.plan.group, static_cast<uint8_t>(rows.zeros.has_value())};
  // A lone group of a grouped scheme is the whole row.
  const bool is_lone = scheme->inputs == Inputs::kInGroups && scheme->group > 0 && format.group == 0;
  Matrix matrix = {
      shape(spec, rows.plan.columns(), format, is_lone ? Inputs::kByToken : scheme->inputs, input_scale.value_or(0))};
  matrix.order = rows.plan.order;
  matrix.weight.parts = {{spec.rows, std::make_shared<const QuantizedRows>(std::move(rows))}};
  return matrix;
}

Matrix MatrixSource::make_up(const MatrixSpec& spec) {
  const std::vector<std::string> names = tensors_.spellings(spec.module);
  const Scheme* scheme = options_.stored.leaves_out(names) ? nullptr : options_.stored.scheme_of(names);
  Matrix matrix = keep_columns(spec, [](int) { return WeightPart{}; });
  if (scheme != nullptr) {
    ColumnPlan plan = scheme->act_order && scheme->group > 0
                          ? plan_columns(kept_columns(spec), shuffled_groups(spec.columns, scheme->group))
                          : plan_columns(kept_columns(spec), scheme->group);
    const OctavoFormat format = {packing_of(*scheme), plan.group, static_cast<uint8_t>(!scheme->symmetric)};
    const float input_scale = kMadeUpInputRange / (scheme->is_float ? kLargestE4m3 : 127);
    matrix.weight =
        shape(spec, plan.columns(), format, scheme->inputs, scheme->inputs == Inputs::kFixed ? input_scale : 0);
    matrix.order = std::move(plan.order);
  }
  matrix.weight.parts = {tensors_.make_up(spec.rows, matrix.weight.format.packing)};
  return matrix;
}

// A width that the packed formats cannot have stays plain.
Weight MatrixSource::shape_by_recipe(const MatrixSpec& spec, int columns) const {
  OctavoFormat format = spec.role == Role::kHead ? options_.recipe.head : options_.recipe.layers;
  if (columns % kPackedColumns != 0) format = {};
  return shape(spec, columns, format, format.packing == OCTAVO_FP8 ? Inputs::kByToken : Inputs::kNot, 0);
}

Weight MatrixSource::shape(const MatrixSpec& spec, int columns, OctavoFormat format, Inputs inputs,
                           float input_scale) const {
  const OctavoDeviceInfo& device = options_.device;
  const bool is_integer = format.packing == OCTAVO_INT4 || format.packing == OCTAVO_INT8;
  const bool is_exact = tensors_.dtype() == DType::kF32;
  if (!is_exact && spec.role != Role::kExpert && rounds_as_allowed(device, format, inputs)) {
    format.input = format.packing;
    format.input_group = format.group;
    format.input_scale = format.group == 0 ? input_scale : 0;
  } else if (!is_exact && is_integer && device.int8_input_group > 0) {
    format.input = OCTAVO_INT8;
    format.input_group = format.group == 0 ? device.int8_input_group : std::min(format.group, device.int8_input_group);
  }
  return {.name = spec.module + ".weight",
          .dtype = format.packing == OCTAVO_FP8 ? DType::kF32 : tensors_.dtype(),
          .columns = columns,
          .format = format};
}

}  // namespace octavo
