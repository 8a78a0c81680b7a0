#pragma once

// For what our own program and Python module call in liboctavo. It may change in any version, and
// must also be listed in src/exports.map.
#define OCTAVO_PRIVATE_EXPORT __attribute__((visibility("default")))
