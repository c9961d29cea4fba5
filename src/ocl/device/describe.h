/* ---- Listing and choosing devices ---- */

#define TOCLI_MAX_PLATFORMS 32
#define TOCLI_MAX_DEVICES 128

/* The usable devices, best first. */
typedef struct tocli_ranking {
    cl_device_id ids[TOCLI_MAX_DEVICES];
    uint64_t scores[TOCLI_MAX_DEVICES];
    size_t count;
} tocli_ranking;

/* A driver's text as one line without padding, cut to fit: it goes into tables and the tuning file's key. */
static void tocli_copy_line(char *line, size_t capacity, const char *text) {
    size_t length = 0;
    while (*text == ' ') text++;
    for (; text[length] && length + 1 < capacity; length++) {
        line[length] = text[length];
        if (tocli_is_control(line[length])) line[length] = ' ';
    }
    while (length > 0 && line[length - 1] == ' ') length--;
    line[length] = 0;
}

static bool tocli_device_value(cl_device_id id, cl_device_info what, void *value, size_t size) {
    return clGetDeviceInfo(id, what, size, value, NULL) == CL_SUCCESS;
}

static bool tocli_device_line(cl_device_id id, cl_device_info what, char *line, size_t capacity) {
    char text[1024] = "";
    if (!tocli_device_value(id, what, text, sizeof text - 1)) return false;
    tocli_copy_line(line, capacity, text);
    return true;
}

static bool tocli_platform_of(cl_device_id id, cl_platform_id *platform) {
    return tocli_device_value(id, CL_DEVICE_PLATFORM, platform, sizeof(cl_platform_id));
}

static bool tocli_read_names(tocl_device *device) {
    cl_platform_id platform = NULL;
    char text[1024] = "";
    if (!tocli_platform_of(device->id, &platform) ||
        clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof text - 1, text, NULL) != CL_SUCCESS)
        return false;
    tocli_copy_line(device->platform, sizeof device->platform, text);
    return tocli_device_line(device->id, CL_DEVICE_NAME, device->name, sizeof device->name) &&
           tocli_device_line(device->id, CL_DEVICE_VENDOR, device->vendor_name, sizeof device->vendor_name) &&
           tocli_device_line(device->id, CL_DRIVER_VERSION, device->driver, sizeof device->driver);
}

static bool tocli_read_limits(tocl_device *device) {
    cl_device_id id = device->id;
    cl_uint units = 0;
    cl_bool shared = CL_FALSE;
    size_t item_sizes[16] = {0};
    if (!tocli_device_value(id, CL_DEVICE_TYPE, &device->type, sizeof device->type) ||
        !tocli_device_value(id, CL_DEVICE_MAX_COMPUTE_UNITS, &units, sizeof units) ||
        !tocli_device_value(id, CL_DEVICE_MAX_WORK_GROUP_SIZE, &device->max_group_size, sizeof(size_t)) ||
        !tocli_device_value(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, item_sizes, sizeof item_sizes) ||
        !tocli_device_value(id, CL_DEVICE_GLOBAL_MEM_SIZE, &device->memory, sizeof(cl_ulong)) ||
        !tocli_device_value(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, &device->max_allocation, sizeof(cl_ulong)))
        return false;
    /* Deprecated since OpenCL 2.0, so a driver may decline to answer. */
    device->shared_memory = tocli_device_value(id, CL_DEVICE_HOST_UNIFIED_MEMORY, &shared, sizeof shared) && shared;
    device->compute_units = units;
    device->max_group_size = tocli_min(device->max_group_size, item_sizes[0]);
    return true;
}

/* Trees and rays cross as bytes, and the kernels rely on float arithmetic that an embedded profile may lack. */
static bool tocli_shares_our_numbers(cl_device_id id) {
    const cl_device_fp_config needed = CL_FP_INF_NAN | CL_FP_ROUND_TO_NEAREST;
    const uint16_t one = 1;
    cl_device_fp_config floats = 0;
    cl_bool little_endian = CL_FALSE;
    return tocli_device_value(id, CL_DEVICE_SINGLE_FP_CONFIG, &floats, sizeof floats) && (floats & needed) == needed &&
           tocli_device_value(id, CL_DEVICE_ENDIAN_LITTLE, &little_endian, sizeof little_endian) &&
           !little_endian == !*(const unsigned char *)&one;
}

/* The kernels' PTX has dp4a, which came with compute capability 6.1. The queries are those of
 * cl_nv_device_attribute_query; a driver that does not answer them is trusted. */
static bool tocli_is_too_old_for_ptx(cl_device_id id) {
    cl_uint major = 0, minor = 0;
    return tocli_device_value(id, 0x4000, &major, sizeof major) &&
           tocli_device_value(id, 0x4001, &minor, sizeof minor) && (major < 6 || (major == 6 && minor == 0));
}

static bool tocli_is_usable(cl_device_id id) {
    cl_bool available = CL_FALSE, compiler = CL_FALSE;
    char version[16];
    return tocli_device_value(id, CL_DEVICE_AVAILABLE, &available, sizeof available) && available &&
           tocli_device_value(id, CL_DEVICE_COMPILER_AVAILABLE, &compiler, sizeof compiler) && compiler &&
           tocli_device_line(id, CL_DEVICE_VERSION, version, sizeof version) &&
           !tocli_starts_any_case(version, "OpenCL 1.0") && !tocli_starts_any_case(version, "OpenCL 1.1") &&
           tocli_shares_our_numbers(id);
}

