#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>
#include <sstream>

#include "base/error.h"
#include "models/families.h"
#include "program/arena.h"
#include "support/errors.h"

namespace octavo {
namespace {

using test::throws;

constexpr const char* kLlama8B = R"("model_type": "llama", "intermediate_size": 14336, "num_key_value_heads": 8,
    "vocab_size": 128256, "max_position_embeddings": 131072)";

Program build(const std::string& fields, std::optional<int> max_model_len = std::nullopt,
              bool disable_sliding_window = false) {
  const Config config = Config::parse("{" + fields + "}", "config.json");
  BuildOptions options = {DType::kBF16, DType::kBF16, max_model_len, disable_sliding_window};
  options.quantization.stored = Quantization(config);
  Builder builder(nullptr, options);
  find_family(config)(config, builder);
  return std::move(builder).finish();
}

std::vector<float> read(const Weight& weight, int first_row, int row_count) {
  std::vector<std::byte> bytes(weight.bytes());
  weight.read(first_row, row_count, bytes.data());
  std::vector<float> values(row_count * weight.columns);
  convert(bytes.data(), weight.dtype, values.data(), DType::kF32, values.size());
  return values;
}

std::vector<float> frequencies(const std::string& fields) {
  const Program program = build(R"("model_type": "llama", "num_hidden_layers": 1, )" + fields);
  return read(*std::ranges::find(program.weights, "rotary frequencies", &Weight::name), 0, 1);
}

// The layers and the window of each cache group.
using Groups = std::vector<std::pair<int, int>>;

Groups groups_of(const Program& program) {
  std::set<std::pair<int, int>> places;
  for (const OctavoOp& op : program.ops) {
    if (op.kind != OCTAVO_OP_ATTENTION) continue;
    const auto [group, layer, key_scale, value_scale] = op.attention.cache;
    EXPECT_TRUE(layer < program.cache_groups[group].layers && places.emplace(group, layer).second);
  }
  Groups groups;
  for (const OctavoCacheGroup& group : program.cache_groups) groups.emplace_back(group.layers, group.window);
  return groups;
}

Tensor view(const std::vector<float>& values, int64_t rows, int64_t columns) {
  return {DType::kF32, "F32", {rows, columns}, {columns, 1}, reinterpret_cast<const std::byte*>(values.data())};
}

TEST(Weight, StacksConvertsAndTransposesItsParts) {
  const std::vector<float> values = {1, 2, 3, 4, 5, 6};
  const TensorMap tensors = {{"a", view(values, 3, 2)}, {"b", view(values, 2, 3)}};
  WeightSource source(&tensors, DType::kF16);
  const Weight weight = {
      "", DType::kF16, 2, {source.take_matrix("a", 3, 2), {3, source.take_rows("b", 2, 3).transposed()}}};
  EXPECT_EQ(read(weight, 2, 3), std::vector<float>({5, 6, 1, 4, 2, 5}));
  EXPECT_EQ(read(weight, 5, 1), std::vector<float>({3, 6}));
}

TEST(Weight, MadeUpRowsAreRepeatableAndOfTheUsualSize) {
  WeightSource source(nullptr, DType::kBF16);
  const Weight weight = {"", DType::kBF16, 5000, {source.take_matrix("a", 2, 5000), source.take_matrix("b", 2, 5000)}};
  const std::vector<float> all = read(weight, 0, 4);
  EXPECT_EQ(read(weight, 3, 1), std::vector(all.begin() + 15000, all.end()));
  EXPECT_NE(read(weight, 0, 1), read(weight, 1, 1));
  EXPECT_NE(read(weight, 0, 1), read(weight, 2, 1));
  EXPECT_NEAR(std::sqrt(std::inner_product(all.begin(), all.end(), all.begin(), 0.0) / 20000), 0.02, 0.001);
}

TEST(Weight, ReadsAnyRowsOfAWideTransposedView) {
  std::vector<float> values(150 * 10);
  std::iota(values.begin(), values.end(), 0);
  const TensorMap tensors = {{"a", view(values, 150, 10)}};
  const StoredRows odd = WeightSource(&tensors, DType::kF32).take_rows("a", 150, 10).transposed().from(1).every(2);
  const std::vector<float> rows = read({"", DType::kF32, 150, {{2, ConstantRows{7}}, {5, odd}}}, 1, 5);
  for (int i = 0; i < 5 * 150; ++i) ASSERT_EQ(rows[i], i < 150 ? 7 : i % 150 * 10 + i / 150 * 2 - 1) << i;
}

TEST(Weight, MadeUpMxfp4IsCentredAndOfTheUsualSize) {
  const Program program = build(R"("model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"})");
  const Weight& weight =
      *std::ranges::find_if(program.weights, [](const Weight& w) { return w.format.packing == OCTAVO_MXFP4; });
  ASSERT_EQ(weight.row_bytes(), 2880 / 2 + 2880 / 32);
  constexpr std::array kMagnitudes = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  std::vector<uint8_t> row(weight.row_bytes());
  double sum = 0;
  double squares = 0;
  for (int index = 0; index < 10; ++index) {
    weight.read(index, 1, reinterpret_cast<std::byte*>(row.data()));
    for (int column = 0; column < 2880; ++column) {
      const int code = row[column / 2] >> (column % 2 * 4);
      const double value = std::ldexp(kMagnitudes[code & 7], row[1440 + column / 32] - 127);
      sum += (code & 8) != 0 ? -value : value;
      squares += value * value;
    }
  }
  EXPECT_NEAR(sum / 28800, 0, 0.001);
  EXPECT_NEAR(std::sqrt(squares / 28800), 0.02, 0.004);
}

TEST(WeightSource, NamesWhatIsMissingMisshapenOrUnused) {
  const std::vector<float> values(6);
  const TensorMap tensors = {{"a", view(values, 3, 2)}, {"b.mask", view(values, 3, 2)}, {"c", {.type_name = "I8"}}};
  WeightSource source(&tensors, DType::kF32);
  EXPECT_TRUE(throws<LoadError>([&] { source.take_matrix("model.a", 3, 2); }, "lacks the weight model.a"));
  EXPECT_TRUE(
      throws<LoadError>([&] { source.take_matrix("a", 2, 3); }, "shape [3, 2], but config.json implies [2, 3]"));
  EXPECT_TRUE(throws<LoadError>([&] { source.take_matrix("c", 3, 2); }, "has the type I8"));
  source.allow_missing_prefix("model.");
  source.take_matrix("model.a", 3, 2);
  EXPECT_TRUE(throws<LoadError>([&] { source.check_all_taken(); }, "has a weight b.mask"));
  source.allow_unused("mas");
  EXPECT_TRUE(throws<LoadError>([&] { source.check_all_taken(); }, "has a weight b.mask"));
  source.allow_unused("mask");
  EXPECT_TRUE(throws<LoadError>([&] { source.check_all_taken(); }, "has a weight c,"));
}

TEST(Arena, NeverOverlapsValuesWithinAFusionWindowOfEachOther) {
  const OctavoLimits limits = {.tokens = 100, .outputs = 30};
  for (const char* fields :
       {R"("model_type": "qwen3", "num_hidden_layers": 3)", R"("model_type": "gpt2", "n_layer": 3)",
        R"("model_type": "qwen3_5_moe_text", "num_hidden_layers": 5)",
        R"("model_type": "gemma2", "num_hidden_layers": 2)",
        R"("model_type": "opt", "do_layer_norm_before": false, "word_embed_proj_dim": 512)"}) {
    Program program = build(fields);
    const uint64_t size = plan_arena(program, limits);
    std::map<int32_t, int> last_use;
    for (int op = 0; op < std::ssize(program.ops); ++op) {
      for (const int32_t value : values_of(program.ops[op])) last_use[value] = op;
    }
    std::set<int32_t> written;
    for (int op = 0; op < std::ssize(program.ops); ++op) {
      for (const int32_t next : values_of(program.ops[op])) {
        if (written.contains(next)) continue;
        const OctavoValue& a = program.values[next];
        EXPECT_TRUE(a.offset % 256 == 0 && a.offset + bytes_of(a, limits) <= size);
        for (const int32_t earlier : written) {
          const OctavoValue& b = program.values[earlier];
          const bool apart = a.offset >= b.offset + bytes_of(b, limits) || b.offset >= a.offset + bytes_of(a, limits);
          ASSERT_TRUE(apart || last_use[earlier] + OCTAVO_FUSION_WINDOW < op) << fields << ": op " << op;
        }
        written.insert(next);
      }
    }
  }
}

TEST(Families, Llama8BHasItsParametersAndASmallArena) {
  Program program = build(kLlama8B);
  uint64_t parameters = 0;
  for (const Weight& weight : program.weights) parameters += weight.dtype == DType::kBF16 ? weight.bytes() / 2 : 0;
  EXPECT_EQ(parameters, 8030261248);
  EXPECT_LT(plan_arena(program, {.tokens = 8192, .outputs = 1024}), 1.3 * (1 << 30));
}

TEST(Families, ComputeOnlyOutputRowsAfterTheLastAttention) {
  const Program program = build(kLlama8B);
  int narrow_linears = 0;
  for (const OctavoOp& op : program.ops) {
    const OctavoRows rows = program.values[values_of(op).back()].rows;
    if (op.kind == OCTAVO_OP_LINEAR && rows == OCTAVO_ROWS_OUTPUTS) ++narrow_linears;
    if (op.kind == OCTAVO_OP_SELECT) continue;
    for (const int32_t value : values_of(op)) EXPECT_EQ(program.values[value].rows, rows);
  }
  EXPECT_EQ(narrow_linears, 4);
}

TEST(Families, NarrowTheLastGateAndExpertsToo) {
  const Program program = build(R"("model_type": "qwen3_5_moe_text")");
  std::multiset<OctavoOpKind> narrow;
  for (const OctavoOp& op : program.ops) {
    if (program.values[values_of(op).front()].rows == OCTAVO_ROWS_OUTPUTS) narrow.insert(op.kind);
  }
  EXPECT_EQ(narrow.count(OCTAVO_OP_GATE), 1);
  EXPECT_EQ(narrow.count(OCTAVO_OP_EXPERTS), 1);
  EXPECT_EQ(narrow.count(OCTAVO_OP_DELTA_RULE), 0);
}

TEST(Families, SplitLayersIntoEvenCacheGroups) {
  EXPECT_EQ(groups_of(build(R"("model_type": "gemma3_text", "num_hidden_layers": 62, "sliding_window": 9)")),
            Groups({{10, 0}, {9, 9}, {9, 9}, {9, 9}, {9, 9}, {8, 9}, {8, 9}}));
  EXPECT_EQ(groups_of(build(R"("model_type": "gpt_oss")")), Groups({{18, 0}, {18, 128}}));
  EXPECT_EQ(groups_of(build(R"("model_type": "qwen3_5_text")")), Groups({{8, 0}}));
  EXPECT_EQ(groups_of(build(R"("model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 1)")).size(),
            12);
}

TEST(Families, AWindowThatHoldsTheContextIsFullAttention) {
  const std::string gemma = R"("model_type": "gemma2")";
  EXPECT_EQ(groups_of(build(gemma, 4097)), Groups({{13, 0}, {13, 4096}}));
  EXPECT_EQ(groups_of(build(gemma, 4096)), Groups({{26, 0}}));
  EXPECT_EQ(groups_of(build(gemma, std::nullopt, true)), Groups({{26, 0}}));
  EXPECT_EQ(build(gemma, std::nullopt, true).max_model_len, 4096);
  EXPECT_EQ(build(R"("model_type": "qwen2", "sliding_window": 16)", std::nullopt, true).max_model_len, 32768);
  EXPECT_TRUE(throws<InvalidArgument>([&] { build(gemma, 4097, true); }, "limits it to the window of 4096"));
}

TEST(Families, MadeUpWeightsHaveNoPartForEachExpertOrHead) {
  const Program program = build(R"("model_type": "qwen3_5_moe_text", "num_hidden_layers": 1000, "num_experts": 8000,
      "num_attention_heads": 8000, "attention_bias": true)");
  for (const Weight& weight : program.weights) {
    ASSERT_LE(weight.parts.size(), 7) << weight.name;
    ASSERT_TRUE(weight.name == "rotary frequencies" || !std::holds_alternative<ComputedRows>(weight.parts[0].source));
  }
}

TEST(Families, EverySpellingOfRopeGivesTheSameFrequencies) {
  const std::vector<float> plain = frequencies(R"("rope_theta": 500000, "rope_scaling": null)");
  EXPECT_NE(plain, frequencies(R"("rope_scaling": null)"));
  EXPECT_EQ(plain, frequencies(R"("rope_parameters": {"rope_type": "default", "rope_theta": 500000.0})"));
  EXPECT_EQ(plain, frequencies(R"("rope_parameters": {"rope_type": "default"}, "rope_theta": 500000)"));
  EXPECT_EQ(frequencies(R"("rope_scaling": {"type": "linear", "factor": 4})"),
            frequencies(R"("rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 10000})"));
}

TEST(Families, ScalingDecidesTheLongestSequence) {
  const std::string llama = R"("model_type": "llama", "num_hidden_layers": 1, "max_position_embeddings": 100)";
  const std::string dynamic = llama + R"(, "rope_scaling": {"type": "dynamic", "factor": 2})";
  EXPECT_EQ(build(llama + R"(, "rope_scaling": {"type": "linear", "factor": 2})").max_model_len, 200);
  EXPECT_EQ(build(dynamic).max_model_len, 100);
  EXPECT_EQ(build(dynamic, 200).max_model_len, 200);
  EXPECT_TRUE(
      throws<InvalidArgument>([&] { build(llama, 101); }, "--max-model-len is 101, but the model has only 100"));
}

TEST(Families, RefuseByNameWhatTheyCannotRun) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("model_type": "mamba")", "model_type is \"mamba\""},
      {R"("model_type": "llama", "architectures": ["LlamaForSequenceClassification"])", "SequenceClassification"},
      {R"("model_type": "llama", "quantization_config": {"quant_method": "hqq"})", "hqq"},
      {R"("model_type": "llama", "rope_scaling": {"rope_type": "spiral"})", "rope_scaling.rope_type is \"spiral\""},
      {R"("model_type": "llama", "rope_scaling": {"type": "linear", "factor": 0})", "factor is 0"},
      {R"("model_type": "llama", "hidden_act": "mish")", "mish"},
      {R"("model_type": "llama", "num_key_value_heads": 5)", "must divide the 32 heads"},
      {R"("model_type": "llama", "hidden_size": 0)", "hidden_size is 0"},
      {R"("model_type": "llama", "intermediate_size": 2000000000)", "impossible width"},
      {R"("model_type": "gpt2", "n_layer": 2000000000)", "impossibly many layers"},
      {R"("model_type": "gpt2", "n_head": 7)", "n_head is 7"},
      {R"("model_type": "llama", "num_hidden_layers": 2000000000)", "impossibly many layers"},
      {R"("model_type": "llama", "partial_rotary_factor": 0.5)", "rotates whole heads"},
      {R"("model_type": "llama", "quantization_config": {"quant_method": "mxfp4"})", "mxfp4"},
      {R"("model_type": "phi3", "partial_rotary_factor": 0.011)", "make no pairs"},
      {R"("model_type": "phi3", "rope_scaling": {"type": "longrope", "short_factor": [1]})", "48 positive numbers"},
      {R"("model_type": "qwen2", "rope_parameters": {"full_attention": {}})", "one RoPE for all its layers"},
      {R"("model_type": "qwen3", "layer_types": ["full_attention"])", "there are 32 layers"},
      {R"("model_type": "qwen3", "num_hidden_layers": 1, "layer_types": ["sliding_attention"])", "use_sliding_window"},
      {R"("model_type": "mistral", "num_hidden_layers": 1, "layer_types": ["chunked_attention"])", "chunked"},
      {R"("model_type": "gemma2", "sliding_window": null)", "sliding_window is null"},
      {R"("model_type": "gemma2", "attn_logit_softcapping": 0)", "attn_logit_softcapping is 0"},
      {R"("model_type": "gemma3_text", "use_bidirectional_attention": true)", "only causal"},
      {R"("model_type": "gemma3_text", "rope_parameters": {"rope_type": "linear"})", "one for full_attention"},
      {R"("model_type": "gemma3", "text_config": {"sliding_window_pattern": 0})", "text_config.sliding_window_pattern"},
      {R"("model_type": "gemma3", "text_config": {"quantization_config": {"quant_method": "hqq"}})", "hqq"},
      {R"("model_type": "mixtral", "num_experts_per_tok": 9)", "only 8 experts"},
      {R"("model_type": "mixtral", "hidden_act": "gelu")", "only silu"},
      {R"("model_type": "mixtral", "num_local_experts": 2000000000)", "impossible width"},
      {R"("model_type": "mixtral", "intermediate_size": 2000000000)", "impossible width"},
      {R"("model_type": "gpt_oss", "hidden_size": 100, "quantization_config": {"quant_method": "mxfp4"})", "of 32"},
      {R"("model_type": "qwen3_5_text", "num_hidden_layers": 3)", "no attention layer"},
      {R"("model_type": "qwen3_5_text", "linear_num_key_heads": 5)", "divide the 32 value heads"},
      {R"("model_type": "qwen3_5_text", "linear_key_head_dim": 2000000000)", "impossible width"},
      {R"("model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 700)", "only multiples"},
  };
  for (const auto& entry : cases) EXPECT_TRUE(throws<LoadError>([&] { build(entry.first); }, entry.second));
  EXPECT_NO_THROW(build(R"("model_type": "qwen2", "use_sliding_window": false, "sliding_window": 16)"));
}

