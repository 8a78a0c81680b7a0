// octavo._native, which octavo/_native.pyi describes. Whatever may take long lets go of the GIL.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <sys/eventfd.h>

#include <system_error>

#include "base/descriptor.h"
#include "base/doorbell.h"
#include "embed/model.h"
#include "server/api_error.h"

namespace octavo::embed {
namespace {

namespace nb = nanobind;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// Tells which requests have news. Python waits on the descriptor, so signals and event loops work as
// they always do, and the engine's thread never needs the GIL.
class Bell {
 public:
  Bell() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!descriptor_) throw std::system_error(errno, std::generic_category(), "eventfd");
  }

  int descriptor() const { return descriptor_.get(); }

  void ring(size_t caller) {
    if (doorbell_.ring(caller)) eventfd_write(descriptor_.get(), 1);
  }

  // May be empty. The descriptor is cleared first, so that no ring goes unheard.
  std::vector<size_t> answer() {
    eventfd_t ignored = 0;
    eventfd_read(descriptor_.get(), &ignored);
    return doorbell_.answer(false);
  }

 private:
  const Descriptor descriptor_;
  Doorbell doorbell_;
};

// Python's handle on a request, which it can end without waiting for the last reference to go.
struct Handle {
  std::shared_ptr<Bell> bell;  // Rung until the request is gone.
  std::optional<Running> running;
};

// Python only hands these back.
struct ImageRuns {
  std::vector<ImageRun> runs;
};
struct AdapterHandle {
  std::shared_ptr<const Adapter> adapter;
};
struct GivenImage {
  media::ImageSource source;
};

Images sources_of(std::vector<GivenImage> images) {
  Images sources;
  for (GivenImage& image : images) sources.push_back(std::move(image.source));
  return sources;
}

std::tuple<std::string, std::vector<TokenId>, ImageRuns> render_chat(const Model& model, std::string_view fields,
                                                                     std::vector<GivenImage> images) {
  auto [text, prompt] = model.render_chat(fields, sources_of(std::move(images)));
  return {std::move(text), std::move(prompt.tokens), ImageRuns{std::move(prompt.images)}};
}

std::pair<std::vector<TokenId>, ImageRuns> read_prompt(const Model& model, std::string_view fields,
                                                       std::vector<GivenImage> images) {
  media::Prompt prompt = model.read_prompt(fields, sources_of(std::move(images)));
  return {std::move(prompt.tokens), ImageRuns{std::move(prompt.images)}};
}

AdapterHandle read_adapter(const Model& model, std::string name, const std::string& source) {
  return {model.read_adapter(std::move(name), source)};
}

Handle* start(const Model& model, Request request, std::vector<TokenId> tokens, std::optional<ImageRuns> images,
              const std::optional<AdapterHandle>& adapter, std::shared_ptr<Bell> bell, size_t caller) {
  if (adapter) request.adapter = adapter->adapter;
  media::Prompt prompt{std::move(tokens), std::move(images).value_or(ImageRuns{}).runs};
  const auto ring = [target = bell.get(), caller](size_t) { target->ring(caller); };
  std::optional<Running> running;
  {
    const nb::gil_scoped_release release;
    running.emplace(model.start(std::move(request), std::move(prompt), ring));
  }
  return new Handle{std::move(bell), std::move(running)};
}

nb::list to_scores(const std::vector<ScoredToken>& tokens) {
  nb::list scores;
  for (const ScoredToken& token : tokens) {
    nb::list top;
    for (const Logprob& entry : token.top) top.append(nb::make_tuple(entry.token, entry.logprob));
    scores.append(nb::make_tuple(token.token, token.logprob, token.rank, top));
  }
  return scores;
}

nb::tuple to_tuple(const ChoiceDelta& delta, bool scored) {
  nb::list tokens;
  for (const ScoredToken& token : delta.tokens) tokens.append(token.token);
  nb::object reason = nb::none();
  if (delta.finish) reason = nb::str(name_of(delta.finish->reason));
  return nb::make_tuple(delta.index, delta.text, tokens, scored ? to_scores(delta.tokens) : nb::list(), reason,
                        delta.finish.value_or(Finish{}).stop_reason);
}

nb::tuple poll(Handle& handle) {
  Running& running = handle.running.value();
  const Update update = running.poll();
  nb::object prompt = nb::none();
  if (update.prompt) prompt = nb::make_tuple(update.prompt->cached_tokens, to_scores(update.prompt->logprobs));
  nb::list choices;
  const bool scored = running.request().params.logprobs.has_value();
  for (const ChoiceDelta& delta : update.choices) choices.append(to_tuple(delta, scored));
  return nb::make_tuple(prompt, choices, running.finished());
}

