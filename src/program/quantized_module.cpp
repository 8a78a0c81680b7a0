#include "program/quantized_module.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/arithmetic.h"
#include "base/error.h"

namespace octavo {
namespace {

using Layout = Scheme::Layout;
using Order = StoredNumbers::Order;
using Coding = StoredZeros::Coding;

class Reader {
 public:
  Reader(WeightSource& source, const std::string& module, const Scheme& scheme, int rows, int columns)
      : source_(source),
        prefix_(module + "."),
        scheme_(scheme),
        rows_(rows),
        columns_(columns),
        groups_(scheme.group == 0 ? 1 : 1 + (columns - 1) / scheme.group) {}

  QuantizedRows take_gptq_or_awq(Interval kept) {
    const bool is_awq = scheme_.layout == Layout::kAwq;
    if (is_awq && (rows_ % 8 != 0 || columns_ % 8 != 0)) {
      throw LoadError("AWQ needs sizes that are multiples of 8, but {}qweight has {} by {}", prefix_, rows_, columns_);
    }
    const int64_t lines = is_awq ? columns_ : words(columns_), line_words = is_awq ? words(rows_) : rows_;
    QuantizedRows matrix = {
        .numbers = {take("qweight", "I32", {lines, line_words}), is_awq ? Order::kAwq : Order::kGptq, scheme_.bits,
                    4 * line_words},
        .scales = source_.take_rows(prefix_ + "scales", groups_, rows_).transposed(),
        .plan = plan("g_idx", kept),
    };
    const Coding coding = is_awq ? Coding::kAwq : scheme_.layout == Layout::kGptq ? Coding::kLessOne : Coding::kPlain;
    const StoredZeros zeros = {take("qzeros", "I32", {groups_, words(rows_)}), coding, scheme_.bits, 4,
                               4 * words(rows_)};
    if (scheme_.symmetric) check_convention(zeros);
    keep_zeros(zeros, rows_, matrix);
    // Some tools give every module a bias.
    source_.allow_zeros(prefix_ + "bias");
    return matrix;
  }

  QuantizedRows take_words_or_bytes(Interval kept) {
    QuantizedRows matrix = {.plan = plan("weight_g_idx", kept)};
    if (scheme_.layout == Layout::kWords) {
      matrix.numbers = {take("weight_packed", "I32", {rows_, words(columns_)}), Order::kByRow, scheme_.bits,
                        4 * words(columns_)};
      check_stored_shape();
    } else {
      matrix.numbers = {take("weight", scheme_.is_float ? "F8_E4M3" : "I8", {rows_, columns_}), Order::kByRow, 8,
                        columns_, !scheme_.is_float};
    }
    take_scales(matrix);
    take_zero_points(matrix);
    return matrix;
  }

  std::optional<float> take_input_scale() {
    source_.allow_unused_tensor(prefix_ + "input_zero_point");
    const std::string name = prefix_ + (has("activation_scale") ? "activation_scale" : "input_scale");
    if (scheme_.inputs == Scheme::Inputs::kFixed) return source_.take_scale(name);
    source_.allow_unused_tensor(name);
    return std::nullopt;
  }

 private:
  bool has(const char* name) const { return source_.has(prefix_ + name); }
  int64_t words(int64_t count) const { return ceil_div(count * scheme_.bits, 32); }
  const std::byte* take(const char* name, std::string_view type, const WeightSource::Shape& shape) {
    return source_.take_bytes(prefix_ + name, type, shape);
  }

  ColumnPlan plan(const char* name, Interval kept) {
    if (!has(name) && (!scheme_.act_order || groups_ == 1)) return plan_columns(kept, scheme_.group);
    std::vector<int> groups(columns_);
    std::memcpy(groups.data(), take(name, "I32", {columns_}), groups.size() * sizeof(int));
    if (std::ranges::count(groups, -1) == columns_) return plan_columns(kept, scheme_.group);  // Never filled in.
    bool is_in_order = true;
    for (int column = 0; const int group : groups) {
      if (group < 0 || group >= groups_) {
        throw LoadError("{}{} names the group {}, but config.json implies {}", prefix_, name, group, groups_);
      }
      is_in_order &= group == (groups_ == 1 ? 0 : column++ / scheme_.group);
    }
    return is_in_order ? plan_columns(kept, scheme_.group) : plan_columns(kept, groups);
  }

