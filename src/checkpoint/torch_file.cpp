#include "checkpoint/torch_file.h"

#include <algorithm>
#include <array>

#include "checkpoint/pickle.h"
#include "checkpoint/zip.h"

namespace octavo {
namespace {

using Kind = PickleObject::Kind;

constexpr size_t kMaxAxes = 16;
constexpr size_t kMaxKeyBytes = 256;
// The first pickle of the old format is this number.
constexpr std::string_view kLegacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

// Older types have a storage class; newer ones are named beside an untyped storage.
struct ElementType {
  std::string_view name;
  int bytes;
  std::optional<DType> dtype;
};

constexpr auto kElementTypes = std::to_array<ElementType>({
    {"torch.FloatStorage", 4, DType::kF32},
    {"torch.HalfStorage", 2, DType::kF16},
    {"torch.BFloat16Storage", 2, DType::kBF16},
    {"torch.DoubleStorage", 8},
    {"torch.LongStorage", 8},
    {"torch.IntStorage", 4},
    {"torch.ShortStorage", 2},
    {"torch.CharStorage", 1},
    {"torch.ByteStorage", 1},
    {"torch.BoolStorage", 1},
    {"torch.ComplexFloatStorage", 8},
    {"torch.storage.UntypedStorage", 1},
    {"torch.float8_e4m3fn", 1},
    {"torch.float8_e5m2", 1},
    {"torch.uint16", 2},
    {"torch.uint32", 4},
    {"torch.uint64", 8},
});

constexpr std::string_view kParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kTensorWithDType = "torch._utils._rebuild_tensor_v3";

bool is_tensor_maker(std::string_view name) {
  return name == "torch._utils._rebuild_tensor" || name == "torch._utils._rebuild_tensor_v2" ||
         name == kTensorWithDType;
}

bool is_known(std::string_view name) {
  return is_tensor_maker(name) || name == kParameter || std::ranges::count(kElementTypes, name, &ElementType::name) > 0;
}

const ElementType& element_type(const PickleObject& global) {
  const auto* type = std::ranges::find(kElementTypes, global.as(Kind::kGlobal).text, &ElementType::name);
  if (type == kElementTypes.end()) throw Error("{} is not a type of element", global.text);
  return *type;
}

struct StorageId {
  const ElementType* type;
  std::string_view key;
  int64_t first;  // Element, since a storage could once be a view of another.
};

// From ("storage", type, key, device, count), to which the old format adds None or (key, first, count).
StorageId storage_id(const PickleObject& persistent) {
  const PickleObject& id = persistent.as(Kind::kPersistent).item(0);
  const bool is_view = id.items.size() > 5 && id.item(5).kind != Kind::kNone;
  const std::string_view key = id.item(2).as(Kind::kString).text;
  if (key.size() > kMaxKeyBytes) throw Error("a storage's key is {} bytes long", key.size());
  return {.type = &element_type(id.item(1)), .key = key, .first = is_view ? id.item(5).item(1).size() : 0};
}

std::vector<int64_t> sizes(const PickleObject& tuple) {
  if (tuple.as(Kind::kSequence).items.size() > kMaxAxes) throw Error("it has more than {} axes", kMaxAxes);
  std::vector<int64_t> result;
  result.reserve(tuple.items.size());
  for (const PickleObject* item : tuple.items) result.push_back(item->size());
  return result;
}

// The elements from the tensor's first to its last.
int64_t extent(const Tensor& tensor) {
  if (tensor.shape.size() != tensor.strides.size()) throw Error("its shape and strides differ in length");
  int64_t count = 1;
  int64_t reach = 1;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    count = checked_product(count, tensor.shape[axis]);
    reach = checked_sum(reach, checked_product(tensor.shape[axis] - 1, tensor.strides[axis]));
  }
  return count == 0 ? 0 : reach;
}

using FindStorage = std::function<std::optional<Bytes>(std::string_view key)>;

// The arguments begin (storage, offset, shape, strides).
Tensor read_tensor(const PickleObject& value, const FindStorage& find_storage) {
  const PickleObject& call = value.item(0).text == kParameter ? value.item(1).item(0).as(Kind::kCall) : value;
  const std::string_view callee = call.item(0).text;
  if (!is_tensor_maker(callee)) throw Error("{} does not make a tensor", callee);
  const PickleObject& arguments = call.item(1);
  const StorageId id = storage_id(arguments.item(0));
  const ElementType& type = callee == kTensorWithDType ? element_type(arguments.item(6)) : *id.type;

  const std::optional<Bytes> storage = find_storage(id.key);
  if (!storage) throw Error("its storage {} is missing", printable(id.key));
  Tensor tensor{.dtype = type.dtype,
                .type_name = std::string(type.name),
                .shape = sizes(arguments.item(2)),
                .strides = sizes(arguments.item(3))};
  const int64_t bytes = checked_product(extent(tensor), type.bytes);
  const int64_t start = bytes == 0 ? 0 : checked_product(checked_sum(id.first, arguments.item(1).size()), type.bytes);
  if (checked_sum(start, bytes) > std::ssize(*storage)) {
    throw Error("it reaches to byte {} of a storage of {} bytes", start + bytes, storage->size());
  }
  tensor.data = storage->data() + start;
  return tensor;
}

TensorMap read_state_dict(const PickleObject& dict, const FindStorage& find_storage) {
  TensorMap tensors;
  for (size_t i = 0; i < dict.as(Kind::kDict).items.size(); i += 2) {
    if (dict.item(i + 1).kind != Kind::kCall) continue;
    const std::string_view name = dict.item(i).as(Kind::kString).text;
    try {
      if (!tensors.emplace(name, read_tensor(dict.item(i + 1), find_storage)).second) throw Error("it is named twice");
    } catch (const Error& error) {
      throw Error("tensor {}: {}", printable(name), error.what());
    }
  }
  if (tensors.empty()) throw Error("it has no tensors at its top level: save the model's state_dict() alone");
  return tensors;
}

TensorMap read_zip(Bytes file) {
  const ZipArchive archive(file);
  if (const auto order = archive.find("byteorder"); order && as_text(*order) != "little") {
    throw Error("its byte order is {}, not little", printable(as_text(*order)));
  }
  const std::optional<Bytes> data = archive.find("data.pkl");
  if (!data) throw Error("not a PyTorch file: the zip archive has no data.pkl");
  ByteReader reader(*data);
  return read_state_dict(Pickle(reader, is_known).root(),
                         [&](std::string_view key) { return archive.find(format("data/{}", key)); });
}

// Five pickles: the magic number, a version, facts about the machine, the state dict and the
// storages' keys. Then each storage's count of elements, and its elements.
TensorMap read_legacy(Bytes file) {
  ByteReader reader(file);
  for (int i = 0; i < 3; ++i) const Pickle skipped(reader, is_known);
  const Pickle state(reader, is_known);
  const Pickle keys(reader, is_known);

  std::map<std::string_view, int> element_bytes;
  for (const PickleObject& object : state.objects()) {
    if (object.kind != Kind::kPersistent) continue;
    const StorageId id = storage_id(object);
    element_bytes[id.key] = id.type->bytes;
  }
  std::map<std::string_view, Bytes> storages;
  for (const PickleObject* key : keys.root().as(Kind::kSequence).items) {
    const auto bytes = element_bytes.find(key->as(Kind::kString).text);
    if (bytes == element_bytes.end()) throw Error("storage {} belongs to no tensor", printable(key->text));
    storages[key->text] = reader.take(checked_product(reader.read<int64_t>(), bytes->second));
  }
  return read_state_dict(state.root(), [&](std::string_view key) {
    return storages.contains(key) ? std::optional(storages.at(key)) : std::nullopt;
  });
}

}  // namespace

TensorMap read_torch_file(Bytes file) {
  if (ZipArchive::recognises(file)) return read_zip(file);
  if (as_text(file).substr(0, 32).find(kLegacyMagic) != std::string_view::npos) return read_legacy(file);
  throw Error("not a file that torch.save wrote: it begins \"{}\"", printable(as_text(file).substr(0, 16)));
}

}  // namespace octavo
