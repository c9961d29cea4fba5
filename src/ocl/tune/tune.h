/* ---- The tuner's search ----
 * Compiling takes far longer than measuring. So each switch is changed alone, from the defaults, which lets both kinds
 * of query share the compiled variants; then the changes that gained are tried together. */

#define TOCLI_MIN_GAIN 0.02
#define TOCLI_MAX_TRIALS (TOCLI_SWITCHES * TOCLI_MAX_VALUES + 1)
#define TOCLI_NO_SWITCH TOCLI_SWITCHES

typedef struct tocli_tuner {
    tocli_bench bench;
    const tocl_workload *workload;
    const tbvh_bvh *trees[TOCLI_LAYOUTS]; /* the caller's */
    bool has_layout[TOCLI_LAYOUTS], has_kind[TOCLI_TUNED_KINDS];
    tocli_trial winners[TOCLI_TUNED_KINDS][TOCLI_LAYOUTS]; /* speed 0 where nothing passed */
    tocl_status rejection;                                 /* the latest reason for one */
    unsigned steps_done, steps;
} tocli_tuner;

static void tocli_step(tocli_tuner *tuner) {
    const tocl_workload *workload = tuner->workload;
    if (workload->progress) workload->progress(workload->user, ++tuner->steps_done, tuner->steps);
}

/* The defaults under the caller's overrides, then each single change to them. Returns how many there are. */
static size_t tocli_plan(const tocl_context *context, tbvh_layout layout, bool instances, tocl_query_kind kind,
                         tocli_trial trials[TOCLI_MAX_TRIALS]) {
    const tocli_trial defaults = {tocli_configure(context, layout, instances, kind, false), TOCLI_NO_SWITCH, NULL, 0,
                                  0};
    size_t count = 0;
    trials[count++] = defaults;
    for (size_t which = 0; which < TOCLI_SWITCHES; which++) {
        if (!tocli_applies(which, layout, kind) || context->overrides[which] != TOCLI_UNSET) continue;
        for (int i = 0; i < tocli_switches[which].value_count; i++) {
            const int value = tocli_switches[which].values[i];
            if (value == defaults.config.values[which] || !tocli_allows(&context->info.device, which, value)) continue;
            trials[count] = defaults;
            trials[count].config.values[which] = value;
            trials[count++].changed = which;
        }
    }
    return count;
}

static bool tocli_beats(const tocli_trial *trial, const tocli_trial *rival) {
    if (trial->speed <= 0) return false;
    return trial->speed > rival->speed * (1 + fmax(TOCLI_MIN_GAIN, trial->noise + rival->noise));
}

static void tocli_append_changes(tocli_text *table, const tocli_config *config, const tocli_config *defaults) {
    size_t changes = 0;
    for (size_t i = 0; i < TOCLI_SWITCHES; i++)
        if (config->values[i] != defaults->values[i])
            tocli_appendf(table, "%s%s=%d", changes++ ? " " : "", tocli_switches[i].name, config->values[i]);
    if (changes == 0) tocli_append(table, "defaults");
}

static void tocli_append_trial(const tocli_bench *bench, const tocli_trial *trial, const tocli_trial *defaults,
                               const char *label) {
    tocli_text *table = &bench->context->tuning_table;
    tocli_appendf(table, "| %-6s | %-9s |", tocli_layout_names[trial->config.layout], tocli_kind_names[bench->kind]);
    if (trial->rejected) {
        tocli_append(table, "          |       |         |");
    } else {
        tocli_append_cell(table, trial->speed, 8, 1);
        tocli_append_cell(table, defaults->speed > 0 ? trial->speed / defaults->speed : 1, 5, 3);
        tocli_append_cell(table, 100 * trial->noise, 7, 1);
    }
    tocli_appendf(table, " %s", label);
    tocli_append_changes(table, &trial->config, &defaults->config);
    if (trial->rejected) tocli_appendf(table, " (rejected: %s)", trial->rejected);
    tocli_append(table, " |\n");
}

