#include "conformance/harness/runner.h"

#include <numeric>
#include <utility>

namespace octavo::conformance {
namespace {

std::vector<int> shuffled_numbers(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  Random(count).shuffle(numbers);
  return numbers;
}

int take_last(std::vector<int>& pool) {
  if (pool.empty()) throw Error("the test needs more slots or pages");
  const int item = pool.back();
  pool.pop_back();
  return item;
}

int32_t token_at(const Sequence& sequence, int position) {
  return position < std::ssize(sequence.tokens) ? sequence.tokens[position] : OCTAVO_NONE;
}

template <typename T>
int32_t count_of(const std::vector<T>& items) {
  return static_cast<int32_t>(items.size());
}

}  // namespace

// What a step points to. Images and adapters are copies, which are spoiled once the device has been given them.
struct Runner::Inputs {
  std::vector<OctavoSpan> spans;
  Tokens tokens;
  std::vector<OctavoInset> insets;
  std::vector<OctavoBankUpdate> bank_updates;
  std::deque<std::vector<OctavoFactors>> factors;
  std::deque<std::vector<float>> buffers;

  // For the positions from `begin` to `end` of the span that is about to be added.
  void add_inset(const Inset& inset, int begin, int end) {
    const int first = std::max(inset.first, begin), count = std::min(inset.end(), end) - first;
    if (count <= 0) return;
    OCTAVO_CHECK(!inset.is_mutual || count == inset.count);
    const size_t width = inset.values.size() / inset.count;
    const float* values = inset.values.data() + (first - inset.first) * width;
    insets.push_back({.first_row = count_of(tokens) + first - begin,
                      .row_count = count,
                      .is_mutual = static_cast<uint8_t>(inset.is_mutual),
                      .values = width == 0 ? nullptr : buffers.emplace_back(values, values + count * width).data()});
  }

  void add_bank(int bank, const Adapter& adapter) {
    const auto copy_of = [&](const Weight& weight) {
      float* const copy = buffers.emplace_back(weight.data.size()).data();
      weight.read(0, weight.rows, copy);
      return copy;
    };
    std::vector<OctavoFactors>& list = factors.emplace_back();
    for (const auto& [site, each] : adapter) {
      list.push_back({site, each.down.rows, each.scale, copy_of(each.down), copy_of(each.up)});
    }
    bank_updates.push_back({bank, count_of(list), list.data()});
  }

