/* ---- Giving back what the tuner has compiled ----
 * Intel's driver gives each kernel private memory for all the device's threads, which can be hundreds of megabytes. So
 * a trial's kernel lives only while it is in use. Its executable also serves the other query, and goes when both have
 * their winners. */
#ifndef TOCLI_TUNE_LOSERS_H
#define TOCLI_TUNE_LOSERS_H

#include "../api.h"
#include "../context/context.h"
#include "../context/executables.h"
#include "../settings/variant.h"

/* The kernels that exist before a tuning belong to queries, and may have been lent to the caller. */
static void tocli_keep_present_kernels(tocl_context *context) {
    for (tocli_executable *executable = context->plain.batch; executable; executable = executable->next)
        for (tocli_kernel *kernel = executable->kernels; kernel; kernel = kernel->next) kernel->is_kept = true;
}

/* New kernels go to the front of their list, so the trials' come before any that is kept. */
static void tocli_release_trial_kernels(tocl_context *context) {
    for (tocli_executable *executable = context->plain.batch; executable; executable = executable->next)
        while (executable->kernels && !executable->kernels->is_kept) {
            tocli_kernel *kernel = executable->kernels;
            executable->kernels = kernel->next;
            tocli_free_kernel(&context->allocator, kernel);
        }
}

/* Releases a layout's executables, except the winners' and those with a kernel that is kept. */
static void tocli_release_losers(tocl_context *context, tbvh_layout layout, const tocli_variant *closest_hit_winner,
                                 const tocli_variant *occlusion_winner) {
    for (tocli_executable **cursor = &context->plain.batch; *cursor;) {
        tocli_executable *executable = *cursor;
        const tocli_variant *variant = &executable->variant;
        const bool won =
            tocli_same_variant(variant, closest_hit_winner) || tocli_same_variant(variant, occlusion_winner);
        if (won || executable->kernels || variant->layout != (int)layout) {
            cursor = &executable->next;
            continue;
        }
        *cursor = executable->next;
        executable->next = NULL;
        tocli_free_executables(&context->allocator, executable);
    }
}

#endif
