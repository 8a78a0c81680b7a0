#include "worker/backends.h"

#include <dlfcn.h>
#include <link.h>

#include <ranges>
#include <string_view>
#include <utility>
#include <vector>

#include "base/environment.h"
#include "base/join.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "liboctavo-";

// An empty entry is not the current folder, which nobody means to load code from.
std::vector<fs::path> backend_folders() {
  std::vector<fs::path> folders;
  const std::string list = environment_variable({"OCTAVO_BACKEND_PATH"});
  for (const auto entry : std::views::split(list, ':')) {
    if (!entry.empty()) folders.push_back(fs::absolute(std::string(entry.begin(), entry.end())));
  }
  folders.push_back(library_folder());
  return folders;
}

void check_table(const OctavoBackend* table, const std::string& path) {
  if (table == nullptr) throw DeviceError("{} is not a back end: its octavo_backend returns no table", path);
  if (table->version != OCTAVO_BACKEND_VERSION) {
    throw DeviceError("{} was built for version {} of the back-end interface, but this Octavo has version {}", path,
                      table->version, OCTAVO_BACKEND_VERSION);
  }
  // Up to the last function that this version began with.
  constexpr size_t kLeastSize = offsetof(OctavoBackend, read_value) + sizeof table->read_value;
  if (table->size < kLeastSize) {
    throw DeviceError("{} has a table of {} bytes, but one of this version has at least {}", path, table->size,
                      kLeastSize);
  }
  const auto require = [&](auto* function, const char* name) {
    if (function == nullptr) throw DeviceError("{} lacks the function {} in its table", path, name);
  };
  require(table->open, "open");
  require(table->describe, "describe");
  require(table->close, "close");
  require(table->measure, "measure");
  require(table->load, "load");
  require(table->allocate_cache, "allocate_cache");
  require(table->unload, "unload");
  require(table->forward, "forward");
  require(table->sample, "sample");
  require(table->wait, "wait");
  require(table->read_value, "read_value");
}

}  // namespace

fs::path library_folder() {
  Dl_info symbol;
  link_map* object = nullptr;
  OCTAVO_CHECK(dladdr1(reinterpret_cast<void*>(&library_folder), &symbol, reinterpret_cast<void**>(&object),
                       RTLD_DL_LINKMAP) != 0);
  if (*object->l_name != '\0') return fs::absolute(object->l_name).parent_path();
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib";
}

bool is_backend_name(const std::string& name) {
  return !name.empty() && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
}

// vLLM's name, which is PyTorch's.
std::string backend_called(const std::string& name) { return name == "npu" ? "ascend" : name; }

std::map<std::string, fs::path> find_backends() {
  std::map<std::string, fs::path> found;
  for (const fs::path& folder : backend_folders()) {
    std::error_code unreadable;
    for (const fs::path& path : fs::directory_iterator(folder, unreadable)) {
      const std::string stem = path.stem();
      if (path.extension() != ".so" || !stem.starts_with(kPrefix)) continue;
      if (std::string name = stem.substr(kPrefix.size()); is_backend_name(name)) {
        found.try_emplace(std::move(name), path.lexically_normal());
      }
    }
  }
  return found;
}

// The library is never unloaded: a driver's threads and exit handlers may outlive its devices.
const OctavoBackend& load_backend(const std::string& name) {
  const auto backends = find_backends();
  const auto found = backends.find(name);
  if (found == backends.end()) {
    throw NoDevice("there is no {} back end: {}{}.so is not in {} or on OCTAVO_BACKEND_PATH, where there are {}", name,
                   kPrefix, name, library_folder().lexically_normal().string(),
                   backends.empty() ? "none" : join(backends | std::views::keys, ", "));
  }
  const std::string path = found->second;
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw NoDevice("the {} back end does not load: {}", name, dlerror());
  auto* entry = reinterpret_cast<decltype(&octavo_backend)>(dlsym(library, "octavo_backend"));
  if (entry == nullptr) throw DeviceError("{} is not a back end: it does not export octavo_backend", path);
  const OctavoBackend* table = entry();
  check_table(table, path);
  return *table;
}

}  // namespace octavo
