#include "conformance/harness/device.h"

#include <dlfcn.h>

#include <filesystem>

namespace octavo::conformance {
namespace {

const OctavoBackend* open_library(const std::string& name) {
  const auto root = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  const auto path = root / "lib" / format("liboctavo-{}.so", name);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Unavailable("{}", dlerror());
  const auto entry = reinterpret_cast<decltype(&octavo_backend)>(dlsym(library, "octavo_backend"));
  if (entry == nullptr) throw Error("{} does not export octavo_backend", path.string());
  const OctavoBackend* api = entry();
  if (api->version != OCTAVO_BACKEND_VERSION || api->size < sizeof *api) {
    throw Error("{} has a table of version {} and {} bytes", path.string(), api->version, api->size);
  }
  return api;
}

}  // namespace

Device::Device(const std::string& name, int threads, int local_rank, int local_ranks)
    : api_(open_library(name)), handle_(nullptr, api_->close) {
  const OctavoDeviceOptions options{
      .size = sizeof options, .threads = threads, .local_rank = local_rank, .local_ranks = local_ranks};
  OctavoDevice* device = nullptr;
  call("open", api_->open, &options, &device);
  handle_.reset(device);
  call("describe", api_->describe, device, &info_);
}

}  // namespace octavo::conformance