  void spoil() {
    for (std::vector<float>& buffer : buffers) std::ranges::fill(buffer, NAN);
  }
};

OctavoFootprint measure(const Device& device, const Program& program) {
  std::vector<const OctavoOp*> ops;
  OctavoProgram view = program.view(ops);
  view.read_weight = [](void*, int32_t, int32_t, int32_t, void*) {
    check_failed("measure reads no weight", __FILE__, __LINE__);
  };
  OctavoFootprint footprint{.size = sizeof footprint};
  OctavoError error{};
  const OctavoStatus status = device.api().measure(device.handle(), &view, &footprint, &error);
  if (status == OCTAVO_UNSUPPORTED || status == OCTAVO_NEEDS_BF16) leave_refused(error.message);
  if (status != OCTAVO_OK) throw Error("measure returned status {}: {}", static_cast<int>(status), error.message);
  return footprint;
}

Runner::Runner(const Device& device, const Program& program, int capacity, Spare spare)
    : api_(device.api()),
      program_(program),
      model_(nullptr, api_.unload),
      keeps_rule_(device.info().keeps_rule != 0),
      state_pages_(measure(device, program).state_pages),
      free_slots_(shuffled_numbers(program.limits.slots)),
      free_pages_(
          shuffled_numbers((capacity / program.limits.page_size + program.limits.slots) * count_of(program.groups) +
                           (program.limits.slots + spare.snapshots) * state_pages_)),
      free_host_pages_(shuffled_numbers(spare.host_pages)) {
  std::vector<const OctavoOp*> ops;
  const OctavoProgram view = program.view(ops);
  OctavoModel* model = nullptr;
  call("load", api_.load, device.handle(), &view, &model);
  model_.reset(model);
  call("allocate_cache", api_.allocate_cache, model, count_of(free_pages_), spare.host_pages);
}

Sequence& Runner::admit(Tokens tokens, Settings settings, int length) {
  Sequence& sequence = sequences_.emplace_back();
  sequence.prompt_count = count_of(tokens) - settings.drawn;
  sequence.tokens = std::move(tokens);
  sequence.settings = std::move(settings);
  sequence.slot = take_last(free_slots_);
  sequence.length = length;
  const Settings& kept = sequence.settings;
  if (banks_.contains(kept.bank)) sequence.adapter = banks_.at(kept.bank);
  admissions_.push_back({.slot = sequence.slot,
                         .length = length,
                         .sampling = kept.sampling,
                         .bias_count = count_of(kept.biases),
                         .suppressed_count = count_of(kept.suppressed),
                         .biases = kept.biases.data(),
                         .suppressed = kept.suppressed.data(),
                         .history_count = kept.penalised() ? count_of(sequence.tokens) : 0,
                         .prompt_count = kept.penalised() ? sequence.prompt_count : 0,
                         .history = sequence.tokens.data(),
                         .bank = kept.bank});
  return sequence;
}

Sequence& Runner::fork(Sequence& source, int length, Tokens tokens) {
  const int page_size = program_.limits.page_size;
  reserve(source, 0, length);
  std::copy_n(source.tokens.begin(), length, tokens.begin());
  Sequence& sequence = admit(std::move(tokens), {}, length);
  for (const auto& [place, page] : source.pages) {
    const auto [table, index] = place;
    if (table == state_table()) {
      if (length > 0) copies_.push_back({OCTAVO_CLONE, source.snapshots.at(length)[index], add_page(sequence, place)});
    } else if (index < length / page_size) {
      if (!is_behind_window(place, length)) announce(sequence, place, page);
    } else if (index * page_size < length) {
      copies_.push_back({OCTAVO_CLONE, page, add_page(sequence, place)});
    }
  }
  return sequence;
}

void Runner::release(Sequence& sequence) {
  free_slots_.push_back(sequence.slot);
  free_pages_.insert(free_pages_.end(), sequence.own_pages.begin(), sequence.own_pages.end());
}

void Runner::poison(size_t pages) {
  const OctavoLimits& limits = program_.limits;
  const bool writes_pages = program_.has(OCTAVO_OP_ROPE_STORE) || state_pages_ > 0;
  const int groups = count_of(program_.groups);
  // With states, most pages are to go to those.
  const size_t longest = state_pages_ > 0 ? 1 : std::max(limits.tokens / limits.page_size, 1);
  std::vector<int> poisoned;
  do {
    const size_t wanted = std::min(free_pages_.size() / groups, (pages - poisoned.size() - 1) / groups + 1);
    const int count = std::min(static_cast<int>(std::min(longest, wanted)) * limits.page_size, limits.positions);
    Sequence& sequence = admit(Tokens(count + 1, kPoison));
    while (sequence.length < count) {
      submit({{&sequence, std::min(count - sequence.length, limits.tokens)}});
      retire();
    }
    poisoned.insert(poisoned.end(), sequence.own_pages.begin(), sequence.own_pages.end());
    free_slots_.push_back(sequence.slot);
    sequences_.pop_back();
  } while (writes_pages && poisoned.size() < pages && count_of(free_pages_) >= groups + state_pages_);
  free_pages_.insert(free_pages_.end(), poisoned.begin(), poisoned.end());
}

void Runner::slide(Sequence& sequence) {
  const size_t freed = std::erase_if(sequence.pages, [&](const auto& entry) {
    if (!is_behind_window(entry.first, sequence.length) || std::erase(sequence.own_pages, entry.second) == 0)
      return false;
    free_pages_.push_back(entry.second);
    return true;
  });
  if (freed > 0) poison(freed);
}

void Runner::fill_bank(int bank, const Adapter& adapter) { banks_[bank] = new_banks_[bank] = &adapter; }

void Runner::rewind(Sequence& sequence, int length) {
  sequence.rewind += sequence.length - length;
  sequence.length = length;
}

void Runner::roll_back(Sequence& sequence, int length, bool clones) {
  rewind(sequence, length);
  for (int index = 0; index < state_pages_; ++index) {
    const int page = sequence.snapshots.at(length)[index];
    if (clones) {
      copies_.push_back({OCTAVO_CLONE, page, sequence.pages.at({state_table(), index})});
    } else {
      announce(sequence, {state_table(), index}, page);
    }
  }
}

void Runner::save(Sequence& sequence, OctavoCopyKind kind) {
  for (auto& [place, page] : sequence.pages) {
    copies_.push_back({kind, page, take_last(free_host_pages_)});
    page = copies_.back().to;
  }
  release(sequence);
}

Sequence& Runner::load(const Sequence& saved, OctavoCopyKind kind) {
  Sequence& sequence = admit(saved.tokens, {}, saved.length);
  for (const auto& [place, host_page] : saved.pages) {
    copies_.push_back({kind, host_page, add_page(sequence, place)});
    free_host_pages_.push_back(host_page);
  }
  return sequence;
}

bool Runner::is_behind_window(std::pair<int, int> place, int length) const {
  const int window = place.first == state_table() ? 0 : program_.groups[place.first].window;
  return window > 0 && (place.second + 1) * program_.limits.page_size <= length - (window - 1);
}

void Runner::announce(Sequence& sequence, std::pair<int, int> place, int page) {
  sequence.pages[place] = page;
  page_updates_.push_back({.slot = sequence.slot, .group = place.first, .index = place.second, .page = page});
}

int Runner::add_page(Sequence& sequence, std::pair<int, int> place) {
  const int page = sequence.own_pages.emplace_back(take_last(free_pages_));
  announce(sequence, place, page);
  return page;
}

void Runner::reserve(Sequence& sequence, int from, int to) {
  const auto need = [&](int table, int index) {
    if (!sequence.pages.contains({table, index})) add_page(sequence, {table, index});
  };
  for (int index = 0; index < state_pages_; ++index) need(state_table(), index);
  const int page_size = program_.limits.page_size;
  for (int index = from / page_size; index * page_size < to; ++index) {
    for (int group = 0; group < count_of(program_.groups); ++group) need(group, index);
  }
}

void Runner::reserve_snapshot(Sequence& sequence, int length) {
  for (int index = state_pages_; index < 2 * state_pages_; ++index) {
    sequence.snapshots[length].push_back(add_page(sequence, {state_table(), index}));
    sequence.pages.erase({state_table(), index});
  }
}

void Runner::submit(const std::vector<Piece>& pieces) {
  forward(pieces);
  sample();
}

void Runner::add_span(const Piece& piece, Inputs& inputs) {
  Sequence& sequence = *piece.sequence;
  const int guesses = count_of(piece.guesses), end = sequence.length + piece.count + guesses;
  OCTAVO_CHECK(piece.count > 0 && piece.outputs <= piece.count && end <= program_.limits.positions);
  reserve(sequence, sequence.length, end);
  if (piece.snapshot_after > 0) reserve_snapshot(sequence, sequence.length + piece.snapshot_after);
  inputs.spans.push_back({.slot = sequence.slot,
                          .token_count = piece.count + guesses,
                          .output_count = piece.outputs + guesses,
                          .length = end,
                          .snapshot_after = piece.snapshot_after,
                          .is_sparse = static_cast<uint8_t>(piece.is_sparse),
                          .rewind = std::exchange(sequence.rewind, 0),
                          .guesses = guesses});
  for (const Inset& inset : sequence.settings.insets) inputs.add_inset(inset, sequence.length, end);
  add_rows(piece, inputs.tokens);
  sequence.length = end;
}

void Runner::add_rows(const Piece& piece, Tokens& tokens) {
  Flight& flight = flights_.back();
  Sequence& sequence = *piece.sequence;
  const int merged = program_.merged_rows;
  for (int index = 0; index < piece.count + count_of(piece.guesses); ++index) {
    const Row row{&sequence, sequence.length + index,
                  index < piece.count ? OCTAVO_NONE : piece.guesses[index - piece.count]};
    const bool is_known = index < piece.count - (piece.ends_with_last_drawn ? 1 : 0);
    tokens.push_back(is_known ? token_at(sequence, row.position) : row.guess);
    flight.tokens.push_back(row);
    if (merged > 1 ? (index + 1) % merged != 0 : index < piece.count - piece.outputs) continue;
    flight.outputs.push_back(row);
    if (program_.logits == OCTAVO_NONE) continue;
    flight.queries.push_back({.token = token_at(sequence, row.position + 1), .top_logprobs = piece.top_logprobs});
  }
}

void Runner::forward(const std::vector<Piece>& pieces) {
  const Flight& flight = flights_.emplace_back();
  Inputs inputs;
  for (const Piece& piece : pieces) add_span(piece, inputs);
  for (const auto& [bank, adapter] : new_banks_) inputs.add_bank(bank, *adapter);
  OCTAVO_CHECK(count_of(flight.tokens) <= program_.limits.tokens &&
               count_of(flight.queries) <= program_.limits.outputs);
  OCTAVO_CHECK(std::ranges::is_sorted(copies_, {}, &OctavoCopy::kind));

  const OctavoStep step{.size = sizeof step,
                        .admission_count = count_of(admissions_),
                        .page_update_count = count_of(page_updates_),
                        .copy_count = count_of(copies_),
                        .span_count = count_of(inputs.spans),
                        .token_count = count_of(inputs.tokens),
                        .admissions = admissions_.data(),
                        .page_updates = page_updates_.data(),
                        .copies = copies_.data(),
                        .spans = inputs.spans.data(),
                        .tokens = inputs.tokens.data(),
                        .inset_count = count_of(inputs.insets),
                        .bank_update_count = count_of(inputs.bank_updates),
                        .insets = inputs.insets.data(),
                        .bank_updates = inputs.bank_updates.data()};
  call("forward", api_.forward, model_.get(), &step);
  inputs.spoil();
  admissions_.clear();
  page_updates_.clear();
  copies_.clear();
  new_banks_.clear();
}

void Runner::sample() {
  const Flight& flight = flights_.back();
  std::vector<const uint32_t*> masks;
  for (size_t row = 0; row < flight.queries.size(); ++row) {
    const std::vector<uint32_t>& mask =
        flight.outputs[row].sequence->settings.mask_at(flight.outputs[row].position + 1);
    if (mask.empty() || flight.queries[row].token != OCTAVO_NONE) continue;
    masks.resize(flight.queries.size());
    masks[row] = mask.data();
  }
  const OctavoQueries queries{.size = sizeof queries,
                              .count = count_of(flight.queries),
                              .rows = flight.queries.data(),
                              .masks = masks.empty() ? nullptr : masks.data()};
  call("sample", api_.sample, model_.get(), &queries);
}

void Runner::retire() {
  const Flight flight = std::move(flights_.front());
  flights_.pop_front();
  ++steps_;
  OctavoAnswers answers{.size = sizeof answers};
  call("wait", api_.wait, model_.get(), &answers);
  kept_keys_ = answers.kept_keys;
  causal_keys_ = answers.causal_keys;
  if (answers.count != count_of(flight.queries)) {
    throw Error("step {} has {} answers to {} queries", steps_, answers.count, flight.queries.size());
  }
  bool counts = true;
  for (int row = 0; row < answers.count; ++row) {
    const auto [sequence, position, guess] = flight.outputs[row];
    if (const int32_t token = answers.rows[row].token; token < 0 || token >= program_.values[program_.logits].width) {
      throw Error("row {} of step {} answered {}, which is no token", row, steps_, token);
    }
    counts = guess == OCTAVO_NONE || (counts && guess == answers.rows[row - 1].token);
    if (!counts) {
      rewind(*sequence, sequence->length - 1);
      continue;
    }
    Answer& kept = sequence->answers[position] = {.query = flight.queries[row], .answer = answers.rows[row]};
    for (int i = 0; i < kept.query.top_logprobs; ++i)
      kept.top.push_back(answers.top[row * program_.limits.top_logprobs + i]);
    if (kept.query.token == OCTAVO_NONE) sequence->tokens.push_back(kept.answer.token);
  }
}

void Runner::run(const std::vector<Piece>& pieces) {
  submit(pieces);
  const Flight flight = flights_.front();
  retire();
  record(flight, pieces.size());
}

void Runner::record(const Flight& flight, size_t span_count) {
  for (const int value : program_.results()) {
    const std::vector<Row>& rows = program_.values[value].rows == OCTAVO_ROWS_TOKENS ? flight.tokens : flight.outputs;
    if (rows.empty()) continue;
    const size_t width = program_.values[value].width;
    std::vector<float> numbers(rows.size() * width);
    call("read_value", api_.read_value, model_.get(), value, count_of(rows), numbers.data());
    for (size_t row = 0; row < rows.size(); ++row) {
      if (rows[row].position >= rows[row].sequence->length) continue;
      rows[row].sequence->rows[value][rows[row].position] = {
          .numbers = {numbers.data() + row * width, numbers.data() + (row + 1) * width},
          .where = format("row {} of {} in step {} ({} tokens in {} spans)", row, rows.size(), steps_,
                          flight.tokens.size(), span_count)};
    }
  }
}

void Runner::run_in_chunks(Sequence& sequence, int chunk, int length) {
  const int end = length < 0 ? count_of(sequence.tokens) : length;
  while (sequence.length < end) {
    const int count = std::min(chunk, end - sequence.length);
    run({{&sequence, count, std::min(count, program_.limits.outputs)}});
  }
}

}  // namespace octavo::conformance
