// What Hugging Face's tokenizer cannot be asked: streaming, damaged files and huge texts.
// tests/python compares the rest.

#include "text/tokenizer/tokenizer.h"

#include "base/error.h"
#include "support/errors.h"
#include "support/scratch.h"
#include "text/tokenizer/detokenizer.h"

namespace octavo {
namespace {

using Ids = std::vector<TokenId>;

constexpr std::string_view kFile = R"({
  "added_tokens": [{"id": 0, "content": "<s>", "special": true}],
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Metaspace", "replacement": "_", "split": false},
  "post_processor": null,
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "_"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "byte_fallback": true, "dropout": null, "merges": ["a a", ["_", "a"]],
    "vocab": {"<s>": 0, "_": 1, "a": 2, "aa": 3, "_a": 4, "<0xE2>": 5, "<0x82>": 6, "<0xAC>": 7,
              "\u0301": 8, "\u0323": 9, "\ud83e\udd8a": 10}}})";

Tokenizer load(std::string_view text) {
  const test::Scratch folder;
  folder.write("tokenizer.json", text);
  return Tokenizer(folder.path());
}

std::string edited(std::string_view from, std::string_view to) {
  return std::string(kFile).replace(kFile.find(from), from.size(), to);
}

std::string splitting_on(const std::string& regex) {
  return edited(R"("Metaspace")", R"("Split", "behavior": "Isolated", "pattern": {"Regex": ")" + regex + "\"}");
}

testing::AssertionResult refused(const std::string& text, std::string_view part) {
  return test::throws<LoadError>([&] { load(text); }, part);
}

TEST(Tokenizer, DescribesItsTokens) {
  const Tokenizer tokenizer = load("\xEF\xBB\xBF" + std::string(kFile));
  EXPECT_EQ(tokenizer.size(), 11);
  EXPECT_EQ(tokenizer.eos_token(), std::nullopt);
  EXPECT_EQ(tokenizer.token_name(4), "_a");
  EXPECT_EQ(tokenizer.token_bytes(4), " a");
  EXPECT_EQ(tokenizer.token_bytes(5), "\xE2");
  EXPECT_EQ(tokenizer.token_bytes(10), "\U0001F98A");
  for (const TokenId outside : {-1, 11, INT32_MAX}) {
    EXPECT_EQ(tokenizer.token_name(outside) + tokenizer.token_bytes(outside) + tokenizer.decode({{outside}}, false),
              "");
  }
}

