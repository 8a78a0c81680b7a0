#include "program/weight_source.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "base/join.h"

namespace octavo {
namespace {

std::string describe(const std::vector<int64_t>& shape) { return format("[{}]", join(shape, ", ")); }

bool is_dense_matrix(const Tensor& tensor) {
  return tensor.dtype && tensor.shape.size() == 2 && tensor.strides == std::vector<int64_t>{tensor.shape[1], 1};
}

}  // namespace

WeightSource::WeightSource(const TensorMap* tensors, DType dtype)
    : tensors_(tensors), random_pool_(tensors == nullptr ? RandomRows::make_pool(dtype) : nullptr) {}

bool WeightSource::are_copies(const std::string& first, const std::string& second) const {
  if (!has(first) || !has(second)) return false;
  const Tensor& a = find(first)->second;
  const Tensor& b = find(second)->second;
  if (!is_dense_matrix(a) || !is_dense_matrix(b) || a.dtype != b.dtype || a.shape != b.shape) return false;
  return a.data == b.data || std::memcmp(a.data, b.data, a.shape[0] * a.shape[1] * size_of(*a.dtype)) == 0;
}

WeightPart WeightSource::take_matrix(const std::string& name, int rows, int columns, bool transposed) {
  if (tensors_ == nullptr) return {rows, RandomRows{random_pool_, scramble(++random_matrices_)}};
  const Tensor& tensor = transposed ? take(name, {columns, rows}) : take(name, {rows, columns});
  const size_t row_axis = transposed ? 1 : 0;
  return {rows, StoredRows{tensor.data, *tensor.dtype, tensor.strides[row_axis], tensor.strides[1 - row_axis]}};
}

std::vector<float> WeightSource::take_vector(const std::string& name, int size, float neutral) {
  const Tensor* tensor = tensors_ == nullptr ? nullptr : &take(name, {size});
  std::vector<float> values(size, neutral);
  if (tensor != nullptr) convert(tensor->data, *tensor->dtype, values.data(), DType::kF32, size, tensor->strides[0]);
  return values;
}

void WeightSource::check_all_taken() const {
  if (tensors_ == nullptr) return;
  for (const auto& entry : *tensors_) {
    const std::string& name = entry.first;
    if (taken_.contains(name)) continue;
    if (std::ranges::any_of(skippable_, [&](const std::string& suffix) { return name.ends_with(suffix); })) continue;
    throw LoadError("the checkpoint has a weight {}, but the model that config.json describes has no use for it", name);
  }
}

const TensorMap::value_type* WeightSource::find(const std::string& name) const {
  if (tensors_ == nullptr) return nullptr;
  auto found = tensors_->find(name);
  if (found == tensors_->end() && name.starts_with(prefix_)) found = tensors_->find(name.substr(prefix_.size()));
  return found == tensors_->end() ? nullptr : &*found;
}

const Tensor& WeightSource::take(const std::string& name, const std::vector<int64_t>& shape) {
  const auto* entry = find(name);
  if (entry == nullptr) throw LoadError("the checkpoint lacks the weight {}", name);
  const Tensor& tensor = entry->second;
  if (!tensor.dtype) {
    throw LoadError("the weight {} has the type {}: only BF16, F16 and F32 are supported", name, tensor.type_name);
  }
  if (tensor.shape != shape) {
    throw LoadError("the weight {} has the shape {}, but config.json implies {}", name, describe(tensor.shape),
                    describe(shape));
  }
  taken_.insert(entry->first);
  return tensor;
}

}  // namespace octavo
