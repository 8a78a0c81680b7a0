#include "conformance/harness/runner.h"

#include <numeric>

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

Runner::Runner(const Device& device, const Program& program, int capacity)
    : api_(device.api()),
      program_(program),
      model_(nullptr, api_.unload),
      free_slots_(shuffled_numbers(program.limits.slots)),
      free_pages_(
          shuffled_numbers((capacity / program.limits.page_size + program.limits.slots) * count_of(program.groups))) {
  std::vector<const OctavoOp*> ops;
  const OctavoProgram view = program.view(ops);
  OctavoModel* model = nullptr;
  call("load", api_.load, device.handle(), &view, &model);
  model_.reset(model);
  call("allocate_cache", api_.allocate_cache, model, count_of(free_pages_), 0);
}

Sequence& Runner::admit(Tokens tokens, Settings settings, int length) {
  Sequence& sequence = sequences_.emplace_back();
  sequence.prompt_count = count_of(tokens) - settings.drawn;
  sequence.tokens = std::move(tokens);
  sequence.settings = std::move(settings);
  sequence.slot = take_last(free_slots_);
  sequence.length = length;
  const Settings& kept = sequence.settings;
  admissions_.push_back({.slot = sequence.slot,
                         .length = length,
                         .sampling = kept.sampling,
                         .bias_count = count_of(kept.biases),
                         .suppressed_count = count_of(kept.suppressed),
                         .biases = kept.biases.data(),
                         .suppressed = kept.suppressed.data(),
                         .history_count = kept.penalised() ? count_of(sequence.tokens) : 0,
                         .prompt_count = kept.penalised() ? sequence.prompt_count : 0,
                         .history = sequence.tokens.data()});
  return sequence;
}

Sequence& Runner::fork(Sequence& source, int length, Tokens tokens) {
  OCTAVO_CHECK(length % program_.limits.page_size == 0);
  reserve(source, 0, length);
  std::copy_n(source.tokens.begin(), length, tokens.begin());
  Sequence& sequence = admit(std::move(tokens), {}, length);
  for (const auto& [place, page] : source.pages) {
    if (place.second >= length / program_.limits.page_size) continue;
    sequence.pages[place] = page;
    page_updates_.push_back({.slot = sequence.slot, .group = place.first, .index = place.second, .page = page});
  }
  return sequence;
}

void Runner::release(Sequence& sequence) {
  free_slots_.push_back(sequence.slot);
  free_pages_.insert(free_pages_.end(), sequence.own_pages.begin(), sequence.own_pages.end());
}

void Runner::poison() {
  const OctavoLimits& limits = program_.limits;
  const bool stores = std::ranges::count(program_.ops, OCTAVO_OP_ROPE_STORE, &OctavoOp::kind) > 0;
  const int groups = count_of(program_.groups);
  std::vector<int> poisoned;
  do {
    const int pages = std::min(std::max(limits.tokens / limits.page_size, 1), count_of(free_pages_) / groups);
    const int count = std::min(pages * limits.page_size, limits.positions);
    Sequence& sequence = admit(Tokens(count + 1, kPoison));
    while (sequence.length < count) {
      submit({{&sequence, std::min(count - sequence.length, limits.tokens)}});
      retire();
    }
    poisoned.insert(poisoned.end(), sequence.own_pages.begin(), sequence.own_pages.end());
    free_slots_.push_back(sequence.slot);
    sequences_.pop_back();
  } while (stores && !free_pages_.empty());
  free_pages_.insert(free_pages_.end(), poisoned.begin(), poisoned.end());
}

void Runner::reserve(Sequence& sequence, int from, int to) {
  const int page_size = program_.limits.page_size;
  for (int index = from / page_size; index * page_size < to; ++index) {
    for (int group = 0; group < count_of(program_.groups); ++group) {
      if (sequence.pages.contains({group, index})) continue;
      const int page = sequence.own_pages.emplace_back(take_last(free_pages_));
      sequence.pages[{group, index}] = page;
      page_updates_.push_back({.slot = sequence.slot, .group = group, .index = index, .page = page});
    }
  }
}

void Runner::submit(const std::vector<Piece>& pieces) {
  forward(pieces);
  sample();
}

void Runner::forward(const std::vector<Piece>& pieces) {
  const OctavoLimits& limits = program_.limits;
  Flight& flight = flights_.emplace_back();
  std::vector<OctavoSpan> spans;
  Tokens tokens;
  for (const Piece& piece : pieces) {
    Sequence& sequence = *piece.sequence;
    const int end = sequence.length + piece.count;
    OCTAVO_CHECK(piece.count > 0 && piece.outputs <= piece.count && end <= limits.positions);
    reserve(sequence, sequence.length, end);
    spans.push_back({.slot = sequence.slot,
                     .token_count = piece.count,
                     .output_count = piece.outputs,
                     .length_bound = std::min(end + piece.slack, limits.positions)});
    for (int position = sequence.length; position < end; ++position) {
      tokens.push_back(token_at(sequence, position));
      flight.tokens.push_back({&sequence, position});
      if (position < end - piece.outputs) continue;
      flight.outputs.push_back({&sequence, position});
      flight.queries.push_back({.token = token_at(sequence, position + 1), .top_logprobs = piece.top_logprobs});
    }
    sequence.length = end;
  }
  OCTAVO_CHECK(count_of(tokens) <= limits.tokens && count_of(flight.queries) <= limits.outputs);

  const OctavoStep step{.size = sizeof step,
                        .admission_count = count_of(admissions_),
                        .page_update_count = count_of(page_updates_),
                        .span_count = count_of(spans),
                        .token_count = count_of(tokens),
                        .admissions = admissions_.data(),
                        .page_updates = page_updates_.data(),
                        .spans = spans.data(),
                        .tokens = tokens.data()};
  call("forward", api_.forward, model_.get(), &step);
  admissions_.clear();
  page_updates_.clear();
}

void Runner::sample() {
  const Flight& flight = flights_.back();
  std::vector<const uint32_t*> masks;
  for (size_t row = 0; row < flight.queries.size(); ++row) {
    const std::vector<uint32_t>& mask = flight.outputs[row].sequence->settings.mask;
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
  if (answers.count != count_of(flight.queries)) {
    throw Error("step {} has {} answers to {} queries", steps_, answers.count, flight.queries.size());
  }
  for (int row = 0; row < answers.count; ++row) {
    const auto [sequence, position] = flight.outputs[row];
    Answer& kept = sequence->answers[position] = {.query = flight.queries[row], .answer = answers.rows[row]};
    if (kept.answer.token < 0 || kept.answer.token >= program_.values[program_.logits].width) {
      throw Error("row {} of step {} answered {}, which is no token", row, steps_, kept.answer.token);
    }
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
