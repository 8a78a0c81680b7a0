// The parts of the CPU back end that the conformance suite cannot see.

#include "cpu/host.h"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <set>
#include <string>

#include "cpu/placement.h"
#include "cpu/thread_pool.h"
#include "support/scratch.h"

namespace octavo::cpu {
namespace {

constexpr uint64_t kGiB = uint64_t{1} << 30;

// A machine with 16 GiB, 12 of them free, and eight CPUs, of which i and i + 4 share a core.
class Limits : public testing::Test {
 protected:
  Limits() {
    root_.write("proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 1024 kB\nMemAvailable: 12582912 kB\n");
    for (int cpu = 0; cpu < 8; ++cpu) {
      root_.write("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list",
                  std::to_string(cpu % 4) + "," + std::to_string(cpu % 4 + 4) + "\n");
    }
  }

  void join(const std::string& cgroups, const std::string& mounts) const {
    root_.write("proc/self/cgroup", cgroups);
    root_.write("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts);
  }
  void set(const std::string& file, const std::string& text) const {
    root_.write("sys/fs/cgroup/" + file, text + "\n");
  }
  int threads(const std::vector<int>& cpus = {0, 1, 2, 3, 4, 5, 6, 7}) const {
    return choose_placement(read_host(cpus, root_.path()), {.local_ranks = 1}, {}).threads;
  }
  std::pair<uint64_t, uint64_t> total_and_free() const {
    const HostMemory memory = host_memory(root_.path());
    return {memory.total_bytes, memory.free_bytes};
  }

 private:
  test::Scratch root_;
};

TEST_F(Limits, WithoutCgroupsTheMachineIsTheLimit) {
  EXPECT_EQ(threads(), 4);
  EXPECT_EQ(threads({0, 4}), 1);
  EXPECT_EQ(threads({4, 5}), 2);
  EXPECT_EQ(threads({20, 21, 22}), 3);  // Of unknown topology.
  EXPECT_EQ(total_and_free(), std::pair(16 * kGiB, 12 * kGiB));
}

TEST_F(Limits, TheTightestAncestorLimitsAVersion2Cgroup) {
  join("0::/pod/app\n", "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n");
  set("pod/app/cpu.max", "max 100000");
  set("pod/app/memory.max", "max");
  EXPECT_EQ(threads(), 4);
  EXPECT_EQ(total_and_free(), std::pair(16 * kGiB, 12 * kGiB));

  set("pod/cpu.max", "250000 100000");
  set("pod/memory.max", std::to_string(4 * kGiB));
  set("pod/memory.current", std::to_string(3 * kGiB));
  set("pod/memory.stat", "anon 1\ninactive_file " + std::to_string(kGiB) + "\nactive_file " + std::to_string(kGiB));
  EXPECT_EQ(threads(), 2);
  EXPECT_EQ(total_and_free(), std::pair(4 * kGiB, 3 * kGiB));

  set("pod/app/cpu.max", "10000 100000");
  set("pod/app/memory.max", std::to_string(kGiB));
  set("pod/app/memory.current", std::to_string(2 * kGiB));
  EXPECT_EQ(threads(), 1);
  EXPECT_EQ(total_and_free(), std::pair(kGiB, uint64_t{0}));
}

TEST_F(Limits, AVersion1ContainerSeesOnlyItsOwnCgroup) {
  join("5:cpuset:/other\n4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/\n",
       "31 22 0:27 /docker/a /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
       "32 22 0:28 /docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  set("cpu,cpuacct/cpu.cfs_quota_us", "-1");
  set("cpu,cpuacct/cpu.cfs_period_us", "50000");
  set("memory/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_EQ(threads(), 4);
  EXPECT_EQ(total_and_free(), std::pair(16 * kGiB, 12 * kGiB));

  set("cpu,cpuacct/cpu.cfs_quota_us", "150000");
  set("memory/memory.limit_in_bytes", std::to_string(2 * kGiB));
  set("memory/memory.usage_in_bytes", std::to_string(2 * kGiB));
  set("memory/memory.stat", "inactive_file 5\ntotal_inactive_file " + std::to_string(kGiB));
  EXPECT_EQ(threads(), 3);
  EXPECT_EQ(total_and_free(), std::pair(2 * kGiB, kGiB));
}

TEST(ThreadPool, EveryItemOfEveryLoopRunsOnce) {
  for (const int size : {1, 2, 5}) {
    ThreadPool pool(size);
    for (int loop = 0; loop < 5000; ++loop) {
      std::vector<std::atomic<int>> runs(loop % 67);
      const int count = static_cast<int>(runs.size());
      pool.for_each(count, [&](int item, int /*thread*/) { runs[item] += 1; });
      pool.for_ranges(count, 1 + loop % 5, [&](int begin, int end, int /*thread*/) {
        for (int item = begin; item < end; ++item) runs[item] += 10;
      });
      for (const std::atomic<int>& run : runs) ASSERT_EQ(run, 11);
    }
  }
}

TEST(ThreadPool, SleepingThreadsWakeAndEachHasItsOwnNumber) {
  ThreadPool pool(4);
  for (int loop = 0; loop < 10; ++loop) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::latch all_working(4);
    std::vector<int> numbers(4);
    pool.for_each(4, [&](int item, int thread) {
      all_working.arrive_and_wait();
      if (thread != 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));  // The caller falls asleep too.
      numbers[item] = thread;
    });
    EXPECT_EQ(std::set(numbers.begin(), numbers.end()), std::set({0, 1, 2, 3}));
  }
}

}  // namespace
}  // namespace octavo::cpu
