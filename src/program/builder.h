#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "program/program.h"
#include "program/weight_source.h"

namespace octavo {

struct Value {
  int32_t id = OCTAVO_NONE;
  int width = 0;
};

// The residual stream. Adding to it is put off until the next norm, which does both in one pass.
struct Residual {
  Value sum;
  std::optional<Value> addend;

  void add(Value branch);
};

struct Vocabulary {
  std::string embedding;
  std::string head;
  int size = 0;
  int width = 0;
  bool tied = false;
};

struct NormSpec {
  OctavoNormKind kind = OCTAVO_NORM_RMS;
  float epsilon = 0;
  bool affine = true;  // Whether it has a weight, and for a layer norm a bias.
};

struct Projection {
  std::string module;
  int64_t width = 0;
};

struct LinearSpec {
  bool bias = false;
  bool transposed = false;  // Stored as inputs by outputs, like GPT-2's Conv1D.
};

struct Rope {
  std::vector<float> frequencies;
  float scale = 1;
};

struct AttentionSpec {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float scale = 0;
  std::optional<Rope> rope;
  std::string query_norm;  // With key_norm, the modules of an RMS norm over each head, if any.
  std::string key_norm;
  float norm_epsilon = 0;
};

struct BuildOptions {
  DType dtype = DType::kF32;
  DType value_dtype = DType::kF32;
  std::optional<int> max_model_len;
  bool disable_sliding_window = false;
};

// Records a model's forward pass as a Program. A `module` is PyTorch's name for a layer: its
// tensors are module.weight and module.bias. Whatever the checkpoint contradicts throws LoadError.
class Builder {
 public:
  // Without tensors, the weights are made up.
  Builder(const TensorMap* tensors, const BuildOptions& options);

  WeightSource& weights() { return source_; }

  // Settles the longest sequence and returns it: what the user asked for, or else `usual`.
  int choose_context(int usual, int most);

  Value embed(const Vocabulary& vocabulary);
  Value add_positions(Value in, const std::string& module, int offset, int positions);
  Value norm(Residual& stream, const std::string& module, const NormSpec& spec);
  // A linear that opens a block. Its projections' outputs lie side by side.
  Value column_linear(Value in, const std::vector<Projection>& projections, const LinearSpec& spec = {});
  // A linear that closes a block.
  Value row_linear(Value in, const Projection& projection, const LinearSpec& spec = {});
  Value activate(Value in, OctavoActivationKind kind);
  // f(first half) * second half.
  Value gate(Value in, OctavoActivationKind kind);
  // Takes queries, keys and values side by side, and gives the layer a place in the cache.
  Value attend(Value qkv, const AttentionSpec& spec);
  // Ends the model.
  void predict(Value hidden, const Vocabulary& vocabulary);

  Program finish() &&;

 private:
  Value new_value(int width);
  OctavoOp& new_op(OctavoOpKind kind);
  int32_t new_weight(Weight weight);
  int32_t new_vector(const std::string& name, DType dtype, std::vector<float> values);
  int32_t load_vector(const std::string& name, int size, float neutral);
  int32_t load_table(const std::string& module, int rows, int columns);
  int32_t share_frequencies(const std::vector<float>& frequencies);
  OctavoCacheLayer new_cache_layer(int kv_heads, int head_dim);
  Value activation(Value in, OctavoActivationKind kind, bool gated);

  BuildOptions options_;
  WeightSource source_;
  Program program_;
  int32_t embedding_ = OCTAVO_NONE;
  std::map<std::vector<float>, int32_t> frequencies_;
};

}  // namespace octavo
