// Tensors, and the two phases of an operator.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/dtype.h"
#include "cann/stand_in.h"

namespace octavo::ascend {

// NOLINTBEGIN(readability-identifier-naming)
struct aclTensor {
  View view;  // With the device's address.
  int64_t storage_count;
};
struct aclTensorList {
  std::vector<const aclTensor*> tensors;
};
struct aclScalar {
  float value;
};
struct aclIntArray {
  Shape values;
};
struct aclOpExecutor {
  std::string name;
  Plan plan;
  Work work;
};
// NOLINTEND(readability-identifier-naming)

namespace {

int64_t product(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

size_t bits_of(aclDataType dtype) {
  switch (dtype) {
    case ACL_INT4: return 4;
    case ACL_INT8: return 8;
    case ACL_FLOAT16:
    case ACL_BF16: return 16;
    case ACL_FLOAT:
    case ACL_INT32: return 32;
  }
  reject("the stand-in lacks this data type");
}

DType float_type(aclDataType dtype) {
  return dtype == ACL_FLOAT ? DType::kF32 : dtype == ACL_FLOAT16 ? DType::kF16 : DType::kBF16;
}

// Calls visit(offset, index) for each line along the last axis, with the index of its first element.
template <typename Visit>
void for_each_line(const View& view, const Visit& visit) {
  const int64_t width = view.shape.back();
  for (int64_t line = 0, lines = view.count() / width; line < lines; ++line) {
    int64_t offset = view.offset, rest = line;
    for (size_t axis = view.rank() - 1; axis-- > 0; rest /= view.shape[axis]) {
      offset += rest % view.shape[axis] * view.strides[axis];
    }
    visit(offset, line * width);
  }
}

template <typename T, typename Make>
T* create(const char* function, const char* kind, const Make& make) {
  T* made = nullptr;
  attempt(function, [&] {
    auto object = std::make_unique<T>(make());
    remember(object.get(), kind);
    made = object.release();
  });
  return made;
}

template <typename T>
void destroy(const T* object, const char* kind) {
  forget(object, kind);
  delete object;
}

aclnnStatus second_phase(const char* name, void* workspace, uint64_t bytes, aclOpExecutor* executor,
                         aclrtStream stream) {
  return attempt(name, [&] {
    forget(executor, "executor");
    const std::unique_ptr<aclOpExecutor> spent(executor);
    require(spent->name == name + std::string("GetWorkspaceSize"), "the executor is another operator's");
    const uint64_t needed = spent->plan.workspace_bytes;
    require(bytes >= needed, "the workspace is smaller than the first phase asked for");
    std::byte* const scribbled = needed == 0 ? nullptr : resolve(workspace, bytes, spent->plan.holds);
    enqueue(stream, std::move(spent->plan.holds), [=, work = std::move(spent->work)] {
      std::fill_n(scribbled, std::min<size_t>(needed, 4096), std::byte{0xFF});
      work();
    });
  });
}

}  // namespace

int64_t View::count() const { return product(shape); }

bool View::is_dense() const {
  int64_t stride = 1;
  for (size_t axis = rank(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] > 1 && strides[axis] != stride) return false;
  }
  return true;
}

View View::at(size_t axis, int64_t index) const {
  View part = *this;
  part.offset += index * strides[axis];
  part.shape.erase(part.shape.begin() + axis);
  part.strides.erase(part.strides.begin() + axis);
  return part;
}

View View::broadcast(const Shape& to) const {
  require(rank() <= to.size(), "the shapes do not broadcast");
  View wide = {base, dtype, to, Shape(to.size()), offset};
  for (size_t axis = 0, skipped = to.size() - rank(); axis < rank(); ++axis) {
    require(shape[axis] == 1 || shape[axis] == to[skipped + axis], "the shapes do not broadcast");
    if (shape[axis] > 1) wide.strides[skipped + axis] = strides[axis];
  }
  return wide;
}

void View::read(float* numbers) const {
  const int64_t width = shape.back(), stride = strides.back();
  for_each_line(*this, [&](int64_t first, int64_t index) {
    if (is_float()) {
      return convert(base + first * bits_of(dtype) / 8, float_type(dtype), numbers + index, DType::kF32, width, stride);
    }
    const auto* bytes = reinterpret_cast<const int8_t*>(base);
    for (int64_t i = 0, at = first; i < width; ++i, at += stride) {
      // An even element is the low half of its byte.
      numbers[index + i] = dtype == ACL_INT8 ? bytes[at] : static_cast<int8_t>(bytes[at / 2] << (1 - at % 2) * 4) >> 4;
    }
  });
}

std::vector<float> View::read() const {
  std::vector<float> numbers(count());
  read(numbers.data());
  return numbers;
}

void View::write(const float* numbers) const {
  const int64_t width = shape.back(), stride = strides.back(), run = stride == 1 ? width : 1;
  const size_t size = bits_of(dtype) / 8;
  for_each_line(*this, [&](int64_t first, int64_t index) {
    for (int64_t i = 0; i < width; i += run) {
      convert(numbers + index + i, DType::kF32, base + (first + i * stride) * size, float_type(dtype), run);
    }
  });
}

View Plan::tensor(const aclTensor* described) {
  require_alive(described, "tensor");
  View view = described->view;
  view.base = resolve(view.base, (described->storage_count * bits_of(view.dtype) + 7) / 8, holds);
  if (!view.is_dense()) workspace_bytes += 512;  // For a dense copy, in the real one.
  return view;
}

View Plan::floats(const aclTensor* described) {
  View view = tensor(described);
  require(view.is_float(), "a tensor must be FLOAT, FLOAT16 or BF16");
  return view;
}

View Plan::only_of(const aclTensorList* list) {
  require_alive(list, "tensor list");
  require(list->tensors.size() == 1, "a paged cache is a list of one tensor");
  return tensor(list->tensors.front());
}

float Plan::scalar(const aclScalar* described) {
  require_alive(described, "scalar");
  return described->value;
}

Shape Plan::integers(const aclIntArray* described) {
  require_alive(described, "integer array");
  return described->values;
}

aclnnStatus first_phase(const char* name, uint64_t* bytes, aclOpExecutor** executor,
                        const std::function<Work(Plan&)>& check) {
  return attempt(name, [&] {
    auto made = std::make_unique<aclOpExecutor>(aclOpExecutor{name});
    made->work = check(made->plan);
    remember(made.get(), "executor");
    *bytes = made->plan.workspace_bytes;
    *executor = made.release();
  });
}

extern "C" {

#define OCTAVO_SECOND_PHASE(name, ...)                                                             \
  aclnnStatus name(void* workspace, uint64_t bytes, aclOpExecutor* executor, aclrtStream stream) { \
    return second_phase(#name, workspace, bytes, executor, stream);                                \
  }
OCTAVO_CANN_OPERATORS(OCTAVO_SECOND_PHASE)

aclTensor* aclCreateTensor(const int64_t* shape, uint64_t rank, aclDataType dtype, const int64_t* strides,
                           int64_t offset, aclFormat format, const int64_t* storage, uint64_t storage_rank,
                           void* data) {
  return create<aclTensor>(__func__, "tensor", [&] {
    require(format == ACL_FORMAT_ND, "these operators take only the format ND");
    require(rank >= 1 && rank <= 8, "a tensor has 1 to 8 axes");
    aclTensor tensor = {
        View{static_cast<std::byte*>(data), dtype, {shape, shape + rank}, {strides, strides + rank}, offset},
        product({storage, storage + storage_rank})};
    int64_t last = offset;
    for (size_t axis = 0; axis < rank; ++axis) {
      require(shape[axis] > 0 && strides[axis] >= 0,
              "not every operator takes an empty tensor, and none a reversed one");
      last += (shape[axis] - 1) * strides[axis];
    }
    require(offset >= 0 && last < tensor.storage_count, "the view reaches outside its storage");
    return tensor;
  });
}

aclTensorList* aclCreateTensorList(const aclTensor* const* tensors, uint64_t count) {
  return create<aclTensorList>(__func__, "tensor list", [&] { return aclTensorList{{tensors, tensors + count}}; });
}

aclScalar* aclCreateScalar(void* value, aclDataType dtype) {
  return create<aclScalar>(__func__, "scalar", [&] {
    require(dtype == ACL_FLOAT, "the stand-in has only FLOAT scalars");
    return aclScalar{*static_cast<const float*>(value)};
  });
}

aclIntArray* aclCreateIntArray(const int64_t* values, uint64_t count) {
  return create<aclIntArray>(__func__, "integer array", [&] { return aclIntArray{{values, values + count}}; });
}

aclnnStatus aclDestroyTensor(const aclTensor* tensor) {
  return attempt(__func__, [&] { destroy(tensor, "tensor"); });
}

aclnnStatus aclDestroyTensorList(const aclTensorList* list) {
  return attempt(__func__, [&] {
    require_alive(list, "tensor list");
    const std::vector<const aclTensor*> owned = list->tensors;
    destroy(list, "tensor list");
    for (const aclTensor* tensor : owned) destroy(tensor, "tensor");
  });
}

aclnnStatus aclDestroyScalar(const aclScalar* scalar) {
  return attempt(__func__, [&] { destroy(scalar, "scalar"); });
}

aclnnStatus aclDestroyIntArray(const aclIntArray* array) {
  return attempt(__func__, [&] { destroy(array, "integer array"); });
}

}  // extern "C"
}  // namespace octavo::ascend
