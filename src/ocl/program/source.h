/* ---- The text that the compiler gets ---- */

static const char *const tocli_traverse_lines[] = {
    /* @embed traverse.cl */
};

/* FNV-1a. A tuning holds only for the kernels that it measured. */
static uint32_t tocli_traverse_hash(void) {
    uint32_t hash = 2166136261u;
    for (size_t i = 0; i < TOCLI_COUNT(tocli_traverse_lines); i++)
        for (const char *c = tocli_traverse_lines[i]; *c; c++) hash = (hash ^ (unsigned char)*c) * 16777619u;
    return hash;
}

static void tocli_define(tocli_text *source, const char *name, int value) {
    tocli_appendf(source, "#define %s %d\n", name, value);
}

static void tocli_append_line_directive(tocli_text *source, const char *name) {
    tocli_append(source, "#line 1 \"");
    for (; *name; name++) {
        if (strchr("\"\\?", *name)) tocli_append(source, "\\");
        tocli_append_bytes(source, tocli_is_control(*name) ? "_" : name, 1);
    }
    tocli_append(source, "\"\n");
}

/* Makes any use of `function` an error whose message holds the `remedy`. */
static void tocli_forbid(tocli_text *source, const char *function, const char *remedy) {
    tocli_appendf(source, "typedef int %s_needs_%s;\n#define %s %s_needs_%s\n", function, remedy, function, function,
                  remedy);
}

/* Without this, a forgotten field of tocl_source would compile, and then skip a filter or find nothing. */
static void tocli_forbid_undeclared(tocli_text *source, const tocl_program *program) {
    static const char *const queries[] = {"tbvh_intersect", "tbvh_occluded", "tbvh_closest_point"};
    if (!program->filter) tocli_forbid(source, "tbvh_filter", "tocl_source_filter");
    if (!program->shapes) tocli_forbid(source, "tbvh_shape_intersect", "tocl_source_shapes");
    if (!program->shape_points) tocli_forbid(source, "tbvh_shape_closest_point", "tocl_source_shape_points");
    for (size_t i = 0; !program->has_layout && i < TOCLI_COUNT(queries); i++)
        tocli_forbid(source, queries[i], "tocl_source_scene_or_layout");
}

/* Returns the number of lines before the user's first. The settings are in the text, not in the compiler's options,
 * where the user's could silently replace them. */
static int tocli_compose(tocli_text *source, const tocl_program *program, const tocli_variant *variant) {
    const tocli_config *config = &variant->config;
    tocli_define(source, tocli_vendor_macros[config->vendor], 1);
    tocli_define(source, "TBVH_LAYOUT", config->layout);
    tocli_define(source, "TBVH_INSTANCES", config->instances);
    tocli_define(source, "TBVH_NO_BATCH_KERNELS", !config->batch_kernels);
    tocli_define(source, "TBVH_FILTER", program->filter);
    tocli_define(source, "TBVH_SHAPES", program->shapes);
    tocli_define(source, "TBVH_SHAPE_POINTS", program->shape_points);
    for (size_t i = 0; i < TOCLI_SWITCHES; i++) {
        const int value = i == TOCLI_GROUP_SIZE ? (int)variant->group_size : config->values[i];
        if (value != TOCLI_UNSET) tocli_define(source, tocli_switches[i].name, value);
    }
    tocli_append_line_directive(source, "traverse.cl");
    for (size_t i = 0; i < TOCLI_COUNT(tocli_traverse_lines); i++) tocli_append(source, tocli_traverse_lines[i]);
    if (program->text.length > 0) {
        tocli_forbid_undeclared(source, program);
        tocli_append_line_directive(source, tocli_string(&program->name));
    }

    int lines = 0;
    for (const char *c = tocli_string(source); *c; c++) lines += *c == '\n';
    tocli_append(source, tocli_string(&program->text));
    tocli_append(source, "\n");
    return lines;
}

/* Compilers that ignore #line count from the top of all the text, under a name of their own: NVIDIA's or Oclgrind's.
 * Places in the user's part get the user's name and numbers back. */
static void tocli_append_log(tocli_text *out, const char *log, const char *name, int lines_before) {
    while (*log) {
        if (tocli_starts_any_case(log, "<kernel>:") || tocli_starts_any_case(log, "input.cl:")) {
            const char *rest = log + strcspn(log, ":") + 1;
            const int line = tocli_read_number(&rest);
            if (line > lines_before) {
                tocli_appendf(out, "%s:%d", name, line - lines_before);
                log = rest;
            }
        }
        size_t length = strcspn(log, "\n");
        if (log[length]) length++;
        tocli_append_bytes(out, log, length);
        log += length;
    }
}
