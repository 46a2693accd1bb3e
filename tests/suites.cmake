# The functions that build test suites and register them with ctest.
#
# Tests with an upper bound on real time are in Criterion suites named deadline*, or in Python
# classes named Deadline*. An unsanitized build registers them apart, as NAME-deadlines, to run with
# no other test running. A sanitized build runs them with the others and does not check their bounds.

# weft_suite(suite sources...) builds the Criterion program test-<suite>.
function(weft_suite name)
  add_executable(test-${name} ${ARGN})
  target_link_libraries(test-${name} PRIVATE test-support)
  # Optimising tests takes longer than it saves, except in the suite that only computes.
  if(WEFT_SANITIZE AND NOT name STREQUAL unit)
    target_compile_options(test-${name} PRIVATE -O0)
  elseif(NOT name STREQUAL unit)
    target_compile_options(test-${name} PRIVATE -Og)
  endif()
  if(WEFT_SANITIZE STREQUAL thread)
    target_link_libraries(test-${name} PRIVATE test-tsan-arena)
  endif()
endfunction()

# Have ctest run a call of deadlines.cmake when it starts. By then the programs have been built and
# can list their tests, so a new deadline test needs no change here.
function(weft_find_deadlines name call)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${name}-deadlines.cmake)
  file(GENERATE OUTPUT ${script}
       CONTENT "include([[${PROJECT_SOURCE_DIR}/tests/deadlines.cmake]])\n${call}\n")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${script})
endfunction()

# weft_test(name suite [ONLY a|b] [EXCEPT a|b] [JOBS n] [SETTING=value...]) runs test-<suite>.
# ONLY and EXCEPT name Criterion suites. The name x also stands for deadline_x. JOBS is how many
# tests run at once: 2, unless they mostly sleep.
function(weft_test name suite)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "ONLY;EXCEPT;JOBS" "")
  if(NOT arg_JOBS)
    set(arg_JOBS 2)
  endif()
  set(settings ${arg_UNPARSED_ARGUMENTS})
  if(settings MATCHES CRITERION_TEST_PATTERN)
    message(FATAL_ERROR "The test ${name} must choose its suites with ONLY or EXCEPT.")
  endif()
  # One run under ASan has every version of the ABI.
  if(WEFT_SANITIZE AND suite STREQUAL conformance AND (WEFT_SANITIZE STREQUAL thread OR NOT name MATCHES threads))
    list(APPEND settings TEST_NEWEST_ABI=1)
  endif()

  set(only ${arg_ONLY})
  set(except ${arg_EXCEPT})
  if(WEFT_SANITIZE)
    list(APPEND settings TEST_UNTIMED=1)
    string(REGEX REPLACE "[^|]+" "\\0|deadline_\\0" only "${only}")
    string(REGEX REPLACE "[^|]+" "\\0|deadline_\\0" except "${except}")
  else()
    list(APPEND except deadline*)
    list(JOIN except | except)
    weft_find_deadlines(${name} "add_criterion_deadlines(${name} [[$<TARGET_FILE:test-${suite}>]]
      [[${arg_ONLY}]] [[${arg_EXCEPT}]] [[${settings}]])")
  endif()
  set(filter *)
  if(only)
    set(filter "@(${only})/*")
  elseif(except)
    set(filter "!(${except})/*")
  endif()

  add_test(NAME ${name} COMMAND test-${suite} --jobs ${arg_JOBS} --timeout 600 --filter ${filter})
  # A sanitizer's report at exit comes after Criterion has counted the test as passed.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${settings}" FAIL_REGULAR_EXPRESSION Sanitizer)
endfunction()

# weft_script_test(name file-pattern [-k NAME...]) runs Python tests of tests/cli.
function(weft_script_test name pattern)
  set(folder ${PROJECT_SOURCE_DIR}/tests/cli)
  set(command python3 -B ${folder}/main.py ${pattern} ${ARGN})
  set(settings TEST_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} TEST_LIB=${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
    TEST_LIBNCCL=${NCCL_LIBRARY} TEST_HIP_CLANG=${HIP_CLANG})
  if(WEFT_SANITIZE)
    list(APPEND settings TEST_UNTIMED=1)
  else()
    weft_find_deadlines(${name}
      "add_python_deadlines(${name} [[${folder}/${pattern}]] [[${command}]] [[${settings}]])")
    list(APPEND command --deadlines=none)
  endif()
  add_test(NAME ${name} COMMAND ${command})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${settings}")
endfunction()

# weft_skipped_test(name reason) stands for tests that this build cannot run, so that ctest and
# tests/run report them.
function(weft_skipped_test name reason)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION Skipped:)
endfunction()
