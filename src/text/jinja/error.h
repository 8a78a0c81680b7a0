#pragma once

#include "base/error.h"

namespace octavo::jinja {

// A template's syntax is wrong, or rendering it failed or passed a limit.
class TemplateError : public Error {
 public:
  using Error::Error;
};

// The template called raise_exception. The message is its own.
class RaisedError : public TemplateError {
 public:
  using TemplateError::TemplateError;
};

}  // namespace octavo::jinja
