// Contexts, memory and streams.

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "cann/stand_in.h"

namespace octavo::ascend {
namespace {

constexpr size_t kDeviceBytes = size_t{4} << 30;
// No process can map an address that has this bit.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 54;

struct Rejection : std::runtime_error {
  Rejection(const std::string& reason, int code) : std::runtime_error(reason), status(code) {}
  int status;
};

struct Context {
  size_t used_bytes = 0;
};

struct Object {
  std::string kind;
  const Context* context;
};

struct Allocation {
  Hold bytes;
  size_t size;
  const Context* context;
};

using Queue = std::vector<std::pair<std::vector<Hold>, Work>>;

struct Machine {
  std::recursive_mutex mutex;
  std::atomic<bool> is_initialised = false;
  std::map<const void*, std::unique_ptr<Context>> contexts;
  std::map<const void*, Object> objects;
  std::map<uintptr_t, Allocation> allocations;  // Pinned ones too.
};

Machine& machine() {
  static auto* const only = new Machine;  // Threads may outlive static objects.
  return *only;
}

thread_local Context* current = nullptr;
thread_local std::string last_error;

Context& context() {
  const std::lock_guard lock(machine().mutex);
  if (!machine().contexts.contains(current)) reject("this thread has no context", 107002);
  return *current;
}

const Allocation& find(const void* address, size_t bytes, bool on_device) {
  const std::lock_guard lock(machine().mutex);
  const auto first = reinterpret_cast<uintptr_t>(address);
  auto found = machine().allocations.upper_bound(first);
  const bool follows_one = found != machine().allocations.begin();
  if (follows_one) --found;
  const bool is_inside = follows_one && first + bytes <= found->first + found->second.size;
  if (!is_inside || ((first & kDeviceBit) != 0) != on_device) {
    reject(on_device ? "the bytes are not within one allocation of the device's" : "the host's memory is not pinned");
  }
  require(found->second.context == &context(), "the memory is another context's");
  return found->second;
}

std::byte* on_host(const void* address) {
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(address) & ~kDeviceBit);  // NOLINT(*-int-to-ptr)
}

void allocate(void** address, size_t size, bool on_device) {
  constexpr size_t kMostToSpoil = 1 << 20;
  require(size > 0, "the size is 0");
  const std::lock_guard lock(machine().mutex);
  if (on_device && size > kDeviceBytes - context().used_bytes) reject("out of memory", ACL_ERROR_RT_MEMORY_ALLOCATION);
  const Hold bytes(std::aligned_alloc(64, (size + 63) / 64 * 64), std::free);
  std::memset(bytes.get(), 0xFF, std::min(size, kMostToSpoil));  // NaNs, in every type.
  const uintptr_t key = reinterpret_cast<uintptr_t>(bytes.get()) | (on_device ? kDeviceBit : 0);
  *address = reinterpret_cast<void*>(key);  // NOLINT(*-int-to-ptr)
  remember(*address, on_device ? "device allocation" : "pinned allocation");
  machine().allocations[key] = {bytes, size, &context()};
  if (on_device) context().used_bytes += size;
}

void release(void* address, bool on_device) {
  const char* kind = on_device ? "device allocation" : "pinned allocation";
  const std::lock_guard lock(machine().mutex);
  require_alive(address, kind);
  const Allocation& allocation = find(address, 0, on_device);
  require(allocation.bytes.use_count() == 1, "queued work still uses the memory");
  if (on_device) context().used_bytes -= allocation.size;
  forget(address, kind);
  machine().allocations.erase(reinterpret_cast<uintptr_t>(address));
}

Queue& queue_of(aclrtStream stream) {
  require_alive(stream, "stream");
  return *static_cast<Queue*>(stream);
}

}  // namespace

void reject(const std::string& reason, int status) { throw Rejection(reason, status); }

int attempt(const char* function, const std::function<void()>& body) {
  try {
    require(machine().is_initialised, "aclInit has not been called");
    body();
    return ACL_SUCCESS;
  } catch (const Rejection& rejection) {
    last_error = rejection.what();
    std::fprintf(stderr, "CANN's stand-in rejects %s: %s\n", function, rejection.what());
    return rejection.status;
  }
}

std::string setting(const char* name, const char* usual) {
  const char* value = std::getenv((std::string("CANN_STAND_IN_") + name).c_str());
  return value != nullptr ? value : usual;
}

void remember(const void* object, const char* kind) {
  const std::lock_guard lock(machine().mutex);
  machine().objects[object] = {kind, &context()};
}

void require_alive(const void* object, const char* kind) {
  if (object == nullptr) reject(std::string("the ") + kind + " is null", kNullArgument);
  const std::lock_guard lock(machine().mutex);
  const auto found = machine().objects.find(object);
  if (found == machine().objects.end() || found->second.kind != kind) {
    reject(std::string("there is no such ") + kind + ", or no longer");
  }
  if (found->second.context != &context()) reject(std::string("the ") + kind + " is another context's");
}

void forget(const void* object, const char* kind) {
  require_alive(object, kind);
  const std::lock_guard lock(machine().mutex);
  machine().objects.erase(object);
}

