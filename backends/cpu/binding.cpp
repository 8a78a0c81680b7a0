#include "cpu/binding.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <limits>
#include <utility>

namespace octavo::cpu {
namespace {

// As the kernel takes a set of CPUs or of nodes.
using Word = unsigned long;
constexpr int kWordBits = std::numeric_limits<Word>::digits;
using Mask = std::array<Word, kMostIds / kWordBits>;

Mask mask_of(const IdList& ids) {
  Mask mask = {};
  for (const int id : ids) mask[id / kWordBits] |= Word{1} << id % kWordBits;
  return mask;
}

bool set_cpus(const IdList& cpus) { return syscall(SYS_sched_setaffinity, 0, sizeof(Mask), mask_of(cpus).data()) == 0; }

bool set_policy(int mode, const IdList& nodes) {
  return syscall(SYS_set_mempolicy, mode, mask_of(nodes).data(), Word{kMostIds}) == 0;
}

}  // namespace

IdList allowed_cpus() {
  Mask mask = {};
  if (syscall(SYS_sched_getaffinity, 0, sizeof mask, mask.data()) < 0) return {0};
  IdList cpus;
  for (int first = 0; Word word : mask) {
    for (; word != 0; word &= word - 1) cpus.push_back(first + std::countr_zero(word));
    first += kWordBits;
  }
  return cpus;
}

bool may_bind_memory() {
  int mode = -1;
  return syscall(SYS_get_mempolicy, &mode, nullptr, Word{0}, nullptr, Word{0}) == 0 && mode == MPOL_DEFAULT;
}

Bound::Bound(const Binding& binding) {
  if (!binding.cpus.empty()) {
    IdList former = allowed_cpus();
    if (former != binding.cpus && set_cpus(binding.cpus)) former_cpus_ = std::move(former);
  }
  // MPOL_BIND would have the process killed when its node is full, though others have room.
  has_policy_ = !binding.nodes.empty() && may_bind_memory() &&
                set_policy(binding.nodes.size() == 1 ? MPOL_PREFERRED : MPOL_INTERLEAVE, binding.nodes);
}

Bound::~Bound() {
  if (has_policy_) set_policy(MPOL_DEFAULT, {});
  if (!former_cpus_.empty()) set_cpus(former_cpus_);
}

}  // namespace octavo::cpu
