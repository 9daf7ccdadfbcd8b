cmake_minimum_required(VERSION 3.26)
project(fastgd LANGUAGES CXX)

option(FASTGD_SANITIZE "Build with bounds checks and the address and UB sanitizers" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(Threads REQUIRED)
include(CheckCXXSourceCompiles)
include(UseCython)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# Python for Windows brings no msvcp140.dll, and a bundled one can clash with another wheel's.
set(CMAKE_MSVC_RUNTIME_LIBRARY MultiThreaded)
set(SOURCES "${CMAKE_CURRENT_SOURCE_DIR}/src")

# The kernels spell out each vector operation and fused multiply-add. The compiler must add
# none of its own: compensated arithmetic depends on every rounding being the one written.
if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  add_compile_options(/fp:precise /utf-8)
elseif(MSVC) # clang-cl
  add_compile_options(/clang:-O3 /clang:-ffp-contract=off)
else()
  add_compile_options(-O3 -ffp-contract=off)
endif()
if(MSVC)
  set(FLAGS_avx2 /arch:AVX2)
  set(FLAGS_avx512 /arch:AVX512)
else()
  set(FLAGS_avx2 -mavx2 -mfma)
  set(FLAGS_avx512 -mavx2 -mfma -mavx512f -mavx512dq -mavx512vl -mavx512bw)
endif()

set(DIRECTIVES "language_level=3,wraparound=False,cdivision=True,auto_pickle=False")
string(APPEND DIRECTIVES ",freethreading_compatible=True")
if(FASTGD_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
else()
  string(APPEND DIRECTIVES ",boundscheck=False,initializedcheck=False")
endif()

if(SKBUILD_SABI_COMPONENT) # Free-threaded Python has no stable ABI.
  set(STABLE_ABI USE_SABI ${SKBUILD_SABI_VERSION})
endif()

# Translate `source`, a .pyx file below src/<folder>, and build it as the module <folder>.<name>.
function(add_extension folder name source)
  string(REPLACE "/" "." package "${folder}")
  cython_transpile("${SOURCES}/${folder}/${source}" LANGUAGE CXX
    MODULE_NAME "${package}.${name}" INCLUDE_DIRECTORIES "${SOURCES}"
    CYTHON_ARGS -X "${DIRECTIVES}" OUTPUT "${name}.cpp" OUTPUT_VARIABLE generated)
  python_add_library(${name} MODULE "${generated}" WITH_SOABI ${STABLE_ABI})
  target_include_directories(${name} PRIVATE "${SOURCES}/fastgd/_kernels")
  install(TARGETS ${name} DESTINATION "${folder}")
endfunction()

# Ask the compiler: CMAKE_SYSTEM_PROCESSOR names the host when macOS builds for another processor.
check_cxx_source_compiles("
  #if !(defined(__x86_64__) || defined(_M_X64))
  #error
  #endif
  int main() {}" TARGET_IS_X86_64)
set(INSTRUCTION_SETS baseline)
if(TARGET_IS_X86_64)
  list(APPEND INSTRUCTION_SETS avx2 avx512)
endif()

# The kernels are one source, which is built as a module for each instruction set.
foreach(isa IN LISTS INSTRUCTION_SETS)
  add_extension(fastgd/_kernels ${isa} per_isa/kernels.pyx)
  target_compile_options(${isa} PRIVATE ${FLAGS_${isa}})
  target_compile_definitions(${isa} PRIVATE "SIMD_HEADER=\"simd_${isa}.hpp\"")
endforeach()

# The driver runs on any processor, and picks one of those modules when it is imported.
add_extension(fastgd/_kernels fastgd_driver fastgd_driver.pyx)
target_link_libraries(fastgd_driver PRIVATE Threads::Threads)
add_extension(fastgd cython_api cython_api.pyx)
