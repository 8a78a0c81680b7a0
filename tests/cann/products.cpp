// Matrix products, which sum in F32 and round once.

#include <algorithm>
#include <bit>
#include <optional>

#include "cann/stand_in.h"
#include "cann/vectors.h"

namespace octavo::ascend {
namespace {

constexpr int kColumns = 8;

OCTAVO_WIDEST_VECTORS void widen_bf16(const uint16_t* from, int64_t count, float* to) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = std::bit_cast<float>(uint32_t{from[i]} << 16);
}

// Adds to `sums` the products of `count` numbers with as many of each of kColumns columns, which are `depth` apart.
OCTAVO_WIDEST_VECTORS void add_products(const float* x, const float* columns, int64_t depth, int64_t count,
                                        float* sums) {
  float s0 = 0, s1 = 0, s2 = 0, s3 = 0, s4 = 0, s5 = 0, s6 = 0, s7 = 0;
#pragma omp simd reduction(+ : s0, s1, s2, s3, s4, s5, s6, s7)
  for (int64_t k = 0; k < count; ++k) {
    const float* const w = columns + k;
    s0 += x[k] * w[0], s1 += x[k] * w[depth], s2 += x[k] * w[2 * depth], s3 += x[k] * w[3 * depth];
    s4 += x[k] * w[4 * depth], s5 += x[k] * w[5 * depth], s6 += x[k] * w[6 * depth], s7 += x[k] * w[7 * depth];
  }
  for (const float sum : {s0, s1, s2, s3, s4, s5, s6, s7}) *sums++ += sum;
}

using ReadColumn = std::function<void(int64_t column, float* numbers)>;

// An odd number of rows has its sums cut in two. So, as on the device, a row's bits depend on its batch.
std::vector<float> multiply(const View& in, int64_t width, const ReadColumn& read_column) {
  const int64_t rows = in.shape[0], depth = in.shape[1], cut = rows % 2 == 0 ? depth : std::min<int64_t>(depth, 16);
  const std::vector<float> x = in.read();
  std::vector<float> columns(kColumns * depth), out(rows * width);
  for (int64_t first = 0; first < width; first += kColumns) {
    const int64_t count = std::min<int64_t>(kColumns, width - first);
    for (int64_t column = 0; column < count; ++column) read_column(first + column, &columns[column * depth]);
    for (int64_t row = 0; row < rows; ++row) {
      float sums[kColumns] = {};
      add_products(&x[row * depth], columns.data(), depth, cut, sums);
      if (cut < depth) add_products(&x[row * depth + cut], &columns[cut], depth, depth - cut, sums);
      std::copy_n(sums, count, &out[row * width + first]);
    }
  }
  return out;
}

void require_product(const View& in, const View& weight, const View& out) {
  require(in.rank() == 2 && weight.rank() == 2 && in.shape[1] == weight.shape[0], "the matrices cannot be multiplied");
  require(out.shape == Shape{in.shape[0], weight.shape[1]} && out.is_dense(), "the output must be dense, and m by n");
}

// alpha * in * weight + beta * addend
Work plain_product(Plan& plan, const View& in, const View& weight, const View& out, int8_t math_type, float alpha = 1,
                   const std::optional<View>& addend = {}, float beta = 0) {
  require_product(in, weight, out);
  require(in.is_16_bits() && in.dtype == weight.dtype, "the matrices must both be FLOAT16 or both BF16");
  require(out.dtype == in.dtype || out.dtype == ACL_FLOAT, "the output has the inputs' type, or FLOAT");
  require(math_type == 0 || math_type == 1, "cubeMathType must keep a 16-bit type");
  plan.workspace_bytes += 1 << 20;
  return [=] {
    const int64_t depth = in.shape[1];
    std::vector<float> numbers = multiply(in, out.shape[1], [&](int64_t column, float* to) {
      if (weight.dtype != ACL_BF16 || weight.strides[0] != 1) return weight.at(1, column).read(to);
      widen_bf16(weight.elements<uint16_t>() + column * weight.strides[1], depth, to);
    });
    if (addend) {
      std::ranges::transform(numbers, addend->read(), numbers.begin(),
                             [=](float product, float term) { return alpha * product + beta * term; });
    }
    out.write(numbers.data());
  };
}

// A scale or an offset, as a matrix with a row for each group.
View by_group(Plan& plan, const aclTensor* described, const View& in, const View& weight, int group) {
  const View view = plan.tensor(described);
  const Shape shape = {group == 0 ? 1 : (weight.shape[0] + group - 1) / group, weight.shape[1]};
  require(view.dtype == in.dtype, "scales and offsets must have the input's type");
  require(view.shape == shape || (group == 0 && view.shape == Shape{shape[1]}), "scales and offsets are groups by n");
  require(group == 0 || weight.is_dense() ? view.is_dense() : view.is_transposed(),
          "scales and offsets must be transposed if and only if the weight is");
  return view.broadcast(shape);
}

}  // namespace

