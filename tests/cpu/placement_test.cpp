// Which cores and memory a rank takes, on machines that exist only as the files of /sys and /proc.

#include "cpu/placement.h"

#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <latch>
#include <string>

#include "common/entry.h"
#include "cpu/thread_pool.h"
#include "support/scratch.h"

namespace octavo::cpu {
namespace {

using Lines = std::vector<std::string>;

constexpr uint64_t kGiB = uint64_t{1} << 30;

TEST(IdList, IsReadAndWrittenAsLinuxDoes) {
  EXPECT_EQ(parse_ids("8, 0 - 2,1"), (IdList{0, 1, 2, 8}));
  for (const char* bad : {"", ",", "1,", "-1", "1-", "3-2", "1-2-3", "0x1", "1 2", "8192", "0-99999999999", "a"}) {
    EXPECT_EQ(parse_ids(bad), std::nullopt) << bad;
  }
  EXPECT_EQ(describe_ids({0, 1, 2, 8, 10, 11}), "0-2,8,10-11");
  EXPECT_EQ(describe_ids({0, 2, 4, 6, 8, 10}), "0,2,...,10");
}

// Each socket is a node of 64 GiB, with 16 cores. CPUs i and i + 32 share one.
class TwoSockets : public testing::Test {
 protected:
  TwoSockets() {
    root.write("proc/meminfo", "MemTotal: 134217728 kB\nMemAvailable: 104857600 kB\n");
    allow_memory("0-1");
    set_nodes({"0-15,32-47", "16-31,48-63"});
    for (int cpu = 0; cpu < 64; ++cpu) {
      root.write("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list",
                 std::to_string(cpu % 32) + "," + std::to_string(cpu % 32 + 32) + "\n");
    }
  }

