// Configs, damaged files and URLs. The Python tests cover files that real libraries wrote.

#include "checkpoint/checkpoint.h"

#include "checkpoint/config.h"
#include "checkpoint/pickle.h"
#include "net/url.h"
#include "support/errors.h"
#include "support/scratch.h"

namespace octavo {
namespace {

using namespace std::string_literals;
using test::Scratch;
using test::throws;

TEST(Config, ReadsWhatPythonWrites) {
  const Config config = Config::parse(
      "\xEF\xBB\xBF"
      R"({"a": 4096.0, "b": null, "eos": 2, "ids": [1, 2], "limit": [-Infinity, NaN],
                                          "name": "\"NaN", "rope": {"factor": 8}, "on": true, "list": [{"x": 1}]})",
      "config.json");
  EXPECT_EQ(config.size("a"), 4096);
  EXPECT_FALSE(config.has("b"));
  EXPECT_EQ(config.size("b", 7), 7);
  EXPECT_EQ(config.get<std::vector<int>>("eos"), std::vector{2});
  EXPECT_EQ(config.get<std::vector<int>>("ids"), (std::vector{1, 2}));
  EXPECT_EQ(config.get<std::string>("name"), "\"NaN");
  EXPECT_EQ(config.child("rope")->get<double>("factor"), 8);
  EXPECT_EQ(config.children("list").at(0).get<int>("x"), 1);
  EXPECT_TRUE(config.get<bool>("on", false));
}

TEST(Config, NamesTheFileTheFieldAndTheValue) {
  const Config config =
      Config::parse(R"({"a": 1.5, "big": 4294967297, "zero": 0, "rope": {"factor": NaN}, "ids": [1, "x"]})", "c.json");
  EXPECT_TRUE(throws<LoadError>([&] { config.get<int>("a"); }, "c.json: a is 1.5: expected a 32-bit integer"));
  EXPECT_TRUE(throws<LoadError>([&] { config.get<int>("big"); }, "big is 4294967297"));
  EXPECT_TRUE(throws<LoadError>([&] { config.size("zero"); }, "zero is 0: it must be at least 1"));
  EXPECT_TRUE(throws<LoadError>([&] { config.size("none"); }, "none is missing"));
  EXPECT_TRUE(throws<LoadError>([&] { config.child("rope")->get<double>("factor"); }, "rope.factor is \"NaN\""));
  EXPECT_TRUE(throws<LoadError>([&] { config.child("a"); }, "expected an object"));
  EXPECT_TRUE(throws<LoadError>([&] { config.get<std::vector<int>>("ids"); }, R"(ids is [1,"x"])"));
  EXPECT_TRUE(throws<LoadError>([] { Config::parse("[]", "c.json"); }, "c.json: expected a JSON object"));
  EXPECT_TRUE(throws<LoadError>([] { Config::parse("{\"a\\", "c.json"); }, "c.json: invalid JSON"));
}

std::string entry(std::string_view name, std::string_view shape, std::string_view offsets,
                  std::string_view dtype = "F16") {
  return format(R"("{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}]}})", name, dtype, shape, offsets);
}

std::string safetensors(const std::string& entries, size_t data_bytes) {
  const uint64_t size = entries.size() + 2;
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + "{" + entries + "}" +
         std::string(data_bytes, 0);
}

testing::AssertionResult refuses(const Scratch& folder, std::string_view part) {
  return throws<LoadError>([&] { const Checkpoint checkpoint(folder.path()); }, part);
}

TEST(Safetensors, RefusesDamagedFiles) {
  const std::string good = safetensors(entry("w", "2, 3", "0, 12"), 12);
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "truncated"},
      {good.substr(0, 20), "truncated"},
      {good.substr(0, good.size() - 1), "tensor w: the file is truncated"},
      {good + "x", "bytes 12 to 13 of the data belong to no tensor"},
      {"version https://git-lfs.example/spec/v1\n", "Git LFS pointer"},
      {"<!DOCTYPE html>", "not a safetensors file"},
      {safetensors("\"w\": 3", 0), "it has no dtype"},
      {safetensors(entry("w", "2", "0, 4", "Q4"), 4), "dtype \"Q4\" is unknown"},
      {safetensors(entry("w", "-2", "0, 4"), 4), "shape is [-2]"},
      {safetensors(entry("w", "2, 2", "0, 4"), 4), "4 bytes for F16 of shape [2,2]"},
      {safetensors(entry("w", "4294967296, 4294967296", "0, 0"), 0), "overflows"},
      {safetensors(entry("w", "2", "4, 0"), 4), "not a start and an end"},
      {safetensors(entry("w", "2", "18446744073709551615, 3"), 4), "not a list of sizes"},
      {safetensors(entry("v", "2", "0, 4") + "," + entry("w", "2", "2, 6"), 6), "overlap"},
      {safetensors(entry("w", "2", "0, 4") + "," + entry("w", "2", "4, 8"), 8), "named twice"},
  };
  const Scratch folder;
  for (const auto& [bytes, message] : cases) {
    folder.write("model.safetensors", bytes);
    EXPECT_TRUE(refuses(folder, message));
    EXPECT_TRUE(refuses(folder, "model.safetensors: "));
  }
}