  // Some kernels ignore a symmetric module's zeros, so a wrong label may go unnoticed there. Read by that label, every
  // weight would be off by one step.
  void check_convention(StoredZeros zeros) const {
    const bool is_labelled_v1 = zeros.coding == Coding::kLessOne;
    zeros.coding = is_labelled_v1 ? Coding::kPlain : Coding::kLessOne;
    if (zeros.are_centred(rows_, groups_)) {
      throw LoadError("{}qzeros contradicts config.json, whose checkpoint_format would have to be {}", prefix_,
                      is_labelled_v1 ? "gptq_v2" : "gptq");
    }
  }

  // The stored zeros count, whatever the config says of symmetry.
  void keep_zeros(const StoredZeros& zeros, int rows, QuantizedRows& matrix) const {
    if (!scheme_.symmetric || !zeros.are_centred(rows, groups_)) matrix.zeros = zeros;
  }

  // Words hide up to seven columns, so their count alone does not tell.
  void check_stored_shape() {
    if (!has("weight_shape")) return;
    const bool is_wide = source_.has_type(prefix_ + "weight_shape", "I64");
    const std::byte* data = take("weight_shape", is_wide ? "I64" : "I32", {2});
    int32_t columns = 0;
    std::memcpy(&columns, data + (is_wide ? 8 : 4), sizeof columns);
    if (columns != columns_) {
      throw LoadError("{}weight_shape gives {} columns, but config.json implies {}", prefix_, columns, columns_);
    }
  }

  void take_scales(QuantizedRows& matrix) {
    // Despite its name, the second multiplies too.
    const std::string name = prefix_ + (has("weight_scale_inv") ? "weight_scale_inv" : "weight_scale");
    const bool is_single = groups_ == 1 && source_.count_elements(name) == 1;
    matrix.block_rows = is_single ? rows_ : scheme_.block_rows;
    matrix.scales = source_.take_table(name, blocks(matrix), groups_);
  }

  void take_zero_points(QuantizedRows& matrix) {
    const std::string name = prefix_ + "weight_zero_point";
    if (scheme_.is_float) return source_.allow_zeros(name);
    if (scheme_.symmetric && !source_.has(name)) return;
    const int64_t rows = blocks(matrix);
    if (source_.has_type(name, "I32")) {
      const std::byte* data = source_.take_bytes(name, "I32", {words(rows), groups_});
      keep_zeros({data, Coding::kPlain, scheme_.bits, int64_t{4} * groups_, 4}, blocks(matrix), matrix);
    } else {
      const std::byte* data = source_.take_bytes(name, "I8", source_.table_shape(name, rows, groups_));
      keep_zeros({data, Coding::kSignedByte, scheme_.bits, groups_, 1}, blocks(matrix), matrix);
    }
  }

  int blocks(const QuantizedRows& matrix) const { return 1 + (rows_ - 1) / matrix.block_rows; }

  WeightSource& source_;
  std::string prefix_;
  const Scheme& scheme_;
  int rows_;
  int columns_;
  int groups_;
};

}  // namespace

bool is_stored_quantized(const WeightSource& source, const std::string& module) {
  constexpr std::array kMarks = {".qweight", ".weight_packed", ".weight_scale", ".weight_scale_inv"};
  return std::ranges::any_of(kMarks, [&](const char* mark) { return source.has(module + mark); });
}

QuantizedModule take_quantized(WeightSource& source, const std::string& module, const Scheme& scheme, int rows,
                               int columns, Interval kept) {
  Reader reader(source, module, scheme, rows, columns);
  if (scheme.layout != Layout::kWords && scheme.layout != Layout::kBytes) return {reader.take_gptq_or_awq(kept)};
  QuantizedRows matrix = reader.take_words_or_bytes(kept);
  return {std::move(matrix), reader.take_input_scale()};
}

}  // namespace octavo
