#include "machine.h"
#include "bench/bench.h"
#include "bench/options.h"
#include "output/report.h"
#include "tiny_bvh.h"
#include <string.h>

#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>

/* CPUID gives the processor's name in three leaves of four words. */
#define FIRST_BRAND_LEAF 0x80000002u
enum { BRAND_LEAVES = 3 };

static void report_processor(void) {
    unsigned words[4 * BRAND_LEAVES + 1] = {0};
    for (unsigned leaf = 0, *w = words; leaf < BRAND_LEAVES; leaf++, w += 4)
        __get_cpuid(FIRST_BRAND_LEAF + leaf, w, w + 1, w + 2, w + 3);
    char name[sizeof words];
    memcpy(name, words, sizeof name);
    for (size_t end = strlen(name); end > 0 && name[end - 1] == ' '; end--) name[end - 1] = '\0';
    report_fact("processor", "Processor", "%s", name + strspn(name, " "));
}
#else
#include <sys/utsname.h>

static void report_processor(void) {
    struct utsname system_name;
    report_fact("processor", "Processor", "%s", uname(&system_name) == 0 ? system_name.machine : "unknown");
}
#endif

#ifdef __clang__
#define COMPILER __VERSION__
#else
#define COMPILER "gcc " __VERSION__
#endif

#ifndef SPEEDTEST_CFLAGS
#define SPEEDTEST_CFLAGS "unknown flags"
#endif

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

#if !defined(__OPTIMIZE__)
#define SLOW_BUILD "without optimisation"
#elif defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || __has_feature(address_sanitizer) ||             \
    __has_feature(thread_sanitizer)
#define SLOW_BUILD "with a sanitizer"
#endif

static tbvh_isa isa_in_use(const bench *b) {
    static tbvh_mesh empty;
    tbvh_options settings = bench_options(b, TBVH_LAYOUT_CPU, TBVH_QUALITY_DEFAULT);
    tbvh_bvh *tree;
    tbvh_stats stats;
    must(tbvh_build(&empty, &settings, &tree), "build");
    tbvh_get_stats(tree, &stats);
    tbvh_free(tree);
    return stats.isa;
}

void report_machine(const bench *b) {
    report_fact("version", "tiny_bvh", "%d.%d.%d", TBVH_VERSION_MAJOR, TBVH_VERSION_MINOR, TBVH_VERSION_PATCH);
    report_fact("compiler", "Compiled by", "%s, %d-bit, %s", COMPILER, (int)sizeof(void *) * 8, SPEEDTEST_CFLAGS);
#ifdef SLOW_BUILD
    report_fact("warning", "WARNING", "compiled %s: the CPU's figures are far too low", SLOW_BUILD);
#endif
    if (b->opts.quick) report_fact("quick", "Quick", "few rays and rounds, so the figures are rough");
    report_processor();
    report_fact("isa", "Instructions", "%s", isa_names[isa_in_use(b)]);
    report_count("threads", "Threads", b->opts.threads);
    if (b->peer) report_fact("peer", "Peer", "%s", b->peer->description);
}
