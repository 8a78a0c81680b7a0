#include "server/api_error.h"

#include "base/log.h"
#include "server/json_writer.h"

namespace octavo::server {
namespace {

std::string_view name_of_status(int status) {
  switch (status) {
    case 404: return "Not Found";
    case 405: return "Method Not Allowed";
    case 408: return "Request Timeout";
    case 413: return "Content Too Large";
    case 429: return "Too Many Requests";
    case 431: return "Request Header Fields Too Large";
    case 503: return "Service Unavailable";
    default: return "Bad Request";
  }
}

template <typename Kind>
const Kind* as(const std::exception& exception) {
  return dynamic_cast<const Kind*>(&exception);
}

}  // namespace

ApiError ApiError::from(const std::exception& exception) {
  const char* message = exception.what();
  if (const auto* error = as<UnknownModel>(exception)) return {404, "NotFoundError", message, error->field()};
  if (const auto* error = as<SchemaError>(exception)) return {400, name_of_status(400), message, error->field()};
  if (const auto* error = as<InvalidArgument>(exception)) return {400, "BadRequestError", message, error->field()};
  if (as<Overloaded>(exception) != nullptr) return from(429, message);
  if (as<Unavailable>(exception) != nullptr) return from(503, message);
  // An engine's failure is logged once, not for each of its requests.
  if (as<DeviceError>(exception) == nullptr) log_error("A request failed: {}", message);
  return {500, "InternalServerError", message};
}

ApiError ApiError::from(int status, std::string_view message) {
  return {status, name_of_status(status), std::string(message)};
}

HttpResponse ApiError::response_with(std::string body) const {
  HttpResponse response{status, std::move(body)};
  if (status == 429) response.headers.emplace_back("Retry-After", "1");
  return response;
}

std::string ApiError::json() const {
  std::string text;
  JsonWriter json(text);
  json.begin_object().key("error").begin_object().field("message", message).field("type", type);
  param.empty() ? json.field("param", nullptr) : json.field("param", param);
  json.field("code", status).end_object().end_object();
  return text;
}

}  // namespace octavo::server
