/* NVIDIA's library does not export its tables, but keeps their local symbols. */
#include "tests/bench/nccl_table.h"

#include <dlfcn.h>
#include <errno.h>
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

struct nccl_library {
	const char *path, *file;
	char *base;
	int version;
};

/* Load a library whose version code is from `first` to `last`, which `releases` has in words. */
static struct nccl_library load(const char *path, int first, int last, const char *releases)
{
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	void *get_version = library ? dlsym(library, "ncclGetVersion") : NULL;
	struct stat status;
	int fd, version = 0;
	const char *file;
	Dl_info info;

	if (!get_version || !dladdr(get_version, &info))
		exit(cli_error(CLI_FAILED, "%s is not NCCL: %s", path, dlerror()));
	((int (*)(int *))get_version)(&version);
	fd = open(info.dli_fname, O_RDONLY);
	if (version < first || version > last || fd < 0 || fstat(fd, &status))
		exit(cli_error(CLI_FAILED, "this needs NCCL %s, not %d", releases, version));
	file = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	return (struct nccl_library){ path, file, info.dli_fbase, version };
}

static void *find(const struct nccl_library *library, const char *name)
{
	uintptr_t offset = library->file == MAP_FAILED ? 0 : local_symbol(library->file, name);

	if (!offset)
		exit(cli_error(CLI_FAILED, "%s has no symbol %s; it may be stripped", library->path,
			       name));
	return library->base + offset;
}

/* Replace the start of one of the library's functions, in this process. */
static void patch(const struct nccl_library *library, const char *name, const unsigned char *code,
		  size_t len)
{
	char *function = find(library, name);

	if (mprotect(function - (uintptr_t)function % 4096, 8192,
		     PROT_READ | PROT_WRITE | PROT_EXEC))
		exit(cli_error(CLI_FAILED, "cannot stand in for %s: %s", name, strerror(errno)));
	memcpy(function, code, len);
}

/* The Socket transport asks for the current GPU when it connects. Answer 0. */
static void pretend_gpu(const struct nccl_library *library)
{
	/* x86-64: movl $0, (%rdi); xorl %eax, %eax; ret */
	static const unsigned char code[] = { 0xc7, 0x07, 0, 0, 0, 0, 0x31, 0xc0, 0xc3 };

	patch(library, "cudaGetDevice", code, sizeof(code));
}

static const struct nccl_net_v12 *table_v12;

/* It gives only the properties that the benchmarks read. */
static ncclResult_t narrow_properties(int dev, struct nccl_props_v11 *props)
{
	struct nccl_props_v12 wide = { 0 };
	ncclResult_t result = table_v12->get_properties(dev, &wide);

	*props = (struct nccl_props_v11){ .name = wide.name, .ptr_support = wide.ptr_support };
	return result;
}

/* From 2.30 the tables are v12's. That differs from v11 only in how it describes devices. */
const struct nccl_net_v11 *nccl_table(const char *path, const char *name)
{
	const struct nccl_library library = load(path, 22800, 23299, "2.28 to 2.32");
	static struct nccl_net_v11 table;

	pretend_gpu(&library);
	memcpy(&table, find(&library, name), sizeof(table));
	if (library.version >= 23000) {
		table_v12 = find(&library, name);
		table.get_properties = narrow_properties;
		table.make_vdevice = NULL;
	}
	return &table;
}

/* The table starts only where ncclIbGdrSupport() finds GPUDirect, so that answers ncclSuccess. */
const struct nccl_rma_v17 *nccl_rma_table(const char *path)
{
	/* x86-64: xorl %eax, %eax; ret */
	static const unsigned char code[] = { 0x31, 0xc0, 0xc3 };
	const struct nccl_library library = load(path, 23207, 23299, "2.32, from 2.32.7");

	pretend_gpu(&library);
	patch(&library, "_Z16ncclIbGdrSupportv", code, sizeof(code));
	return find(&library, "ncclRmaIbProxy");
}
