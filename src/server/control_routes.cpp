// POST /pause, /resume, /sleep, /wake_up and /reload_weights; GET /is_paused and /is_sleeping

#include "engine/controls.h"
#include "server/routes.h"

namespace octavo::server {
namespace {

PauseMode read_mode(const Field& body, const char* fallback = "abort") {
  return parse_pause_mode(body["mode"].value_or<std::string>(fallback));
}

}  // namespace

HttpResponse pause_generation(const Call& call) {
  const PauseMode mode =
      read_mode(call.body, call.body["wait_for_inflight_requests"].value_or(false) ? "wait" : "abort");
  const bool clears = call.body["clear_cache"].value_or(true);
  call.model.engine().controls().pause(mode);
  if (clears) call.model.engine().reset_prefix_cache();
  return object_with("status", "paused");
}

HttpResponse resume_generation(const Call& call) {
  call.model.engine().controls().resume();
  return object_with("status", "resumed");
}

HttpResponse go_to_sleep(const Call& call) {
  call.model.engine().controls().sleep(call.body["level"].value_or(1), read_mode(call.body));
  return report_sleeping(call.model);
}

HttpResponse wake_up(const Call& call) {
  try {
    call.model.engine().controls().wake_up(call.body["tags"].strings());
  } catch (const LoadError& error) {
    throw InvalidArgument("", "{}", error.what());
  }
  return report_sleeping(call.model);
}

HttpResponse reload_weights(const Call& call) {
  try {
    call.model.engine().controls().reload_weights(call.body["path"].value_or<std::string>(""));
  } catch (const LoadError& error) {
    throw InvalidArgument("path", "{}", error.what());
  }
  return object_with("success", true);
}

HttpResponse report_paused(const ServedModel& model) {
  return object_with("is_paused", model.engine().controls().is_paused());
}

HttpResponse report_sleeping(const ServedModel& model) {
  return object_with("is_sleeping", model.engine().controls().is_sleeping());
}

}  // namespace octavo::server
