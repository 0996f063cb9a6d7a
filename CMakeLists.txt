cmake_minimum_required(VERSION 3.25)
project(tarry VERSION 0.1.0 DESCRIPTION "Delayed messaging for RabbitMQ" LANGUAGES CXX)

option(TARRY_TESTS "Build the tests and the benchmark" ON)
option(TARRY_WERROR "Treat warnings as errors" OFF)
set(TARRY_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})

# Designated initializers leave fields at their defaults on purpose.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${TARRY_WERROR}>:-Werror>)
# g++ 12 reports overlaps and bounds inside std::string that are not there (GCC bug 105651).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
if(TARRY_SANITIZE)
  add_compile_options(-fsanitize=${TARRY_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TARRY_SANITIZE})
endif()
include_directories(${PROJECT_SOURCE_DIR})

find_package(Boost 1.81 REQUIRED COMPONENTS json url)
find_package(CLI11 REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(spdlog REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(Threads REQUIRED)
find_package(yaml-cpp REQUIRED)
pkg_check_modules(libpq REQUIRED IMPORTED_TARGET libpq)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# One library a top-level folder, linked against what that folder may use.
function(tarry_library folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(tarry_${folder} STATIC ${sources})
  target_link_libraries(tarry_${folder} PUBLIC ${ARGN})
endfunction()

tarry_library(proto)
tarry_library(store tarry_proto SQLite::SQLite3 PkgConfig::libpq PkgConfig::xxhash)
tarry_library(config yaml-cpp Boost::url)
tarry_library(daemon tarry_proto tarry_store tarry_config Boost::json Boost::url CLI11::CLI11 OpenSSL::SSL
              spdlog::spdlog Threads::Threads PkgConfig::prometheus PkgConfig::systemd)
configure_file(daemon/version.hpp.in generated/daemon/version.hpp)
include_directories(${PROJECT_BINARY_DIR}/generated)

add_executable(tarry daemon/cli/main.cpp)
target_link_libraries(tarry PRIVATE tarry_daemon)

if(TARRY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
