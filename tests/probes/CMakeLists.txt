# Not a probe but a back end, which the server's tests run on. Only the tests' build makes it.
add_library(octavo-stub MODULE stub_backend.cpp)
target_include_directories(octavo-stub PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/backends)
