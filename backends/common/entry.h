// Turns a back end written as two C++ classes into the C table of octavo/backend.h.

#pragma once

#include <octavo/backend.h>

#include <cstdio>
#include <exception>
#include <new>
#include <stdexcept>
#include <string>

namespace octavo::backend {

// What a back end throws to report a status.
class Failure : public std::runtime_error {
 public:
  Failure(OctavoStatus status, const std::string& message) : std::runtime_error(message), status_(status) {}
  OctavoStatus status() const { return status_; }

 private:
  OctavoStatus status_;
};

template <typename Work>
OctavoStatus guarded(OctavoError* error, const Work& work) noexcept {
  const auto report = [error](OctavoStatus status, const char* message) {
    std::snprintf(error->message, sizeof error->message, "%s", message);
    return status;
  };
  try {
    work();
    return OCTAVO_OK;
  } catch (const Failure& failure) {
    return report(failure.status(), failure.what());
  } catch (const std::bad_alloc&) {
    return report(OCTAVO_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& exception) {
    return report(OCTAVO_FAILED, exception.what());
  }
}

// The core's struct as this header has it, though the core's may be longer or shorter.
template <typename Sized>
Sized taken(const Sized* given) {
  Sized own = {.size = sizeof(Sized)};
  octavo_copy_sized(&own, given);
  return own;
}

template <typename Sized>
void give(Sized own, Sized* out) {
  own.size = sizeof own;
  octavo_copy_sized(out, &own);
}

// `Device` and `Model` have a constructor or method for each function of the table.
template <typename Device, typename Model>
struct Entry {
  static Device* self(OctavoDevice* device) { return reinterpret_cast<Device*>(device); }
  static Model* self(OctavoModel* model) { return reinterpret_cast<Model*>(model); }

  static OctavoStatus open(const OctavoDeviceOptions* options, OctavoDevice** device, OctavoError* error) {
    return guarded(error, [&] { *device = reinterpret_cast<OctavoDevice*>(new Device(taken(options))); });
  }
  static OctavoStatus describe(OctavoDevice* device, OctavoDeviceInfo* info, OctavoError* error) {
    return guarded(error, [&] { give(self(device)->describe(), info); });
  }
  static void close(OctavoDevice* device) { delete self(device); }

  static OctavoStatus measure(OctavoDevice* device, const OctavoProgram* program, OctavoFootprint* footprint,
                              OctavoError* error) {
    return guarded(error, [&] { give(Model::measure(*self(device), taken(program)), footprint); });
  }
  static OctavoStatus load(OctavoDevice* device, const OctavoProgram* program, OctavoModel** model,
                           OctavoError* error) {
    return guarded(error, [&] { *model = reinterpret_cast<OctavoModel*>(new Model(*self(device), taken(program))); });
  }
  static OctavoStatus allocate_cache(OctavoModel* model, int32_t pages, int32_t host_pages, OctavoError* error) {
    return guarded(error, [&] { self(model)->allocate_cache(pages, host_pages); });
  }
  static void unload(OctavoModel* model) { delete self(model); }

  static OctavoStatus forward(OctavoModel* model, const OctavoStep* step, OctavoError* error) {
    return guarded(error, [&] { self(model)->forward(taken(step)); });
  }
  static OctavoStatus sample(OctavoModel* model, const OctavoQueries* queries, OctavoError* error) {
    return guarded(error, [&] { self(model)->sample(taken(queries)); });
  }
  static OctavoStatus wait(OctavoModel* model, OctavoAnswers* answers, OctavoError* error) {
    return guarded(error, [&] { give(self(model)->wait(), answers); });
  }
  static OctavoStatus read_value(OctavoModel* model, int32_t value, int32_t row_count, float* out, OctavoError* error) {
    return guarded(error, [&] { self(model)->read_value(value, row_count, out); });
  }

  static constexpr OctavoBackend kTable = {
      .size = sizeof(OctavoBackend),
      .version = OCTAVO_BACKEND_VERSION,
      .open = open,
      .describe = describe,
      .close = close,
      .measure = measure,
      .load = load,
      .allocate_cache = allocate_cache,
      .unload = unload,
      .forward = forward,
      .sample = sample,
      .wait = wait,
      .read_value = read_value,
  };
};

}  // namespace octavo::backend
