/* ---- The tuner's measurements: one variant of a kernel, checked and then timed ---- */

#define TOCLI_RUNS 5
#define TOCLI_WINDOWS 16 /* the checked rays lie in this many runs, from the first ray to the last */
#define TOCLI_WINDOW_SIZE 1024

/* A ray set on the device. Results of either kind are held as hits. */
typedef struct tocli_test_set {
    const tocl_ray_set *given;
    tocli_buffer rays;
    size_t count, window_size;
    tbvh_hit *cpu, *accepted, *latest; /* the checked rays' results; `accepted` from the first variant that passed */
} tocli_test_set;

typedef struct tocli_bench {
    tocl_context *context;
    cl_command_queue queue; /* its own, because the context's need not keep times */
    tocli_test_set *sets;
    size_t set_count;
    tocli_buffer results;
    tocl_scene *scene;
    tocl_query_kind kind;
    bool has_accepted;
} tocli_bench;

typedef struct tocli_trial {
    tocli_config config;
    size_t changed;       /* the switch that differs from the defaults, if just one does */
    const char *rejected; /* why, or NULL */
    double speed, noise;  /* MRay/s, and the spread of the runs as a share of that */
} tocli_trial;

static size_t tocli_window_start(const tocli_test_set *set, size_t window) {
    return (size_t)((uint64_t)(set->count - set->window_size) * window / (TOCLI_WINDOWS - 1));
}

static tbvh_hit tocli_occlusion_as_hit(unsigned occluded) {
    const tbvh_hit hit = {(float)occluded, 0, 0, occluded ? 0 : TBVH_NONE, TBVH_NONE};
    return hit;
}

static void tocli_trace_on_cpu(tocli_test_set *set, const tbvh_bvh *bvh) {
    tbvh_hit *hit = set->cpu;
    for (size_t window = 0; window < TOCLI_WINDOWS; window++)
        for (size_t i = 0; i < set->window_size; i++, hit++) {
            const tbvh_ray *ray = &set->given->rays[tocli_window_start(set, window) + i];
            if (set->given->kind == TOCL_QUERY_OCCLUDED)
                *hit = tocli_occlusion_as_hit(tbvh_occluded(bvh, ray));
            else
                tbvh_intersect(bvh, ray, hit);
        }
}

static tocl_status tocli_load_set(tocli_bench *bench, tocli_test_set *set) {
    tocl_context *context = bench->context;
    set->count =
        tocli_min(set->given->count, tocli_min(tocli_max_allocation(context) / sizeof(tbvh_ray), TOCLI_MAX_LAUNCH));
    set->window_size = tocli_min((set->count + TOCLI_WINDOWS - 2) / (TOCLI_WINDOWS - 1), TOCLI_WINDOW_SIZE);
    const size_t checked = TOCLI_WINDOWS * set->window_size, size = set->count * sizeof(tbvh_ray);
    set->cpu = TOCLI_NEW(&context->allocator, tbvh_hit, 3 * checked);
    if (!set->cpu) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY);
    set->accepted = set->cpu + checked;
    set->latest = set->accepted + checked;
    TOCLI_TRY(tocli_reserve_buffer(context, &bench->results, set->count * sizeof(tbvh_hit), CL_MEM_READ_WRITE));
    TOCLI_TRY(tocli_reserve_buffer(context, &set->rays, size, CL_MEM_READ_ONLY));
    return TOCLI_CALL(context, clEnqueueWriteBuffer, bench->queue, set->rays.handle, CL_TRUE, 0, size, set->given->rays,
                      0, NULL, NULL);
}

static tocl_status tocli_open_bench(tocli_bench *bench, const tocl_workload *workload) {
    TOCLI_TRY(tocli_new_queue(bench->context, CL_QUEUE_PROFILING_ENABLE, &bench->queue));
    bench->sets = TOCLI_NEW(&bench->context->allocator, tocli_test_set, workload->set_count);
    if (!bench->sets) return TOCLI_FAIL_PLAIN(bench->context, TOCL_ERROR_MEMORY);
    bench->set_count = workload->set_count;
    for (size_t i = 0; i < bench->set_count; i++) {
        bench->sets[i].given = &workload->sets[i];
        TOCLI_TRY(tocli_load_set(bench, &bench->sets[i]));
    }
    return TOCL_OK;
}

static void tocli_close_bench(tocli_bench *bench) {
    tocli_close_queue(bench->queue);
    for (size_t i = 0; i < bench->set_count; i++) {
        tocli_free_buffer(&bench->sets[i].rays);
        tocli_release(&bench->context->allocator, bench->sets[i].cpu);
    }
    tocli_release(&bench->context->allocator, bench->sets);
    tocli_free_buffer(&bench->results);
}

/* Traces the set over spoiled results, so that a kernel that writes nothing cannot pass with its forerunner's. */
static tocl_status tocli_fetch_results(tocli_bench *bench, const tocli_job *job, tocli_test_set *set) {
    tocl_context *context = bench->context;
    const size_t size = tocli_result_sizes[bench->kind];
    const cl_uchar spoiled = 0x55;
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueFillBuffer, bench->queue, bench->results.handle, &spoiled, 1, 0,
                         set->count * size, 0, NULL, NULL));
    TOCLI_TRY(tocli_launch_job(job, set->rays.handle, bench->results.handle, 0, set->count, NULL));
    for (size_t window = 0; window < TOCLI_WINDOWS; window++) {
        tbvh_hit *hits = set->latest + window * set->window_size;
        uint8_t occluded[TOCLI_WINDOW_SIZE];
        void *to = bench->kind == TOCL_QUERY_OCCLUDED ? (void *)occluded : (void *)hits;
        TOCLI_TRY(TOCLI_CALL(context, clEnqueueReadBuffer, bench->queue, bench->results.handle, CL_TRUE,
                             tocli_window_start(set, window) * size, set->window_size * size, to, 0, NULL, NULL));
        for (size_t i = 0; to == occluded && i < set->window_size; i++) hits[i] = tocli_occlusion_as_hit(occluded[i]);
    }
    return TOCL_OK;
}

