#include "cuda/cache/cache.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "cuda/cache/clone.h"

namespace octavo::cuda {
namespace {

constexpr size_t kMostPlaneBytes = size_t{1} << 30;
// Loads that wait for saves do so once for this many.
constexpr size_t kSavesPerWait = 16;

std::span<const OctavoCopy> of_kind(std::span<const OctavoCopy> copies, OctavoCopyKind kind) {
  return std::ranges::equal_range(copies, kind, {}, &OctavoCopy::kind);
}

}  // namespace

Cache::Cache(const Device& device, const PageShape& shape, int pages, int host_pages)
    : host_(device, host_pages, shape.bytes()) {
  const size_t banks = std::max<size_t>(1, ceil_div(pages * shape.cell_bytes, kMostPlaneBytes));
  const size_t plane_bytes = ceil_div<size_t>(pages, banks) * shape.cell_bytes;
  memory_ = allocate<std::byte>(banks * shape.planes * plane_bytes);
  layout_ = {shape, memory_.get(), plane_bytes};
}

// A device that has failed has nothing left to wait for.
Cache::~Cache() {
  cudaStreamSynchronize(saving_.get());
  cudaStreamSynchronize(loading_.get());
}

void Cache::copy_before_spans(const Queue& queue, Staging& staging, std::span<const OctavoCopy> copies) {
  const auto admit_transfers = [&] {
    order(queue.stream, saving_.get());
    order(queue.stream, loading_.get());
  };
  await_transfers(queue);
  if (copies.empty()) return;

  if (copies.front().kind <= OCTAVO_LOAD) {
    admit_transfers();
    transfer(of_kind(copies, OCTAVO_SAVE), of_kind(copies, OCTAVO_LOAD));
    await_transfers(queue);
  }
  if (const std::span clones = of_kind(copies, OCTAVO_CLONE); !clones.empty()) {
    const std::span<Clone> staged = staging.take<Clone>(clones.size());
    std::ranges::transform(clones, staged.begin(), [&](const OctavoCopy& copy) {
      return Clone{layout_.place_of(copy.from), layout_.place_of(copy.to)};
    });
    clone_pages(queue, layout_, staged);
  }
  if (copies.back().kind >= OCTAVO_SAVE_BESIDE) admit_transfers();
}

void Cache::copy_beside_spans(std::span<const OctavoCopy> copies) {
  transfer(of_kind(copies, OCTAVO_SAVE_BESIDE), of_kind(copies, OCTAVO_LOAD_BESIDE));
}

// A load waits only for the saves that name one of its pages, so both directions are busy even when each load takes
// the page that a save has just left.
void Cache::transfer(std::span<const OctavoCopy> saves, std::span<const OctavoCopy> loads) {
  if (saves.empty() && loads.empty()) return;
  transferring_ = true;
  // How many saves must be done before each page is overwritten, and before each host page is read.
  std::unordered_map<int32_t, size_t> page_needs, host_page_needs;
  for (size_t i = 0; i < saves.size() && !loads.empty(); ++i) {
    page_needs[saves[i].from] = host_page_needs[saves[i].to] = i + 1;
  }

  size_t queued = 0, awaited = 0;
  const auto queue_saves = [&](size_t count) {
    for (; queued < std::min(count, saves.size()); ++queued) save(saves[queued]);
  };
  for (size_t i = 0; i < loads.size(); ++i) {
    if (const size_t need = std::max(page_needs[loads[i].to], host_page_needs[loads[i].from]); need > awaited) {
      queue_saves(round_up(need, kSavesPerWait));
      order(saving_.get(), loading_.get());
      awaited = queued;
    }
    load(loads[i]);
    queue_saves(i + 1);  // In turns, since the host blocks when either stream is a thousand copies behind.
  }
  queue_saves(saves.size());
}

void Cache::save(const OctavoCopy& copy) const {
  const auto& [planes, cell_bytes] = layout_.shape;
  check(cudaMemcpy2DAsync(host_[copy.to], cell_bytes, layout_.cell(0, layout_.place_of(copy.from)), layout_.plane_bytes,
                          cell_bytes, planes, cudaMemcpyDeviceToHost, saving_.get()),
        "save a page");
}

void Cache::load(const OctavoCopy& copy) const {
  const auto& [planes, cell_bytes] = layout_.shape;
  check(cudaMemcpy2DAsync(layout_.cell(0, layout_.place_of(copy.to)), layout_.plane_bytes, host_[copy.from], cell_bytes,
                          cell_bytes, planes, cudaMemcpyHostToDevice, loading_.get()),
        "load a page");
}

void Cache::await_transfers(const Queue& queue) {
  if (!std::exchange(transferring_, false)) return;
  order(saving_.get(), queue.stream);
  order(loading_.get(), queue.stream);
}

void Cache::order(cudaStream_t earlier, cudaStream_t later) const {
  check(cudaEventRecord(event_.get(), earlier), "order copies");
  check(cudaStreamWaitEvent(later, event_.get()), "order copies");
}

}  // namespace octavo::cuda
