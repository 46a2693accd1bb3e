# Writes stubs.c, which has a weak function that succeeds for each call of HIP that MODULE needs.
execute_process(COMMAND ${NM} --dynamic --undefined-only ${MODULE} OUTPUT_VARIABLE symbols)
string(REGEX MATCHALL "U _*hip[A-Za-z0-9_]+" calls "${symbols}")
list(TRANSFORM calls REPLACE "U (.*)" "int \\1(void) __attribute__((weak, alias(\"succeed\")))")
file(WRITE stubs.c "static int succeed(void)\n{\n\treturn 0;\n}\n${calls};\n")
