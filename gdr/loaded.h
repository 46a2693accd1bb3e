/*
 * Access to the GPU runtimes that this process has loaded. A process that holds a GPU pointer has
 * already loaded a runtime, so functions are looked up in that copy. The plugin therefore builds
 * with no GPU toolkit, never loads a second runtime, and works with releases that lack a function.
 */
#ifndef WEFT_GDR_LOADED_H
#define WEFT_GDR_LOADED_H

#define WEFT_MAX_GPUS 64

#define WEFT_LIBCUDA "libcuda.so"
#define WEFT_LIBHSA "libhsa-runtime64.so"
#define WEFT_LIBHIP "libamdhip64.so"

/*
 * Look a function up in the loaded library whose file name starts with `prefix`, whatever the
 * library's version. Returns NULL if the library is not loaded or lacks the function.
 */
void *weft_loaded_call(const char *prefix, const char *name);

#endif
