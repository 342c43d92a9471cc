cmake_minimum_required(VERSION 3.26)
project(gpuzarr LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
find_package(Threads REQUIRED)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Fused multiply-add and fast math would change the bytes, so these come after the user's flags.
# Without trapping math, loops that compare floats vectorise; no result changes.
add_compile_options(-fno-fast-math -ffp-contract=off -fno-trapping-math -Wall -Wextra -Wno-psabi)

python_add_library(cpu MODULE USE_SABI 3.11 WITH_SOABI codecs/cpu/module.cpp codecs/cpu/body.cpp)
target_sources(cpu PRIVATE codecs/cpu/pyramid.cpp)
set_source_files_properties(codecs/cpu/pyramid.cpp PROPERTIES COMPILE_OPTIONS -O3)
target_link_libraries(cpu PRIVATE Threads::Threads)

function(add_instruction_set name)
  add_library(${name} OBJECT codecs/cpu/kernels.cpp)
  target_compile_definitions(${name} PRIVATE GPUZARR_ISA=${name} GPUZARR_ISA_NAME="${name}")
  target_compile_options(${name} PRIVATE -O3 -funroll-loops ${ARGN})
  target_link_libraries(cpu PRIVATE ${name})
endfunction()

add_instruction_set(portable)

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" GPUZARR_TARGETS_X86_64)
if(GPUZARR_TARGETS_X86_64)
  add_instruction_set(avx2 -mavx2 -mbmi -mbmi2 -mpopcnt -mtune=generic)
  add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mbmi -mbmi2 -mpopcnt)
  set_property(TARGET avx512 PROPERTY SOURCES codecs/cpu/wide_planes.cpp) # and no other stage
  target_compile_definitions(cpu PRIVATE GPUZARR_HAS_AVX2 GPUZARR_HAS_AVX512)
endif()

check_cxx_symbol_exists(__aarch64__ "" GPUZARR_TARGETS_AARCH64)
if(GPUZARR_TARGETS_AARCH64)
  add_instruction_set(neon -DGPUZARR_NEON)
  target_compile_definitions(cpu PRIVATE GPUZARR_HAS_NEON)
endif()

# A sibling of the gpuzarr package, so that Python started in a checkout still finds it.
install(TARGETS cpu DESTINATION _gpuzarr_native)
install(DIRECTORY codecs/common codecs/cuda DESTINATION _gpuzarr_native)
file(WRITE ${CMAKE_BINARY_DIR}/__init__.py "\"\"\"Kernels of gpuzarr. Private.\"\"\"\n")
install(FILES ${CMAKE_BINARY_DIR}/__init__.py DESTINATION _gpuzarr_native)
