/* NVIDIA's library does not export its tables, but keeps their local symbols. */
#include "tests/bench/nccl_table.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "tools/weft/perf/perf.h"

/* The offset of a symbol in the file's full symbol table, or 0. */
static uintptr_t local_symbol(const char *file, const char *name)
{
	const ElfW(Ehdr) *header = (const void *)file;
	const ElfW(Shdr) *sections = (const void *)(file + header->e_shoff);

	for (int i = 0; i < header->e_shnum; i++) {
		const ElfW(Sym) *symbols = (const void *)(file + sections[i].sh_offset);

		if (sections[i].sh_type != SHT_SYMTAB)
			continue;
		for (size_t j = 0; j < sections[i].sh_size / sizeof(*symbols); j++)
			if (!strcmp(file + sections[sections[i].sh_link].sh_offset +
					    symbols[j].st_name,
				    name))
				return symbols[j].st_value;
	}
	return 0;
}

/* The Socket transport asks for the current GPU when it connects. Answer 0, in this process. */
static bool pretend_gpu(char *function)
{
	/* x86-64: movl $0, (%rdi); xorl %eax, %eax; ret */
	static const unsigned char code[] = { 0xc7, 0x07, 0, 0, 0, 0, 0x31, 0xc0, 0xc3 };

	if (mprotect(function - (uintptr_t)function % 4096, 8192,
		     PROT_READ | PROT_WRITE | PROT_EXEC))
		return false;
	memcpy(function, code, sizeof(code));
	return true;
}

const struct nccl_net_v11 *nccl_table(const char *path, const char *name)
{
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	void *get_version = library ? dlsym(library, "ncclGetVersion") : NULL;
	uintptr_t table, get_device;
	struct stat status;
	int fd, version = 0;
	const char *file;
	Dl_info info;

	if (!get_version || !dladdr(get_version, &info))
		exit(cli_error(CLI_FAILED, "%s is not NCCL: %s", path, dlerror()));
	((int (*)(int *))get_version)(&version);
	fd = open(info.dli_fname, O_RDONLY);
	if (version / 100 < 228 || version / 100 > 229 || fd < 0 || fstat(fd, &status))
		exit(cli_error(CLI_FAILED, "this needs NCCL 2.28 or 2.29, not %d", version));
	file = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	table = file == MAP_FAILED ? 0 : local_symbol(file, name);
	get_device = table ? local_symbol(file, "cudaGetDevice") : 0;
	if (!get_device || !pretend_gpu((char *)info.dli_fbase + get_device))
		exit(cli_error(CLI_FAILED, "%s has no symbol %s; it may be stripped", path, name));
	return (const void *)((char *)info.dli_fbase + table);
}
