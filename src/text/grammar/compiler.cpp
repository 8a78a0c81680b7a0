#include "text/grammar/compiler.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <future>
#include <list>
#include <mutex>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/turns.h"
#include "text/grammar/ebnf.h"
#include "text/tokenizer/detokenizer.h"

namespace octavo::grammar {
namespace {

constexpr size_t kMaxCachedGrammars = 256;
// The rest wait their turn, so that compiling leaves cores to the engine.
constexpr int kMostCompiling = 4;
constexpr int kMostUnfinished = 128;

// For rules, and for masks, which grow with the vocabulary.
size_t max_cached_bytes(size_t vocab_size) { return (size_t{16} << 20) + 2048 * vocab_size; }

// XGrammar is given the text of every token, special or not, and no token that ends an output.
// What depends on the request is applied to its masks afterwards.
struct Vocabulary {
  Vocabulary(const Tokenizer& given, int size) : tokenizer(given), words(mask_words(size)) {
    std::vector<std::string> texts(size);
    for (TokenId token = 0; token < size; ++token) {
      texts[token] = tokenizer.token_bytes(token);
      if (tokenizer.is_special(token)) specials.push_back(token);
    }
    info.emplace(texts, xgrammar::VocabType::RAW, size, std::vector<int32_t>{});
  }

  Tokenizer tokenizer;
  size_t words;
  std::vector<TokenId> specials;
  std::optional<xgrammar::TokenizerInfo> info;
};

// What the choices of one request share.
struct Setup {
  std::shared_ptr<const Vocabulary> vocabulary;
  xgrammar::CompiledGrammar grammar;
  std::vector<TokenId> endings;
  std::vector<TokenId> hidden;  // Special tokens that the text would not show.
  bool starts_text = false;     // Whether the prompt has none, so that the first token may lose its space.
};

void fill_mask(xgrammar::GrammarMatcher& matcher, TokenMask mask) {
  auto words = std::ssize(mask);
  DLTensor tensor{mask.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words, nullptr, 0};
  matcher.FillNextTokenBitmask(&tensor);
}

class GrammarFilter final : public TokenFilter {
 public:
  explicit GrammarFilter(std::shared_ptr<const Setup> setup)
      : setup_(std::move(setup)),
        matcher_(setup_->grammar),
        allowed_(setup_->vocabulary->words),
        starts_text_(setup_->starts_text) {}

  void restrict(TokenMask mask) override {
    fill_mask(matcher_, allowed_);
    if (starts_text_) correct_first_tokens();
    for (const TokenId token : setup_->hidden) set(token, false);
    for (const TokenId token : setup_->endings) set(token, matcher_.IsCompleted());
    std::ranges::transform(mask, allowed_, mask.begin(), std::bit_and());
  }

  void accept(TokenId token) override {
    steps_.push_back({.started_text = starts_text_});
    if (std::ranges::count(setup_->endings, token) > 0) return;  // Under ignore_eos, more follows.
    const Tokenizer& tokenizer = setup_->vocabulary->tokenizer;
    const std::string text =
        std::exchange(starts_text_, false) ? tokenizer.first_token_bytes(token) : tokenizer.token_bytes(token);
    if (!text.empty() && !matcher_.AcceptString(text)) throw Error("the grammar allowed token {} in error", token);
    steps_.back().moved = !text.empty();
  }

  void take_back(int count) override {
    for (; count > 0; --count, steps_.pop_back()) {
      if (steps_.back().moved) matcher_.Rollback();
      starts_text_ = steps_.back().started_text;
    }
  }

 private:
  // What accepting a token did.
  struct Step {
    bool started_text;
    bool moved = false;
  };

  void set(TokenId token, bool is_allowed) {
    uint32_t& word = allowed_[token / 32];
    word = is_allowed ? word | mask_bit(token) : word & ~mask_bit(token);
  }

  void correct_first_tokens() {
    const std::vector<std::string>& texts = setup_->grammar.GetTokenizerInfo().GetDecodedVocab();
    for (TokenId token = 0; token < std::ssize(texts); ++token) {
      if (texts[token].find(' ') == std::string::npos) continue;
      const std::string text = setup_->vocabulary->tokenizer.first_token_bytes(token);
      if (text == texts[token]) continue;
      const bool moves = !text.empty() && matcher_.AcceptString(text);
      if (moves) matcher_.Rollback();
      set(token, moves || text.empty());
    }
  }