  void set_nodes(const Lines& cpus) const {
    root.write("sys/devices/system/node/online", "0-" + std::to_string(cpus.size() - 1) + "\n");
    for (int node = 0; const std::string& list : cpus) {
      root.write("sys/devices/system/node/node" + std::to_string(node++) + "/cpulist", list + "\n");
    }
  }
  void allow_memory(const std::string& nodes) const {
    root.write("proc/self/status", "Name:\toctavo\nMems_allowed:\t3\nMems_allowed_list:\t" + nodes + "\nmore:\t1\n");
  }
  void limit(const std::string& file, const std::string& text) const {
    root.write("proc/self/cgroup", "0::/\n");
    root.write("proc/self/mountinfo", "30 22 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
    root.write("sys/fs/cgroup/" + file, text);
  }

  // What each rank chooses.
  Lines place(int ranks, const std::string& mask = "0-63", const std::string& bind = "auto") {
    const Host host = read_host(*parse_ids(mask), root.path());
    Lines lines;
    options.local_ranks = ranks;
    for (options.local_rank = 0; options.local_rank < ranks; ++options.local_rank) {
      lines.push_back(describe_placement(choose_placement(host, options, {"BIND", bind})));
    }
    return lines;
  }
  std::string refusal(int ranks, const std::string& bind) {
    try {
      return "accepted: " + place(ranks, "0-31", bind).front();
    } catch (const backend::Failure& failure) {
      return failure.what();
    }
  }

  test::Scratch root;
  OctavoDeviceOptions options = {};
};

TEST_F(TwoSockets, ALoneRankTakesEveryPhysicalCoreButOneForHttp) {
  EXPECT_EQ(place(1), Lines{"31 threads on CPUs 1-31, memory on nodes 0-1"});
}

TEST_F(TwoSockets, RanksShareOutNodesAndThenCores) {
  EXPECT_EQ(place(2),
            (Lines{"15 threads on CPUs 1-15, memory on node 0", "16 threads on CPUs 16-31, memory on node 1"}));
  EXPECT_EQ(place(4),
            (Lines{"7 threads on CPUs 1-7, memory on node 0", "8 threads on CPUs 8-15, memory on node 0",
                   "8 threads on CPUs 16-23, memory on node 1", "8 threads on CPUs 24-31, memory on node 1"}));
  EXPECT_EQ(place(3)[1], "11 threads on CPUs 10-20, memory on nodes 0-1");
}

TEST_F(TwoSockets, AnyCountOfRanksGetsCoresOfTheirOwn) {
  const Host host = read_host(*parse_ids("0-28,32-63"), root.path());
  for (options.local_ranks = 1; options.local_ranks <= 32; ++options.local_ranks) {
    std::vector<int> users(32);
    for (options.local_rank = 0; options.local_rank < options.local_ranks; ++options.local_rank) {
      const Placement placement = choose_placement(host, options, {});
      ASSERT_GE(placement.threads, 1);
      ASSERT_EQ(placement.threads, std::ssize(placement.binding.cpus));
      for (const int cpu : placement.binding.cpus) ++users[cpu % 32];
    }
    EXPECT_EQ(std::count(users.begin() + 1, users.end(), 1), 31) << options.local_ranks;
  }
}

TEST_F(TwoSockets, SocketsMayTakeTurnsAtNumbers) {
  Lines cpus = {"0", "1"};
  for (int cpu = 2; cpu < 64; ++cpu) cpus[cpu % 2] += "," + std::to_string(cpu);
  set_nodes(cpus);
  EXPECT_EQ(place(2), (Lines{"15 threads on CPUs 2,4,...,30, memory on node 0",
                             "16 threads on CPUs 1,3,...,31, memory on node 1"}));
}

TEST_F(TwoSockets, SocketsMayHaveSeveralNodesAndNodesNoMemoryOrNoCores) {
  set_nodes({"0-7,32-39", "8-15,40-47", "16-23,48-55", "24-31,56-63", ""});
  allow_memory("0-2,4");
  EXPECT_EQ(place(2),
            (Lines{"15 threads on CPUs 1-15, memory on nodes 0-1", "16 threads on CPUs 16-31, memory on node 2"}));
  EXPECT_EQ(place(4)[3], "8 threads on CPUs 24-31");
  allow_memory("0");
  EXPECT_EQ(place(4)[0], "7 threads on CPUs 1-7");
}

TEST_F(TwoSockets, TheMaskLimitsTheChoice) {
  EXPECT_EQ(place(1, "16-31,48-63"), Lines{"16 threads on CPUs 16-31, memory on node 1"});
  EXPECT_EQ(place(1, "3,35,36"), Lines{"2 threads on CPUs 3,36, memory on node 0"});
  // A share ends with its node if that is nearly fair, and otherwise does not.
  EXPECT_EQ(place(2, "0-29")[1], "14 threads on CPUs 16-29, memory on node 1");
  EXPECT_EQ(place(2, "14-29")[0], "8 threads on CPUs 14-21, memory on nodes 0-1");
  EXPECT_EQ(place(3, "0-1"), Lines(3, "1 thread, not bound"));
}

TEST_F(TwoSockets, ALauncherMayHaveDividedTheCores) {
  options.has_own_cpus = 1;
  EXPECT_EQ(place(2, "16-31,48-63"), Lines(2, "16 threads on CPUs 16-31, memory on node 1"));
}

TEST_F(TwoSockets, UnderAQuotaTheSystemPicksAmongAllCpus) {
  limit("cpu.max", "850000 100000");
  EXPECT_EQ(place(1), Lines{"8 threads on CPUs 0-63, memory on nodes 0-1"});
  EXPECT_EQ(place(2), (Lines{"4 threads on CPUs 0-15,32-47, memory on node 0",
                             "4 threads on CPUs 16-31,48-63, memory on node 1"}));
  limit("cpu.max", "2400000 100000");
  EXPECT_EQ(place(1), Lines{"23 threads on CPUs 1-31,33-63, memory on nodes 0-1"});
}

TEST_F(TwoSockets, ACountOfThreadsIsObeyed) {
  options.threads = 16;
  EXPECT_EQ(place(2)[0], "16 threads on CPUs 0-15, memory on node 0");
  options.threads = 32;
  EXPECT_EQ(place(2)[0], "32 threads on CPUs 0-15,32-47, memory on node 0");
  EXPECT_EQ(place(1, "0-63", "0-3"), Lines{"32 threads on CPUs 0-3, memory on node 0"});
}

TEST_F(TwoSockets, TheSettingOverridesTheTopology) {
  EXPECT_EQ(place(1, "0-63", "0-29"), Lines{"30 threads on CPUs 0-29, memory on nodes 0-1"});
  EXPECT_EQ(place(2, "0-63", "16-19,48 | 32-33"),
            (Lines{"5 threads on CPUs 16-19,48, memory on node 1", "2 threads on CPUs 32-33, memory on node 0"}));
  EXPECT_EQ(place(2, "0-63", "nobind"), (Lines{"15 threads, not bound", "16 threads, not bound"}));
  EXPECT_EQ(place(1, "0-63", "all"), Lines{"31 threads, not bound"});
}

TEST_F(TwoSockets, ABadSettingIsNamed) {
  EXPECT_EQ(refusal(2, "0-7"), "BIND is '0-7', but this host runs 2 ranks: give one list of CPUs for each");
  EXPECT_EQ(refusal(1, "0|1"), "BIND is '0|1', but this host runs 1 rank: give one list of CPUs for each");
  EXPECT_EQ(refusal(2, "0-7|30-33"), "BIND is '0-7|30-33', but CPU 32 is not among those allowed here: 0-31");
  for (const std::string bad : {"0-7|", "7-0", "0-7;8-15", "none"}) {
    EXPECT_TRUE(refusal(2, bad).starts_with("BIND is '" + bad + "', but must be auto, nobind, or a list"));
  }
}

TEST_F(TwoSockets, ARankCountsOnItsShareOfTheHostWithinItsNodes) {
  root.write("sys/devices/system/node/node1/meminfo",
             "Node 1 MemTotal: 67108864 kB\nNode 1 MemFree: 31457280 kB\nNode 1 Active(anon): 25165824 kB\n"
             "Node 1 Active(file): 4194304 kB\nNode 1 Inactive(file): 5242880 kB\nNode 1 SReclaimable: 1048576 kB\n");
  const auto gibibytes = [&](const IdList& nodes, int ranks) {
    const HostMemory memory = memory_share(nodes, ranks, root.path());
    return std::pair<int, int>(memory.total_bytes / kGiB, memory.free_bytes / kGiB);
  };
  EXPECT_EQ(gibibytes({}, 1), std::pair(128, 100));
  EXPECT_EQ(gibibytes({1}, 1), std::pair(64, 40));
  EXPECT_EQ(gibibytes({1}, 4), std::pair(32, 25));
  limit("memory.max", std::to_string(20 * kGiB));
  EXPECT_EQ(gibibytes({1}, 2), std::pair(10, 10));
}

TEST(Binding, HoldsThePoolsThreadsAndThenFreesTheCaller) {
  const IdList before = allowed_cpus(), last = {before.back()};
  ThreadPool pool(3, {last});
  {
    const Bound bound(pool.binding());
    std::latch all_working(3);
    pool.for_each(3, [&](int /*item*/, int /*thread*/) {
      all_working.arrive_and_wait();
      EXPECT_EQ(allowed_cpus(), last);
    });
  }
  EXPECT_EQ(allowed_cpus(), before);
}

TEST(Binding, SetsThePolicyOfMemoryWhileItLasts) {
  if (!may_bind_memory()) GTEST_SKIP() << "this process may not set a NUMA policy";
  const auto mode = [] {
    int found = -1;
    syscall(SYS_get_mempolicy, &found, nullptr, 0UL, nullptr, 0UL);
    return found;
  };
  {
    const Bound bound({{}, {0}});
    EXPECT_EQ(mode(), MPOL_PREFERRED);
    const Bound overruled({{}, {0, 1}});
    EXPECT_EQ(mode(), MPOL_PREFERRED);
  }
  EXPECT_EQ(mode(), MPOL_DEFAULT);
  const Bound bound({{}, {0, 1}});
  EXPECT_EQ(mode(), MPOL_INTERLEAVE);
}

}  // namespace
}  // namespace octavo::cpu
