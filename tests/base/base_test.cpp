#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/log.h"
#include "support/errors.h"
#include "support/scratch.h"

namespace octavo {
namespace {

using test::throws;

float widen(uint16_t bits, DType dtype) {
  float value = 0;
  convert(&bits, dtype, &value, DType::kF32, 1);
  return value;
}

uint16_t narrow(float value, DType dtype) {
  uint16_t bits = 0;
  convert(&value, DType::kF32, &bits, dtype, 1);
  return bits;
}

TEST(DType, KnowsTheValuesAtTheEdges) {
  EXPECT_EQ(widen(0x3C00, DType::kF16), 1);
  EXPECT_EQ(widen(0x0001, DType::kF16), 0x1p-24F);
  EXPECT_EQ(widen(0xFBFF, DType::kF16), -65504);
  EXPECT_EQ(widen(0x7C00, DType::kF16), INFINITY);
  EXPECT_EQ(widen(0xBFC0, DType::kBF16), -1.5F);
  EXPECT_EQ(narrow(65519, DType::kF16), 0x7BFF);
  EXPECT_EQ(narrow(65520, DType::kF16), 0x7C00);
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    EXPECT_TRUE(std::isnan(widen(narrow(std::bit_cast<float>(0x7F800001), dtype), dtype)));
  }
}

TEST(DType, RoundsEveryMidpointToEven) {
  for (const auto& [dtype, largest] : {std::pair{DType::kF16, 0x7BFF}, std::pair{DType::kBF16, 0x7F7F}}) {
    for (int bits = 0; bits < largest; ++bits) {
      const float low = widen(bits, dtype);
      const float middle = low + (widen(bits + 1, dtype) - low) / 2;
      ASSERT_EQ(narrow(-low, dtype), bits | 0x8000);
      ASSERT_EQ(narrow(std::nextafter(middle, 0.0F), dtype), bits);
      ASSERT_EQ(narrow(middle, dtype), bits + bits % 2);
      ASSERT_EQ(narrow(std::nextafter(middle, INFINITY), dtype), bits + 1);
    }
  }
}

TEST(Hash, IsSha256OfThePartsJoined) {
  const std::string_view text = "abc";
  const auto bytes = std::as_bytes(std::span(text));
  EXPECT_EQ(to_hex(sha256({bytes.first(1), bytes.subspan(1)})),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Json, KeepsOrderAndTheLastOfARepeatedKey) {
  EXPECT_EQ(to_text(parse_json("\xEF\xBB\xBF"
                               R"({"z": 1, "a": [{}, null, 2.5], "z": "x"})")),
            R"({"z":"x","a":[{},null,2.5]})");
}

TEST(Json, RefusesBadTextBriefly) {
  EXPECT_TRUE(throws<Error>([] { parse_json("[1,"); }, "invalid JSON at byte 4: unexpected end of input"));
  EXPECT_TRUE(throws<Error>([] { parse_json("1e999"); }, "number overflow"));
  EXPECT_TRUE(throws<Error>([] { parse_json(std::string(50000, '[')); }, "nested more than 256 deep"));
  EXPECT_EQ(excerpt(std::string(78, 'a') + "ééé"), '"' + std::string(78, 'a') + "...");
}

TEST(File, ReadsTextAsPythonDoesAndNamesWhatItCannotRead) {
  const test::Scratch scratch;
  EXPECT_EQ(read_text_file(scratch.write("a", "\xEF\xBB\xBFone\r\ntwo\rthree\n")), "one\ntwo\nthree\n");
  EXPECT_TRUE(MappedFile(scratch.write("empty", "")).bytes().empty());
  EXPECT_TRUE(throws<LoadError>([&] { read_file(scratch.path() / "b"); }, "/b: No such file"));
  EXPECT_TRUE(throws<LoadError>([&] { read_file(scratch.path()); }, "Is a directory"));
}

TEST(Log, KeepsAMessageOnOneLine) {
  testing::internal::CaptureStderr();
  log_info("a{}b", "\n");
  EXPECT_TRUE(testing::internal::GetCapturedStderr().ends_with(" a\\x0ab\n"));
}

}  // namespace
}  // namespace octavo
