#include "cuda/adapters/adapters.h"

#include <algorithm>

#include "common/program.h"

namespace octavo::cuda {
namespace {

using namespace adapters;

int most_tiles(int rows, int banks) { return std::min(rows, rows / kTileRows + banks); }

int most_tiles(const OctavoLimits& limits, OctavoRows rows) {
  return most_tiles(RowCounts{limits.tokens, limits.outputs}.of(rows), limits.banks);
}

// The source is pageable, so it may go once this returns.
template <typename T>
void send(cudaStream_t stream, T* target, const std::vector<T>& source) {
  check(cudaMemcpyAsync(target, source.data(), source.size() * sizeof(T), cudaMemcpyHostToDevice, stream),
        "upload an adapter");
}

}  // namespace

Adapters::Layout::Layout(const OctavoProgram& program)
    : banks(program.limits.banks), rank_steps(ceil_div(program.limits.adapter_rank, kRankStep)) {
  const size_t rank = size_t{kRankStep} * rank_steps;
  for (const OctavoOp* op : backend::ops_of(program)) {
    if (op->kind != OCTAVO_OP_ADAPT) continue;
    const OctavoAdapt& adapt = op->adapt;
    const OctavoValue& in = program.values[adapt.in];
    for (int part = 0; part < adapt.part_count; ++part) {
      sites[adapt.first_site + part] = {in.width, adapt.widths[part], bank_elements, bank_elements + rank * in.width};
      bank_elements += rank * (in.width + adapt.widths[part]);
    }
    site_count = std::max(site_count, adapt.first_site + adapt.part_count);
    const Problem shape = {.depth = in.width, .part_count = adapt.part_count, .rank_steps = rank_steps};
    sums = std::max(sums, most_tiles(program.limits, in.rows) * shape.tile_sums());
  }
}

uint64_t Adapters::workspace_bytes(const OctavoProgram& program) {
  const Layout layout(program);
  return layout.banks * layout.bank_elements * sizeof(uint16_t) + layout.sums * sizeof(float);
}

Adapters::Adapters(const OctavoProgram& program) : layout_(program) {
  if (layout_.sums == 0) return;
  slot_banks_.resize(program.limits.slots, OCTAVO_NONE);
  banks_ = allocate<uint16_t>(layout_.banks * layout_.bank_elements);
  headers_ = allocate_zeros<Header>(static_cast<size_t>(layout_.banks) * layout_.site_count);
  sums_ = allocate<float>(layout_.sums);
  for (const OctavoRows rows : {OCTAVO_ROWS_TOKENS, OCTAVO_ROWS_OUTPUTS}) {
    tiles_.try_emplace(rows, most_tiles(program.limits, rows), /*end_marks=*/1);
  }
}

Problem Adapters::resolve(const OctavoProgram& program, const OctavoAdapt& op, const void* in, void* out) const {
  if (tiles_.empty()) return {};
  Problem problem = {.dtype = program.dtype,
                     .in = static_cast<const uint16_t*>(in),
                     .out = static_cast<uint16_t*>(out),
                     .depth = program.values[op.in].width,
                     .width = program.values[op.out].width,
                     .part_count = op.part_count,
                     .rank_steps = layout_.rank_steps,
                     .tiles = tiles_.at(program.values[op.out].rows).device(),
                     .headers = headers_.get() + op.first_site,
                     .sites = layout_.site_count,
                     .banks = banks_.get(),
                     .bank_elements = layout_.bank_elements,
                     .sums = sums_.get()};
  for (int part = 0, column = 0, block = 0; part < op.part_count; ++part) {
    const Site& site = layout_.sites.at(op.first_site + part);
    problem.parts[part] = {column, site.width, block, site.down, site.up};
    column += site.width;
    block += ceil_div(site.width, kBlockColumns);
  }
  return problem;
}

int Adapters::tiles_for(int rows) const { return most_tiles(rows, layout_.banks); }

void Adapters::fill_bank(cudaStream_t stream, const OctavoBankUpdate& update) {
  uint16_t* const bank = banks_.get() + update.bank * layout_.bank_elements;
  std::vector<Header> headers(layout_.site_count);
  std::vector<uint16_t> padded;
  for (const OctavoFactors& factors : std::span(update.factors, update.factor_count)) {
    const Site& site = layout_.sites.at(factors.site);
    const size_t given = factors.rank, rank = round_up(factors.rank, kRankStep);
    headers[factors.site] = {static_cast<int32_t>(rank), factors.scale};
    padded.assign(rank * site.depth, 0);
    std::copy_n(static_cast<const uint16_t*>(factors.down), given * site.depth, padded.data());
    send(stream, bank + site.down, padded);
    padded.assign(rank * site.width, 0);
    for (int row = 0; row < site.width; ++row) {
      std::copy_n(static_cast<const uint16_t*>(factors.up) + row * given, given, &padded[row * rank]);
    }
    send(stream, bank + site.up, padded);
  }
  send(stream, headers_.get() + static_cast<size_t>(update.bank) * layout_.site_count, headers);
}

std::vector<Tile> Adapters::make_tiles(std::span<const OctavoSpan> spans, OctavoRows rows, int padded) const {
  std::vector<Tile> tiles(tiles_for(padded));
  std::vector<Tile*> open(layout_.banks);  // The tile that each bank is filling.
  Tile* unused = tiles.data();
  for (int row = 0; const OctavoSpan& span : spans) {
    const int bank = slot_banks_[span.slot], end = row + RowCounts{span.token_count, span.output_count}.of(rows);
    for (; bank != OCTAVO_NONE && row < end; ++row) {
      Tile*& tile = open[bank];
      if (tile == nullptr || tile->count == kTileRows) tile = unused++;
      tile->bank = bank;
      tile->rows[tile->count++] = row;
    }
    row = end;
  }
  return tiles;
}

bool Adapters::plan(const Queue& queue, const OctavoStep& step, RowCounts padded) {
  if (tiles_.empty()) return false;
  for (const OctavoBankUpdate& update : std::span(step.bank_updates, step.bank_update_count)) {
    fill_bank(queue.stream, update);
  }
  for (const OctavoAdmission& admission : std::span(step.admissions, step.admission_count)) {
    slot_banks_[admission.slot] = admission.bank;
  }
  const std::span spans(step.spans, step.span_count);
  if (std::ranges::all_of(spans, [&](const OctavoSpan& span) { return slot_banks_[span.slot] == OCTAVO_NONE; })) {
    return false;
  }
  for (auto& [rows, list] : tiles_) list.assign(queue.stream, make_tiles(spans, rows, padded.of(rows)));
  return true;
}

}  // namespace octavo::cuda
