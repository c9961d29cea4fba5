/* ---- The caller's overrides ---- */
#ifndef TOCLI_CONTEXT_OVERRIDE_H
#define TOCLI_CONTEXT_OVERRIDE_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/text.h"
#include "../device/vendor.h"
#include "../settings/table.h"
#include "context.h"
#include "errors.h"
#include "resolve.h"

/* Exactly one vendor's macro is 1 at any time. For example, on an NVIDIA GPU on which ISAMD has been set to 1:
 *     ISINTEL = 1                           gives ISINTEL
 *     ISAMD = 0                             gives ISOTHER, which cannot itself be turned off
 *     ISAMD or ISNVIDIA = TOCL_NO_OVERRIDE  gives the device's own ISNVIDIA back
 *     ISINTEL = 0 or TOCL_NO_OVERRIDE       changes nothing */
static tocl_status tocli_override_vendor(tocl_context *context, tocl_vendor vendor, int value) {
    const tocl_vendor in_force = tocli_vendor_in_force(context);
    int next = context->vendor_override;
    if (value == 1) {
        next = (int)vendor;
    } else if (value == TOCL_NO_OVERRIDE) {
        if (vendor == in_force || vendor == context->info.device.defines_for) next = TOCLI_UNSET;
    } else if (value != 0 || (vendor == in_force && vendor == TOCL_VENDOR_OTHER)) {
        return TOCLI_REFUSE(context, "%s cannot be %d: set one vendor's macro to 1", tocli_vendors[vendor].macro,
                            value);
    } else if (vendor == in_force) {
        next = TOCL_VENDOR_OTHER;
    }
    if (tocli_vendor_under(context, next) != in_force) return tocli_load_tuning(context, next);
    context->vendor_override = next;
    return TOCL_OK;
}

/* Continues the error message with a list, which the caller appends to the text that this returns. */
static tocli_text *tocli_list_choices(tocl_context *context) {
    tocli_appendf(&context->long_error, "%s; the choices are", context->error);
    return &context->long_error;
}

static tocl_status tocli_override_setting(tocl_context *context, size_t setting, int value) {
    const tocli_setting_spec *spec = &tocli_settings[setting];
    if (value == TOCL_NO_OVERRIDE || tocli_allows(&context->info.device, setting, value)) {
        context->overrides[setting] = value;
        return TOCL_OK;
    }
    tocli_set_error(context, "%s cannot be %d on this device", spec->name, value);
    tocli_text *list = tocli_list_choices(context);
    for (int i = 0; i < spec->choice_count; i++)
        if (tocli_allows(&context->info.device, setting, spec->choices[i]))
            tocli_appendf(list, " %d", spec->choices[i]);
    return TOCL_ERROR_ARGUMENT;
}

TOCL_API tocl_status tocl_override(tocl_context *context, const char *name, int value) {
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!name) return TOCLI_REFUSE(context, "the setting's name is NULL");
    for (size_t i = 0; i < TOCLI_SETTINGS; i++)
        if (strcmp(name, tocli_settings[i].name) == 0) return tocli_override_setting(context, i, value);
    for (size_t i = 0; i < TOCLI_VENDORS; i++)
        if (strcmp(name, tocli_vendors[i].macro) == 0) return tocli_override_vendor(context, (tocl_vendor)i, value);

    tocli_set_error(context, "there is no setting \"%.100s\"", name);
    tocli_text *list = tocli_list_choices(context);
    for (size_t i = 0; i < TOCLI_SETTINGS; i++) tocli_appendf(list, " %s", tocli_settings[i].name);
    for (size_t i = 0; i < TOCLI_VENDORS; i++) tocli_appendf(list, " %s", tocli_vendors[i].macro);
    return TOCL_ERROR_ARGUMENT;
}

#endif
