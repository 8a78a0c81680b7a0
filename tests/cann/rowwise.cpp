// The operators that work on each element or row by itself. All compute in F32 or better, and round once.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "cann/stand_in.h"

namespace octavo::ascend {
namespace {

float silu(float x) { return x / (1 + std::exp(-x)); }

void require_alike(const View& a, const View& b) {
  require(a.shape == b.shape && a.dtype == b.dtype, "the output must have the input's shape and type");
}

template <typename Function>
Work unary(Plan& plan, const aclTensor* self, const aclTensor* result, Function function) {
  const View in = plan.floats(self), out = plan.floats(result);
  require_alike(in, out);
  return [=] {
    std::vector<float> numbers = in.read();
    for (float& number : numbers) number = function(number);
    out.write(numbers.data());
  };
}

// The result has the type that the two promote to, before it is cast to the output's.
template <typename Function>
Work binary(Plan& plan, const aclTensor* self, const aclTensor* other, const aclTensor* result, Function function) {
  const View out = plan.floats(result);
  const View a = plan.floats(self).broadcast(out.shape), b = plan.floats(other).broadcast(out.shape);
  require(a.dtype != b.dtype || a.dtype == ACL_FLOAT || a.dtype == out.dtype,
          "the result would be rounded to the inputs' type before it is widened");
  return [=] {
    std::vector<float> numbers = a.read();
    std::ranges::transform(numbers, b.read(), numbers.begin(), function);
    out.write(numbers.data());
  };
}

std::vector<float> normalise(const View& in, bool centre, double epsilon, std::vector<float>& factors) {
  std::vector<float> numbers = in.read();
  const int64_t width = in.shape.back();
  for (float* row = numbers.data(); row < numbers.data() + numbers.size(); row += width) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; centre && i < width; ++i) sum += row[i];
    const double mean = sum / width;
    for (int64_t i = 0; i < width; ++i) squares += (row[i] - mean) * (row[i] - mean);
    const double factor = 1 / std::sqrt(squares / width + epsilon);
    for (int64_t i = 0; i < width; ++i) row[i] = static_cast<float>((row[i] - mean) * factor);
    factors.push_back(static_cast<float>(factor));
  }
  return numbers;
}

View affine(Plan& plan, const aclTensor* described, const View& in) {
  const View vector = plan.floats(described);
  require(vector.shape == Shape{in.shape.back()}, "a norm's weights must be as wide as its input");
  require(vector.dtype == in.dtype || vector.dtype == ACL_FLOAT, "a norm's weights are FLOAT or of its input's type");
  return vector.broadcast(in.shape);
}

}  // namespace

extern "C" {

aclnnStatus aclnnInplaceCopyGetWorkspaceSize(aclTensor* self, const aclTensor* source, uint64_t* bytes,
                                             aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) -> Work {
    const View to = plan.floats(self), from = plan.floats(source).broadcast(to.shape);
    return [=] { to.write(from.read().data()); };
  });
}

aclnnStatus aclnnIndexSelectGetWorkspaceSize(const aclTensor* self, int64_t axis, const aclTensor* index,
                                             aclTensor* result, uint64_t* bytes, aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) -> Work {
    const View in = plan.floats(self), indices = plan.tensor(index), out = plan.floats(result);
    require(in.rank() > 1 && axis >= 0 && axis < std::ssize(in.shape), "there is no such axis");
    require(indices.dtype == ACL_INT32 && indices.rank() == 1 && indices.is_dense(), "indices are a vector of INT32");
    View expected = in;
    expected.shape[axis] = indices.count();
    require_alike(expected, out);
    return [=] {
      for (int64_t i = 0; i < indices.count(); ++i) {
        const int32_t chosen = indices.elements<int32_t>()[i];
        require(chosen >= 0 && chosen < in.shape[axis], "an index is out of range");
        out.at(axis, i).write(in.at(axis, chosen).read().data());
      }
    };
  });
}

aclnnStatus aclnnAddGetWorkspaceSize(const aclTensor* self, const aclTensor* other, const aclScalar* alpha,
                                     aclTensor* out, uint64_t* bytes, aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) {
    return binary(plan, self, other, out, [factor = Plan::scalar(alpha)](float a, float b) { return a + factor * b; });
  });
}

aclnnStatus aclnnMulGetWorkspaceSize(const aclTensor* self, const aclTensor* other, aclTensor* out, uint64_t* bytes,
                                     aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor,
                     [&](Plan& plan) { return binary(plan, self, other, out, std::multiplies<float>()); });
}

aclnnStatus aclnnMulsGetWorkspaceSize(const aclTensor* self, const aclScalar* other, aclTensor* out, uint64_t* bytes,
                                      aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) {
    return unary(plan, self, out, [factor = Plan::scalar(other)](float x) { return factor * x; });
  });
}

aclnnStatus aclnnTanhGetWorkspaceSize(const aclTensor* self, aclTensor* out, uint64_t* bytes,
                                      aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) { return unary(plan, self, out, tanhf); });
}

aclnnStatus aclnnSiluGetWorkspaceSize(const aclTensor* self, aclTensor* out, uint64_t* bytes,
                                      aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) { return unary(plan, self, out, silu); });
}

