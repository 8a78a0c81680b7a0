#include "text/jinja/heap.h"

#include <array>
#include <cstring>

#include "text/jinja/objects.h"

namespace octavo::jinja {

Heap::Nesting::Nesting(Heap& heap) : heap_(heap) {
  heap.step();
  if (heap.depth_ == heap.limits_.depth) throw TemplateError("recursion passed the limit of {} levels", heap.depth_);
  ++heap.depth_;
}

Heap::Heap(const Limits& limits) : limits_(limits) {}

Heap::~Heap() = default;

void Heap::step(size_t count) {
  steps_ += count;
  if (steps_ > limits_.steps) throw TemplateError("rendering passed the limit of {} steps", limits_.steps);
}

void Heap::reserve(size_t bytes) {
  bytes_ += bytes;
  if (bytes_ > limits_.memory_bytes) {
    throw TemplateError("rendering passed the limit of {} of memory", format_bytes(limits_.memory_bytes));
  }
}

void Heap::check_size(size_t bytes) const {
  if (bytes > limits_.value_bytes) {
    throw TemplateError("a value or the output passed the limit of {}", format_bytes(limits_.value_bytes));
  }
}

void Heap::append(std::string& text, std::string_view more) {
  check_size(text.size() + more.size());
  read(more.size());
  text += more;
}

char* Heap::allocate(size_t bytes) {
  reserve(bytes + alignof(Value));
  return static_cast<char*>(memory_.allocate(bytes + 1, alignof(Value)));
}

Object& Heap::adopt(Object* object, size_t bytes) {
  std::unique_ptr<Object> owner(object);
  reserve(2 * bytes);  // Allows for what it and the allocator hold.
  return *objects_.emplace_back(std::move(owner));
}

Value Heap::string(std::string_view text) {
  check_size(text.size());
  char* copy = allocate(text.size());
  return Value::string({copy, text.copy(copy, text.size())});
}

Value Heap::sequence(Kind kind, std::span<const Value> items) {
  check_size(items.size_bytes());
  auto* copy = reinterpret_cast<Value*>(allocate(items.size_bytes()));
  std::uninitialized_copy(items.begin(), items.end(), copy);
  return Value::sequence(kind, {copy, items.size()});
}

Value Heap::pair(const Value& first, const Value& second) { return sequence(Kind::kTuple, std::array{first, second}); }

Value Heap::generator(std::span<const Value> items) {
  return Value::object(Kind::kGenerator, make<Generator>(list(items).items()));
}

Value Heap::concatenate(const Value& left, const Value& right) {
  const size_t unit = left.is(Kind::kString) ? 1 : sizeof(Value);
  const size_t left_bytes = left.span_.size * unit;
  const size_t right_bytes = right.span_.size * unit;
  if (left_bytes == 0 || right_bytes == 0) return left_bytes == 0 ? right : left;
  const size_t bytes = left_bytes + right_bytes;
  check_size(bytes);
  Value result = left;
  const bool fits = left.slack_ != nullptr &&
                    left.slack_->begin == static_cast<const char*>(left.span_.data) + left_bytes &&
                    static_cast<size_t>(left.slack_->end - left.slack_->begin) >= right_bytes;
  if (!fits) {
    char* copy = allocate(2 * bytes);
    std::memcpy(copy, left.span_.data, left_bytes);
    result.span_.data = copy;
    result.slack_ = new (allocate(sizeof(Slack))) Slack{copy + left_bytes, copy + 2 * bytes};
  }
  std::memcpy(result.slack_->begin, right.span_.data, right_bytes);
  result.slack_->begin += right_bytes;
  result.span_.size += right.span_.size;
  return result;
}

}  // namespace octavo::jinja
