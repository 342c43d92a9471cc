# cmake -S examples/c -B build/example -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/example
cmake_minimum_required(VERSION 3.20)
project(round_trip LANGUAGES C)

find_package(gpuzarr REQUIRED)
add_executable(round_trip round_trip.c)
target_link_libraries(round_trip PRIVATE gpuzarr::gpuzarr)
