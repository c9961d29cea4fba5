/* ---- How much of a new thread's stack goes to the program's thread-local variables ----
 *
 * glibc puts them inside the size that is asked for, and has no public call that gives their size. So this adds up the
 * TLS segments of all loaded modules. Other C libraries keep them beside the stack. */
#ifndef TBVHI_BASE_THREAD_LOCALS_H
#define TBVHI_BASE_THREAD_LOCALS_H

#include "platform.h"

#if defined(__GLIBC__) && defined(TBVHI_GNU) && !defined(TINY_BVH_NO_THREADS)

/* <link.h> needs _GNU_SOURCE, and would bring thousands of macros into the user's file. These stand for its
 * ElfW(Phdr), the start of its dl_phdr_info, and its dl_iterate_phdr. */
typedef struct tbvhi_elf_segment {
    uint32_t type;
    uintptr_t offset, address, physical_address, file_size, memory_size;
#if UINTPTR_MAX == UINT32_MAX
    uint32_t flags; /* with 64 bits, they are in the gap after `type` */
#endif
    uintptr_t alignment;
} tbvhi_elf_segment;

typedef struct tbvhi_elf_module {
    uintptr_t address;
    const char *name;
    const tbvhi_elf_segment *segments;
    uint16_t segment_count;
} tbvhi_elf_module;

extern int tbvhi_for_each_module(int (*visit)(tbvhi_elf_module *, size_t, void *), void *) __asm__("dl_iterate_phdr");

#define TBVHI_ELF_TLS_SEGMENT 7u

/* The segment, the whole of the data, the size of the stack and its top are each rounded to the alignment. */
#define TBVHI_TLS_ROUNDINGS 4u

/* glibc's own record of the thread, and its reserve for modules that are loaded later. */
#define TBVHI_TLS_RESERVE ((size_t)16 << 10)

static int tbvhi_add_thread_locals(tbvhi_elf_module *module, size_t module_size, void *total) {
    (void)module_size;
    for (unsigned i = 0; i < module->segment_count; i++) {
        const tbvhi_elf_segment *segment = &module->segments[i];
        if (segment->type == TBVHI_ELF_TLS_SEGMENT)
            *(size_t *)total += segment->memory_size + TBVHI_TLS_ROUNDINGS * segment->alignment;
    }
    return 0;
}

static inline size_t tbvhi_thread_local_bytes(void) {
    size_t total = TBVHI_TLS_RESERVE;
    tbvhi_for_each_module(tbvhi_add_thread_locals, &total);
    return total;
}

#else

static inline size_t tbvhi_thread_local_bytes(void) { return 0; }

#endif

#endif
