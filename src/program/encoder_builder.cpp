// The parts of Builder that only encoders of images use.

#include <memory>
#include <utility>

#include "base/error.h"
#include "program/builder.h"
#include "program/select_outputs.h"

namespace octavo {
namespace {

// The convolution as a linear, with the class token as one more column.
WeightPart take_patch_weights(WeightSource& source, const PatchEmbedding& spec) {
  if (source.is_made_up()) return source.make_up(spec.width);
  const Patches& patches = spec.patches;
  const Tensor& kernel = source.take(spec.convolution + ".weight", {spec.width, 3, patches.side, patches.side});
  const std::vector<float> class_token =
      patches.has_class_token ? source.take_floats(spec.class_token, spec.width) : std::vector<float>();
  std::vector<float> values(static_cast<size_t>(spec.width) * patches.width());
  for (int64_t output = 0; output < spec.width; ++output) {
    float* row = &values[output * patches.width()];
    for (int64_t line = 0; line < int64_t{3} * patches.side; ++line) {
      const int64_t first = output * kernel.strides[0] + line / patches.side * kernel.strides[1] +
                            line % patches.side * kernel.strides[2];
      convert(kernel.data + first * size_of(*kernel.dtype), *kernel.dtype, row + line * patches.side, DType::kF32,
              patches.side, kernel.strides[3]);
    }
    if (patches.has_class_token) row[patches.pixels()] = class_token[output];
  }
  return {spec.width, ComputedRows{std::move(values)}};
}

}  // namespace

Value Builder::embed_patches(const PatchEmbedding& spec) {
  const Patches& patches = spec.patches;
  checked_width(spec.convolution, spec.width);
  program_.encoder.patches = patches;
  program_.max_model_len = patches.rows();
  const Value pixels = new_value(patches.width());
  new_op(OCTAVO_OP_INPUT).input = {.in = OCTAVO_NONE, .out = pixels.id};

  const int32_t bias = spec.bias ? load_vector(spec.convolution + ".bias", spec.width, 0) : OCTAVO_NONE;
  Matrix matrix = {{spec.convolution + ".weight", options_.dtype, pixels.width}};
  matrix.weight.parts = {take_patch_weights(source_, spec)};
  const Value out = add_positions(multiply(pixels, std::move(matrix), bias), spec.positions, 0, patches.rows());
  WeightPart& table = program_.weights[program_.ops.back().add_positions.table].parts.front();
  table.source = ReorderedRows{std::make_shared<const WeightPart>(table),
                               std::make_shared<const std::vector<int>>(patches.order())};
  return out;
}

Value Builder::total(Residual& stream) {
  if (stream.addend) norm(stream, "", {.epsilon = 1, .affine = false});
  return stream.sum;
}

Value Builder::merge_patches(Value in, bool averages) {
  const int count = program_.encoder.patches.merged_side * program_.encoder.patches.merged_side;
  const Value out = new_value(averages ? in.width : checked_width("the merged patches", int64_t{count} * in.width));
  program_.values[out.id].rows = OCTAVO_ROWS_OUTPUTS;
  new_op(OCTAVO_OP_MERGE).merge = {.in = in.id, .out = out.id, .count = count, .averages = averages};
  return out;
}

Value Builder::project(Value in, const std::string& tensor, int width) {
  Matrix matrix = {{tensor, options_.dtype, in.width}};
  matrix.weight.parts = {source_.is_made_up()
                             ? source_.make_up(width)
                             : WeightPart{width, source_.take_rows(tensor, in.width, width).transposed()}};
  return multiply(in, std::move(matrix));
}

void Builder::give_features(Value features, const FeatureSpec& spec) {
  Encoder& encoder = program_.encoder;
  encoder.tile = {encoder.patches.tile_side, spec.count, spec.are_mutual};
  if (!spec.newline.empty() && !source_.is_made_up())
    encoder.newline = source_.take_floats(spec.newline, features.width);
  encoder.newline.resize(features.width);
  program_.kept_values = {features.id};
}

// No tile outlasts its step, so the layers take turns in one place of the cache.
Program Builder::finish_encoder() && {
  OCTAVO_CHECK(program_.kept_values.size() == 1 && !program_.cache_groups.empty());
  source_.check_all_taken();
  program_.cache_groups.resize(1);
  for (OctavoOp& op : program_.ops) {
    if (op.kind == OCTAVO_OP_ROPE_STORE) op.rope_store.cache.group = 0;
    if (op.kind == OCTAVO_OP_ATTENTION) op.attention.cache.group = 0;
  }
  select_outputs(program_);
  return std::move(program_);
}

}  // namespace octavo
