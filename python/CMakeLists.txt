# The package `octavo`. In a build folder it is python/octavo, laid out by links as it is in a wheel.

# The stable ABI makes one module serve Python 3.12 and all later ones.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
include(${OCTAVO_SOURCES}/nanobind/cmake/nanobind-config.cmake)

set(package ${CMAKE_CURRENT_BINARY_DIR}/octavo)
nanobind_add_module(_native STABLE_ABI NB_DOMAIN octavo NB_SUPPRESS_WARNINGS PROTECT_STACK native.cpp)
target_link_libraries(_native PRIVATE liboctavo octavo_headers deps::headers)
target_compile_definitions(_native PRIVATE OCTAVO_VERSION="${PROJECT_VERSION}")
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib")
# A RUNPATH would hide the interpreter's own RPATH. Conda's Python would then get the system's libstdc++,
# which is too old for a PyTorch that is imported later.
target_link_options(_native PRIVATE LINKER:--disable-new-dtags)

get_directory_property(nanobind_libraries BUILDSYSTEM_TARGETS)
list(REMOVE_ITEM nanobind_libraries _native)
set_target_properties(${nanobind_libraries} PROPERTIES COMPILE_WARNING_AS_ERROR OFF EXPORT_COMPILE_COMMANDS OFF)

file(GLOB entries CONFIGURE_DEPENDS octavo/[a-z]* octavo/_*.py*)
file(MAKE_DIRECTORY ${package})
foreach(entry ${entries} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()

install(TARGETS _native LIBRARY DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
