// octavo-conformance DEVICE [--strict] [GoogleTest's flags], which `octavo conformance` runs.

#include <cstdio>
#include <string_view>

#include "base/log.h"
#include "conformance/fixture.h"

namespace octavo::conformance {
namespace {

// As test harnesses know a skip.
constexpr int kUnavailableStatus = 77;

void print(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

// A line for each test, and so for each thing that the back end lacks.
class Report : public testing::EmptyTestEventListener {
  void OnTestProgramStart(const testing::UnitTest& /*all*/) override {
    const OctavoDeviceInfo& info = subject()->device.info();
    print(format("Checking {}, on {}", subject()->name, info.name));
    for (const OctavoDType dtype : {OCTAVO_BF16, OCTAVO_F16, OCTAVO_F32}) {
      if ((info.dtypes >> dtype & 1) == 0) print(format("It does not declare {}", name_of(base_dtype(dtype))));
    }
    if (info.keeps_rule == 0) print("It does not promise batch invariance, so no test asks for it");
  }

  void OnTestEnd(const testing::TestInfo& test) override {
    const testing::TestResult& result = *test.result();
    std::string text = format("{:<8}{}.{}",
                              result.Failed()    ? "FAILED"
                              : result.Skipped() ? "skipped"
                                                 : "ok",
                              test.test_suite_name(), test.name());
    for (int index = 0; index < result.total_part_count(); ++index) {
      const testing::TestPartResult& part = result.GetTestPartResult(index);
      if (part.failed()) text += format("\n{}", part.message());
      const std::string_view reason = part.message();
      if (index == 0 && result.Skipped()) text += format(": {}", reason.substr(0, reason.find('\n')));
    }
    if (result.Failed() || !GTEST_FLAG_GET(brief)) print(text);
  }

  void OnTestProgramEnd(const testing::UnitTest& all) override {
    print(format("{} passed, {} skipped, {} failed", all.successful_test_count(), all.skipped_test_count(),
                 all.failed_test_count()));
  }
};

int run(int argc, char** argv) {
  const std::string name = argc > 1 ? backend_called(argv[1]) : "";
  // First, since the tests are made for its dtypes.
  if (is_backend_name(name)) subject().emplace(name, Device(name));
  if (!subject()) throw InvalidArgument("device", "--device must be a back end's name, not '{}'", name);
  testing::InitGoogleTest(&argc, argv);
  for (int index = 2; index < argc; ++index) {
    if (std::string_view(argv[index]) != "--strict") throw InvalidArgument("", "there is no flag {}", argv[index]);
    subject()->is_strict = true;
  }

  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new Report);
  const int status = RUN_ALL_TESTS();
  subject().reset();
  if (all.test_to_run_count() == 0) throw InvalidArgument("filter", "no test matches {}", GTEST_FLAG_GET(filter));
  return status;
}

}  // namespace
}  // namespace octavo::conformance

int main(int argc, char** argv) try {
  return octavo::conformance::run(argc, argv);
} catch (const std::exception& error) {
  octavo::log_line("ERROR", error.what());
  if (dynamic_cast<const octavo::InvalidArgument*>(&error) != nullptr) return 2;
  return dynamic_cast<const octavo::NoDevice*>(&error) != nullptr ? octavo::conformance::kUnavailableStatus : 1;
}
