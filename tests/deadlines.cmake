# ctest reads this file when it starts. It registers the deadline tests that suites.cmake describes.

function(add_serial_test name settings)
  add_test(${name}-deadlines ${ARGN})
  set_tests_properties(${name}-deadlines PROPERTIES ENVIRONMENT "${settings}" RUN_SERIAL ON
                       LABELS deadline)
endfunction()

function(add_criterion_deadlines name program only except settings)
  execute_process(COMMAND env ${settings} ${program} --list
                  RESULT_VARIABLE failed OUTPUT_VARIABLE listing ERROR_QUIET)
  if(failed) # as when the program has not been built; this test then fails and shows why
    add_serial_test(${name} "${settings}" ${program} --list)
    return()
  endif()
  string(REGEX MATCHALL "\ndeadline[A-Za-z0-9_]*" suites "\n${listing}")
  list(TRANSFORM suites STRIP)
  if(only)
    list(FILTER suites INCLUDE REGEX "^deadline_(${only})$")
  elseif(except)
    list(FILTER suites EXCLUDE REGEX "^deadline_(${except})$")
  endif()
  if(suites)
    list(JOIN suites | suites)
    add_serial_test(${name} "${settings}" ${program} --jobs 1 --timeout 600 --filter "@(${suites})/*")
  endif()
endfunction()

function(add_python_deadlines name pattern command settings)
  file(GLOB files ${pattern})
  foreach(file ${files})
    file(STRINGS ${file} classes REGEX "^class Deadline")
    if(classes)
      add_serial_test(${name} "${settings}" ${command} --deadlines=only)
      return()
    endif()
  endforeach()
endfunction()
