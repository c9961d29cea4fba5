/* ---- Which value a setting has: the caller's override, or else a tuning's, or else the vendor's default ---- */
#ifndef TOCLI_CONTEXT_RESOLVE_H
#define TOCLI_CONTEXT_RESOLVE_H

#include "../api.h"
#include "../base/basics.h"
#include "../device/vendor.h"
#include "../settings/file.h"
#include "../settings/table.h"
#include "../settings/tuned.h"
#include "../settings/variant.h"
#include "../traverse/queries.h"
#include "context.h"
#include "errors.h"

static tocl_vendor tocli_vendor_under(const tocl_context *context, int vendor_override) {
    return vendor_override == TOCLI_UNSET ? context->info.device.defines_for : (tocl_vendor)vendor_override;
}

/* The vendor whose macro and defaults the kernels get. */
static tocl_vendor tocli_vendor_in_force(const tocl_context *context) {
    return tocli_vendor_under(context, context->vendor_override);
}

/* Sets the vendor's override, and reads the tuning that was stored for that vendor. A failure changes neither. */
static tocl_status tocli_load_tuning(tocl_context *context, int vendor_override) {
    const tocl_vendor vendor = tocli_vendor_under(context, vendor_override);
    if (!tocli_read_tuning_file(&context->tuning_file, &context->info.device, vendor, &context->tuned))
        return TOCLI_OUT_OF_MEMORY(context);
    context->vendor_override = vendor_override;
    return TOCL_OK;
}

/* The tuner starts from the defaults, whatever an earlier tuning decided. */
typedef enum { TOCLI_WITHOUT_TUNING, TOCLI_WITH_TUNING } tocli_tuning_use;

static tocl_setting tocli_resolve(const tocl_context *context, size_t setting, tbvh_layout layout,
                                  tocl_query_kind query_kind, tocli_tuning_use use) {
    TOCLI_ASSERT(tocli_applies(setting, layout, query_kind));
    tocl_setting resolved = {tocli_settings[setting].name, context->overrides[setting], TOCL_ORIGIN_OVERRIDE};
    if (resolved.value == TOCLI_UNSET && use == TOCLI_WITH_TUNING) {
        resolved.value = context->tuned.values[tocli_tuned_query(query_kind)][layout][setting];
        resolved.origin = TOCL_ORIGIN_TUNING;
    }
    if (resolved.value == TOCLI_UNSET) {
        resolved.value =
            tocli_default_value(&context->info.device, context->has_fma, tocli_vendor_in_force(context), setting);
        resolved.origin = TOCL_ORIGIN_DEFAULT;
    }
    return resolved;
}

/* Whether the tuner chooses the setting. */
static bool tocli_is_left_to_tuner(const tocl_context *context, size_t setting) {
    return tocli_settings[setting].is_tuned && context->overrides[setting] == TOCLI_UNSET;
}

/* The variant with the batch kernels, the full stack, and every setting resolved. */
static tocli_variant tocli_resolve_variant(const tocl_context *context, tbvh_layout layout, tocli_features features,
                                           tocl_query_kind query_kind, tocli_tuning_use use) {
    tocli_variant variant = {(int)tocli_vendor_in_force(context), (int)layout, features, TOCLI_BATCH_KERNELS, 0, {0}};
    for (size_t setting = 0; setting < TOCLI_SETTINGS; setting++)
        variant.values[setting] = tocli_applies(setting, layout, query_kind)
                                      ? tocli_resolve(context, setting, layout, query_kind, use).value
                                      : TOCLI_UNSET;
    return variant;
}

/* Index 0 is the vendor's macro. The settings that apply follow from index 1, in the order of their table. */
TOCL_API bool tocl_get_setting(const tocl_context *context, tbvh_layout layout, tocl_query_kind kind, size_t index,
                               tocl_setting *setting) {
    if (!context || !setting || !tocli_is_device_layout(layout) || !tocli_is_query_kind(kind)) return false;
    if (index == 0) {
        setting->name = tocli_vendors[tocli_vendor_in_force(context)].macro;
        setting->value = 1;
        setting->origin = context->vendor_override == TOCLI_UNSET ? TOCL_ORIGIN_DEFAULT : TOCL_ORIGIN_OVERRIDE;
        return true;
    }
    for (size_t row = 0; row < TOCLI_SETTINGS; row++) {
        if (!tocli_applies(row, layout, kind) || --index > 0) continue;
        *setting = tocli_resolve(context, row, layout, kind, TOCLI_WITH_TUNING);
        return true;
    }
    return false;
}

TOCL_API tbvh_layout tocl_best_layout(const tocl_context *context, tocl_query_kind kind, tocl_origin *origin) {
    const int tuned = context ? context->tuned.best_layout[tocli_tuned_query(kind)] : TOCLI_UNSET;
    if (origin) *origin = tuned == TOCLI_UNSET ? TOCL_ORIGIN_DEFAULT : TOCL_ORIGIN_TUNING;
    return tuned == TOCLI_UNSET ? TOCLI_DEFAULT_LAYOUT : (tbvh_layout)tuned;
}

#endif
