#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "conformance/harness/attachments.h"
#include "conformance/harness/device.h"
#include "conformance/harness/program.h"

namespace octavo::conformance {

struct Settings {
  OctavoSampling sampling{.temperature = 0, .top_p = 1, .repetition_penalty = 1};
  std::vector<OctavoBias> biases;
  Tokens suppressed;
  std::vector<uint32_t> mask;                  // For every draw, unless empty.
  int drawn = 0;                               // How many of the admitted tokens were drawn before.
  std::map<int, std::vector<uint32_t>> masks;  // In place of `mask`, by the position of the token to draw.
  Insets insets;
  int bank = OCTAVO_NONE;

  const std::vector<uint32_t>& mask_at(int position) const {
    return masks.contains(position) ? masks.at(position) : mask;
  }
  bool penalised() const {
    return sampling.repetition_penalty != 1 || sampling.frequency_penalty != 0 || sampling.presence_penalty != 0;
  }
};

struct Observation {
  std::vector<float> numbers;
  std::string where;  // The row's place in its step.
};

struct Answer {
  OctavoQuery query;
  OctavoAnswer answer;
  std::vector<OctavoLogprob> top;
};

// A sequence, and all that the device has said about it.
struct Sequence {
  Tokens tokens;  // Drawn ones are appended.
  Settings settings;
  int prompt_count = 0;
  int slot = 0;
  int length = 0;
  int rewind = 0;                            // By how much the device's length is greater.
  const Adapter* adapter = nullptr;          // What its bank held when it was admitted.
  std::map<std::pair<int, int>, int> pages;  // By table and index; host pages once it is saved.
  std::vector<int> own_pages;
  std::map<int, std::vector<int>> snapshots;       // By length.
  std::map<int, std::map<int, Observation>> rows;  // By value and position.
  std::map<int, Answer> answers;                   // By the position of the logits.
};

// The next tokens of a sequence. One that has yet to be drawn is sent as OCTAVO_NONE. Output rows
// score the token that follows them, and draw it if there is none.
struct Piece {
  Sequence* sequence;
  int count = 1;
  int outputs = 1;
  int top_logprobs = 3;
  int snapshot_after = 0;
  bool is_sparse = false;
  Tokens guesses;  // They follow the `count` tokens. Those that fail are rewound, and their rows forgotten.
  bool ends_with_last_drawn = false;  // The last of the `count` is sent as OCTAVO_NONE even if it is known.
};

// Leaves the test if the device refuses the program.
OctavoFootprint measure(const Device& device, const Program& program);

struct Spare {
  int snapshots = 0, host_pages = 0;
};

// Loads a program and plays the engine's part: it hands out slots and shuffled pages, and keeps
// what comes back.
class Runner {
 public:
  // The cache holds `capacity` tokens, and a partial page and a state for each slot.
  Runner(const Device& device, const Program& program, int capacity, Spare spare = {});

  const Program& program() const { return program_; }
  bool keeps_rule() const { return keeps_rule_; }
  const std::deque<Sequence>& sequences() const { return sequences_; }

  // As the last step's answers have them.
  uint64_t kept_keys() const { return kept_keys_; }
  uint64_t causal_keys() const { return causal_keys_; }

  Sequence& admit(Tokens tokens, Settings settings = {}, int length = 0);
  // Shares the pages of the source's first `length` tokens, computed yet or not, but for those behind
  // a window. It clones a partial page and the snapshot, which earlier steps must have written.
  Sequence& fork(Sequence& source, int length, Tokens tokens);
  // Its slot and pages are the next to be handed out.
  void release(Sequence& sequence);
  // Fills the arena and the free pages with NaNs: all of them, or those next to be handed out.
  void poison(size_t pages = SIZE_MAX);
  // Hands the pages behind its windows to a sequence of NaNs.
  void slide(Sequence& sequence);

  // With the next step. The adapter must outlive the sequences that use it.
  void fill_bank(int bank, const Adapter& adapter);

  // Its next span begins at `length`.
  static void rewind(Sequence& sequence, int length);
  // Likewise, and with the state of its snapshot there: by cloning that, or else by taking over its pages.
  void roll_back(Sequence& sequence, int length, bool clones);

  // Copies go with the next step, and must be asked for in the order of their kinds.
  // Moves all its pages to the host, and releases it.
  void save(Sequence& sequence, OctavoCopyKind kind);
  // Goes on from a saved sequence, in another slot. Its host pages are the next to be handed out.
  Sequence& load(const Sequence& saved, OctavoCopyKind kind);

  void forward(const std::vector<Piece>& pieces);
  void sample();
  // Both of those.
  void submit(const std::vector<Piece>& pieces);
  void retire();
  // Submits and retires, and then records the program's results.
  void run(const std::vector<Piece>& pieces);
  // Up to `length`, or else to the last token.
  void run_in_chunks(Sequence& sequence, int chunk, int length = -1);

 private:
  struct Row {
    Sequence* sequence;
    int position;
    int32_t guess = OCTAVO_NONE;  // Its token, if that is one.
  };
  struct Flight {
    std::vector<Row> tokens, outputs;
    std::vector<OctavoQuery> queries;
  };

  struct Inputs;

  int state_table() const { return static_cast<int>(program_.groups.size()); }
  bool is_behind_window(std::pair<int, int> place, int length) const;
  void announce(Sequence& sequence, std::pair<int, int> place, int page);
  int add_page(Sequence& sequence, std::pair<int, int> place);
  void reserve(Sequence& sequence, int from, int to);
  void reserve_snapshot(Sequence& sequence, int length);
  void add_span(const Piece& piece, Inputs& inputs);
  void add_rows(const Piece& piece, Tokens& tokens);
  void record(const Flight& flight, size_t span_count);

  uint64_t kept_keys_ = 0, causal_keys_ = 0;
  const OctavoBackend& api_;
  const Program& program_;
  std::unique_ptr<OctavoModel, void (*)(OctavoModel*)> model_;
  bool keeps_rule_;
  int state_pages_;
  std::vector<int> free_slots_, free_pages_, free_host_pages_;
  std::deque<Sequence> sequences_;
  std::vector<OctavoAdmission> admissions_;
  std::vector<OctavoPageUpdate> page_updates_;
  std::vector<OctavoCopy> copies_;
  std::map<int, const Adapter*> banks_, new_banks_;
  std::deque<Flight> flights_;
  int steps_ = 0;
};

}  // namespace octavo::conformance
