#include "cluster/mpi.h"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <climits>
#include <filesystem>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "base/join.h"

namespace octavo {
namespace {

constexpr const char* kOpenMpiSize = "OMPI_COMM_WORLD_SIZE";

// The folders beside those of PATH that have an mpirun, each with a slash; and then the loader's own choice.
std::vector<std::string> library_folders() {
  std::vector<std::string> folders;
  std::istringstream path(environment_variable({"PATH"}));
  for (std::string folder; std::getline(path, folder, ':');) {
    std::error_code ignored;
    if (folder.starts_with('/') && std::filesystem::exists(folder + "/mpirun", ignored)) {
      folders.push_back(folder + "/../lib/");
    }
  }
  folders.emplace_back();
  return folders;
}

std::vector<std::string> library_names() {
  if (!environment_variable({kOpenMpiSize}).empty()) return {"libmpi.so.40"};
  if (!environment_variable({"PMI_SIZE"}).empty()) return {"libmpi.so.12", "libmpich.so.12"};
  return {"libmpi.so.40", "libmpi.so.12", "libmpich.so.12"};
}

// It is never closed. Its symbols are global because its plug-ins look for them.
void* open_library() {
  constexpr int kMode = RTLD_NOW | RTLD_GLOBAL;
  if (const std::string chosen = environment_variable({"OCTAVO_MPI_LIBRARY"}); !chosen.empty()) {
    if (void* library = dlopen(chosen.c_str(), kMode)) return library;
    throw DeviceError("OCTAVO_MPI_LIBRARY does not load: {}", dlerror());
  }
  for (const std::string& folder : library_folders()) {
    for (const std::string& name : library_names()) {
      if (void* library = dlopen((folder + name).c_str(), kMode)) return library;
    }
  }
  throw DeviceError("cannot load {} ({}): name the launcher's MPI library in OCTAVO_MPI_LIBRARY",
                    join(library_names(), " or "), dlerror());
}

// A function of the library's, all of which return 0 or an error's code.
template <typename... Parameters>
struct Function {
  Function(void* library, const char* symbol)
      : name(symbol), address(reinterpret_cast<int (*)(Parameters...)>(dlsym(library, symbol))) {
    if (address == nullptr) throw DeviceError("the MPI library lacks {}", symbol);
  }

