// What a checkpoint's config says of its quantization. Its tensors say which modules are quantized,
// and the config says how to read those.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/module_names.h"

namespace octavo {

// How one module is quantized.
struct Scheme {
  enum class Layout : uint8_t {
    kGptq,    // qweight, qzeros, scales and g_idx. Zeros are stored less one.
    kGptqV2,  // The same with the zeros as they are.
    kAwq,     // qweight, qzeros and scales.
    kWords,   // compressed-tensors' weight_packed, weight_scale, weight_zero_point and weight_g_idx.
    kBytes,   // A weight of a byte for each number, with the same companions.
  };
  // How the checkpoint allows the module's input to be rounded, to the type of its numbers.
  enum class Inputs : uint8_t { kNot, kInGroups, kByToken, kFixed };

  Layout layout = Layout::kBytes;
  bool is_float = false;
  int bits = 8;
  int group = 0;       // Columns that share a scale; 0 for all.
  int block_rows = 1;  // Rows that share one. Without groups, there may also be a single scale.
  bool symmetric = true;
  bool act_order = false;
  Inputs inputs = Inputs::kNot;
};

class Quantization {
 public:
  struct Rule {
    std::optional<ModuleNames> targets;  // Absent for all.
    Scheme scheme;
  };

  Quantization() = default;
  // Throws LoadError naming whatever is not supported.
  explicit Quantization(const Config& model_config);

  // The config's quant_method; empty for a checkpoint that is not quantized.
  const std::string& method() const { return method_; }

  // How a module is stored, if it is quantized. Null if the config has no scheme for it.
  const Scheme* scheme_of(std::span<const std::string> spellings) const;
  // Whether the config says that it is not, for when there are no tensors to tell.
  bool leaves_out(std::span<const std::string> spellings) const { return left_out_.contains(spellings); }

 private:
  void read_gptq(const Config& config);
  void read_awq(const Config& config);
  void read_fp8(const Config& config);
  void read_compressed_tensors(const Config& config);

  std::string method_;
  std::vector<Rule> rules_;  // The first that names a module counts.
  ModuleNames left_out_;
};

}  // namespace octavo
