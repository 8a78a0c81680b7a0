#include "cluster/cluster.h"

#include <cstring>
#include <deque>
#include <tuple>
#include <utility>

#include "base/arithmetic.h"
#include "cluster/wire.h"

namespace octavo {
namespace {

// The first six get a reply. So does each step, from the answering rank, once that has retired it.
enum class Order : uint8_t {
  kStage,
  kUnload,
  kLoad,
  kCountFreeBytes,
  kAllocateCache,
  kDraft,
  kForward,
  kSample,
  kRetire
};

// For each row, or for none; empty for a row without one.
using Masks = std::vector<std::vector<uint32_t>>;

void require_alike(const Survey& first, const Survey& other, int rank) {
  const auto form = [](const Survey& survey) {
    return std::tuple(survey.backend, survey.dtype, survey.vocab_size, survey.cache_groups.size(),
                      survey.device.max_steps_in_flight);
  };
  if (form(first) == form(other) && std::memcmp(&first.limits, &other.limits, sizeof first.limits) == 0) return;
  throw DeviceError(
      "rank 0 on {} and rank {} on {} differ in their model, back end or limits: give all the same "
      "flags, with --device, --max-num-seqs and --max-num-batched-tokens among them",
      first.device.name, rank, other.device.name);
}

class Follower {
 public:
  Follower(Link& link, Worker& worker) : link_(link), worker_(worker) {}

  void carry_out(std::string_view message) {
    wire::Reader reader(message);
    switch (reader.take<Order>()) {
      case Order::kStage: return stage({reader.take<std::string>(), reader.take<bool>()});
      case Order::kUnload: worker_.unload(); return link_.send({});
      case Order::kLoad: worker_.load(); return link_.send({});
      case Order::kCountFreeBytes: return link_.send(wire::encode(worker_.free_bytes().front()));
      case Order::kAllocateCache: worker_.allocate_cache(reader.take<CacheSpec>()); return link_.send({});
      case Order::kDraft: return link_.send(wire::encode(worker_.run_draft(reader.take<std::vector<Step>>())));
      case Order::kForward: return forward(reader.take<Step>());
      case Order::kSample: return sample(reader.take<Masks>());
      case Order::kRetire: return retire_until(reader.take<uint64_t>());
    }
  }

 private:
  // The reply is why it cannot, or else nothing and a survey.
  void stage(const WeightsChoice& weights) {
    try {
      link_.send(wire::encode(std::string(), worker_.stage(weights).front()));
    } catch (const LoadError& error) {
      link_.send(wire::encode(std::string(error.what())));
    }
  }

  // A pipeline has more steps in flight than any one device may.
  void forward(Step step) {
    if (std::ssize(in_flight_) == worker_.max_steps_in_flight()) retire_until(retired_ + 1);
    worker_.forward(in_flight_.emplace_back(std::move(step)));
  }

  void sample(const Masks& masks) {
    std::vector<const uint32_t*> rows;
    rows.reserve(masks.size());
    for (const std::vector<uint32_t>& mask : masks) rows.push_back(mask.empty() ? nullptr : mask.data());
    worker_.sample(in_flight_.back(), rows);
    // A host computes while it is waited for, and gains nothing from having the next step queued.
    if (worker_.survey().device.is_host != 0) retire_until(retired_ + in_flight_.size());
  }

  void retire_until(uint64_t count) {
    for (; retired_ < count; ++retired_) {
      const StepResult result = worker_.wait(in_flight_.front());
      in_flight_.pop_front();
      if (link_.place().rank == link_.place().answering_rank())
        link_.send(wire::encode(worker_.sparse_tally(), result));
    }
  }

  Link& link_;
  Worker& worker_;
  std::deque<Step> in_flight_;
  uint64_t retired_ = 0;
};

}  // namespace

Cluster::Cluster(std::shared_ptr<Ranks> ranks, const Place& layout) : ranks_(std::move(ranks)), layout_(layout) {
  for (int rank = 0; rank < layout_.ranks(); ++rank) {
    surveys_.push_back(wire::decode<Survey>(ranks_->receive(rank)));
    require_alike(surveys_.front(), surveys_.back(), rank);
  }
}

void Cluster::load() { ask_all(wire::encode(Order::kLoad)); }

std::vector<uint64_t> Cluster::free_bytes() {
  std::vector<uint64_t> counts;
  for (const std::string& reply : ask_all(wire::encode(Order::kCountFreeBytes))) {
    counts.push_back(wire::decode<uint64_t>(reply));
  }
  return counts;
}

void Cluster::allocate_cache(const CacheSpec& cache) { ask_all(wire::encode(Order::kAllocateCache, cache)); }

std::vector<Survey> Cluster::stage(const WeightsChoice& weights) {
  std::vector<Survey> staged;
  for (const std::string& reply : ask_all(wire::encode(Order::kStage, weights.folder, weights.must_be_unchanged))) {
    wire::Reader reader(reply);
    if (const auto cause = reader.take<std::string>(); !cause.empty())
      throw LoadError("rank {}: {}", staged.size(), cause);
    staged.push_back(reader.take<Survey>());
  }
  return staged;
}

void Cluster::unload() { ask_all(wire::encode(Order::kUnload)); }

// One for each stage, and what one device can have queued.
int Cluster::max_steps_in_flight() const { return layout_.stages - 1 + surveys_.front().device.max_steps_in_flight; }

void Cluster::forward(const Step& step) { tell(0, layout_.ranks(), wire::encode(Order::kForward, step)); }

void Cluster::sample(const Step& /*step*/, std::span<const uint32_t* const> masks) {
  Masks rows(masks.size());
  for (size_t row = 0; row < masks.size(); ++row) {
    if (masks[row] != nullptr) rows[row].assign(masks[row], masks[row] + ceil_div(surveys_.front().vocab_size, 32));
  }
  tell(0, layout_.answering_rank(), wire::encode(Order::kSample, Masks()));
  tell(layout_.answering_rank(), layout_.ranks(), wire::encode(Order::kSample, rows));
}

// All ranks wait for the step, since only then would one notice that its device has failed.
StepResult Cluster::wait(const Step& /*step*/) {
  ++retired_;
  if (surveys_.front().device.is_host == 0) tell(0, layout_.ranks(), wire::encode(Order::kRetire, retired_));
  const std::string reply = ranks_->receive(layout_.answering_rank());
  wire::Reader reader(reply);
  sparse_tally_ = reader.take<SparseTally>();
  return reader.take<StepResult>();
}

std::vector<StepResult> Cluster::run_draft(const std::vector<Step>& steps) {
  const int rank = layout_.answering_rank();
  tell(rank, rank + 1, wire::encode(Order::kDraft, steps));
  return wire::decode<std::vector<StepResult>>(ranks_->receive(rank));
}

void Cluster::tell(int first_rank, int end_rank, std::string message) {
  const auto shared = std::make_shared<const std::string>(std::move(message));
  for (int rank = first_rank; rank < end_rank; ++rank) ranks_->send(rank, shared);
}

std::vector<std::string> Cluster::ask_all(std::string message) {
  tell(0, layout_.ranks(), std::move(message));
  std::vector<std::string> replies;
  replies.reserve(layout_.ranks());
  for (int rank = 0; rank < layout_.ranks(); ++rank) replies.push_back(ranks_->receive(rank));
  return replies;
}

void obey(Link& link, Worker& worker) {
  link.send(wire::encode(worker.survey()));
  for (Follower follower(link, worker);;) follower.carry_out(link.receive());
}

}  // namespace octavo