/* A variant's own failure only rejects it. A lack of memory ends the tuning. */
static tocl_status tocli_run_trial(tocli_tuner *tuner, tocli_trial *trial, const tocli_trial *defaults,
                                   const char *label) {
    trial->speed = trial->noise = 0;
    const tocl_status status = tocli_measure(&tuner->bench, trial);
    switch (status) {
    case TOCL_OK: break;
    case TOCL_ERROR_BUILD: trial->rejected = "does not compile"; break;
    case TOCL_ERROR_WRONG_HITS: trial->rejected = "wrong hits"; break;
    case TOCL_ERROR_OPENCL: trial->rejected = "does not run"; break;
    default: return status;
    }
    if (status != TOCL_OK) tuner->rejection = status;
    tocli_append_trial(&tuner->bench, trial, defaults, label);
    return TOCL_OK;
}

/* The fastest single change that beats the defaults, or all such changes together if that is faster still. */
static tocl_status tocli_combine(tocli_tuner *tuner, const tocli_trial *trials, size_t count, tocli_trial *winner) {
    double gains[TOCLI_SWITCHES] = {0};
    tocli_trial together = trials[0];
    *winner = trials[0];
    for (size_t i = 1; i < count; i++) {
        const tocli_trial *trial = &trials[i];
        if (!tocli_beats(trial, &trials[0]) || trial->speed <= gains[trial->changed]) continue;
        gains[trial->changed] = trial->speed;
        together.config.values[trial->changed] = trial->config.values[trial->changed];
        if (trial->speed > winner->speed) *winner = *trial;
    }
    if (trials[0].rejected || memcmp(&together.config, &winner->config, sizeof together.config) == 0) return TOCL_OK;
    TOCLI_TRY(tocli_run_trial(tuner, &together, &trials[0], ""));
    if (together.speed > winner->speed) *winner = together;
    return TOCL_OK;
}

static tocl_status tocli_search(tocli_tuner *tuner, tocli_trial *winner) {
    tocli_bench *bench = &tuner->bench;
    tocli_trial trials[TOCLI_MAX_TRIALS];
    const size_t count = tocli_plan(bench->context, bench->scene->layout, bench->scene->instances, bench->kind, trials);
    /* Compile first, since a GPU that waits between measurements lowers its clock. Failures come up again below. */
    for (size_t i = 0; i < count; i++) {
        tocli_job job;
        tocli_trial_job(bench, &trials[i], &job);
        tocli_step(tuner);
    }
    bench->has_accepted = false;
    for (size_t i = 0; i < count; i++) {
        TOCLI_TRY(tocli_run_trial(tuner, &trials[i], &trials[0], ""));
        tocli_step(tuner);
    }
    TOCLI_TRY(tocli_combine(tuner, trials, count, winner));
    if (trials[0].rejected || memcmp(&winner->config, &trials[0].config, sizeof winner->config) == 0) return TOCL_OK;

    /* The best of many may just have been lucky, so it has to win a second time. */
    TOCLI_TRY(tocli_run_trial(tuner, &trials[0], &trials[0], "again: "));
    TOCLI_TRY(tocli_run_trial(tuner, winner, &trials[0], "again: "));
    if (!tocli_beats(winner, &trials[0])) *winner = trials[0];
    return TOCL_OK;
}

static tocl_status tocli_build_tree(tocl_context *context, const tocl_workload *workload, tbvh_layout layout,
                                    tbvh_bvh **out) {
    tbvh_options options;
    memset(&options, 0, sizeof options);
    options.layout = layout;
    options.quality = workload->quality;
    options.allocator = context->allocator;
    options.tasks = context->tasks;
    const tbvh_status status = tbvh_build(workload->mesh, &options, out);
    if (status == TBVH_OK) return TOCL_OK;
    return TOCLI_FAIL(context, status == TBVH_ERROR_MEMORY ? TOCL_ERROR_MEMORY : TOCL_ERROR_ARGUMENT,
                      "the mesh did not build: %s", tbvh_status_text(status));
}