/* False for a device that cannot be used, or will not answer: one broken driver must not hide the others. */
static bool tocli_describe(cl_device_id id, tocl_device *device) {
    memset(device, 0, sizeof *device);
    device->id = id;
    if (!tocli_is_usable(id) || !tocli_read_names(device) || !tocli_read_limits(device)) return false;
    tocli_classify(device);
    if (device->inline_ptx && tocli_is_too_old_for_ptx(id)) device->inline_ptx = false;
    return true;
}

/* Of two platforms that drive the same card, the one that takes PTX comes first. */
static uint64_t tocli_score(const tocl_device *device) {
    uint64_t type = device->type & CL_DEVICE_TYPE_CPU ? 1 : 0;
    if (tocli_is_gpu(device)) type = device->shared_memory ? 2 : 3;
    return type << 40 | (uint64_t)device->compute_units << 1 | (device->inline_ptx ? 1u : 0u);
}

static void tocli_rank(tocli_ranking *ranking, const cl_device_id *ids, size_t count) {
    for (size_t i = 0; i < tocli_min(count, TOCLI_MAX_DEVICES) && ranking->count < TOCLI_MAX_DEVICES; i++) {
        tocl_device device;
        if (!tocli_describe(ids[i], &device)) continue;
        const uint64_t score = tocli_score(&device);
        size_t place = ranking->count++;
        for (; place > 0 && ranking->scores[place - 1] < score; place--) {
            ranking->ids[place] = ranking->ids[place - 1];
            ranking->scores[place] = ranking->scores[place - 1];
        }
        ranking->ids[place] = ids[i];
        ranking->scores[place] = score;
    }
}

/* Ranks the devices of a context, or with NULL those of all platforms. */
static tocl_status tocli_rank_devices(cl_context context, tocli_ranking *ranking) {
    cl_device_id ids[TOCLI_MAX_DEVICES];
    ranking->count = 0;
    if (context) {
        size_t size = 0;
        if (clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof ids, ids, &size) != CL_SUCCESS)
            return TOCL_ERROR_OPENCL;
        tocli_rank(ranking, ids, size / sizeof(cl_device_id));
    } else {
        cl_platform_id platforms[TOCLI_MAX_PLATFORMS];
        cl_uint platform_count = 0, count = 0;
        const cl_int code = clGetPlatformIDs(TOCLI_MAX_PLATFORMS, platforms, &platform_count);
        if (code == CL_OUT_OF_HOST_MEMORY) return TOCL_ERROR_MEMORY;
        if (code != CL_SUCCESS || platform_count == 0) return TOCL_ERROR_NO_PLATFORM;
        for (size_t i = 0; i < tocli_min(platform_count, TOCLI_MAX_PLATFORMS); i++)
            if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, TOCLI_MAX_DEVICES, ids, &count) == CL_SUCCESS)
                tocli_rank(ranking, ids, count);
    }
    return ranking->count > 0 ? TOCL_OK : TOCL_ERROR_NO_DEVICE;
}

TOCL_API tocl_status tocl_list_devices(tocl_device *devices, size_t capacity, size_t *count) {
    if (count) *count = 0;
    if (!count || (!devices && capacity > 0)) return TOCL_ERROR_ARGUMENT;
    tocli_ranking ranking;
    TOCLI_TRY(tocli_rank_devices(NULL, &ranking));
    for (size_t i = 0; i < tocli_min(ranking.count, capacity); i++)
        if (!tocli_describe(ranking.ids[i], &devices[i])) return TOCL_ERROR_OPENCL;
    *count = ranking.count;
    return TOCL_OK;
}

static bool tocli_device_matches(const tocl_device *device, size_t place, const char *wanted) {
    const size_t length = strlen(wanted);
    const char *end = wanted;
    const int number = tocli_read_number(&end);
    if (length == 0) return true;
    if (length <= 2 && !*end) return (size_t)number == place; /* longer numbers are models, such as 4090 */
    if (length == 3 && tocli_starts_any_case(wanted, "gpu")) return tocli_is_gpu(device);
    if (length == 3 && tocli_starts_any_case(wanted, "cpu")) return (device->type & CL_DEVICE_TYPE_CPU) != 0;
    return tocli_contains_any_case(device->name, wanted) || tocli_contains_any_case(device->vendor_name, wanted) ||
           tocli_contains_any_case(device->platform, wanted);
}

static tocl_status tocli_choose_device(cl_context context, const char *wanted, tocl_device *device) {
    tocli_ranking ranking;
    TOCLI_TRY(tocli_rank_devices(context, &ranking));
    for (size_t i = 0; i < ranking.count; i++) {
        if (!tocli_describe(ranking.ids[i], device)) return TOCL_ERROR_OPENCL;
        if (tocli_device_matches(device, i, wanted)) return TOCL_OK;
    }
    return TOCL_ERROR_NO_MATCH;
}
