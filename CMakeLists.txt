cmake_minimum_required(VERSION 3.20)
file(STRINGS pyproject.toml version_line REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(gpuzarr VERSION ${version} LANGUAGES CXX)

# This builds libgpuzarr and the HDF5 filter. For pip, which sets SKBUILD, it adds the Python module.
find_package(Threads REQUIRED)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Fused multiply-add and fast math would change the bytes, so these come after the user's flags.
# Without trapping math, loops that compare floats vectorise; no result changes.
add_compile_options(-fno-fast-math -ffp-contract=off -fno-trapping-math -Wall -Wextra -Wno-psabi)

# The codec is compiled once. Each of the three products links all of it, and so needs no other.
add_library(codec OBJECT
  codecs/stream/archive.cpp codecs/stream/bricks.cpp codecs/stream/grid.cpp
  codecs/stream/header.cpp codecs/stream/passes.cpp codecs/stream/rounding.cpp
  codecs/stream/step.cpp codecs/stream/tiling.cpp
  codecs/cpu/body.cpp codecs/cpu/brick_device.cpp codecs/cpu/processor.cpp
  codecs/cpu/pyramid.cpp codecs/cpu/regions.cpp codecs/cpu/streams.cpp)
set_source_files_properties(codecs/cpu/pyramid.cpp PROPERTIES COMPILE_OPTIONS -O3)
set(codec_parts codec)

macro(add_instruction_set name)
  add_library(${name} OBJECT codecs/cpu/kernels.cpp)
  target_compile_definitions(${name} PRIVATE GPUZARR_ISA=${name} GPUZARR_ISA_NAME="${name}")
  target_compile_options(${name} PRIVATE -O3 -funroll-loops ${ARGN})
  list(APPEND codec_parts ${name})
endmacro()

add_instruction_set(portable)

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" GPUZARR_TARGETS_X86_64)
if(GPUZARR_TARGETS_X86_64)
  add_instruction_set(avx2 -mavx2 -mbmi -mbmi2 -mpopcnt -mtune=generic)
  add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mbmi -mbmi2 -mpopcnt)
  set_property(TARGET avx512 PROPERTY SOURCES codecs/cpu/wide_planes.cpp) # and no other stage
  target_compile_definitions(codec PRIVATE GPUZARR_HAS_AVX2 GPUZARR_HAS_AVX512)
endif()

check_cxx_symbol_exists(__aarch64__ "" GPUZARR_TARGETS_AARCH64)
if(GPUZARR_TARGETS_AARCH64)
  add_instruction_set(neon -DGPUZARR_NEON)
  target_compile_definitions(codec PRIVATE GPUZARR_HAS_NEON)
endif()

# The instruction sets come last, so that the linker keeps the copy of an inline function that
# every processor can run. Only names with that prefix are exported, and none of the C++ library's.
function(link_codec target prefix)
  target_link_libraries(${target} PRIVATE ${codec_parts} Threads::Threads)
  if(APPLE)
    target_link_options(${target} PRIVATE "LINKER:-exported_symbol,_${prefix}*")
  else()
    set(script ${PROJECT_BINARY_DIR}/${target}.exports)
    file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${prefix}*; local: *; };\n")
    target_link_options(${target} PRIVATE "LINKER:--version-script=${script}")
  endif()
endfunction()

if(SKBUILD)
  # A sibling of the gpuzarr package, so that Python started in a checkout still finds it.
  set(home _gpuzarr_native)
  set(library_dir ${home}/lib)
  set(include_dir ${home}/include)
  set(plugin_dir ${home}/hdf5/lib/plugin)

  find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
  python_add_library(cpu MODULE USE_SABI 3.11 WITH_SOABI
    codecs/python/archives.cpp codecs/python/kernels.cpp codecs/python/module.cpp
    codecs/python/rules.cpp)
  link_codec(cpu PyInit_)
  install(TARGETS cpu DESTINATION ${home})
  install(DIRECTORY codecs/common codecs/cuda DESTINATION ${home})
  file(WRITE ${PROJECT_BINARY_DIR}/__init__.py "\"\"\"Kernels of gpuzarr. Private.\"\"\"\n")
  install(FILES ${PROJECT_BINARY_DIR}/__init__.py DESTINATION ${home})
else()
  include(GNUInstallDirs)
  set(library_dir ${CMAKE_INSTALL_LIBDIR})
  set(include_dir ${CMAKE_INSTALL_INCLUDEDIR})
  set(plugin_dir hdf5/lib/plugin) # where HDF5 looks by default, if the prefix is /usr/local
endif()

add_library(gpuzarr SHARED codecs/library/gpuzarr.cpp)
add_library(gpuzarr::gpuzarr ALIAS gpuzarr)
link_codec(gpuzarr gpuzarr_)
target_compile_definitions(gpuzarr PRIVATE GPUZARR_VERSION="${PROJECT_VERSION}")
target_include_directories(gpuzarr INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/codecs/library>)
if(NOT SKBUILD) # a wheel cannot hold the links that a version in the name needs
  set_target_properties(gpuzarr PROPERTIES SOVERSION 1)
endif()
install(TARGETS gpuzarr EXPORT gpuzarr DESTINATION ${library_dir} INCLUDES DESTINATION ${include_dir})
install(FILES codecs/library/gpuzarr.h DESTINATION ${include_dir})

# The CMake package and the pkg-config file find the rest from their own place, so a prefix can move.
install(EXPORT gpuzarr NAMESPACE gpuzarr:: FILE gpuzarrConfig.cmake
  DESTINATION ${library_dir}/cmake/gpuzarr)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(gpuzarrConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/gpuzarrConfigVersion.cmake
  DESTINATION ${library_dir}/cmake/gpuzarr)
cmake_path(ABSOLUTE_PATH library_dir BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE from)
cmake_path(ABSOLUTE_PATH include_dir BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE to)
cmake_path(RELATIVE_PATH to BASE_DIRECTORY ${from}/pkgconfig OUTPUT_VARIABLE include_from_pc)
configure_file(codecs/library/gpuzarr.pc.in gpuzarr.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gpuzarr.pc DESTINATION ${library_dir}/pkgconfig)

# HDF5 loads every library in the plugin's folder, so nothing else goes there.
add_library(h5gpuzarr MODULE codecs/hdf5/datasets.cpp codecs/hdf5/filter.cpp codecs/hdf5/options.cpp)
link_codec(h5gpuzarr H5PLget_plugin_)
target_link_libraries(h5gpuzarr PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS h5gpuzarr DESTINATION ${plugin_dir})
