#pragma once

#include <octavo/backend.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "conformance/harness/estimate.h"

namespace octavo::conformance {

using Tokens = std::vector<int32_t>;

inline constexpr int kVocabulary = 1009;
// Its embedding is all NaNs.
inline constexpr int32_t kPoison = 0;

// Never kPoison, and no token comes again until all others have come.
Tokens random_tokens(int count, uint64_t seed);

struct Rotation {
  int pairs = 0;
  float scale = 1;
  bool norms = false;
  float norm_offset = 0;
};

struct Scores {
  float softcap = 0;
  bool sinks = false;
  const OctavoPattern* patterns = nullptr;
};

struct Mixture {
  int hidden = 64, count = 8, chosen = 2, shared = 0;
  bool renormalise = true, biases = false;
  float limit = 0;
  OctavoFormat up{}, down{};
  int ordered_width = 0;  // If above 0, each expert orders its input into so many columns.
};

struct DeltaShape {
  int key_heads = 1, key_dim = 64, value_heads = 2, value_dim = 64, taps = 4;
  int padded_to = 8;

  int width() const {
    const int used = 2 * key_heads * key_dim + 2 * value_heads * (value_dim + 1);
    return (used + padded_to - 1) / padded_to * padded_to;
  }
};

struct Normed {
  int out, sum;
};

// A program under construction, with random weights. Each op's method returns the value written.
class Program {
 public:
  Program(const OctavoDeviceInfo& device, OctavoDType program_dtype);

  int keep(Weight weight);
  int add_weight(int rows, int columns, float spread, float mean = 0);

  // An input: a new table's row for each token.
  int embed(int width, float spread = 1, float mean = 0, int vocabulary = kVocabulary);
  int embed_from(int table, float scale = 1, int first_token = 0);
  int input(int in);
  // An input that insets give whole. The program is then an encoder, and has no logits.
  int patches(int width);
  int add_positions(int in, int offset);
  Normed norm(int in, int residual, OctavoNormKind kind, bool bias, float epsilon = 1e-5F, float weight_offset = 0);
  int linear(int in, int width, bool bias = false, const OctavoFormat& packed = {});
  int linear_from(int in, int weight, int bias = OCTAVO_NONE);
  // Sites are numbered with gaps, and not from 0, as in a later stage of a pipeline.
  int adapt(int in, int base, const std::vector<int>& widths);
  int activation(int in, OctavoActivationKind kind, bool gated);
  int gate(int in, int gate, int addend = OCTAVO_NONE);
  // In a random order, with zeros if `width` is more than the inputs have.
  int gather(int in, int more, int width);
  int experts(int in, const Mixture& mixture);
  int delta_rule(int in, const DeltaShape& shape);
  int add_cache_group(int layers, int kv_heads, int head_dim, int window = 0);
  // Scales that `cache` leaves at 0 get values that differ from layer to layer.
  int rope_store(int in, OctavoCacheLayer cache, Rotation rotation);
  int attention(int queries, OctavoCacheLayer cache, Scores scores = {});
  int select(int in);
  int merge(int in, int count, bool averages);
  void set_logits(int value, float softcap = 0);
  int sum(int in);
  void join_logits(int width);
  void send(int in);
  int receive(int width);

  // Adds logits if it needs any, and packs the arena as tightly as OCTAVO_FUSION_WINDOW allows.
  void finish();

  // Valid while this object and `op_pointers` are unchanged.
  OctavoProgram view(std::vector<const OctavoOp*>& op_pointers) const;
  const OctavoOp& writer(int value) const { return ops[writers_[value]]; }
  bool has(OctavoOpKind kind) const { return std::ranges::count(ops, kind, &OctavoOp::kind) > 0; }
  const float* optional_row(int weight, int row = 0) const {
    return weight == OCTAVO_NONE ? nullptr : weights[weight].row(row);
  }
  // A row as the product with a weight takes it, but for any rounding that the weight's format asks for.
  Estimate as_input(const Estimate& row, int weight) const {
    return weights[weight].is_packed() || input_dtype == value_dtype ? row : rounded(row, input_dtype);
  }
  // The values that no op reads.
  std::vector<int> results() const;
  // As in "linear(embed[64])[131]".
  std::string describe(int value, int depth = 4) const;

  OctavoDType dtype, value_dtype;
  OctavoDType input_dtype;  // What plain products and attention round values to.
  OctavoPacking cache_packing = OCTAVO_PLAIN;
  OctavoLimits limits;
  std::vector<OctavoOp> ops;
  std::vector<OctavoValue> values;
  std::vector<Weight> weights;
  std::vector<OctavoCacheGroup> groups;
  int logits = OCTAVO_NONE;
  int merged_rows = 1;  // Above 1, an output row goes by the position of the last token that it merges.
  std::optional<OctavoPeers> peers;
  // What the reference takes an attention with patterns to keep.
  std::function<bool(int head, int position, int key)> sees;

 private:
  // Starts an op that reads these values.
  OctavoOp& add_op(OctavoOpKind kind, std::string label, std::vector<int> inputs);
  int add_value(OctavoRows rows, int width);
  int add_value_like(int value) { return add_value(values[value].rows, values[value].width); }
  int add_input(int in, int width);
  int add_orders(int rows, int width, int sources);
  int add_f32_row(std::vector<float> numbers);
  int add_frequencies(int pairs);
  int add_sinks(int heads);
  void plan_arena();

  std::vector<std::string> labels_;       // By op.
  std::vector<std::vector<int>> inputs_;  // By op.
  std::vector<int> writers_, last_readers_;
  std::vector<OctavoWeight> weight_views_;
  uint64_t arena_bytes_ = 0;
  int next_site_ = 3;
  bool is_encoder_ = false;
};

}  // namespace octavo::conformance