static tocl_status tocli_tune_layout(tocli_tuner *tuner, tbvh_layout layout) {
    tocli_bench *bench = &tuner->bench;
    tbvh_bvh *built = NULL;
    if (tuner->workload->mesh) TOCLI_TRY(tocli_build_tree(bench->context, tuner->workload, layout, &built));
    const tbvh_bvh *bvh = built ? built : tuner->trees[layout];
    tocl_status status = tocl_upload(bench->context, bvh, &bench->scene);
    for (size_t i = 0; status == TOCL_OK && i < bench->set_count; i++) tocli_trace_on_cpu(&bench->sets[i], bvh);
    tbvh_free(built);
    for (size_t kind = 0; status == TOCL_OK && kind < TOCLI_TUNED_KINDS; kind++) {
        bench->kind = (tocl_query_kind)kind;
        if (tuner->has_kind[kind]) status = tocli_search(tuner, &tuner->winners[kind][layout]);
    }
    clFinish(bench->queue);
    tocl_free_scene(bench->scene);
    return status;
}

static tocl_status tocli_read_workload(tocli_tuner *tuner) {
    tocl_context *context = tuner->bench.context;
    const tocl_workload *workload = tuner->workload;
    if (!workload || !workload->sets || workload->set_count == 0)
        return TOCLI_REFUSE(context, "there are no rays to tune on");
    for (size_t i = 0; i < workload->set_count; i++) {
        const tocl_ray_set *set = &workload->sets[i];
        if (!set->rays || set->count == 0 || (unsigned)set->kind >= TOCLI_TUNED_KINDS)
            return TOCLI_REFUSE(context, "ray set %u is empty, or for neither closest hit nor occlusion", (unsigned)i);
        tuner->has_kind[set->kind] = true;
    }
    bool has_trees = false;
    for (size_t i = 0; i < TOCLI_COUNT(workload->trees); i++) {
        if (!workload->trees[i]) continue;
        tbvh_stats stats;
        tbvh_get_stats(workload->trees[i], &stats);
        if (!tocli_is_device_layout(stats.layout)) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_LAYOUT);
        if (tuner->trees[stats.layout] || tbvh_has_shapes(workload->trees[i]))
            return TOCLI_REFUSE(context, "tree %u repeats a layout, or has custom shapes", (unsigned)i);
        tuner->trees[stats.layout] = workload->trees[i];
        has_trees = true;
    }
    if (has_trees == (workload->mesh != NULL)) return TOCLI_REFUSE(context, "tune on either a mesh or trees");

    for (int layout = TBVH_LAYOUT_BVH2; layout < TOCLI_LAYOUTS; layout++) {
        tocli_trial trials[TOCLI_MAX_TRIALS];
        tuner->has_layout[layout] = workload->mesh || tuner->trees[layout];
        for (int kind = 0; kind < TOCLI_TUNED_KINDS; kind++)
            if (tuner->has_layout[layout] && tuner->has_kind[kind])
                tuner->steps +=
                    2 * (unsigned)tocli_plan(context, (tbvh_layout)layout, false, (tocl_query_kind)kind, trials);
    }
    return TOCL_OK;
}

/* Puts the winners for one kind of query into `tuned`, and returns their best layout or TOCLI_UNSET. The default layout
 * stays unless the fastest beats it. */
static int tocli_keep_winners(const tocli_tuner *tuner, size_t kind, tocli_tuned *tuned) {
    const tocli_trial *winners = tuner->winners[kind];
    int fastest = TOCLI_UNSET, layouts = 0;
    for (int layout = TBVH_LAYOUT_BVH2; layout < TOCLI_LAYOUTS; layout++) {
        layouts += tuner->has_layout[layout];
        if (winners[layout].speed <= 0) continue;
        if (fastest == TOCLI_UNSET || winners[layout].speed > winners[fastest].speed) fastest = layout;
        for (size_t i = 0; i < TOCLI_SWITCHES; i++)
            if (tuner->bench.context->overrides[i] == TOCLI_UNSET)
                tuned->values[kind][layout][i] = winners[layout].config.values[i];
    }
    if (fastest == TOCLI_UNSET) return TOCLI_UNSET;
    const int usual = TOCLI_DEFAULT_LAYOUT;
    const int best = tocli_beats(&winners[fastest], &winners[usual]) ? fastest : usual;
    if (layouts > 1) tuned->best_layout[kind] = best;
    return best;
}

