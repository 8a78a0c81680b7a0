#include "cpu/banks.h"

#include <algorithm>
#include <span>
#include <string>

#include "common/entry.h"
#include "cpu/packed.h"
#include "cpu/program.h"
#include "cpu/strip.h"

namespace octavo::cpu {
namespace {

// The depths are those that the PairKernels take, for a rounded row and for a part of one.
size_t down_strip_bytes(OctavoDType dtype, int in_width) {
  return element_bytes(dtype) * kStripWidth * round_up(in_width, kRunSteps);
}
size_t up_panel_bytes(OctavoDType dtype, int rank) {
  return element_bytes(dtype) * kPanelWidth * round_up(rank, kStripWidth);
}

size_t down_room(const OctavoProgram& program, const OctavoAdapt& op) {
  return down_strip_bytes(program.dtype, program.values[op.in].width) * op.part_count *
         ceil_div(program.limits.adapter_rank, kStripWidth);
}
size_t up_room(const OctavoProgram& program, int width) {
  return up_panel_bytes(program.dtype, program.limits.adapter_rank) * ceil_div(width, kPanelWidth);
}

// The matrix's rows become the columns of strips or of panels, which lie one after another.
template <bool kIsPanel>
void pack(OctavoDType dtype, const std::byte* matrix, int rows, size_t columns, std::byte* out, size_t bytes_each) {
  constexpr int kWidth = kIsPanel ? kPanelWidth : kStripWidth;
  std::fill_n(out, ceil_div(rows, kWidth) * bytes_each, std::byte{});
  with_type(dtype, [&]<typename T>(T) {
    constexpr auto kIndex = kIsPanel ? panel_index<T> : strip_index<T>;
    for (int row = 0; row < rows; ++row) {
      const T* const from = reinterpret_cast<const T*>(matrix) + row * columns;
      T* const to = reinterpret_cast<T*>(out + row / kWidth * bytes_each);
      for (size_t step = 0; step < columns; ++step) to[kIndex(step, row % kWidth)] = from[step];
    }
  });
}

[[noreturn]] void fail(const char* what, int number) {
  throw backend::Failure(OCTAVO_FAILED, std::string("the program has no room for ") + what + std::to_string(number));
}

}  // namespace

Banks::Banks(const OctavoProgram& program)
    : dtype_(program.dtype),
      bank_count_(program.limits.banks),
      most_rank_(program.limits.adapter_rank),
      memory_(bytes(program), "the adapters") {
  for (const OctavoOp* op : ops_of(program)) {
    if (op->kind != OCTAVO_OP_ADAPT) continue;
    for (int part = 0; part < op->adapt.part_count; ++part) {
      sites_[op->adapt.first_site + part] = {static_cast<int>(ops_.size()), part};
    }
    ops_.push_back({op->adapt, program.values[op->adapt.in].width, std::vector<Factors>(bank_count_)});
  }
  // Bank by bank, so that one that is never filled takes no memory.
  std::byte* next = memory_.data();
  for (int bank = 0; bank < bank_count_; ++bank) {
    for (Op& op : ops_) {
      Factors& factors = op.banks[bank];
      factors.down = next;
      factors.down_strip_bytes = down_strip_bytes(dtype_, op.in_width);
      next += down_room(program, op.shape);
      for (int part = 0; part < op.shape.part_count; ++part) {
        factors.parts[part].up = next;
        next += up_room(program, op.shape.widths[part]);
      }
    }
  }
}

size_t Banks::bytes(const OctavoProgram& program) {
  size_t bytes = 0;
  for (const OctavoOp* op : ops_of(program)) {
    if (op->kind != OCTAVO_OP_ADAPT) continue;
    bytes += down_room(program, op->adapt);
    for (const int width : std::span(op->adapt.widths, op->adapt.part_count)) bytes += up_room(program, width);
  }
  return bytes * program.limits.banks;
}

Banks::Update Banks::copy(const OctavoBankUpdate& update) const {
  if (update.bank < 0 || update.bank >= bank_count_) fail("bank ", update.bank);
  Update copied = {.bank = update.bank};
  for (const OctavoFactors& factors : std::span(update.factors, update.factor_count)) {
    const auto site = sites_.find(factors.site);
    if (site == sites_.end()) fail("site ", factors.site);
    if (factors.rank < 1 || factors.rank > most_rank_) fail("factors of rank ", factors.rank);
    const auto [op, part] = site->second;
    const auto copy_of = [&](const void* matrix, int width) {
      const auto* const start = static_cast<const std::byte*>(matrix);
      return std::vector(start, start + element_bytes(dtype_) * factors.rank * width);
    };
    copied.sites.push_back({op, part, factors.rank, factors.scale, copy_of(factors.down, ops_[op].in_width),
                            copy_of(factors.up, ops_[op].shape.widths[part])});
  }
  return copied;
}

void Banks::apply(const Update& update, ThreadPool& pool) {
  for (Op& op : ops_) {
    op.banks[update.bank].down_strips = 0;
    for (Factors::Part& part : op.banks[update.bank].parts) part.rank = 0;
  }
  for (const Update::Site& site : update.sites) {
    Factors& factors = ops_[site.op].banks[update.bank];
    Factors::Part& part = factors.parts[site.part];
    part = {site.rank, site.scale, factors.down_strips, part.up, up_panel_bytes(dtype_, site.rank)};
    factors.down_strips += ceil_div(site.rank, kStripWidth);
  }
  pool.for_each(static_cast<int>(update.sites.size()), [&](int index, int /*thread*/) {
    const Update::Site& site = update.sites[index];
    const Op& op = ops_[site.op];
    const Factors& factors = op.banks[update.bank];
    const Factors::Part& part = factors.parts[site.part];
    pack<false>(dtype_, site.down.data(), site.rank, op.in_width,
                factors.down + part.first_strip * factors.down_strip_bytes, factors.down_strip_bytes);
    pack<true>(dtype_, site.up.data(), op.shape.widths[site.part], site.rank, part.up, part.up_panel_bytes);
  });
}

}  // namespace octavo::cpu
