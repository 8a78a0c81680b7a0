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

void WeightSource::allow_unused(std::string_view parts) { skippable_.push_back(format(".{}.", parts)); }

bool WeightSource::are_copies(const std::string& first, const std::string& second) const {
  if (!has(first) || !has(second)) return false;
  const Tensor& a = find(first)->second;
  const Tensor& b = find(second)->second;
  if (!is_dense_matrix(a) || !is_dense_matrix(b) || a.dtype != b.dtype || a.shape != b.shape) return false;
  return a.data == b.data || std::memcmp(a.data, b.data, a.shape[0] * a.shape[1] * size_of(*a.dtype)) == 0;
}

WeightPart WeightSource::take_matrix(const std::string& name, int rows, int columns, bool transposed) {
  if (is_made_up()) return make_up(rows);
  const auto [stored_rows, stored_columns] = transposed ? std::pair(columns, rows) : std::pair(rows, columns);
  const StoredRows stored = take_rows(name, stored_rows, stored_columns);
  return {rows, transposed ? stored.transposed() : stored};
}

WeightPart WeightSource::take_vector(const std::string& name, int size, float neutral) {
  if (is_made_up()) return {1, ConstantRows{neutral}};
  const Tensor& tensor = take(name, {size});
  return {1, StoredRows{tensor.data, *tensor.dtype, 0, tensor.strides[0]}};
}

WeightPart WeightSource::make_up(int rows, OctavoPacking packing) {
  RandomRows::Pool& pool = packing == OCTAVO_PLAIN ? plain_pool_ : packed_pool_;
  if (pool == nullptr) pool = RandomRows::make_pool(dtype_, packing);
  return {rows, RandomRows{pool, scramble(++random_matrices_)}};
}

const Tensor& WeightSource::take(const std::string& name, const Shape& shape) {
  return take_checked(name, shape, false);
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

const std::byte* WeightSource::take_bytes(const std::string& name, const Shape& shape) {
  return take_checked(name, shape, true).data;
}

void WeightSource::check_all_taken() const {
  if (is_made_up()) return;
  for (const auto& [name, tensor] : *tensors_) {
    if (taken_.contains(&tensor)) continue;
    const std::string dotted = format(".{}.", name);
    const auto is_in_name = [&](const std::string& parts) { return dotted.find(parts) != std::string::npos; };
    if (std::ranges::any_of(skippable_, is_in_name)) continue;
    throw LoadError("the checkpoint has a weight {}, but the model that config.json describes has no use for it", name);
  }
}

const TensorMap::value_type* WeightSource::find(const std::string& name) const {
  if (is_made_up()) return nullptr;
  auto found = tensors_->find(name);
  for (const auto& [prefix, stored] : renamings_) {
    if (found != tensors_->end()) break;
    if (name.starts_with(prefix)) found = tensors_->find(stored + name.substr(prefix.size()));
  }
  return found == tensors_->end() ? nullptr : &*found;
}

const Tensor& WeightSource::take_checked(const std::string& name, const Shape& shape, bool of_bytes) {
  OCTAVO_CHECK(!is_made_up());
  const auto* entry = find(name);
  if (entry == nullptr) throw LoadError("the checkpoint lacks the weight {}", name);
  const Tensor& tensor = entry->second;
  // Only safetensors spells a type "U8", and its tensors have no gaps.
  if (of_bytes ? tensor.type_name != "U8" : !tensor.dtype) {
    throw LoadError("the weight {} has the type {}: only {} supported", name, tensor.type_name,
                    of_bytes ? "safetensors' U8 is" : "BF16, F16 and F32 are");
  }
  if (tensor.shape != shape) {
    throw LoadError("the weight {} has the shape {}, but config.json implies {}", name, describe(tensor.shape),
                    describe(shape));
  }
  taken_.insert(&tensor);
  return tensor;
}

}  // namespace octavo
