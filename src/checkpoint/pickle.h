// Reads Python's binary pickles as data. Nothing is imported or called: a global stays a name, and
// a call stays a record of its callee and arguments. Time and memory are linear in the input.

#pragma once

#include <deque>
#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "checkpoint/bytes.h"

namespace octavo {

// Objects may share items and form cycles. Each accessor throws Error for another kind of object.
struct PickleObject {
  enum class Kind : uint8_t { kNone, kInteger, kString, kSequence, kDict, kGlobal, kCall, kPersistent, kOther };

  Kind kind;
  int64_t number = 0;
  // A string, or a global's dotted name.
  std::string_view text;
  // A tuple's or list's items; a dict's keys and values in turn; a call's callee and arguments; or
  // a persistent object's id.
  std::vector<const PickleObject*> items;

  const PickleObject& as(Kind expected) const;
  const PickleObject& item(size_t index) const;
  // An integer that is not negative.
  int64_t size() const;
};

class Pickle {
 public:
  using GlobalFilter = std::function<bool(std::string_view name)>;

  // Reads one pickle, whose bytes must outlive this object. Throws Error, also for a global other
  // than collections.OrderedDict that `is_known` refuses.
  Pickle(ByteReader& reader, const GlobalFilter& is_known);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleObject& root() const { return *stack_.back(); }
  const std::deque<PickleObject>& objects() const { return objects_; }

 private:
  using Items = std::vector<const PickleObject*>;

  void execute(uint8_t opcode, ByteReader& reader, const GlobalFilter& is_known);
  void push(PickleObject object);
  void push_global(std::string_view module, std::string_view name, const GlobalFilter& is_known);
  void push_call(Items callee_and_arguments);
  void push_memo(uint32_t key);
  PickleObject& top();
  Items pop(size_t count);
  Items pop_to_mark();
  void extend_top(PickleObject::Kind kind, const Items& items);
  void count_step();

  std::deque<PickleObject> objects_;
  std::deque<std::string> names_;
  std::vector<PickleObject*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint32_t, PickleObject*> memo_;
  size_t steps_ = 0;
};

}  // namespace octavo