/* Overlapping triangles may win by rounding, so another triangle at the same distance is the same surface. */
static bool tocli_same_surface(const tbvh_hit *a, const tbvh_hit *b) {
    if (a->prim == TBVH_NONE || b->prim == TBVH_NONE) return a->prim == b->prim;
    return fabsf(a->t - b->t) <= 1e-3f * fabsf(b->t);
}

static bool tocli_same_point(const tbvh_hit *a, const tbvh_hit *b) {
    return a->prim == b->prim && a->instance == b->instance && fabsf(a->u - b->u) + fabsf(a->v - b->v) <= 0.01f;
}

/* The CPU rounds differently, which shows on rays that graze or start on a surface. So the first variant to pass may
 * differ from it on 1% of the rays; after that, each ray must agree with one of the two. */
static bool tocli_results_agree(const tocli_test_set *set, bool has_accepted) {
    const size_t checked = TOCLI_WINDOWS * set->window_size;
    const tbvh_hit *accepted = has_accepted ? set->accepted : set->cpu;
    size_t other_surface = 0, other_point = 0;
    for (size_t i = 0; i < checked; i++) {
        const tbvh_hit *hit = &set->latest[i];
        other_surface += !tocli_same_surface(hit, &set->cpu[i]) && !tocli_same_surface(hit, &accepted[i]);
        other_point += !tocli_same_point(hit, &set->cpu[i]) && !tocli_same_point(hit, &accepted[i]);
    }
    return other_surface <= (has_accepted ? 0 : checked / 100) && other_point <= checked / (has_accepted ? 100 : 10);
}

static tocl_status tocli_time_run(tocli_bench *bench, const tocli_job *job, const tocli_test_set *set, double *ns) {
    cl_event done = NULL;
    const tocl_events events = {0, NULL, &done};
    TOCLI_TRY(tocli_launch_job(job, set->rays.handle, bench->results.handle, 0, set->count, &events));
    cl_ulong start = 0, end = 0;
    cl_int code = clWaitForEvents(1, &done);
    if (code == CL_SUCCESS) code = tocli_event_times(done, &start, &end);
    clReleaseEvent(done);
    *ns = end > start ? (double)(end - start) : 1;
    return tocli_check(bench->context, "timing a kernel", code);
}

/* The median run, and the spread without the fastest and the slowest. */
static tocl_status tocli_time_set(tocli_bench *bench, const tocli_job *job, const tocli_test_set *set, double *speed,
                                  double *noise) {
    double sorted[TOCLI_RUNS];
    for (size_t run = 0; run < TOCLI_RUNS; run++) {
        double ns = 0;
        TOCLI_TRY(tocli_time_run(bench, job, set, &ns));
        size_t place = run;
        for (; place > 0 && sorted[place - 1] > ns; place--) sorted[place] = sorted[place - 1];
        sorted[place] = ns;
    }
    *speed = 1e3 * (double)set->count / sorted[TOCLI_RUNS / 2];
    *noise = (sorted[TOCLI_RUNS - 2] - sorted[1]) / sorted[TOCLI_RUNS / 2];
    return TOCL_OK;
}

static tocl_status tocli_trial_job(tocli_bench *bench, const tocli_trial *trial, tocli_job *job) {
    TOCLI_TRY(tocli_start_job(bench->scene, bench->kind, NULL, job));
    job->queue = bench->queue;
    return tocli_find_batch(job->query.program, &trial->config, bench->kind, &job->batch);
}

static tocl_status tocli_measure(tocli_bench *bench, tocli_trial *trial) {
    tocli_job job;
    TOCLI_TRY(tocli_trial_job(bench, trial, &job));
    if (trial->changed == TOCLI_GROUP_SIZE && job.batch.group_size != (size_t)trial->config.values[TOCLI_GROUP_SIZE]) {
        trial->rejected = "too large for the kernel";
        return TOCL_OK;
    }
    double log_speed = 0, noise_sum = 0, sets = 0;
    for (size_t i = 0; i < bench->set_count; i++) {
        tocli_test_set *set = &bench->sets[i];
        if (set->given->kind != bench->kind) continue;
        double speed = 0, noise = 0;
        TOCLI_TRY(tocli_fetch_results(bench, &job, set)); /* this is also the warm-up */
        if (!tocli_results_agree(set, bench->has_accepted))
            return TOCLI_FAIL_PLAIN(bench->context, TOCL_ERROR_WRONG_HITS);
        if (!bench->has_accepted)
            memcpy(set->accepted, set->latest, TOCLI_WINDOWS * set->window_size * sizeof(tbvh_hit));
        TOCLI_TRY(tocli_time_set(bench, &job, set, &speed, &noise));
        log_speed += log(speed);
        noise_sum += noise;
        sets++;
    }
    bench->has_accepted = true;
    trial->speed = exp(log_speed / sets);
    trial->noise = noise_sum / sets;
    return TOCL_OK;
}
