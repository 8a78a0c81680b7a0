#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "program/expert_weights.h"
#include "program/matrix_source.h"
#include "program/program.h"
#include "program/projection.h"
#include "program/weight_source.h"

namespace octavo {

struct Value {
  int32_t id = OCTAVO_NONE;
  int width = 0;
  // If each rank has a part of it: where this one's begins, and the width of all. Or else 0.
  int first = 0;
  int whole = 0;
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
  float scale = 1;    // Of the embeddings.
  float softcap = 0;  // Of the logits.
};

struct NormSpec {
  OctavoNormKind kind = OCTAVO_NORM_RMS;
  float epsilon = 0;
  bool affine = true;  // Whether it has a weight, and for a layer norm a bias.
  float offset = 0;    // Added to the weight.
};

struct LinearSpec {
  bool bias = false;
  bool transposed = false;  // Stored as inputs by outputs, like GPT-2's Conv1D.
  int multiple = 1;         // Zeros pad the output's width to a multiple of this. Not with a bias.
};

struct Rope {
  std::vector<float> frequencies;
  float scale = 1;
};

struct AttentionSpec {
  std::string module;  // Which may have scales for an FP8 cache.
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float scale = 0;
  float softcap = 0;
  int window = 0;  // 0 for none.
  std::optional<Rope> rope;
  std::string query_norm;  // With key_norm, the modules of an RMS norm over each head, if any.
  std::string key_norm;
  NormSpec norm;
  std::string sinks;  // The name of a tensor, if any.
};

// The module has conv1d, A_log, dt_bias and norm.
struct DeltaRuleSpec {
  std::string module;
  int key_heads = 0;
  int key_dim = 0;
  int value_heads = 0;
  int value_dim = 0;
  int taps = 0;
  float norm_epsilon = 0;
};

struct PatchEmbedding {
  Patches patches;
  int width = 0;
  bool bias = false;
  std::string convolution;  // With `positions`, a module.
  std::string positions;
  std::string class_token;  // A tensor.
};

struct FeatureSpec {
  int count = 0;  // A tile's last rows.
  bool are_mutual = false;
  std::string newline;  // The name of a tensor, if any.
};

struct BuildOptions {
  DType dtype = DType::kF32;
  DType value_dtype = DType::kF32;
  std::optional<int> max_model_len;
  bool disable_sliding_window = false;
  bool fp8_cache = false;
  QuantizationOptions quantization;
  TensorRank rank;
  bool takes_images = false;
  bool takes_adapters = false;
};

// Records a model's forward pass as a Program. A `module` is PyTorch's name for a layer: its
// tensors are module.weight and module.bias. Whatever the checkpoint contradicts throws LoadError.
class Builder {
 public:
  // Without tensors, the weights are made up.
  Builder(const TensorMap* tensors, const BuildOptions& options);
  Builder(const Builder&) = delete;

  WeightSource& weights() { return source_; }

  // Settles the longest sequence and returns it: what the user asked for, or else `usual`.
  // `window` is that of the sliding layers, if there are any.
  int choose_context(int usual, int most, int window = 0);

  Value embed(const Vocabulary& vocabulary);
  Value add_positions(Value in, const std::string& module, int offset, int positions);
  Value norm(Residual& stream, const std::string& module, const NormSpec& spec);
  // A linear that opens a block. Its projections' outputs lie side by side, and each rank has a part of each.
  Value column_linear(Value in, const std::vector<Projection>& projections, const LinearSpec& spec = {});
  // A linear that closes a block, or stands alone. Every rank has all of its output.
  Value row_linear(Value in, const Projection& projection, const LinearSpec& spec = {});
  Value activate(Value in, OctavoActivationKind kind);
  // f(first half) * second half.
  Value gate(Value in, OctavoActivationKind kind);
  // in * sigmoid(gate).
  Value sigmoid_gate(Value in, Value gate);
  // Takes queries, keys and values side by side, and gives the layer a place in the cache.
  Value attend(Value qkv, const AttentionSpec& spec);
  // Takes what OctavoDeltaRule does.
  Value delta_rule(Value in, const DeltaRuleSpec& spec);
  Value experts(Value in, const ExpertsSpec& spec);
  // Ends the model.
  void predict(Value hidden, const Vocabulary& vocabulary);

  Program finish() &&;

  // An encoder of images begins here.
  Value embed_patches(const PatchEmbedding& spec);
  // The stream's sum, without a norm.
  Value total(Residual& stream);
  // Makes one row of each square of patches: their mean, or else all side by side.
  Value merge_patches(Value in, bool averages);
  // By a bare tensor of inputs by outputs.
  Value project(Value in, const std::string& tensor, int width);
  // Ends it.
  void give_features(Value features, const FeatureSpec& spec);
  Program finish_encoder() &&;

 private:
  Value new_value(int width);
  OctavoOp& new_op(OctavoOpKind kind);
  int32_t new_weight(Weight weight);
  int32_t new_vector(const std::string& name, DType dtype, std::vector<float> values);
  int32_t load_vector(const std::string& name, int size, float neutral);
  int32_t load_norm(const std::string& module, int size, const NormSpec& spec);
  int32_t load_bias(std::span<const Projection> projections, TensorRank rank);
  int32_t load_heads(const std::string& name, int count, Interval kept, float made_up);
  Weight take_table(const std::string& module, int rows, int columns);
  int32_t share_frequencies(const std::vector<float>& frequencies);
  OctavoCacheLayer new_cache_layer(const AttentionSpec& spec, int kv_heads);
  bool is_tied(const Vocabulary& vocabulary) const;
  Matrix take_projection(Projection projection, int columns, bool transposed);
  Weight take_convolution(const DeltaRuleSpec& spec, Interval key_heads, Interval value_heads);
  void keep_vocabulary(Weight& weight) const;
  Value transfer(OctavoOpKind kind, Value in, int width);
  Value sum_over_ranks(Value part);
  Value multiply(Value in, Matrix matrix, int32_t bias = OCTAVO_NONE);
  Value adapt(Value in, Value base, std::span<const Projection> projections, TensorRank rank);
  Value gather(Value in, std::optional<Value> more, std::span<const int> order);
  Value add_shared_expert(Value in, Value routed, const ExpertsSpec& spec);
  Value activation(Value in, OctavoActivationKind kind, bool gated);

  BuildOptions options_;
  WeightSource source_;
  MatrixSource matrices_;
  Program program_;
  int32_t embedding_ = OCTAVO_NONE;
  uint64_t weight_bytes_ = 0;
  std::map<std::vector<float>, int32_t> frequencies_;
};

}  // namespace octavo