TEST(Checkpoint, ChecksItsShards) {
  const Scratch folder;
  EXPECT_TRUE(refuses(folder, "has no weights"));
  const auto index = [&](std::string_view second) {
    folder.write("model.safetensors.index.json",
                 format(R"({{"weight_map": {{"v": "a.safetensors", "w": {}}}}})", second));
  };
  folder.write("a.safetensors", safetensors(entry("v", "2", "0, 4"), 4));
  folder.write("b.safetensors", safetensors(entry("w", "", "0, 2"), 2));
  EXPECT_EQ(Checkpoint(folder.path()).tensors().size(), 2U);  // Without an index.

  folder.write("again.safetensors", safetensors(entry("v", "2", "0, 4"), 4));
  index(R"("b.safetensors")");
  EXPECT_EQ(Checkpoint(folder.path()).tensors().size(), 2U);
  index(R"("again.safetensors")");
  EXPECT_TRUE(refuses(folder, "tensor v is also in another shard"));
  index(R"("gone.safetensors")");
  EXPECT_TRUE(refuses(folder, "gone.safetensors: No such file"));
  for (const char* name :
       {R"("../b.safetensors")", R"("/b.safetensors")", R"("x/../../b")", R"("")", R"("b\u0000")", "7"}) {
    index(name);
    EXPECT_TRUE(refuses(folder, "not a file inside the model's folder"));
  }
  folder.write("model.safetensors.index.json", "[]");
  EXPECT_TRUE(refuses(folder, "expected a weight_map"));
}

int64_t first_value(const std::string& bytes) {
  ByteReader reader(std::as_bytes(std::span(bytes)));
  return Pickle(reader, [](std::string_view) { return false; }).root().item(1).size();
}

TEST(Pickle, ReadsPython2AndSurvivesNonsense) {
  EXPECT_EQ(first_value("\x80\2ccollections\nOrderedDict\n]](U\1w\x8a\5\0\0\0\0\1ea\x85R."s), int64_t{1} << 32);
  EXPECT_EQ(first_value("]q\1(h\1K\7e."), 7);  // A list that holds itself.
  const std::vector<std::pair<std::string, std::string>> cases{
      {".", "empty stack"},
      {"t.", "lacks a mark"},
      {"h\5.", "never stored"},
      {"X\xff\xff\xff\xff.", "truncated"},
      {"cfractions\nFraction\n.", "refers to fractions.Fraction"},
      {"cfractions", "truncated"},
      {"NN\x81.", "opcode 0x81"},
      {"NNa.", "None in place of a tuple or list"},
      {"N\x8a\1\xff\x86.", "-1 in place of a size"},
      {"N" + std::string(200'000, '\x85') + ".", "too few items"},  // Nested too deep for recursion.
      {std::string(5'000'000, '('), "longer than"},
  };
  for (const auto& example : cases) EXPECT_TRUE(throws<Error>([&] { first_value(example.first); }, example.second));
}

TEST(Url, ParsesAndResolves) {
  const Url url = *Url::parse("HTTPS://me:p%40ss@Example.org:443/a/b?x=%2A+y#part");
  EXPECT_EQ(url.origin() + url.target, "https://example.org/a/b?x=%2A+y");
  EXPECT_EQ(url.user + " " + url.password, "me p@ss");
  EXPECT_EQ(url.resolve("c?u=http://d")->target, "/a/c?u=http://d");
  EXPECT_EQ(url.resolve("/c")->origin(), "https://example.org");
  EXPECT_EQ(url.resolve("//other.example:8/c")->origin(), "https://other.example:8");
  EXPECT_EQ(Url::parse("http://[::1]:81")->origin(), "http://[::1]:81");
  EXPECT_EQ(Url::parse("http://[::1]")->host, "::1");
  for (const char* bad :
       {"", "http:", "example.org", "ftp://a", "http://", "http://a:0", "http://a:x", "http://a/b c"}) {
    EXPECT_FALSE(Url::parse(bad)) << bad;
  }
  EXPECT_EQ(percent_encode("refs/pr/1 é"), "refs%2Fpr%2F1%20%C3%A9");
}

}  // namespace
}  // namespace octavo
