// Finds back ends: the back end NAME is the first liboctavo-NAME.so in the folders of OCTAVO_BACKEND_PATH, or else
// the one beside Octavo's own library.

#pragma once

#include <octavo/backend.h>

#include <filesystem>
#include <map>
#include <string>

#include "base/error.h"

namespace octavo {

// The machine lacks the back end or its device, as opposed to having one that fails.
class NoDevice : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

// The folder of liboctavo; or, for a program in bin/ that has this code itself, the lib/ beside it.
std::filesystem::path library_folder();

// Lower-case letters, digits and underscores.
bool is_backend_name(const std::string& name);
// What an alias stands for, or else the name itself.
std::string backend_called(const std::string& name);

// By name.
std::map<std::string, std::filesystem::path> find_backends();

// Throws NoDevice if there is no such library or it does not load, and DeviceError if it is not a back end for this
// version of the interface.
const OctavoBackend& load_backend(const std::string& name);

}  // namespace octavo