std::byte* resolve(const void* address, size_t bytes, std::vector<Hold>& holds) {
  holds.push_back(find(address, bytes, true).bytes);
  return on_host(address);
}

void enqueue(aclrtStream stream, std::vector<Hold> holds, Work work) {
  queue_of(stream).emplace_back(std::move(holds), std::move(work));
}

extern "C" {

aclError aclInit(const char* /*config*/) {
  return machine().is_initialised.exchange(true) ? ACL_ERROR_REPEAT_INITIALIZE : ACL_SUCCESS;
}

const char* aclGetRecentErrMsg() { return last_error.empty() ? nullptr : last_error.c_str(); }

const char* aclrtGetSocName() {
  static const std::string name = setting("CHIP", "Ascend910B3");
  return name.c_str();
}

aclError aclsysGetVersionStr(char* package, char* version) {
  return attempt(__func__, [&] {
    require(std::strcmp(package, "runtime") == 0, "there is no such package");
    std::snprintf(version, ACL_PKG_VERSION_MAX_SIZE, "%s", setting("VERSION", "9.1.0").c_str());
  });
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return attempt(__func__, [&] { *count = std::stoi(setting("DEVICES", "8")); });
}

aclError aclrtCreateContext(aclrtContext* made, int32_t device) {
  return attempt(__func__, [&] {
    require(device >= 0 && device < std::stoi(setting("DEVICES", "8")), "there is no such device");
    auto fresh = std::make_unique<Context>();
    const std::lock_guard lock(machine().mutex);
    *made = current = fresh.get();
    machine().contexts[current] = std::move(fresh);
  });
}

aclError aclrtSetCurrentContext(aclrtContext chosen) {
  return attempt(__func__, [&] {
    current = static_cast<Context*>(chosen);
    context();
  });
}

aclError aclrtDestroyContext(aclrtContext doomed) {
  return attempt(__func__, [&] {
    const std::lock_guard lock(machine().mutex);
    require(machine().contexts.contains(doomed), "there is no such context, or no longer");
    for (const auto& [address, object] : machine().objects) {
      if (object.context == doomed) reject("it leaks a " + object.kind);
    }
    machine().contexts.erase(doomed);
  });
}

aclError aclrtGetMemInfo(aclrtMemAttr kind, size_t* free, size_t* total) {
  return attempt(__func__, [&] {
    require(kind == ACL_HBM_MEM, "an A2 has only HBM");
    *free = kDeviceBytes - context().used_bytes;
    *total = kDeviceBytes;
  });
}

aclError aclrtMalloc(void** address, size_t size, aclrtMemMallocPolicy /*policy*/) {
  return attempt(__func__, [&] { allocate(address, size, true); });
}

aclError aclrtMallocHost(void** address, size_t size) {
  return attempt(__func__, [&] { allocate(address, size, false); });
}

aclError aclrtFree(void* address) {
  return attempt(__func__, [&] { release(address, true); });
}

aclError aclrtFreeHost(void* address) {
  return attempt(__func__, [&] { release(address, false); });
}

aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t count, aclrtMemcpyKind kind) {
  return attempt(__func__, [&] {
    require(count <= room, "the destination is too small");
    for (const auto& [address, host_kind] :
         {std::pair<const void*, int>{to, ACL_MEMCPY_DEVICE_TO_HOST}, {from, ACL_MEMCPY_HOST_TO_DEVICE}}) {
      if (kind == host_kind) {
        require(on_host(address) == address, "the host's side of the copy is on the device");
      } else {
        require(find(address, count, true).bytes.use_count() == 1, "the copy races with queued work");
      }
    }
    std::memcpy(on_host(to), on_host(from), count);
  });
}

aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t count, aclrtMemcpyKind kind,
                          aclrtStream stream) {
  return attempt(__func__, [&] {
    require(count <= room, "the destination is too small");
    require(kind != ACL_MEMCPY_DEVICE_TO_DEVICE ||
                (reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % 64 == 0,
            "a copy within the device must be aligned to 64 bytes");
    enqueue(stream,
            {find(to, room, kind != ACL_MEMCPY_DEVICE_TO_HOST).bytes,
             find(from, count, kind != ACL_MEMCPY_HOST_TO_DEVICE).bytes},
            [=] { std::memcpy(on_host(to), on_host(from), count); });
  });
}

aclError aclrtMemsetAsync(void* to, size_t room, int32_t value, size_t count, aclrtStream stream) {
  return attempt(__func__, [&] {
    require(count <= room, "the destination is too small");
    enqueue(stream, {find(to, room, true).bytes}, [=] { std::memset(on_host(to), value, count); });
  });
}

aclError aclrtCreateStream(aclrtStream* stream) {
  return attempt(__func__, [&] {
    context();
    remember(*stream = new Queue, "stream");
  });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return attempt(__func__, [&] {
    for (const auto& [holds, work] : std::exchange(queue_of(stream), {})) work();
  });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return attempt(__func__, [&] {
    require(queue_of(stream).empty(), "the stream has not been synchronized");
    forget(stream, "stream");
    delete static_cast<Queue*>(stream);
  });
}

}  // extern "C"
}  // namespace octavo::ascend
