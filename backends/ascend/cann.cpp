#include "ascend/cann.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <sstream>
#include <string_view>
#include <utility>
#include <vector>

#include "common/entry.h"

namespace octavo::ascend {
namespace {

// Earlier releases cannot page attention over packed rows, or cannot give a product's F32 sums.
constexpr std::pair kOldestVersion{9, 1};
constexpr const char* kNeededVersion = "CANN 9.1 or later is needed";

[[noreturn]] void unavailable(const std::string& reason) { throw backend::Failure(OCTAVO_UNAVAILABLE, reason); }

// The toolkit's own copy if its set_env.sh has named it, or else the loader's.
std::string locate(const std::string& library) {
  for (const char* variable : {"ASCEND_TOOLKIT_HOME", "ASCEND_HOME_PATH"}) {
    const char* home = std::getenv(variable);
    if (home == nullptr || *home == '\0') continue;
    if (std::string path = home + ("/lib64/" + library); access(path.c_str(), F_OK) == 0) return path;
  }
  return library;
}

// Finds symbols in some libraries, and remembers those that none has.
class Finder {
 public:
  bool try_open(const std::string& library) {
    void* handle = dlopen(locate(library).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle != nullptr) handles_.push_back(handle);
    return handle != nullptr;
  }

  void open(const std::string& library) {
    if (try_open(library)) return;
    const std::string reason = dlerror();
    unavailable("CANN's " + library + " does not load (" + reason + "): install CANN and source its set_env.sh");
  }

  template <typename Function>
  void find(const char* name, Function*& function) {
    for (void* handle : handles_) {
      if (function == nullptr) function = reinterpret_cast<Function*>(dlsym(handle, name));
    }
    if (function == nullptr) missing_ += (missing_.empty() ? "" : ", ") + std::string(name);
  }

  void require_all(const std::string& subject) const {
    if (!missing_.empty()) unavailable(subject + " lacks " + missing_);
  }

 private:
  std::vector<void*> handles_;
  std::string missing_;
};

// An A2 is an Ascend910B1, B2 and so on. A plain Ascend910B is of the first generation, like the 910A and 910ProB.
bool is_a2_or_a3(std::string chip) {
  constexpr std::string_view kA2 = "ascend910b", kA3 = "ascend910_93";
  for (char& letter : chip) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return chip.starts_with(kA3) || (chip.starts_with(kA2) && chip[kA2.size()] >= '1' && chip[kA2.size()] <= '9');
}

std::string read_version(const Cann& cann) {
  char package[] = "runtime", text[ACL_PKG_VERSION_MAX_SIZE] = {};
  if (const aclError status = cann.aclsysGetVersionStr(package, text); status != ACL_SUCCESS) {
    unavailable(std::string(kNeededVersion) + ", but this one does not tell its version: error " +
                std::to_string(status));
  }
  std::pair<int, int> number;
  char dot = 0;
  std::istringstream(text) >> number.first >> dot >> number.second;
  if (number < kOldestVersion) unavailable(std::string(kNeededVersion) + ", but this is " + text);
  return text;
}

}  // namespace

#define OCTAVO_FIND(name, ...) finder.find(#name, name);
#define OCTAVO_FIND_OPERATOR(name, ...)               \
  finder.find(#name "GetWorkspaceSize", (name).plan); \
  finder.find(#name, (name).launch);

Cann::Cann() {
  Finder finder;
  finder.open("libascendcl.so");
  OCTAVO_CANN_RUNTIME(OCTAVO_FIND)
  finder.require_all(std::string(kNeededVersion) + ", but this one");

  // There is no aclFinalize to match, which would end CANN for whatever else in the process uses it.
  aclError status = aclInit(nullptr);
  uint32_t count = 0;
  if (status == ACL_SUCCESS || status == ACL_ERROR_REPEAT_INITIALIZE) status = aclrtGetDeviceCount(&count);
  if (status != ACL_SUCCESS) unavailable("CANN finds no NPU or no driver: error " + std::to_string(status));
  if (count == 0) unavailable("no NPU is visible");
  device_count = static_cast<int>(count);

  const char* name = aclrtGetSocName();
  chip = name != nullptr ? name : "unnamed";
  if (!is_a2_or_a3(chip)) {
    unavailable("the chip is an " + chip + ", but only Atlas A2 (Ascend910B1 and on) and A3 (Ascend910_93xx) have " +
                "the operators that this back end calls");
  }
  version = read_version(*this);

  finder.open("libnnopbase.so");
  // The operators come in one library, or in one for each of their packages.
  bool is_split = false;
  for (const char* part : {"libopapi_math.so", "libopapi_nn.so", "libopapi_transformer.so"}) {
    is_split |= finder.try_open(part);
  }
  if (!finder.try_open("libopapi.so") && !is_split) finder.open("libopapi.so");
  OCTAVO_CANN_DESCRIPTORS(OCTAVO_FIND)
  OCTAVO_CANN_OPERATORS(OCTAVO_FIND_OPERATOR)
  finder.require_all("CANN " + version);
}

void Cann::check(int status, const char* what) const {
  if (status == ACL_SUCCESS) return;
  std::string message = std::string(what) + " failed with error " + std::to_string(status);
  if (const char* account = aclGetRecentErrMsg(); account != nullptr && *account != '\0') {
    message += std::string(": ") + account;
    std::ranges::replace(message, '\n', ' ');
  }
  throw backend::Failure(status == ACL_ERROR_RT_MEMORY_ALLOCATION ? OCTAVO_OUT_OF_MEMORY : OCTAVO_FAILED, message);
}

Hccl::Hccl() {
  Finder finder;
  finder.open("libhccl.so");
  OCTAVO_CANN_COLLECTIVES(OCTAVO_FIND)
  finder.require_all("CANN's libhccl.so");
}

}  // namespace octavo::ascend
