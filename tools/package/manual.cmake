# Writes the man pages into ${pages} from what ${weft} says of itself, so that they cannot go stale.

function(run_weft out)
  execute_process(COMMAND env -i NCCL_CONF_FILE=/dev/null ${weft} ${ARGN} OUTPUT_VARIABLE text)
  if(NOT text)
    message(FATAL_ERROR "`${weft} ${ARGN}` printed nothing, so there can be no man page of it")
  endif()
  set(${out} "${text}" PARENT_SCOPE)
endfunction()

function(write_page name section summary text others)
  string(TOUPPER ${name} title)
  string(REPLACE "\\" "\\e" text "${text}")
  string(REPLACE "-" "\\-" text "${text}")
  string(REPLACE "`" "\\(ga" text "${text}")
  string(REPLACE "'" "\\(aq" text "${text}")
  string(REPLACE "\n." "\n\\&." text "${text}")
  file(WRITE ${pages}/man${section}/${name}.${section}
       ".TH ${title} ${section} \"\" \"Weft ${release}\"\n.SH NAME\n${name} \\- ${summary}\n"
       ".SH DESCRIPTION\n.nf\n${text}.fi\n.SH SEE ALSO\n.nh\n.ad l\n${others}\n")
endfunction()

run_weft(usage --help)
string(REGEX MATCHALL "\n  [a-z]+ +[^\n]+" lines "${usage}")
foreach(line ${lines})
  string(REGEX MATCH "([a-z]+) +(.+)" line "${line}")
  set(command ${CMAKE_MATCH_1})
  set(summary "${CMAKE_MATCH_2}")
  run_weft(text ${command} --help)
  write_page(weft-${command} 1 "${summary}" "${text}" "weft(1), weft-settings(7)")
  string(APPEND commands "weft-${command}(1), ")
endforeach()
write_page(weft 1 "check, measure and watch the network under collectives" "${usage}"
           "${commands}weft-settings(7)")
run_weft(text env)
string(REGEX REPLACE "\nSet here.*" "" text "${text}")
write_page(weft-settings 7 "variables of Weft's plugin, library and command" "${text}" "weft-env(1)")
