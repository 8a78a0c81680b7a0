#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "text/grammar/spec.h"
#include "text/token_filter.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo::grammar {

// How a request's tokens become text, since it is the text that must fit.
struct Decoding {
  std::span<const TokenId> prompt;
  std::vector<TokenId> endings;  // They add no text, and are allowed just where the output is whole.
  bool skip_special_tokens = true;
  std::span<const TokenId> kept_special_tokens;
};

// Compiles grammars for one vocabulary, and keeps the latest. It does no work before the first.
// Any thread may use it.
class Compiler {
 public:
  // `vocab_size` is the model's, which may differ from the tokenizer's. `fixed_spacing` overrules each form's.
  Compiler(const Tokenizer& tokenizer, int vocab_size, bool fixed_spacing = false);
  ~Compiler();
  Compiler(const Compiler&) = delete;
  Compiler& operator=(const Compiler&) = delete;

  // Returns what makes a filter for each choice, and may outlive this. It can take seconds, and
  // waits if another thread is compiling the same grammar. Throws InvalidArgument or Overloaded.
  std::function<std::unique_ptr<TokenFilter>()> compile(const StructuredOutputs& outputs, const Decoding& decoding);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace octavo::grammar