static void tocli_append_choices(const tocli_tuner *tuner, size_t kind, const tocli_tuned *fresh) {
    tocli_text *table = &tuner->bench.context->tuning_table;
    for (int layout = TBVH_LAYOUT_BVH2; layout < TOCLI_LAYOUTS; layout++) {
        const tocli_trial *winner = &tuner->winners[kind][layout];
        if (winner->speed <= 0) continue;
        tocli_appendf(table, "| %-6s | %-9s |", tocli_layout_names[layout], tocli_kind_names[kind]);
        tocli_append_cell(table, winner->speed, 8, 1);
        tocli_appendf(table, " %-4s |", fresh->best_layout[kind] == layout ? "yes" : "");
        for (size_t i = 0; i < TOCLI_SWITCHES; i++)
            if (winner->config.values[i] != TOCLI_UNSET)
                tocli_appendf(table, " %s=%d", tocli_switches[i].name, winner->config.values[i]);
        tocli_append(table, " |\n");
    }
}

/* Measures everything, and changes nothing in the context but its table. */
static tocl_status tocli_run_tuner(tocli_tuner *tuner, tocli_tuned *fresh) {
    tocl_context *context = tuner->bench.context;
    const tocl_device *device = &context->info.device;
    tocli_text *table = &context->tuning_table;
    TOCLI_TRY(tocli_read_workload(tuner));
    TOCLI_TRY(tocli_open_bench(&tuner->bench, tuner->workload));
    tocli_appendf(table, "%s (%s, driver %s), %s\n\n", device->name, device->platform, device->driver,
                  tocli_vendor_macros[tocli_vendor_of(context)]);
    tocli_append(table, "| Layout | Query     |   MRay/s | Ratio | Noise % | Trial |\n"
                        "|--------|-----------|---------:|------:|--------:|-------|\n");
    for (int layout = TBVH_LAYOUT_BVH2; layout < TOCLI_LAYOUTS; layout++)
        if (tuner->has_layout[layout]) TOCLI_TRY(tocli_tune_layout(tuner, (tbvh_layout)layout));

    tocli_append(table, "\n| Layout | Query     |   MRay/s | Best | Chosen settings |\n"
                        "|--------|-----------|---------:|------|-----------------|\n");
    tocli_forget(fresh);
    for (size_t kind = 0; kind < TOCLI_TUNED_KINDS; kind++) {
        if (tuner->has_kind[kind] && tocli_keep_winners(tuner, kind, fresh) == TOCLI_UNSET) return tuner->rejection;
        tocli_append_choices(tuner, kind, fresh);
    }
    return table->failed ? TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY) : TOCL_OK;
}

TOCL_API tocl_status tocl_tune(tocl_context *context, const tocl_workload *workload, tocl_tuning *tuning) {
    tocl_tuning unwanted;
    if (!tuning) tuning = &unwanted;
    tuning->table = "";
    tuning->stored = false;
    if (!context) return TOCL_ERROR_ARGUMENT;
    tocli_tuner tuner;
    tocli_tuned fresh;
    memset(&tuner, 0, sizeof tuner);
    tuner.bench.context = context;
    tuner.workload = workload;
    tocli_clear(&context->tuning_table);
    const tocl_status status = tocli_run_tuner(&tuner, &fresh);
    tocli_close_bench(&tuner.bench);
    tuning->table = tocli_string(&context->tuning_table);
    TOCLI_TRY(status);

    char key[TOCLI_KEY_SIZE];
    for (size_t kind = 0; kind < TOCLI_TUNED_KINDS; kind++) tocli_keep_winners(&tuner, kind, &context->tuned);
    tocli_make_key(key, &context->info.device, tocli_vendor_of(context));
    tuning->stored = tocli_write_store(&context->tuning_file, key, &fresh);
    return TOCL_OK;
}
