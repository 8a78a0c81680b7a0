#include "worker/device.h"

#include <dlfcn.h>
#include <link.h>

#include <charconv>
#include <filesystem>

#include "base/environment.h"
#include "base/error.h"

namespace octavo {
namespace {

// The machine lacks the back end or its device, as opposed to having one that fails.
class Unavailable : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

// The library is never unloaded: a driver's threads and exit handlers may outlive its devices.
const OctavoBackend* load_table(const std::string& backend) {
  const auto folder = library_folder();
  const auto path = folder / format("liboctavo-{}.so", backend);
  if (!std::filesystem::exists(path))
    throw Unavailable("this build has no {} back end in {}", backend, folder.string());
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Unavailable("the {} back end does not load: {}", backend, dlerror());

  auto* entry = reinterpret_cast<decltype(&octavo_backend)>(dlsym(library, "octavo_backend"));
  if (entry == nullptr) throw DeviceError("{} is not a back end: it does not export octavo_backend", path.string());
  const OctavoBackend* table = entry();
  if (table->version != OCTAVO_BACKEND_VERSION || table->size < sizeof(OctavoBackend)) {
    throw DeviceError("{} was built for version {} of the back-end interface, not for this version {}", path.string(),
                      table->version, OCTAVO_BACKEND_VERSION);
  }
  return table;
}

int thread_override() {
  constexpr int kMaxThreads = 4096;
  const std::string text = environment_variable({"OCTAVO_NUM_THREADS"});
  if (text.empty()) return 0;
  const char* end = text.data() + text.size();
  int threads = 0;
  if (std::from_chars(text.data(), end, threads).ptr != end || threads < 1 || threads > kMaxThreads) {
    throw InvalidArgument("OCTAVO_NUM_THREADS", "OCTAVO_NUM_THREADS must be from 1 to {}, not '{}'", kMaxThreads, text);
  }
  return threads;
}

}  // namespace

std::filesystem::path library_folder() {
  Dl_info symbol;
  link_map* object = nullptr;
  OCTAVO_CHECK(dladdr1(reinterpret_cast<void*>(&library_folder), &symbol, reinterpret_cast<void**>(&object),
                       RTLD_DL_LINKMAP) != 0);
  if (*object->l_name != '\0') return std::filesystem::absolute(object->l_name).parent_path();
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib";
}

Device Device::open(const std::string& backend, const Place& place) {
  if (backend != "auto") return {backend, place};
  try {
    return {"cuda", place};
  } catch (const Unavailable& reason) {
    Device cpu("cpu", place);
    cpu.passed_over_ = reason.what();
    return cpu;
  }
}

Device::Device(std::string backend, const Place& place)
    : backend_(std::move(backend)), table_(load_table(backend_)), handle_(nullptr, table_->close) {
  const OctavoDeviceOptions options = {.size = sizeof options,
                                       .threads = thread_override(),
                                       .local_rank = place.local_rank,
                                       .local_ranks = place.local_ranks,
                                       .has_own_cpus = static_cast<uint8_t>(place.has_own_cpus)};
  OctavoDevice* handle = nullptr;
  call(&OctavoBackend::open, &options, &handle);
  handle_.reset(handle);
}

OctavoDeviceInfo Device::describe() const {
  OctavoDeviceInfo info = {.size = sizeof info};
  call(&OctavoBackend::describe, handle(), &info);
  return info;
}

void Device::fail(OctavoStatus status, const OctavoError& error) const {
  if (status == OCTAVO_UNAVAILABLE) throw Unavailable("{}: {}", backend_, error.message);
  throw DeviceError("{}: {}", backend_, error.message);
}

}  // namespace octavo