nb::dict sampling_defaults(const Model& model) {
  const SamplingParams& params = model.info().sampling_defaults;
  nb::dict defaults;
  defaults["temperature"] = params.temperature;
  defaults["top_k"] = params.top_k;
  defaults["top_p"] = params.top_p;
  defaults["min_p"] = params.min_p;
  defaults["repetition_penalty"] = params.repetition_penalty;
  if (params.max_tokens) defaults["max_tokens"] = *params.max_tokens;
  return defaults;
}

// A message may quote part of a character, or a path that is not UTF-8.
void set_error(PyObject* type, const std::string& message) {
  const auto text = nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "replace"));
  PyErr_SetObject(type, text.ptr());
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const server::SchemaError& error) {
    set_error(PyExc_TypeError, error.what());
  } catch (const InvalidArgument& error) {
    set_error(PyExc_ValueError, error.what());
  } catch (const LoadError& error) {
    set_error(PyExc_ValueError, error.what());
  } catch (const Error& error) {
    set_error(PyExc_RuntimeError, error.what());
  }
}

void bind_text(nb::module_& module) {
  const auto token_bytes = [](const Text& text, TokenId token) {
    const std::string bytes = text.token_bytes(token);
    return nb::bytes(bytes.data(), bytes.size());
  };
  nb::class_<Text>(module, "Text")
      .def("encode", &Text::encode, WithoutGil())
      .def("decode", &Text::decode, WithoutGil())
      .def("size", &Text::size)
      .def("token_name", &Text::token_name)
      .def("token_bytes", token_bytes)
      .def("folder", [](const Text& text) { return text.folder().string(); })
      .def("special_tokens", &Text::special_tokens)
      .def("template_source", &Text::template_source)
      .def("apply_template", &Text::apply_template, WithoutGil());
}

void bind_images(nb::module_& module) {
  const auto copy = [](const nb::bytes& bytes) { return std::string(bytes.c_str(), bytes.size()); };
  nb::class_<GivenImage>(module, "Image")
      .def_static("from_url", [](std::string url) { return GivenImage{media::ImageUrl{std::move(url)}}; })
      .def_static("from_file", [copy](const nb::bytes& file) { return GivenImage{media::ImageFile{copy(file)}}; })
      .def_static("from_pixels", [copy](const nb::bytes& pixels, int width, int height, int orientation) {
        return GivenImage{media::ImagePixels{copy(pixels), width, height, orientation}};
      });
  nb::class_<ImageRuns>(module, "ImageRuns").def("__len__", [](const ImageRuns& images) { return images.runs.size(); });
}

void bind_model(nb::module_& module) {
  nb::class_<Bell>(module, "Bell").def(nb::init()).def("fileno", &Bell::descriptor).def("answer", &Bell::answer);
  const nb::class_<Request> request(module, "Request");
  const nb::class_<AdapterHandle> adapter(module, "Adapter");
  nb::class_<Handle>(module, "Handle").def("poll", poll).def("close", [](Handle& handle) { handle.running.reset(); });
  module.def("load", [](std::string_view options) { return Model(options); }, WithoutGil());
  nb::class_<Model>(module, "Model")
      .def("max_model_len", [](const Model& model) { return model.info().max_model_len; })
      .def("sampling_defaults", sampling_defaults)
      .def("has_text", &Model::has_text)
      .def("text", &Model::text, nb::rv_policy::copy)
      .def("render_chat", render_chat, WithoutGil())
      .def("read_prompt", read_prompt, WithoutGil())
      .def("read_adapter", read_adapter, WithoutGil())
      .def("read_request", &Model::read_request, WithoutGil())
      .def("start", start, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(),
           nb::rv_policy::take_ownership)
      .def("reset_prefix_cache", &Model::reset_prefix_cache)
      .def("pause", &Model::pause, WithoutGil())
      .def("resume", &Model::resume, WithoutGil())
      .def("is_paused", &Model::is_paused)
      .def("sleep", &Model::sleep, WithoutGil())
      .def("wake_up", &Model::wake_up, WithoutGil())
      .def("is_sleeping", &Model::is_sleeping)
      .def("reload_weights", &Model::reload_weights, WithoutGil());
}

}  // namespace
}  // namespace octavo::embed

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  // A script need not delete its LLM before it ends.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(octavo::embed::translate);
  module.attr("version") = OCTAVO_VERSION;
  octavo::embed::bind_text(module);
  octavo::embed::bind_images(module);
  octavo::embed::bind_model(module);
}