TEST(Families, BuildOrRefuseWhateverAFieldHolds) {
  const std::string keys =
      "vocab_size hidden_size intermediate_size num_attention_heads num_key_value_heads head_dim rms_norm_eps "
      "max_position_embeddings original_max_position_embeddings tie_word_embeddings attention_bias hidden_act "
      "sliding_window sliding_window_pattern max_window_layers layer_types rope_theta rope_local_base_freq "
      "rope_scaling "
      "partial_rotary_factor query_pre_attn_scalar final_logit_softcapping num_experts num_experts_per_tok "
      "moe_intermediate_size shared_expert_intermediate_size decoder_sparse_step swiglu_limit full_attention_interval "
      "linear_num_key_heads linear_num_value_heads linear_key_head_dim linear_value_head_dim linear_conv_kernel_dim";
  for (const char* family : {"phi3", "gemma3_text", "gpt_oss", "qwen3", "qwen3_moe", "qwen3_5_moe_text"}) {
    std::istringstream words(keys);
    for (std::string key; words >> key;) {
      for (const char* value : {"null", "\"x\"", "0", "-1", "2147483647"}) {
        const std::string fields =
            format(R"("model_type": "{}", "num_hidden_layers": 6, "{}": {})", family, key, value);
        try {
          const Program program = build(fields);
          for (const OctavoValue& built : program.values) ASSERT_GT(built.width, 0) << fields;
        } catch (const LoadError& error) {
          EXPECT_TRUE(std::string_view(error.what()).starts_with("config.json")) << error.what();
        }
      }
    }
  }
}

}  // namespace
}  // namespace octavo
