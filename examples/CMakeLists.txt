# A project of its own, against an installed Octavo: cmake -S examples -B FOLDER -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.20)
project(octavo_examples LANGUAGES CXX)

find_package(octavo 0.1 REQUIRED)

add_executable(chat chat.cpp)
target_link_libraries(chat PRIVATE octavo::octavo)