  const char* name;
  int (*address)(Parameters...);
};

// The two ABIs differ in what a handle is: Open MPI's is an address, and MPICH's an int.
template <typename Handle>
struct Constants {
  Handle world, byte, errors_return;
};

template <typename Handle>
class Binding final : public Mpi {
 public:
  Binding(void* library, const Constants<Handle>& constants) : library_(library), constants_(constants) {
    constexpr int kThreadSerialized = 2;
    int provided = 0;
    call(Function<int*, char***, int, int*>(library, "MPI_Init_thread"), nullptr, nullptr, kThreadSerialized,
         &provided);
    if (provided < kThreadSerialized) throw DeviceError("the MPI library does not allow MPI_THREAD_SERIALIZED");
    call(Function<Handle, Handle>(library, "MPI_Comm_set_errhandler"), constants_.world, constants_.errors_return);
    call(Function<Handle, int*>(library, "MPI_Comm_rank"), constants_.world, &rank_);
    call(Function<Handle, int*>(library, "MPI_Comm_size"), constants_.world, &size_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void gather(const void* own, size_t bytes, void* all) override {
    call(Function<const void*, int, Handle, void*, int, Handle, Handle>(library_, "MPI_Allgather"), own,
         count_of(bytes), constants_.byte, all, count_of(bytes), constants_.byte, constants_.world);
  }

  void leave() override { call(Function<>(library_, "MPI_Finalize")); }

  Request start_send(const void* data, size_t bytes, int to, int tag) override {
    Handle request = 0;
    call_about(to, send_, data, count_of(bytes), constants_.byte, to, tag, constants_.world, &request);
    return {request, to};
  }

  Request start_receive(void* data, size_t bytes, int from, int tag) override {
    Handle request = 0;
    call_about(from, receive_, data, count_of(bytes), constants_.byte, from, tag, constants_.world, &request);
    return {request, from};
  }

  bool is_done(Request& request) override {
    auto handle = static_cast<Handle>(request.handle);
    int is_complete = 0;
    Status status;
    call_about(request.partner, test_, &handle, &is_complete, &status);
    request.handle = handle;
    return is_complete != 0;
  }

  std::optional<size_t> peek(int from, int tag) override {
    int is_there = 0, count = 0;
    Status status;
    call_about(from, probe_, from, tag, constants_.world, &is_there, &status);
    if (is_there == 0) return std::nullopt;
    call_about(from, count_, &status, constants_.byte, &count);
    return count;
  }

 private:
  // Room for either MPI_Status, whose fields only the library reads.
  using Status = std::array<uint64_t, 8>;

  static int count_of(size_t bytes) {
    if (bytes > INT_MAX) throw DeviceError("a message of {} bytes is too long for MPI", bytes);
    return static_cast<int>(bytes);
  }

  // While no other thread calls.
  template <typename... Parameters>
  void call(const Function<Parameters...>& function, std::type_identity_t<Parameters>... arguments) {
    if (const int code = function.address(arguments...))
      throw DeviceError("{} failed: {}", function.name, explain(code));
  }

  // A call that should return at once may never do so if its partner has gone. The other threads then say who that is.
  template <typename... Parameters>
  void call_about(int partner, const Function<Parameters...>& function, std::type_identity_t<Parameters>... arguments) {
    constexpr std::chrono::milliseconds kTry(100);
    constexpr int kMostTries = 30;
    std::unique_lock lock(mutex_, std::try_to_lock);
    for (int tries = 0; !lock.owns_lock() && !lock.try_lock_for(kTry);) {
      if (++tries == kMostTries) throw lost_rank(last_partner_, "a call of MPI for it does not return");
    }
    last_partner_ = partner;
    if (const int code = function.address(arguments...)) throw lost_rank(partner, explain(code));
  }

  std::string explain(int code) const {
    std::array<char, 1024> reason = {};
    int length = 0;
    explain_.address(code, reason.data(), &length);
    return reason.data();
  }

  void* library_;
  Constants<Handle> constants_;
  Function<const void*, int, Handle, int, int, Handle, Handle*> send_{library_, "MPI_Isend"};
  Function<void*, int, Handle, int, int, Handle, Handle*> receive_{library_, "MPI_Irecv"};
  Function<Handle*, int*, Status*> test_{library_, "MPI_Test"};
  Function<int, int, Handle, int*, Status*> probe_{library_, "MPI_Iprobe"};
  Function<const Status*, Handle, int*> count_{library_, "MPI_Get_count"};
  Function<int, char*, int*> explain_{library_, "MPI_Error_string"};
  std::timed_mutex mutex_;
  std::atomic<int> last_partner_ = 0;
  int rank_ = 0;
  int size_ = 0;
};

std::unique_ptr<Mpi> bind_to(void* library) {
  const auto address = [&](const char* name) { return reinterpret_cast<uintptr_t>(dlsym(library, name)); };
  if (const uintptr_t world = address("ompi_mpi_comm_world"); world != 0) {
    return std::make_unique<Binding<uintptr_t>>(
        library, Constants<uintptr_t>{world, address("ompi_mpi_byte"), address("ompi_mpi_errors_return")});
  }
  if (address("MPIR_Dup_fn") == 0) throw DeviceError("the MPI library has neither Open MPI's ABI nor MPICH's");
  return std::make_unique<Binding<uint32_t>>(library, Constants<uint32_t>{0x44000000, 0x4c00010d, 0x54000001});
}

}  // namespace

int count_launched_processes() {
  const std::string text = environment_variable({kOpenMpiSize, "PMI_SIZE", "SLURM_STEP_NUM_TASKS"});
  int count = 1;
  std::from_chars(text.data(), text.data() + text.size(), count);
  return count;
}

std::unique_ptr<Mpi> Mpi::join() {
  std::unique_ptr<Mpi> mpi = bind_to(open_library());
  if (mpi->size() == count_launched_processes()) return mpi;
  throw DeviceError(
      "the launcher started {} processes, but MPI finds {}: name the launcher's own library in OCTAVO_MPI_LIBRARY, or "
      "give srun an --mpi that it supports",
      count_launched_processes(), mpi->size());
}

}  // namespace octavo