aclnnStatus aclnnReluGetWorkspaceSize(const aclTensor* self, const aclTensor* out, uint64_t* bytes,
                                      aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor,
                     [&](Plan& plan) { return unary(plan, self, out, [](float x) { return x < 0 ? 0 : x; }); });
}

aclnnStatus aclnnGeluV2GetWorkspaceSize(const aclTensor* self, int64_t approximate, aclTensor* out, uint64_t* bytes,
                                        aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) {
    require(approximate == 0 || approximate == 1, "approximate is 0 or 1");
    return unary(plan, self, out, [=](double x) {
      const double odd = approximate == 0 ? std::erf(x / std::numbers::sqrt2)
                                          : std::tanh(std::sqrt(2 / std::numbers::pi) * x * (1 + 0.044715 * x * x));
      return static_cast<float>(x / 2 * (1 + odd));
    });
  });
}

aclnnStatus aclnnSwiGluGetWorkspaceSize(const aclTensor* self, int64_t axis, const aclTensor* result, uint64_t* bytes,
                                        aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) -> Work {
    View gates = plan.floats(self);
    const View out = plan.floats(result);
    require(gates.is_dense() && out.is_dense(), "its tensors must be dense");
    require(axis >= 0 && axis < std::ssize(gates.shape) && gates.shape[axis] % 2 == 0, "the axis must have two halves");
    gates.shape[axis] /= 2;
    require_alike(gates, out);
    View ups = gates;
    ups.offset += gates.shape[axis] * gates.strides[axis];
    return [=] {
      std::vector<float> numbers = gates.read();
      std::ranges::transform(numbers, ups.read(), numbers.begin(),
                             [](float gate, float up) { return silu(gate) * up; });
      out.write(numbers.data());
    };
  });
}

aclnnStatus aclnnRmsNormGetWorkspaceSize(const aclTensor* self, const aclTensor* gamma, double epsilon,
                                         const aclTensor* result, const aclTensor* rstd, uint64_t* bytes,
                                         aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) -> Work {
    const View in = plan.floats(self), weights = affine(plan, gamma, in), out = plan.floats(result);
    const View factors_out = plan.floats(rstd);
    require_alike(in, out);
    Shape narrow = in.shape;
    narrow.back() = 1;
    require(factors_out.dtype == ACL_FLOAT && factors_out.shape == narrow, "rstd has a FLOAT for each row");
    return [=] {
      std::vector<float> factors, numbers = normalise(in, false, epsilon, factors);
      std::ranges::transform(numbers, weights.read(), numbers.begin(), std::multiplies());
      out.write(numbers.data());
      factors_out.write(factors.data());
    };
  });
}

aclnnStatus aclnnLayerNormGetWorkspaceSize(const aclTensor* self, const aclIntArray* shape, const aclTensor* weight,
                                           const aclTensor* bias, double epsilon, aclTensor* result, aclTensor* mean,
                                           aclTensor* rstd, uint64_t* bytes, aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) -> Work {
    const View in = plan.floats(self), weights = affine(plan, weight, in), out = plan.floats(result);
    const View biases = bias != nullptr ? affine(plan, bias, in) : weights;
    require_alike(in, out);
    require(Plan::integers(shape) == Shape{in.shape.back()}, "the normalized shape must be the input's last");
    require(biases.dtype == weights.dtype, "the weight and the bias must have one type");
    require(mean == nullptr && rstd == nullptr, "the stand-in gives no statistics");
    return [=, has_bias = bias != nullptr] {
      std::vector<float> factors, numbers = normalise(in, true, epsilon, factors);
      std::ranges::transform(numbers, weights.read(), numbers.begin(), std::multiplies());
      if (has_bias) std::ranges::transform(numbers, biases.read(), numbers.begin(), std::plus());
      out.write(numbers.data());
    };
  });
}

aclnnStatus aclnnRotaryPositionEmbeddingGetWorkspaceSize(const aclTensor* self, const aclTensor* cos,
                                                         const aclTensor* sin, int64_t mode, aclTensor* result,
                                                         uint64_t* bytes, aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) -> Work {
    const View in = plan.floats(self), cosines = plan.floats(cos), sines = plan.floats(sin), out = plan.floats(result);
    require(mode == 0, "the stand-in turns only halves");
    require(in.rank() == 4 && in.shape[0] < 1000 && in.shape[2] < 1000, "the input is BSND, with B and N below 1000");
    const int64_t width = in.shape[3], half = width / 2;
    require(width % 2 == 0 && width < 896, "a head's size must be even and below 896");
    require_alike(in, out);
    require_alike(cosines, sines);
    require(cosines.dtype == in.dtype && cosines.shape == Shape{1, in.shape[1], 1, width},
            "the cosines are 1S1D, in the input's type");
    require(out.is_dense(), "the output must be dense");
    return [=] {
      const std::vector<float> x = in.read(), c = cosines.broadcast(in.shape).read(),
                               s = sines.broadcast(in.shape).read();
      std::vector<float> y(x.size());
      for (int64_t i = 0; i < std::ssize(x); ++i)
        y[i] = x[i] * c[i] + (i % width < half ? -x[i + half] : x[i - half]) * s[i];
      out.write(y.data());
    };
  });
}

}  // extern "C"
}  // namespace octavo::ascend
