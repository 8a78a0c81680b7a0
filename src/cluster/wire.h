// Messages between processes of one build, on machines of one kind: fields in order, as they lie in memory.

#pragma once

#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/error.h"
#include "worker/runner.h"

namespace octavo::wire {

// Each type that owns memory lists its fields once, for both ways. Others may add theirs beside
// the type, for argument-dependent lookup to find.
template <typename Archive>
void fields(Archive& archive, Admission& admission) {
  auto& [slot, length, sampling, prompt_count, history, bank] = admission;
  auto& [settings, biases, suppressed] = sampling;
  archive(slot, length, settings, biases, suppressed, prompt_count, history, bank);
}

template <typename Archive>
void fields(Archive& archive, Adapter::Factors& factors) {
  auto& [module, rank, scale, down, up] = factors;
  archive(module, rank, scale, down, up);
}

template <typename Archive>
void fields(Archive& archive, Adapter& adapter) {
  auto& [name, digest, factors] = adapter;
  archive(name, digest, factors);
}

template <typename Archive>
void fields(Archive& archive, BankUpdate& update) {
  auto& [bank, adapter] = update;
  archive(bank, adapter);
}

template <typename Archive>
void fields(Archive& archive, Tile& tile) {
  auto& [digest, scale, offset, pixels] = tile;
  archive(digest, scale, offset, pixels);
}

template <typename Archive>
void fields(Archive& archive, Encoding& encoding) {
  auto& [place, tile] = encoding;
  archive(place, tile);
}

template <typename Archive>
void fields(Archive& archive, Inset& inset) {
  auto& [first_row, is_mutual, features] = inset;
  archive(first_row, is_mutual, features);
}

template <typename Archive>
void fields(Archive& archive, Step& step) {
  auto& [admissions, page_updates, copies, spans, tokens, queries, bank_updates, encodings, insets] = step;
  archive(admissions, page_updates, copies, spans, tokens, queries, bank_updates, encodings, insets);
}

template <typename Archive>
void fields(Archive& archive, ScoredToken& scored) {
  auto& [token, logprob, rank, top] = scored;
  archive(token, logprob, rank, top);
}

template <typename Archive>
void fields(Archive& archive, CacheSpec& cache) {
  auto& [page_size, pages, groups, state_pages, longest_span, host_pages, pages_beside_step] = cache;
  archive(page_size, pages, groups, state_pages, longest_span, host_pages, pages_beside_step);
}

template <typename Archive>
void fields(Archive& archive, Adaptable& linear) {
  auto& [spellings, inputs, outputs] = linear;
  archive(spellings, inputs, outputs);
}

template <typename Archive>
void fields(Archive& archive, DraftSpec& draft) {
  auto& [limits, groups, vocab_size] = draft;
  archive(limits, groups, vocab_size);
}

template <typename Archive>
void fields(Archive& archive, Survey& survey) {
  auto& [device, limits, footprint, dtype, vocab_size, attention_parity, cache_groups, backend, passed_over, tiles,
         why_no_encoder, adaptable, draft] = survey;
  archive(device, limits, footprint, dtype, vocab_size, attention_parity, cache_groups, backend, passed_over, tiles,
          why_no_encoder, adaptable, draft);
}

template <typename T>
concept List = requires(T list) {
  list.resize(0);
  list.data();
};

template <typename Derived>
class Archive {
 public:
  template <typename... Items>
  void operator()(Items&... items) {
    (visit(items), ...);
  }

 private:
  friend Derived;
  Archive() = default;

  template <typename T>
  void visit(T& item) {
    auto& self = static_cast<Derived&>(*this);
    if constexpr (std::is_trivially_copyable_v<T>) {
      self.bytes(&item, sizeof item);
    } else if constexpr (List<T>) {
      self.size(item);
      if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
        self.bytes(item.data(), item.size() * sizeof item[0]);
      } else {
        for (auto& element : item) visit(element);
      }
    } else {
      fields(self, item);
    }
  }

  // It is never null when it is written, and always when it is read.
  template <typename T>
  void visit(std::shared_ptr<const T>& item) {
    if (!item) item = std::make_shared<T>();
    visit(const_cast<T&>(*item));
  }
};

class Writer : public Archive<Writer> {
 public:
  void bytes(const void* data, size_t count) { message.append(static_cast<const char*>(data), count); }
  void size(const auto& list) {
    const size_t count = list.size();
    bytes(&count, sizeof count);
  }

  std::string message;
};

class Reader : public Archive<Reader> {
 public:
  explicit Reader(std::string_view message) : rest_(message) {}

  template <typename T>
  T take() {
    T item = {};
    (*this)(item);
    return item;
  }

  void bytes(void* data, size_t count) {
    require(count);
    rest_.copy(static_cast<char*>(data), count);
    rest_.remove_prefix(count);
  }
  void size(auto& list) {
    const auto count = take<size_t>();
    require(count);
    list.resize(count);
  }

 private:
  void require(size_t count) const {
    if (count > rest_.size()) throw DeviceError("a message between ranks is cut short: do all run the same build?");
  }

  std::string_view rest_;
};

template <typename... Items>
std::string encode(const Items&... items) {
  Writer writer;
  writer(const_cast<Items&>(items)...);  // Only so that `fields` can serve both ways.
  return std::move(writer.message);
}

template <typename T>
T decode(std::string_view message) {
  return Reader(message).take<T>();
}

}  // namespace octavo::wire