  std::shared_ptr<const Setup> setup_;
  xgrammar::GrammarMatcher matcher_;
  std::vector<uint32_t> allowed_;
  bool starts_text_;
  std::vector<Step> steps_;
};

void describe(const Form& form, std::string& out) {
  out += format("{} {} {} {} {}:", form.field, int{form.kind}, form.fixed_spacing, form.parts.size(), form.text.size());
  out += form.text;
  for (const Form& part : form.parts) describe(part, out);
}

// The fields are in it because a failure names them, and those who wait share it.
Digest digest_of(const StructuredOutputs& outputs) {
  std::string description = outputs.field + ' ';
  describe(*outputs.form, description);
  return sha256({std::as_bytes(std::span(description))});
}

// XGrammar's messages begin with the time and a line of its source.
std::string_view cause_of(const std::exception& error) {
  std::string_view message = error.what();
  if (const size_t start = message.find("EBNF "); start != std::string_view::npos) message.remove_prefix(start);
  return message.substr(0, message.find('\n'));
}

xgrammar::CompiledGrammar compile_anew(const StructuredOutputs& outputs, const Ebnf& ebnf,
                                       const Vocabulary& vocabulary) {
  try {
    // Its own cache would only hold the same grammars a second time.
    auto grammar = xgrammar::GrammarCompiler(*vocabulary.info, 1, false).CompileGrammar(ebnf.source, ebnf.root);
    xgrammar::GrammarMatcher matcher(grammar);
    std::vector<uint32_t> first(vocabulary.words);
    fill_mask(matcher, first);
    if (!matcher.IsCompleted() && std::ranges::count(first, 0) == std::ssize(first))
      throw Error("no token can begin it");
    return grammar;
  } catch (const std::runtime_error& error) {
    throw InvalidArgument(parameter_of(outputs.field), "{}: {:.300}", outputs.field, cause_of(error));
  }
}

}  // namespace

struct Compiler::State {
  struct Entry {
    Digest digest;
    std::shared_future<xgrammar::CompiledGrammar> grammar;
    size_t bytes = 0;  // Once it is compiled.
  };

  const std::shared_ptr<const Vocabulary>& vocabulary() {
    std::call_once(has_vocabulary, [this] { tables = std::make_shared<const Vocabulary>(tokenizer, vocab_size); });
    return tables;
  }

  xgrammar::CompiledGrammar grammar_of(const StructuredOutputs& outputs) {
    std::unique_lock lock(mutex);
    // The prompts of one request share their form, which may be large.
    if (last_form.lock() != outputs.form) {
      last_form = outputs.form;
      last_digest = digest_of(outputs);
    }
    const Digest digest = last_digest;
    if (const auto found = std::ranges::find(cache, digest, &Entry::digest); found != cache.end()) {
      cache.splice(cache.begin(), cache, found);
      const auto pending = found->grammar;
      lock.unlock();
      return pending.get();
    }
    if (unfinished == kMostUnfinished) throw Overloaded("{} new grammars are waiting to be compiled", unfinished);
    ++unfinished;
    std::promise<xgrammar::CompiledGrammar> promise;
    cache.push_front({digest, promise.get_future().share()});
    lock.unlock();
    try {
      const Turns::Turn turn = turns.take();
      Form form = *outputs.form;
      if (fixed_spacing) fix_spacing(form);
      const Ebnf ebnf = to_ebnf({std::move(form), outputs.field});
      xgrammar::CompiledGrammar grammar = compile_anew(outputs, ebnf, *vocabulary());
      promise.set_value(grammar);
      settle(digest, grammar.MemorySizeBytes());
      return grammar;
    } catch (...) {
      promise.set_exception(std::current_exception());
      settle(digest, std::nullopt);
      throw;
    }
  }

  // Records a grammar's size, or forgets one that failed.
  void settle(const Digest& digest, std::optional<size_t> bytes) {
    const std::scoped_lock lock(mutex);
    --unfinished;
    if (!bytes) cache.remove_if([&](const Entry& entry) { return entry.digest == digest; });
    size_t total = 0;
    for (Entry& entry : cache) total += entry.bytes = entry.digest == digest ? bytes.value_or(0) : entry.bytes;
    const size_t budget = max_cached_bytes(vocab_size);
    for (; cache.size() > 1 && (cache.size() > kMaxCachedGrammars || total > budget); cache.pop_back()) {
      total -= cache.back().bytes;
    }
  }

  const Tokenizer tokenizer;
  const int vocab_size;
  const bool fixed_spacing;
  std::once_flag has_vocabulary;
  std::shared_ptr<const Vocabulary> tables;
  Turns turns{kMostCompiling};
  std::mutex mutex;        // Guards the rest.
  std::list<Entry> cache;  // The latest first.
  int unfinished = 0;
  std::weak_ptr<const Form> last_form;
  Digest last_digest{};
};

Compiler::Compiler(const Tokenizer& tokenizer, int vocab_size, bool fixed_spacing)
    : state_(new State{tokenizer, vocab_size, fixed_spacing}) {}

Compiler::~Compiler() = default;

std::function<std::unique_ptr<TokenFilter>()> Compiler::compile(const StructuredOutputs& outputs,
                                                                const Decoding& decoding) {
  xgrammar::CompiledGrammar grammar = state_->grammar_of(outputs);
  Setup setup{state_->vocabulary(), std::move(grammar), decoding.endings};
  std::erase_if(setup.endings, [&](TokenId token) { return token < 0 || token >= state_->vocab_size; });
  if (decoding.skip_special_tokens) {
    std::ranges::copy_if(setup.vocabulary->specials, std::back_inserter(setup.hidden),
                         [&](TokenId token) { return std::ranges::count(decoding.kept_special_tokens, token) == 0; });
  }
  setup.starts_text = Detokenizer(state_->tokenizer, decoding.prompt, decoding.skip_special_tokens).at_start();
  return [shared = std::make_shared<const Setup>(std::move(setup))] { return std::make_unique<GrammarFilter>(shared); };
}

}  // namespace octavo::grammar
