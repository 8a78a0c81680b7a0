#include "program/weight_source.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>

#include "base/error.h"
#include "base/hash.h"
#include "base/join.h"

namespace octavo {
namespace {

std::string describe(const std::vector<int64_t>& shape) { return format("[{}]", join(shape, ", ")); }

// Safetensors' name for a type, and PyTorch's.
constexpr std::array<std::array<std::string_view, 2>, 5> kTypeNames = {{{"U8", "torch.ByteStorage"},
                                                                        {"I8", "torch.CharStorage"},
                                                                        {"I32", "torch.IntStorage"},
                                                                        {"I64", "torch.LongStorage"},
                                                                        {"F8_E4M3", "torch.float8_e4m3fn"}}};

bool is_dense(const Tensor& tensor) {
  int64_t stride = 1;
  for (size_t axis = tensor.shape.size(); axis-- > 0; stride *= tensor.shape[axis]) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
  }
  return true;
}

bool is_dense_matrix(const Tensor& tensor) { return tensor.dtype && tensor.shape.size() == 2 && is_dense(tensor); }

WeightSource::Shape without_ones(WeightSource::Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

void WeightSource::allow_unused(std::string_view parts) { skippable_.push_back(format(".{}.", parts)); }

void WeightSource::allow_unused_tensor(const std::string& name) {
  if (has(name)) taken_.insert(&require(name));
}

void WeightSource::allow_zeros(const std::string& name) {
  if (!has(name)) return;
  const Tensor& tensor = require(name);
  if (!is_dense(tensor) || !(tensor.dtype || has_type(name, "F8_E4M3") || has_type(name, "I8"))) return;
  const std::span bytes(tensor.data, count_elements(name) * (tensor.dtype ? size_of(*tensor.dtype) : 1));
  if (std::ranges::count(bytes, std::byte{0}) == std::ssize(bytes)) taken_.insert(&tensor);
}

std::vector<std::string> WeightSource::spellings(const std::string& name) const {
  std::vector<std::string> names = {name};
  for (const auto& [prefix, stored] : renamings_) {
    if (name.starts_with(prefix)) names.push_back(stored + name.substr(prefix.size()));
  }
  return names;
}

bool WeightSource::has_type(const std::string& name, std::string_view type) const {
  const std::string& stored = require(name).type_name;
  return stored == type || std::ranges::count(kTypeNames, std::array<std::string_view, 2>{type, stored}) > 0;
}

// A view may repeat its elements, and so claim any number of them.
int64_t WeightSource::count_elements(const std::string& name) const {
  int64_t count = 1;
  for (const int64_t size : require(name).shape) {
    if (__builtin_mul_overflow(count, size, &count)) throw LoadError("the weight {} is impossibly large", name);
  }
  return count;
}

WeightSource::Shape WeightSource::table_shape(const std::string& name, int64_t rows, int64_t columns) const {
  const Shape& stored = require(name).shape;
  const Shape full = {rows, columns};
  return stored.size() < 2 && without_ones(stored) == without_ones(full) ? stored : full;
}

bool WeightSource::are_copies(const std::string& first, const std::string& second) const {
  if (!has(first) || !has(second)) return false;
  const Tensor& a = find(first)->second;
  const Tensor& b = find(second)->second;
  if (!is_dense_matrix(a) || !is_dense_matrix(b) || a.dtype != b.dtype || a.shape != b.shape) return false;
  return a.data == b.data || std::memcmp(a.data, b.data, a.shape[0] * a.shape[1] * size_of(*a.dtype)) == 0;
}

WeightPart WeightSource::take_matrix(const std::string& name, int rows, int columns) {
  return is_made_up() ? make_up(rows) : WeightPart{rows, take_rows(name, rows, columns)};
}

WeightPart WeightSource::take_vector(const std::string& name, int size, float neutral) {
  if (is_made_up()) return {1, ConstantRows{neutral}};
  const Tensor& tensor = take(name, {size});
  return {1, StoredRows{tensor.data, *tensor.dtype, 0, tensor.strides[0]}};
}

WeightPart WeightSource::make_up(int rows, OctavoPacking packing) {
  RandomRows::Pool& pool = pools_[packing];
  if (pool == nullptr) pool = RandomRows::make_pool(dtype_, packing);
  return {rows, RandomRows{pool, scramble(++random_matrices_)}};
}

const Tensor& WeightSource::take(const std::string& name, const Shape& shape) {
  if (const Tensor& tensor = require(name); !tensor.dtype) {
    throw LoadError("the weight {} has the type {}: only BF16, F16 and F32 are supported", name, tensor.type_name);
  }
  return take_shaped(name, shape);
}

StoredRows WeightSource::take_rows(const std::string& name, int rows, int columns) {
  const Tensor& tensor = take(name, {rows, columns});
  return {tensor.data, *tensor.dtype, tensor.strides[0], tensor.strides[1]};
}

std::vector<float> WeightSource::take_floats(const std::string& name, int size) {
  const Tensor& tensor = take(name, {size});
  std::vector<float> values(size);
  convert(tensor.data, *tensor.dtype, values.data(), DType::kF32, size, tensor.strides[0]);
  return values;
}

StoredRows WeightSource::take_table(const std::string& name, int rows, int columns) {
  const Tensor& tensor = take(name, table_shape(name, rows, columns));
  if (tensor.shape.empty()) return {tensor.data, *tensor.dtype};
  return {tensor.data, *tensor.dtype, tensor.strides.front(), tensor.strides.back()};
}

float WeightSource::take_scale(const std::string& name) {
  const Tensor& tensor = take(name, require(name).shape);
  std::vector<float> scales(is_dense(tensor) ? count_elements(name) : 0);
  if (!scales.empty()) convert(tensor.data, *tensor.dtype, scales.data(), DType::kF32, scales.size());
  if (scales.empty() || !std::ranges::all_of(scales, [](float scale) { return scale > 0 && std::isnormal(scale); })) {
    throw LoadError("the scale {} must be positive and finite", name);
  }
  return std::ranges::max(scales);
}

const std::byte* WeightSource::take_bytes(const std::string& name, std::string_view type, const Shape& shape) {
  if (!has_type(name, type)) {
    throw LoadError("the weight {} has the type {}, but config.json implies {}", name, require(name).type_name, type);
  }
  const Tensor& tensor = take_shaped(name, shape);
  if (!is_dense(tensor)) throw LoadError("the weight {} is a strided view, which only plain weights may be", name);
  return tensor.data;
}

void WeightSource::check_all_taken() const {
  if (is_made_up()) return;
  for (const auto& [name, tensor] : *tensors_) {
    if (taken_.contains(&tensor)) continue;
    const std::string dotted = format(".{}.", name);
    const auto is_in_name = [&](const std::string& parts) { return dotted.find(parts) != std::string::npos; };
    if (std::ranges::any_of(skippable_, is_in_name)) continue;
    const auto is_inside = [&](const std::string& part) { return is_in_name(format(".{}.", part)); };
    if (!confines_.empty() && std::ranges::none_of(confines_, is_inside)) continue;
    throw LoadError("the checkpoint has a weight {}, but the model that config.json describes has no use for it", name);
  }
}

const TensorMap::value_type* WeightSource::find(const std::string& name) const {
  if (is_made_up()) return nullptr;
  for (const std::string& spelling : spellings(name)) {
    if (const auto found = tensors_->find(spelling); found != tensors_->end()) return &*found;
  }
  return nullptr;
}

const Tensor& WeightSource::require(const std::string& name) const {
  OCTAVO_CHECK(!is_made_up());
  const auto* entry = find(name);
  if (entry == nullptr) throw LoadError("the checkpoint lacks the weight {}", name);
  return entry->second;
}

const Tensor& WeightSource::take_shaped(const std::string& name, const Shape& shape) {
  const Tensor& tensor = require(name);
  if (tensor.shape != shape) {
    throw LoadError("the weight {} has the shape {}, but config.json implies {}", name, describe(tensor.shape),
                    describe(shape));
  }
  taken_.insert(&tensor);
  return tensor;
}

}  // namespace octavo