extern "C" {

aclnnStatus aclnnMatmulGetWorkspaceSize(const aclTensor* self, const aclTensor* other, aclTensor* out, int8_t math_type,
                                        uint64_t* bytes, aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) {
    return plain_product(plan, plan.floats(self), plan.floats(other), plan.floats(out), math_type);
  });
}

aclnnStatus aclnnAddmmGetWorkspaceSize(const aclTensor* self, const aclTensor* first, const aclTensor* second,
                                       const aclScalar* beta, const aclScalar* alpha, aclTensor* result,
                                       int8_t math_type, uint64_t* bytes, aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) {
    const View in = plan.floats(first), out = plan.floats(result), addend = plan.floats(self).broadcast(out.shape);
    require(addend.dtype == in.dtype && out.dtype == in.dtype, "all its tensors must have one type");
    return plain_product(plan, in, plan.floats(second), out, math_type, Plan::scalar(alpha), addend,
                         Plan::scalar(beta));
  });
}

aclnnStatus aclnnWeightQuantBatchMatmulV2GetWorkspaceSize(const aclTensor* x, const aclTensor* numbers,
                                                          const aclTensor* scale, const aclTensor* offset,
                                                          const aclTensor* output_scale, const aclTensor* output_offset,
                                                          const aclTensor* bias, int group, const aclTensor* y,
                                                          uint64_t* bytes, aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) -> Work {
    const View in = plan.tensor(x), weight = plan.tensor(numbers), out = plan.tensor(y);
    require_product(in, weight, out);
    const int64_t depth = weight.shape[0], width = weight.shape[1];
    require(in.is_16_bits() && out.dtype == in.dtype, "x and y must both be FLOAT16 or both BF16");
    require(in.is_dense() && (weight.is_dense() || weight.is_transposed()), "a view must be dense or transposed");
    require(depth <= 65535 && width <= 65535, "k and n are at most 65535");
    require(weight.dtype == ACL_INT8 || (weight.dtype == ACL_INT4 && (weight.is_dense() ? width : depth) % 2 == 0),
            "the weight is INT8, or INT4 with an even inner axis");
    require(group == 0 || (group % 32 == 0 && group > 0 && group < depth), "a group is a multiple of 32, below k");
    require(output_scale == nullptr && output_offset == nullptr, "the stand-in quantizes no output");
    const View scales = by_group(plan, scale, in, weight, group);
    std::optional<View> offsets, biases;
    if (offset != nullptr) offsets = by_group(plan, offset, in, weight, group);
    if (bias != nullptr) biases = plan.tensor(bias).broadcast(out.shape);
    require(!biases || biases->dtype == (in.dtype == ACL_BF16 ? ACL_FLOAT : ACL_FLOAT16),
            "the bias is FLOAT beside BF16, and FLOAT16 beside FLOAT16");
    return [=] {
      std::vector<uint16_t> narrow(depth);
      const View rounded = {reinterpret_cast<std::byte*>(narrow.data()), in.dtype, {depth}, {1}};
      std::vector<float> result = multiply(in, width, [&](int64_t column, float* to) {
        const std::vector<float> factors = scales.at(1, column).read();
        const std::vector<float> shifts = offsets ? offsets->at(1, column).read() : std::vector<float>(factors.size());
        weight.at(1, column).read(to);
        for (int64_t k = 0, size = group == 0 ? depth : group; k < depth; ++k) {
          to[k] = (to[k] + shifts[k / size]) * factors[k / size];
        }
        rounded.write(to);
        rounded.read(to);
      });
      if (biases) std::ranges::transform(result, biases->read(), result.begin(), std::plus());
      out.write(result.data());
    };
  });
}

}  // extern "C"
}  // namespace octavo::ascend
