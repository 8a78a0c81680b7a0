// octavo.hpp, through the shared library.

#include <gtest/gtest.h>

#include <cmath>
#include <octavo/octavo.hpp>
#include <stdexcept>

#include "support/errors.h"
#include "support/scratch.h"

namespace octavo {
namespace {

using Ids = std::vector<int32_t>;
using test::throws;

LLM load(Options options = {}) {
  const test::Scratch folder;
  folder.write("config.json", R"({"model_type": "gpt2", "vocab_size": 4, "n_embd": 64, "n_layer": 1, "n_head": 1,
                                  "n_positions": 64})");
  folder.write("vocab.json", R"({"h": 0, "i": 1, "hi": 2, "<|endoftext|>": 3})");
  folder.write("merges.txt", "h i\n");
  options.insert(options.begin(), {{"device", "cpu"}, {"load_format", "dummy"}, {"kv_cache_memory_bytes", "1M"}});
  options.push_back({"chat_template", "{{ messages[0].content }}{{ tail }}"});
  return LLM(folder.path(), options);
}

TEST(Embed, StreamsWhatItWouldHaveWaitedForAndOutlivesItsModel) {
  const Options sampling = {{"n", 2},           {"seed", 7},     {"temperature", 1.5},
                            {"max_tokens", 12}, {"logprobs", 0}, {"ignore_eos", true}};
  Reply streamed = load().generate("hih", sampling);
  std::string text;
  while (streamed.next()) text += streamed.new_text(1);
  EXPECT_EQ(streamed.new_text(1), "");

  const LLM llm = load();
  Reply whole = llm.generate(Ids{2, 0}, sampling);
  EXPECT_EQ(whole.finish_reason(), "");
  EXPECT_EQ(whole.wait().text(1), text);
  EXPECT_EQ(text, llm.decode(whole.token_ids(1), true));
  EXPECT_EQ(whole.prompt_token_ids(), streamed.prompt_token_ids());
  EXPECT_EQ(whole.logprobs(1), streamed.logprobs(1));
  EXPECT_EQ(whole.logprobs(1).size(), 12U);
  EXPECT_NE(whole.token_ids(0), whole.token_ids(1));
  EXPECT_EQ(whole.finish_reason(), "length");
  EXPECT_THROW(whole.text(2), std::out_of_range);
}

TEST(Embed, RendersChat) {
  Reply reply = load().chat({Message::from_json(R"({"role": "user", "content": [{"text": "i"}]})")},
                            {{"logit_bias", Value::from_json(R"({"1": 100})")}, {"stop", "ii"}},
                            {{"chat_template_kwargs", Value::from_json(R"({"tail": "hi"})")}});
  EXPECT_EQ(reply.prompt_token_ids(), (Ids{1, 2}));
  EXPECT_EQ(reply.wait().finish_reason(), "stop");
  EXPECT_EQ(reply.token_ids(), (Ids{1, 1}));
}

TEST(Embed, UsesAnAdapterOnlyInTheCopyThatHasIt) {
  const std::string header =
      R"({"base_model.model.transformer.h.0.attn.c_proj.lora_A.weight":
            {"dtype": "F32", "shape": [1, 64], "data_offsets": [0, 256]},
          "base_model.model.transformer.h.0.attn.c_proj.lora_B.weight":
            {"dtype": "F32", "shape": [64, 1], "data_offsets": [256, 512]}})";
  const uint64_t header_size = header.size();
  std::string file = std::string(reinterpret_cast<const char*>(&header_size), sizeof header_size) + header;
  for (int i = 0; i < 128; ++i) file += i % 3 == 0 ? "@@@@" : ">>>>";  // About 3 and 0.2.
  const test::Scratch folder;
  folder.write("adapter_model.safetensors", file);
  folder.write("adapter_config.json", R"({"peft_type": "LORA", "r": 1, "lora_alpha": 8})");

  const auto logprobs = [](const LLM& llm) {
    return llm.generate("hi", {{"temperature", 0}, {"max_tokens", 1}, {"logprobs", 0}}).wait().logprobs();
  };
  const LLM llm = load({{"enable_lora", true}});
  const std::vector<float> plain = logprobs(llm);
  EXPECT_NE(logprobs(llm.with_adapter(folder.path())), plain);
  EXPECT_EQ(logprobs(llm), plain);
  EXPECT_THROW(load().with_adapter(folder.path()), std::invalid_argument);
}

TEST(Embed, ThrowsStandardErrorsThatNameTheCause) {
  using Invalid = std::invalid_argument;
  EXPECT_TRUE(throws<Invalid>([] { load({{"max_modle_len", 8}}); }, "max-model-len"));
  EXPECT_TRUE(throws<std::runtime_error>([] { load({{"device", "abacus"}}); }, "abacus"));
  EXPECT_TRUE(throws<Invalid>([] { return Value(NAN); }, "finite"));
  EXPECT_TRUE(throws<Invalid>([] { return Value("\xff"); }, "UTF-8"));
  EXPECT_THROW(Value::from_json("1, \"n\": 2"), Invalid);
  const LLM llm = load();
  EXPECT_TRUE(throws<Invalid>([&] { llm.generate("hi", {{"temprature", 0}}); }, "temprature"));
  EXPECT_TRUE(throws<Invalid>([&] { llm.generate("hi", {{"top_p", "high"}}); }, "top_p must be a number"));
  EXPECT_TRUE(throws<Invalid>([&] { llm.generate(Ids{4}); }, "token id 4"));
  EXPECT_TRUE(throws<Invalid>([&] { llm.chat({}); }, "needs a message"));
  EXPECT_TRUE(throws<Invalid>([&] { llm.chat({{"user", "hi"}}, {}, {{"n", 1}}); }, "no option n"));
}

}  // namespace
}  // namespace octavo
