#include "program/adapters.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/join.h"
#include "checkpoint/bytes.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/lora_config.h"
#include "checkpoint/weight_files.h"

namespace octavo {
namespace {

// The tensors lora_A and lora_B of a module.
using Pair = std::array<const Tensor*, 2>;

std::filesystem::path find_weights(const std::filesystem::path& folder) {
  for (const char* name : kAdapterWeights) {
    std::error_code error;
    if (std::filesystem::exists(folder / name, error)) return folder / name;
  }
  throw LoadError("{} has no {}", folder.string(), join(kAdapterWeights, " and no "));
}

std::map<std::string, Pair> pair_up(const TensorMap& tensors) {
  constexpr std::string_view kWrapper = "base_model.model.";
  constexpr std::array<std::string_view, 2> kEndings = {".lora_A.weight", ".lora_B.weight"};
  std::map<std::string, Pair> pairs;
  for (const auto& [name, tensor] : tensors) {
    std::string_view module = name;
    if (module.starts_with(kWrapper)) module.remove_prefix(kWrapper.size());
    const auto* ending = std::ranges::find_if(kEndings, [&](std::string_view end) { return module.ends_with(end); });
    if (ending == kEndings.end()) {
      throw LoadError("the adapter has a tensor {}, but only the lora_A and lora_B of linears are supported",
                      printable(name));
    }
    if (!tensor.dtype || tensor.shape.size() != 2) {
      throw LoadError("the adapter's {} is not a matrix of BF16, F16 or F32", printable(name));
    }
    module.remove_suffix(ending->size());
    pairs[std::string(module)][ending - kEndings.begin()] = &tensor;
  }
  for (const auto& [module, pair] : pairs) {
    if (pair[0] == nullptr || pair[1] == nullptr) {
      throw LoadError("the adapter lacks the lora_{} of {}", pair[0] == nullptr ? 'A' : 'B', printable(module));
    }
  }
  return pairs;
}

std::vector<std::byte> copy_as(DType dtype, const Tensor& matrix) {
  const int64_t rows = matrix.shape[0], columns = matrix.shape[1];
  std::vector<std::byte> bytes(rows * columns * size_of(dtype));
  for (int64_t row = 0; row < rows; ++row) {
    convert(matrix.data + row * matrix.strides[0] * size_of(*matrix.dtype), *matrix.dtype,
            bytes.data() + row * columns * size_of(dtype), dtype, columns, matrix.strides[1]);
  }
  return bytes;
}

std::vector<float> floats_of(std::span<const std::byte> bytes, DType dtype) {
  std::vector<float> values(bytes.size() / size_of(dtype));
  convert(bytes.data(), dtype, values.data(), DType::kF32, values.size());
  return values;
}

// A module that was targeted but never trained, as a frozen vision tower's are, changes nothing.
bool is_untrained(const Tensor& up) {
  constexpr int64_t kLargestSide = 1 << 20, kLargest = 1 << 26;
  if (std::ranges::max(up.shape) > kLargestSide || up.shape[0] * up.shape[1] > kLargest) return false;
  return std::ranges::all_of(floats_of(copy_as(DType::kF32, up), DType::kF32), [](float value) { return value == 0; });
}

Adapter::Factors read_factors(const std::string& module, const Pair& pair, const Adaptable& linear,
                              const LoraConfig& config, DType dtype, int most_rank) {
  const int rank = config.rank_of(module);
  if (rank > most_rank) {
    throw LoadError("the adapter has the rank {} for {}, but --max-lora-rank is {}", rank, module, most_rank);
  }
  const auto read = [&](const Tensor& matrix, char letter, const std::vector<int64_t>& shape) {
    if (matrix.shape != shape) {
      throw LoadError("the adapter's {}.lora_{} has the shape [{}], but the model and a rank of {} imply [{}]", module,
                      letter, join(matrix.shape, ", "), rank, join(shape, ", "));
    }
    std::vector<std::byte> bytes = copy_as(dtype, matrix);
    if (!std::ranges::all_of(floats_of(bytes, dtype), [](float value) { return std::isfinite(value); })) {
      throw LoadError("the adapter's {}.lora_{} has a number that is not finite in {}", module, letter, name_of(dtype));
    }
    return bytes;
  };
  return {linear.spellings.front(), rank, config.scale_of(module), read(*pair[0], 'A', {rank, linear.inputs}),
          read(*pair[1], 'B', {linear.outputs, rank})};
}

Digest digest_of(std::span<const Adapter::Factors> all) {
  Digest digest = {};
  for (const auto& [module, rank, scale, down, up] : all) {
    const std::string heading = format("{} {} {}\n", module, rank, scale);
    digest = sha256({std::as_bytes(std::span(digest)), std::as_bytes(std::span(heading)), down, up});
  }
  return digest;
}

}  // namespace

Adapter read_adapter(const std::filesystem::path& folder, std::span<const Adaptable> linears, DType dtype,
                     int most_rank) {
  const LoraConfig config(folder / kAdapterConfig);
  const Checkpoint checkpoint = Checkpoint::of_file(find_weights(folder));
  std::map<std::string_view, const Adaptable*> by_name;
  for (const Adaptable& linear : linears) {
    for (const std::string& spelling : linear.spellings) by_name.emplace(spelling, &linear);
  }
  Adapter adapter;
  for (const auto& [module, pair] : pair_up(checkpoint.tensors())) {
    if (const auto linear = by_name.find(module); linear != by_name.end()) {
      adapter.factors.push_back(read_factors(module, pair, *linear->second, config, dtype, most_rank));
    } else if (!is_untrained(*pair[1])) {
      throw LoadError(
          "the adapter changes {}, which is not one of the linears in this language model's layers that can be adapted",
          printable(module));
    }
  }
  if (adapter.factors.empty())
    throw LoadError("the adapter in {} changes none of this model's linears", folder.string());
  std::ranges::sort(adapter.factors, {}, &Adapter::Factors::module);
  const auto twice = std::ranges::adjacent_find(adapter.factors, {}, &Adapter::Factors::module);
  if (twice != adapter.factors.end()) throw LoadError("the adapter has {} under two names", twice->module);
  adapter.digest = digest_of(adapter.factors);
  return adapter;
}

Adapter::Factors cut_factors(const Adapter& adapter, const AdapterSite& site, DType dtype) {
  const std::string& module = site.linear.spellings.front();
  const auto whole = std::ranges::lower_bound(adapter.factors, module, {}, &Adapter::Factors::module);
  if (whole == adapter.factors.end() || whole->module != module) return {};
  const auto append = [&](std::vector<std::byte>& to, std::span<const std::byte> from, size_t first, size_t count) {
    const auto elements = from.subspan(first * size_of(dtype), count * size_of(dtype));
    to.insert(to.end(), elements.begin(), elements.end());
  };
  Adapter::Factors part = {module, whole->rank, whole->scale};
  const size_t rank = whole->rank;
  for (size_t row = 0; row < rank; ++row) {
    append(part.down, whole->down, row * site.linear.inputs + site.inputs.first, site.inputs.size);
  }
  for (const Interval rows : site.outputs) append(part.up, whole->up, rows.first * rank, rows.size * rank);
  return part;
}

}  // namespace octavo
