#pragma once

#include <gtest/gtest.h>

#include <string_view>

namespace octavo::test {

// Use as EXPECT_TRUE(throws<LoadError>([&] { ... }, "part of the message")).
template <typename Exception, typename Work>
testing::AssertionResult throws(const Work& work, std::string_view part) {
  try {
    work();
  } catch (const Exception& exception) {
    if (std::string_view(exception.what()).find(part) != std::string_view::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << '"' << exception.what() << "\" lacks \"" << part << '"';
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace octavo::test
