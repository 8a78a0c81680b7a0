#include "checkpoint/pickle.h"

#include <array>

namespace octavo {
namespace {

using Kind = PickleObject::Kind;

// A tensor takes about 30.
constexpr size_t kMaxSteps = 1 << 22;
constexpr std::string_view kOrderedDict = "collections.OrderedDict";

// Those of protocols 2 to 5 that a state dict can hold, as Python's pickletools names them.
enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kShortBinUnicode = 0x8C,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

std::string_view name_of(Kind kind) {
  constexpr std::array kNames{"None",     "an integer", "a string",  "a tuple or list", "a dict",
                              "a global", "a call",     "a storage", "another number"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string_view read_line(ByteReader& reader) {
  const std::string_view line = as_text(reader.take(std::min(as_text(reader.rest()).find('\n'), reader.rest().size())));
  reader.take(1);
  return line;
}

PickleObject integer(int64_t number) { return {.kind = Kind::kInteger, .number = number}; }

PickleObject string(Bytes bytes) { return {.kind = Kind::kString, .text = as_text(bytes)}; }

PickleObject long_integer(Bytes bytes) {
  if (bytes.size() > sizeof(int64_t)) return {.kind = Kind::kOther};
  if (bytes.empty()) return integer(0);
  int64_t number = bytes.back() >= std::byte{0x80} ? -1 : 0;
  std::memcpy(&number, bytes.data(), bytes.size());
  return integer(number);
}

}  // namespace

const PickleObject& PickleObject::as(Kind expected) const {
  if (kind != expected) throw Error("the pickle has {} in place of {}", name_of(kind), name_of(expected));
  return *this;
}

const PickleObject& PickleObject::item(size_t index) const {
  if (index >= items.size()) throw Error("the pickle has {} with too few items", name_of(kind));
  return *items[index];
}

int64_t PickleObject::size() const {
  if (as(Kind::kInteger).number < 0) throw Error("the pickle has {} in place of a size", number);
  return number;
}

Pickle::Pickle(ByteReader& reader, const GlobalFilter& is_known) {
  for (uint8_t opcode = 0; (opcode = reader.read<uint8_t>()) != kStop;) {
    count_step();
    execute(opcode, reader, is_known);
  }
  top();
}

void Pickle::execute(uint8_t opcode, ByteReader& reader, const GlobalFilter& is_known) {
  switch (opcode) {
    case kProto: reader.take(1); break;
    case kFrame: reader.take(8); break;
    case kMark: marks_.push_back(stack_.size()); break;

    case kNone: push({.kind = Kind::kNone}); break;
    case kNewFalse: push(integer(0)); break;
    case kNewTrue: push(integer(1)); break;
    case kBinInt1: push(integer(reader.read<uint8_t>())); break;
    case kBinInt2: push(integer(reader.read<uint16_t>())); break;
    case kBinInt: push(integer(reader.read<int32_t>())); break;
    case kLong1: push(long_integer(reader.take(reader.read<uint8_t>()))); break;
    case kBinFloat:
      reader.take(8);
      push({.kind = Kind::kOther});
      break;
    case kShortBinUnicode:
    case kShortBinString:
    case kShortBinBytes: push(string(reader.take(reader.read<uint8_t>()))); break;
    case kBinUnicode:
    case kBinString:
    case kBinBytes: push(string(reader.take(reader.read<uint32_t>()))); break;

    case kEmptyTuple:
    case kEmptyList: push({.kind = Kind::kSequence}); break;
    case kTuple1:
    case kTuple2:
    case kTuple3: push({.kind = Kind::kSequence, .items = pop(opcode - kTuple1 + 1)}); break;
    case kTuple: push({.kind = Kind::kSequence, .items = pop_to_mark()}); break;
    case kAppend: extend_top(Kind::kSequence, pop(1)); break;
    case kAppends: extend_top(Kind::kSequence, pop_to_mark()); break;
    case kEmptyDict: push({.kind = Kind::kDict}); break;
    case kSetItem: extend_top(Kind::kDict, pop(2)); break;
    case kSetItems: extend_top(Kind::kDict, pop_to_mark()); break;

    case kBinPut: memo_[reader.read<uint8_t>()] = &top(); break;
    case kLongBinPut: memo_[reader.read<uint32_t>()] = &top(); break;
    case kMemoize: memo_[memo_.size()] = &top(); break;
    case kBinGet: push_memo(reader.read<uint8_t>()); break;
    case kLongBinGet: push_memo(reader.read<uint32_t>()); break;

    case kGlobal: {
      const std::string_view module = read_line(reader);
      push_global(module, read_line(reader), is_known);
      break;
    }
    case kStackGlobal: {
      const Items parts = pop(2);
      push_global(parts[0]->as(Kind::kString).text, parts[1]->as(Kind::kString).text, is_known);
      break;
    }
    case kReduce: push_call(pop(2)); break;
    case kBinPersId: push({.kind = Kind::kPersistent, .items = pop(1)}); break;
    case kBuild: pop(1); break;  // Attributes, such as a state dict's _metadata.
    default: throw Error("the pickle has the unsupported opcode {:#04x} at offset {}", opcode, reader.position() - 1);
  }
}

void Pickle::push(PickleObject object) { stack_.push_back(&objects_.emplace_back(std::move(object))); }

void Pickle::push_global(std::string_view module, std::string_view name, const GlobalFilter& is_known) {
  const std::string_view dotted = names_.emplace_back(format("{}.{}", module, name));
  if (dotted != kOrderedDict && !is_known(dotted)) {
    throw Error("the pickle refers to {}, which is not plain tensor data: convert the model to safetensors",
                printable(dotted));
  }
  push({.kind = Kind::kGlobal, .text = dotted});
}

void Pickle::push_call(Items callee_and_arguments) {
  const Items& arguments = callee_and_arguments[1]->as(Kind::kSequence).items;
  if (callee_and_arguments[0]->as(Kind::kGlobal).text != kOrderedDict) {
    push({.kind = Kind::kCall, .items = std::move(callee_and_arguments)});
    return;
  }
  push({.kind = Kind::kDict});
  if (arguments.empty()) return;
  // Python 2 passed the items as a list of pairs.
  for (const PickleObject* pair : arguments[0]->as(Kind::kSequence).items) {
    count_step();
    extend_top(Kind::kDict, {&pair->item(0), &pair->item(1)});
  }
}

void Pickle::push_memo(uint32_t key) {
  const auto found = memo_.find(key);
  if (found == memo_.end()) throw Error("the pickle recalls object {}, which it never stored", key);
  stack_.push_back(found->second);
}

PickleObject& Pickle::top() {
  if (stack_.empty()) throw Error("the pickle reads an empty stack");
  return *stack_.back();
}

Pickle::Items Pickle::pop(size_t count) {
  if (count > stack_.size()) throw Error("the pickle reads an empty stack");
  Items items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
  stack_.resize(stack_.size() - count);
  return items;
}

Pickle::Items Pickle::pop_to_mark() {
  if (marks_.empty() || marks_.back() > stack_.size()) throw Error("the pickle lacks a mark");
  const size_t count = stack_.size() - marks_.back();
  marks_.pop_back();
  return pop(count);
}

void Pickle::extend_top(Kind kind, const Items& items) {
  top().as(kind);
  top().items.insert(top().items.end(), items.begin(), items.end());
}

void Pickle::count_step() {
  if (++steps_ > kMaxSteps) throw Error("the pickle is longer than {} steps", kMaxSteps);
}

}  // namespace octavo
