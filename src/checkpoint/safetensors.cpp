#include "checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/json.h"

namespace octavo {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

struct ElementType {
  std::string_view name;
  int bits;
  std::optional<DType> dtype;
};

constexpr auto kElementTypes = std::to_array<ElementType>({
    {"BF16", 16, DType::kBF16},
    {"F16", 16, DType::kF16},
    {"F32", 32, DType::kF32},
    {"F64", 64},
    {"C64", 64},
    {"F8_E4M3", 8},
    {"F8_E5M2", 8},
    {"F8_E8M0", 8},
    {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8},
    {"F6_E2M3", 6},
    {"F6_E3M2", 6},
    {"F4", 4},
    {"BOOL", 8},
    {"I8", 8},
    {"U8", 8},
    {"I16", 16},
    {"U16", 16},
    {"I32", 32},
    {"U32", 32},
    {"I64", 64},
    {"U64", 64},
});

const Json& member(const Json& entry, std::string_view key) {
  const auto found = entry.find(key);
  if (found == entry.end()) throw Error("it has no {}", key);
  return *found;
}

const ElementType& element_type(const Json& entry) {
  const Json& name = member(entry, "dtype");
  for (const ElementType& type : kElementTypes) {
    if (name.is_string() && name.get_ref<const std::string&>() == type.name) return type;
  }
  throw Error("its dtype {} is unknown", excerpt(name));
}

std::vector<int64_t> sizes(const Json& entry, std::string_view key) {
  const Json& list = member(entry, key);
  const auto is_size = [](const Json& value) {
    return value.is_number_unsigned() && std::in_range<int64_t>(value.get<uint64_t>());
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_size)) {
    throw Error("its {} is {}, not a list of sizes", key, excerpt(list));
  }
  return list.get<std::vector<int64_t>>();
}

using Range = std::pair<int64_t, int64_t>;

Tensor read_tensor(const Json& entry, Bytes data, std::vector<Range>& ranges) {
  const ElementType& type = element_type(entry);
  Tensor tensor{.dtype = type.dtype, .type_name = std::string(type.name), .shape = sizes(entry, "shape")};
  tensor.strides.resize(tensor.shape.size());
  int64_t count = 1;
  for (size_t axis = tensor.shape.size(); axis-- > 0;) {
    tensor.strides[axis] = count;
    count = checked_product(count, tensor.shape[axis]);
  }

  const std::vector<int64_t> offsets = sizes(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) throw Error("its data_offsets are not a start and an end");
  const int64_t bytes = offsets[1] - offsets[0];
  if (checked_product(count, type.bits) != checked_product(bytes, 8)) {
    throw Error("it has {} bytes for {} of shape {}", bytes, type.name, excerpt(member(entry, "shape")));
  }
  if (offsets[1] > std::ssize(data)) {
    throw Error("the file is truncated: the tensor ends {} bytes past its end", offsets[1] - std::ssize(data));
  }
  tensor.data = data.data() + offsets[0];
  ranges.emplace_back(offsets[0], offsets[1]);
  return tensor;
}

// The format has the tensors fill the data exactly. A name that the header repeats leaves a gap.
void check_coverage(std::vector<Range> ranges, int64_t size) {
  std::ranges::sort(ranges);
  ranges.emplace_back(size, size);
  int64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin < covered) throw Error("two tensors overlap at byte {} of the data", begin);
    if (begin > covered) {
      throw Error("bytes {} to {} of the data belong to no tensor, or to one that is named twice", covered, begin);
    }
    covered = end;
  }
}

}  // namespace

TensorMap read_safetensors(Bytes file) {
  ByteReader reader(file);
  const auto header_bytes = reader.read<uint64_t>();
  if (header_bytes > kMaxHeaderBytes) throw Error("not a safetensors file: its header claims {} bytes", header_bytes);
  const Json header = parse_json(as_text(reader.take(header_bytes)));
  if (!header.is_object()) throw Error("its header is {}, not an object", excerpt(header));

  TensorMap tensors;
  std::vector<Range> ranges;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    try {
      tensors.emplace(name, read_tensor(entry, reader.rest(), ranges));
    } catch (const Error& error) {
      throw Error("tensor {}: {}", printable(name), error.what());
    }
  }
  check_coverage(std::move(ranges), std::ssize(reader.rest()));
  return tensors;
}

}  // namespace octavo
