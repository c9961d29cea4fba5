/* ---- Settings: the caller's override, then a tuning, then the vendor's default ---- */

static tocl_vendor tocli_vendor_in_force(const tocl_context *context, int vendor_override) {
    return vendor_override == TOCLI_UNSET ? context->info.device.defines_for : (tocl_vendor)vendor_override;
}

static tocl_vendor tocli_vendor_of(const tocl_context *context) {
    return tocli_vendor_in_force(context, context->vendor_override);
}

/* Sets the vendor, and reads the tuning that was stored under it. */
static tocl_status tocli_load_tuning(tocl_context *context, int vendor_override) {
    tocli_text file = tocli_new_text(&context->allocator);
    if (context->tuning_file.length > 0) tocli_read_file(context->tuning_file.data, TOCLI_STORE_LIMIT, &file);
    const bool failed = file.failed;
    if (!failed) {
        char key[TOCLI_KEY_SIZE];
        context->vendor_override = vendor_override;
        tocli_make_key(key, &context->info.device, tocli_vendor_of(context));
        tocli_parse_store(&file, key, &context->info.device, &context->tuned);
    }
    tocli_clear(&file);
    return failed ? TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY) : TOCL_OK;
}

static tocl_setting tocli_resolve(const tocl_context *context, size_t which, tbvh_layout layout, tocl_query_kind kind,
                                  bool use_tuning) {
    tocl_setting setting = {tocli_switches[which].name, context->overrides[which], TOCL_ORIGIN_OVERRIDE};
    if (setting.value == TOCLI_UNSET && use_tuning) {
        setting.value = context->tuned.values[tocli_tuned_kind(kind)][layout][which];
        setting.origin = TOCL_ORIGIN_TUNING;
    }
    if (setting.value == TOCLI_UNSET) {
        setting.value = tocli_default_value(&context->info.device, tocli_vendor_of(context), which);
        setting.origin = TOCL_ORIGIN_DEFAULT;
    }
    return setting;
}

/* For the batch kernels. */
static tocli_config tocli_configure(const tocl_context *context, tbvh_layout layout, bool instances,
                                    tocl_query_kind kind, bool use_tuning) {
    tocli_config config = {(int)tocli_vendor_of(context), (int)layout, instances, 1, {0}};
    for (size_t i = 0; i < TOCLI_SWITCHES; i++)
        config.values[i] =
            tocli_applies(i, layout, kind) ? tocli_resolve(context, i, layout, kind, use_tuning).value : TOCLI_UNSET;
    return config;
}

TOCL_API bool tocl_get_setting(const tocl_context *context, tbvh_layout layout, tocl_query_kind kind, size_t index,
                               tocl_setting *setting) {
    if (!context || !setting || !tocli_is_device_layout(layout) || !tocli_is_kind(kind)) return false;
    if (index == 0) {
        setting->name = tocli_vendor_macros[tocli_vendor_of(context)];
        setting->value = 1;
        setting->origin = context->vendor_override == TOCLI_UNSET ? TOCL_ORIGIN_DEFAULT : TOCL_ORIGIN_OVERRIDE;
        return true;
    }
    for (size_t i = 0; i < TOCLI_SWITCHES; i++) {
        if (!tocli_applies(i, layout, kind) || --index > 0) continue;
        *setting = tocli_resolve(context, i, layout, kind, true);
        return true;
    }
    return false;
}

/* Turning off the vendor in force leaves ISOTHER; turning off any other changes nothing. */
static tocl_status tocli_override_vendor(tocl_context *context, int vendor, int value) {
    int next = context->vendor_override;
    if (value == 1)
        next = vendor;
    else if (value == TOCL_NO_OVERRIDE)
        next = next == vendor || vendor == (int)context->info.device.defines_for ? TOCLI_UNSET : next;
    else if (value != 0 || (vendor == TOCL_VENDOR_OTHER && tocli_vendor_of(context) == TOCL_VENDOR_OTHER))
        return TOCLI_REFUSE(context, "%s cannot be %d: set one vendor's macro to 1", tocli_vendor_macros[vendor],
                            value);
    else if (vendor == (int)tocli_vendor_of(context))
        next = TOCL_VENDOR_OTHER;
    if (tocli_vendor_in_force(context, next) != tocli_vendor_of(context)) return tocli_load_tuning(context, next);
    context->vendor_override = next;
    return TOCL_OK;
}

static tocl_status tocli_override_switch(tocl_context *context, size_t which, int value) {
    const tocli_switch *option = &tocli_switches[which];
    if (value == TOCL_NO_OVERRIDE || tocli_allows(&context->info.device, which, value)) {
        context->overrides[which] = value;
        return TOCL_OK;
    }
    tocli_set_error(context, "%s cannot be %d on this device", option->name, value);
    tocli_appendf(&context->long_error, "%s; the choices are", context->error);
    for (int i = 0; i < option->value_count; i++)
        if (tocli_allows(&context->info.device, which, option->values[i]))
            tocli_appendf(&context->long_error, " %d", option->values[i]);
    return TOCL_ERROR_ARGUMENT;
}

TOCL_API tocl_status tocl_override(tocl_context *context, const char *name, int value) {
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!name) return TOCLI_REFUSE(context, "the setting's name is NULL");
    for (size_t i = 0; i < TOCLI_SWITCHES; i++)
        if (strcmp(name, tocli_switches[i].name) == 0) return tocli_override_switch(context, i, value);
    for (int i = 0; i < TOCLI_VENDORS; i++)
        if (strcmp(name, tocli_vendor_macros[i]) == 0) return tocli_override_vendor(context, i, value);

    tocli_set_error(context, "there is no setting \"%.100s\"", name);
    tocli_appendf(&context->long_error, "%s; the choices are", context->error);
    for (size_t i = 0; i < TOCLI_SWITCHES; i++) tocli_appendf(&context->long_error, " %s", tocli_switches[i].name);
    for (size_t i = 0; i < TOCLI_VENDORS; i++) tocli_appendf(&context->long_error, " %s", tocli_vendor_macros[i]);
    return TOCL_ERROR_ARGUMENT;
}

TOCL_API tbvh_layout tocl_best_layout(const tocl_context *context, tocl_query_kind kind, tocl_origin *origin) {
    const int tuned = context ? context->tuned.best_layout[tocli_tuned_kind(kind)] : TOCLI_UNSET;
    if (origin) *origin = tuned == TOCLI_UNSET ? TOCL_ORIGIN_DEFAULT : TOCL_ORIGIN_TUNING;
    return tuned == TOCLI_UNSET ? TOCLI_DEFAULT_LAYOUT : (tbvh_layout)tuned;
}
