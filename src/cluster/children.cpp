#include "cluster/children.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <future>
#include <thread>
#include <vector>

#include "cluster/channel.h"
#include "cluster/shared_memory.h"
#include "cluster/wire.h"

namespace octavo {
namespace {

// Where a child finds them. On its lifeline it says nothing but why it ends.
constexpr int kChannelFile = 3, kLifelineFile = 4, kMemoryFile = 5, kFirstOtherFile = 6;

struct Child {
  pid_t id;
  Channel channel;
  Channel lifeline;
};

Child spawn(const std::filesystem::path& program, int memory) {
  auto [channel, far_channel] = Channel::make_pair();
  auto [lifeline, far_lifeline] = Channel::make_pair();
  // Out of the way first, in case one has the number that another is to get.
  const auto lifted = [](int file) {
    return Descriptor(fcntl(file, F_DUPFD_CLOEXEC, kFirstOtherFile), "start a rank");
  };
  const std::array files = {lifted(far_channel.get()), lifted(far_lifeline.get()), lifted(memory)};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int number = kChannelFile; const Descriptor& file : files) {
    posix_spawn_file_actions_adddup2(&actions, file.get(), number++);
  }
  std::string name = program, argument = kChildArgument;
  const std::array<char*, 3> arguments = {name.data(), argument.data(), nullptr};
  pid_t id = 0;
  const int error = posix_spawn(&id, name.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw DeviceError("cannot start {} as a rank: {}", name, std::strerror(error));
  return {id, Channel(std::move(channel)), Channel(std::move(lifeline))};
}

// Nothing, if the program has the system reap its children.
std::optional<int> reap(pid_t id) {
  int status = 0;
  while (waitpid(id, &status, 0) < 0) {
    if (errno != EINTR) return std::nullopt;
  }
  return status;
}

std::string describe_end(std::optional<int> status) {
  if (!status) return "ended";
  if (WIFEXITED(*status)) return format("exited with status {}", WEXITSTATUS(*status));
  return format("was ended by signal {} ({})", WTERMSIG(*status), strsignal(WTERMSIG(*status)));
}

// Nothing is lost by killing them, and a rank that waits for a lost one would never notice anything less.
void end_all(const std::vector<pid_t>& ids) {
  for (const pid_t id : ids) kill(id, SIGKILL);
  for (const pid_t id : ids) reap(id);
}

void await_any(std::vector<pollfd>& files) {
  while (poll(files.data(), files.size(), -1) < 0) OCTAVO_CHECK(errno == EINTR || errno == ENOMEM);
}

class Children final : public Ranks {
 public:
  Children(const std::filesystem::path& program, const Place& layout) {
    std::promise<void> spawned;
    std::future<void> ready = spawned.get_future();
    // The system kills a child when the thread that made it ends, so the guardian makes them.
    guardian_ = std::thread([&, spawned = std::move(spawned)]() mutable {
      try {
        spawn_all(program, layout);
      } catch (const std::exception& error) {
        Children::abandon({.message = error.what()});
      }
      spawned.set_value();
      guard();
    });
    ready.get();
  }

  ~Children() override {
    hang_up();
    guardian_.join();
  }

  void send(int rank, std::shared_ptr<const std::string> message) override {
    alarm().raise_if_rung();
    children_[rank].channel.queue(std::move(message));
    children_[rank].channel.flush(false);
  }

  std::string receive(int rank) override {
    for (;;) {
      alarm().raise_if_rung();
      std::vector<pollfd> files = {{children_[rank].channel.socket(), POLLIN}, {ending_.second.get(), POLLIN}};
      for (const Child& child : children_) {
        if (child.channel.has_queued()) files.push_back({child.channel.socket(), POLLOUT});
      }
      await_any(files);
      for (Child& child : children_) child.channel.flush(false);
      if (files[0].revents == 0) continue;
      if (std::optional<std::string> message = children_[rank].channel.receive()) return std::move(*message);
      alarm().await_and_raise();
    }
  }

  void abandon(const Fault& fault) override {
    alarm().ring(fault);
    hang_up();
  }