TEST(Tokenizer, RefusesInvalidUtf8) {
  const Tokenizer tokenizer = load(kFile);
  for (const char* text : {"\x80", "a\xE2\x82", "\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_TRUE(test::throws<InvalidArgument>([&] { tokenizer.encode(text, false); }, "UTF-8"));
  }
}

// None of these would end if a stage were quadratic.
TEST(Tokenizer, TakesMegabyteRuns) {
  constexpr size_t kSize = 1 << 20;
  EXPECT_EQ(load(kFile).encode(std::string(kSize, 'a'), false).size(), kSize / 2 + 1);
  std::string marks;
  while (marks.size() < kSize) marks += "\u0301\u0323";
  Ids ordered{1};
  for (const TokenId mark : {9, 8}) ordered.insert(ordered.end(), kSize / 4, mark);
  EXPECT_TRUE(load(kFile).encode(marks, false) == ordered);
  const Tokenizer words = load(splitting_on(R"(\\p{L}+|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+)"));
  EXPECT_EQ(words.encode(std::string(kSize, ' ') + "a", false), Ids{2});
  // A repeated group overflows the stack of PCRE2's compiled code.
  EXPECT_EQ(load(splitting_on("(a|_b)+")).encode(std::string(kSize / 16, 'a'), false).size(), kSize / 32);
}

TEST(Tokenizer, NamesWhatItDoesNotSupport) {
  EXPECT_TRUE(refused(edited("BPE", "Unigram"), "tokenizer.json: the tokenizer model \"Unigram\" is not supported"));
  EXPECT_TRUE(refused(edited("NFC", "Precompiled"), "Precompiled"));
  EXPECT_TRUE(refused(edited("Metaspace", "Whitespace"), "Whitespace"));
  EXPECT_TRUE(refused(edited("null", R"({"type": "BertProcessing"})"), "BertProcessing"));
  EXPECT_TRUE(refused(edited("Fuse", "WordPiece"), "WordPiece"));
  EXPECT_TRUE(refused(edited(R"("stop": 0)", R"("stop": 1)"), "Strip"));
  EXPECT_TRUE(refused(edited(R"("dropout": null)", R"("dropout": 0.1)"), "dropout"));
  EXPECT_TRUE(refused(edited(R"("dropout": null)", R"("end_of_word_suffix": "</w>")"), "end_of_word_suffix"));
  for (const char* regex : {R"(\\w)", R"(\\h)", "[a&&b]", "[a[b]]", "a{1,3}+"}) {
    EXPECT_TRUE(refused(splitting_on(regex), "is not supported")) << regex;
  }
}

TEST(Tokenizer, NamesDamage) {
  EXPECT_TRUE(test::throws<LoadError>([] { Tokenizer(test::Scratch().path()); }, "neither tokenizer.json nor"));
  EXPECT_TRUE(refused(edited("a a", "a b"), "\"b\", which is not in the vocabulary"));
  EXPECT_TRUE(refused(edited("a a", "aa"), "not two tokens"));
  EXPECT_TRUE(refused(edited(": 3", ": 2"), "the id 2 twice"));
  EXPECT_TRUE(refused(edited(": 3", ": 4294967299"), "expected an id"));
  EXPECT_TRUE(refused(edited("udd8a", "u0041"), "surrogate"));
  EXPECT_TRUE(refused(edited("false", "0"), "split must be true or false"));
  EXPECT_TRUE(refused(splitting_on("(a"), "is not valid"));
  for (size_t size = 0; size < kFile.size(); ++size) {
    EXPECT_TRUE(refused(std::string(kFile.substr(0, size)), "invalid JSON")) << size;
  }
}

TEST(Tokenizer, ReadsMergesAsWindowsSavesThem) {
  const test::Scratch folder;
  folder.write("config.json", R"({"model_type": "opt"})");
  folder.write("vocab.json", R"({"h": 0, "i": 1, "hi": 2})");
  folder.write("merges.txt", "\xEF\xBB\xBF#version: 0.2\r\nh i\r\n");
  EXPECT_EQ(Tokenizer(folder.path()).encode("hi", true), Ids{2});
  folder.write("merges.txt", "");
  EXPECT_TRUE(test::throws<LoadError>([&] { return Tokenizer(folder.path()); }, "merges.txt: the file has no merges"));
}

TEST(Detokenizer, HoldsBackAnIncompleteCharacter) {
  const Tokenizer tokenizer = load(kFile);
  Detokenizer stream(tokenizer, {}, true);
  EXPECT_EQ(stream.push(5), "");
  EXPECT_EQ(stream.push(0), "");
  EXPECT_EQ(stream.push(6), "");
  EXPECT_EQ(stream.push(7), "\u20AC");
  EXPECT_EQ(stream.push(5), "");
  EXPECT_EQ(stream.push(2), "\uFFFDa");
  EXPECT_EQ(stream.push(5), "");
  EXPECT_EQ(stream.push(6), "");
  EXPECT_EQ(stream.finish(), "\uFFFD\uFFFD");
  EXPECT_EQ(stream.finish(), "");
}

TEST(Detokenizer, StripsASpaceOnlyAtTheStartOfAText) {
  const Tokenizer tokenizer = load(kFile);
  EXPECT_EQ(Detokenizer(tokenizer, {}, true).push(4), "a");
  EXPECT_EQ(Detokenizer(tokenizer, Ids{0}, true).push(4), "a");
  EXPECT_EQ(Detokenizer(tokenizer, Ids{0}, false).push(4), " a");
  EXPECT_EQ(Detokenizer(tokenizer, Ids{2, 0}, true).push(4), " a");
  EXPECT_EQ(Detokenizer(tokenizer, Ids{5}, true).push(4), " a");
}

}  // namespace
}  // namespace octavo
