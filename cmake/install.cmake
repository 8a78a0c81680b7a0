# `cmake --install` gives both components. A wheel has `runtime`, and the Python module.

include(CMakePackageConfigHelpers)

install(TARGETS octavo octavo-conformance RUNTIME DESTINATION bin COMPONENT runtime)
install(TARGETS liboctavo EXPORT octavo LIBRARY DESTINATION lib COMPONENT runtime NAMELINK_COMPONENT development)
get_property(shipped GLOBAL PROPERTY OCTAVO_SHIPPED_LIBRARIES)
install(PROGRAMS ${shipped} DESTINATION lib COMPONENT runtime)

install(DIRECTORY include/octavo DESTINATION include COMPONENT development)
install(EXPORT octavo FILE octavo-config.cmake NAMESPACE octavo:: DESTINATION lib/cmake/octavo COMPONENT development)
write_basic_package_version_file(octavo-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/octavo-config-version.cmake DESTINATION lib/cmake/octavo COMPONENT development)

# The notices of Octavo and of all that it is built from.
if(SKBUILD)
  set(licenses ${SKBUILD_METADATA_DIR}/licenses)
else()
  set(licenses share/licenses/octavo)
  install(FILES LICENSE DESTINATION ${licenses} COMPONENT runtime)
endif()
foreach(package cli11 cpp-httplib fmt gtest libboost-headers libhwy libjpeg-turbo libopenssl-static libpng libutf8proc
                libwebp-base nlohmann_json pcre2-static yaml-cpp zlib)
  install(DIRECTORY ${OCTAVO_DEPS}/licenses/${package} DESTINATION ${licenses} COMPONENT runtime)
endforeach()
# picojson's is the head of its one file.
foreach(notice xgrammar/LICENSE xgrammar/NOTICE xgrammar/3rdparty/dlpack/LICENSE xgrammar/3rdparty/picojson/picojson.h
               nanobind/LICENSE nanobind/ext/robin_map/LICENSE)
  cmake_path(GET notice PARENT_PATH folder)
  install(FILES ${OCTAVO_SOURCES}/${notice} DESTINATION ${licenses}/${folder} COMPONENT runtime)
endforeach()