 private:
  void hang_up() const { shutdown(ending_.first.get(), SHUT_RDWR); }

  void spawn_all(const std::filesystem::path& program, Place place) {
    const Descriptor memory(memfd_create("octavo-ranks", MFD_CLOEXEC), "make the ranks' shared memory");
    if (ftruncate(memory.get(), static_cast<off_t>(SharedMemory::bytes(place.ranks()))) != 0) {
      throw DeviceError("cannot size the ranks' shared memory: {}", std::strerror(errno));
    }
    place.local_ranks = place.ranks();
    for (place.rank = 0; place.rank < place.ranks(); ++place.rank) {
      place.local_rank = place.rank;
      children_.push_back(spawn(program, memory.get()));
      send(place.rank, std::make_shared<const std::string>(wire::encode(place, getpid())));
    }
  }

  // Until a child ends or the coordinator does.
  void guard() {
    std::vector<pollfd> files = {{ending_.second.get(), POLLIN}};
    std::vector<pid_t> living;
    for (const Child& child : children_) {
      files.push_back({child.lifeline.socket(), POLLIN});
      living.push_back(child.id);
    }
    await_any(files);
    if (files[0].revents == 0) {
      // One that was killed says nothing, and others may have failed because of it.
      std::optional<Fault> fault;
      for (size_t rank = 0; rank < children_.size(); ++rank) {
        if (files[rank + 1].revents == 0) continue;
        if (const std::optional<std::string> words = children_[rank].lifeline.receive()) {
          if (!fault) fault = wire::decode<Fault>(*words);
          continue;
        }
        const pid_t id = children_[rank].id;
        std::erase(living, id);
        fault = {.message = format("rank {} (process {}) {}", rank, id, describe_end(reap(id)))};
        break;
      }
      Children::abandon(fault.value_or(Fault{}));
    }
    end_all(living);
  }

  std::vector<Child> children_;
  // The second becomes readable, and stays so, when the group's end has come.
  std::pair<Descriptor, Descriptor> ending_ = Channel::make_pair();
  std::thread guardian_;
};

class ParentLink final : public Link {
 public:
  ParentLink() : place_(meet_parent()), memory_(kMemoryFile, place_), peers_(peers_of(place_, memory_)) {}

  const Place& place() const override { return place_; }
  const OctavoPeers& peers() const override { return peers_; }

  std::string receive() override {
    std::optional<std::string> message = channel_.receive();
    if (!message) _exit(1);
    return std::move(*message);
  }

  void send(const std::string& message) override { say(channel_, message); }

  [[noreturn]] void fail(const Fault& fault) override {
    say(lifeline_, wire::encode(fault));
    _exit(1);
  }

 private:
  static void say(Channel& channel, const std::string& message) {
    channel.queue(std::make_shared<const std::string>(message));
    channel.flush(true);
  }

  static Descriptor inherited(int number) {
    return {fcntl(number, F_SETFD, FD_CLOEXEC) == 0 ? number : -1, "find the parent of this rank"};
  }

  Place meet_parent() {
    const std::optional<std::string> greeting = channel_.receive();
    if (!greeting) throw DeviceError("{} is only for the ranks that Octavo starts itself", kChildArgument);
    wire::Reader reader(*greeting);
    const auto place = reader.take<Place>();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != reader.take<pid_t>()) _exit(1);
    // Ctrl-C is for the parent to answer. And its other files, a listening socket among them, are not ours.
    std::signal(SIGINT, SIG_IGN);
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, nullptr);
    syscall(SYS_close_range, kFirstOtherFile, ~0U, 0);
    return place;
  }

  Channel channel_ = Channel(inherited(kChannelFile));
  Channel lifeline_ = Channel(inherited(kLifelineFile));
  Place place_;
  SharedMemory memory_;
  OctavoPeers peers_;
};

}  // namespace

std::unique_ptr<Ranks> spawn_ranks(const std::filesystem::path& program, const Place& layout) {
  return std::make_unique<Children>(program, layout);
}

std::unique_ptr<Link> join_parent() { return std::make_unique<ParentLink>(); }

}  // namespace octavo
