#include "batch/output.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <filesystem>

#include "base/error.h"
#include "base/json.h"

namespace octavo::batch {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRowStart = R"({"id":"batch_req_)";
constexpr size_t kIndexDigits = 10;

bool start_alike(std::string_view a, std::string_view b) { return a.starts_with(b) || b.starts_with(a); }

// Discarded if the text is not JSON.
Json parse_or_discard(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const Error&) {
    return Json::value_t::discarded;
  }
}

std::string error_of(const Origin& origin, const server::HttpResponse& response) {
  const Json error = parse_json(response.body).at("error");
  return to_text({{"code", error.at("type")},
                  {"message", format("line {}: {}", origin.line, error.at("message").get<std::string>())},
                  {"line", origin.line}});
}

}  // namespace

Output::Output(std::string path, const Input& input) : path_(std::move(path)), input_(input), places_(input.size()) {
  std::error_code ignored;
  if (fs::equivalent(path_, input.path(), ignored)) {
    throw InvalidArgument("output-file", "the input and the output are one file, {}", path_);
  }
  file_.reset(std::fopen(path_.c_str(), "a+be"));
  require(file_ != nullptr);
  // Some network file systems have no locks, which is no reason to stop.
  if (flock(fileno(file_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw Error("another batch is writing {}", path_);
  }
  LineReader reader(path_);
  while (const std::optional<Line> line = reader.next()) take_up(*line);
}

void Output::append(const Origin& origin, const server::HttpResponse& response) {
  const bool failed = response.status != 200;
  const std::string row = format(
      R"({0}{1}","custom_id":{2},"response":{{"status_code":{3},"request_id":"req_{1}","body":{4}}},"error":{5}}})",
      kRowStart, id_of(origin.index), origin.custom_id ? to_text(*origin.custom_id) : "null", response.status,
      response.body.empty() ? "null" : response.body, failed ? error_of(origin, response) : "null");
  require(fseeko(file_.get(), 0, SEEK_END) == 0);
  record(origin.index, {static_cast<uint64_t>(ftello(file_.get())), row.size()}, failed);
  write(row + '\n');
}

void Output::finish() {
  if (std::ranges::is_sorted(places_, {}, &Place::offset)) {
    require(fsync(fileno(file_.get())) == 0);
    return;
  }
  const fs::path target = fs::canonical(path_);
  std::string name = target.string() + ".XXXXXX";
  const int descriptor = mkstemp(name.data());
  require(descriptor >= 0);
  const File copy(fdopen(descriptor, "wb"));
  try {
    require(copy != nullptr);
    copy_in_order(copy.get());
    fs::permissions(name, fs::status(target).permissions());
    fs::rename(name, target);
  } catch (const std::exception&) {
    unlink(name.c_str());
    throw;
  }
}

std::string Output::id_of(size_t index) const {
  return format("{:0{}x}{:016x}", index, kIndexDigits, input_.fingerprint(index));
}

// Of the input row whose reply starts so, if there is one.
std::optional<size_t> Output::index_of(std::string_view text) const {
  const std::string_view digits = text.substr(std::min(kRowStart.size(), text.size()), kIndexDigits);
  size_t index = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), index, 16);
  // Digits that were cut short still name a row, once the missing ones are taken as zeros.
  index <<= 4 * (kIndexDigits - digits.size());
  if (index >= input_.size() || !start_alike(text, format("{}{}\"", kRowStart, id_of(index)))) return std::nullopt;
  return index;
}

void Output::take_up(const Line& line) {
  const auto refuse = [&](std::string_view fault) {
    return InvalidArgument("output-file", "line {} of {} {}: remove the line or the file, or name another output",
                           line.number, path_, fault);
  };
  const std::optional<size_t> index = index_of(line.text);
  if (!index) throw refuse(format("is not this model's reply to a row of {}", input_.path()));
  const Json row = parse_or_discard(line.text);
  if (row.is_discarded()) {
    if (line.is_ended) throw refuse("is damaged");
    require(ftruncate(fileno(file_.get()), static_cast<off_t>(line.offset)) == 0);
    return;
  }
  if (has(*index)) throw refuse("repeats an earlier one");
  record(*index, {line.offset, line.text.size()}, !row.value("error", Json()).is_null());
  if (!line.is_ended) write("\n");
}

void Output::record(size_t index, Place place, bool failed) {
  places_[index] = place;
  ++rows_;
  if (failed) ++failures_;
}

void Output::write(std::string_view text) {
  require(std::fwrite(text.data(), 1, text.size(), file_.get()) == text.size() && std::fflush(file_.get()) == 0);
}

void Output::copy_in_order(std::FILE* copy) const {
  std::string row;
  for (const Place& place : places_) {
    row.assign(place.size + 1, '\n');
    const ssize_t count = pread(fileno(file_.get()), row.data(), place.size, static_cast<off_t>(place.offset));
    if (std::cmp_not_equal(count, place.size)) throw Error("cannot read back the rows of {}", path_);
    require(std::fwrite(row.data(), 1, row.size(), copy) == row.size());
  }
  require(std::fflush(copy) == 0 && fsync(fileno(copy)) == 0);
}

void Output::require(bool succeeded) const {
  if (!succeeded) throw Error("cannot write {}: {}", path_, std::generic_category().message(errno));
}

}  // namespace octavo::batch
