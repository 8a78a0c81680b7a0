#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "conformance/harness/device.h"
#include "conformance/harness/program.h"

namespace octavo::conformance {

struct Settings {
  OctavoSampling sampling{.temperature = 0, .top_p = 1, .repetition_penalty = 1};
  std::vector<OctavoBias> biases;
  Tokens suppressed;
  std::vector<uint32_t> mask;  // For every draw, unless empty.
  int drawn = 0;               // How many of the admitted tokens were drawn before.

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
  std::map<std::pair<int, int>, int> pages;  // By group and index.
  std::vector<int> own_pages;
  std::map<int, std::map<int, Observation>> rows;  // By value and position.
  std::map<int, Answer> answers;                   // By the position of the logits.
};

// The next tokens of a sequence. One that has yet to be drawn is sent as OCTAVO_NONE. Output rows
// score the token that follows them, and draw it if there is none.
struct Piece {
  Sequence* sequence;
  int count = 1;
  int outputs = 1;
  int slack = 0;  // By how much length_bound is loose.
  int top_logprobs = 3;
};

// Loads a program and plays the engine's part: it hands out slots and shuffled pages, and keeps
// what comes back.
class Runner {
 public:
  // The cache holds `capacity` tokens, and a partial page for each slot.
  Runner(const Device& device, const Program& program, int capacity);

  const Program& program() const { return program_; }
  const std::deque<Sequence>& sequences() const { return sequences_; }

  Sequence& admit(Tokens tokens, Settings settings = {}, int length = 0);
  // Shares the pages of the source's first `length` tokens, computed yet or not.
  Sequence& fork(Sequence& source, int length, Tokens tokens);
  // Its slot and pages are the next to be handed out.
  void release(Sequence& sequence);
  // Fills the arena and every free page with NaNs.
  void poison();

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
  };
  struct Flight {
    std::vector<Row> tokens, outputs;
    std::vector<OctavoQuery> queries;
  };

  void reserve(Sequence& sequence, int from, int to);
  void record(const Flight& flight, size_t span_count);

  const OctavoBackend& api_;
  const Program& program_;
  std::unique_ptr<OctavoModel, void (*)(OctavoModel*)> model_;
  std::vector<int> free_slots_, free_pages_;
  std::deque<Sequence> sequences_;
  std::vector<OctavoAdmission> admissions_;
  std::vector<OctavoPageUpdate> page_updates_;
  std::deque<Flight> flights_;
  int steps_ = 0;
};

}  // namespace octavo::conformance
