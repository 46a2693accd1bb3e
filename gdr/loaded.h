/*
 * The GPU runtimes that this process has loaded. Whoever holds a GPU pointer has one already, so
 * calls are looked up in that copy: the plugin builds with no GPU toolkit, never loads a second
 * runtime, and works with releases that lack a call.
 */
#ifndef WEFT_GDR_LOADED_H
#define WEFT_GDR_LOADED_H

#define WEFT_MAX_GPUS 64

#define WEFT_LIBCUDA "libcuda.so"
#define WEFT_LIBHSA "libhsa-runtime64.so"
#define WEFT_LIBHIP "libamdhip64.so"

/* A function of the loaded library whose file name starts so, whatever its version; or NULL. */
void *weft_loaded_call(const char *prefix, const char *name);

#endif
