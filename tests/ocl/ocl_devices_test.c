/* Vendors, the choice of a device, and settings, on the mock driver. */
#define _POSIX_C_SOURCE 200809L
#include "fixture.h"
#include "mock.h"
#include "mock_builds.h"
#include "mock_devices.h"
#include "mock_objects.h"
#include "tests/kit/check.h"
#include "tiny_ocl.h"

#include <stdlib.h>
#include <string.h>

#define GPU CL_DEVICE_TYPE_GPU
#define CPU CL_DEVICE_TYPE_CPU
#define NVIDIA TOCL_VENDOR_NVIDIA
#define AMD TOCL_VENDOR_AMD
#define INTEL TOCL_VENDOR_INTEL
#define APPLE TOCL_VENDOR_APPLE
#define OTHER TOCL_VENDOR_OTHER

static mock_device device_of(const char *platform, cl_device_type type, const char *name, const char *vendor) {
    mock_device device = mock_gpu();
    device.platform = platform;
    device.type = type;
    device.name = name;
    device.vendor = vendor;
    return device;
}

/* From public device listings. */
static void listed_devices_get_their_defines(void) {
    static const char pocl[] = "Portable Computing Language", amd[] = "AMD Accelerated Parallel Processing";
    static const struct {
        const char *platform;
        cl_device_type type;
        const char *name, *vendor_name;
        tocl_vendor vendor, defines_for;
        bool ptx;
    } rows[] = {
        {"NVIDIA CUDA", GPU, "NVIDIA H100 80GB HBM3", "NVIDIA Corporation", NVIDIA, NVIDIA, true},
        {"NVIDIA CUDA", GPU, "GeForce GTX 1650", "NVIDIA Corporation", NVIDIA, NVIDIA, true},
        {"NVIDIA CUDA", GPU, "NVIDIA GeForce GTX 1070", "NVIDIA Corporation", NVIDIA, NVIDIA, true},
        {pocl, GPU, "Tesla V100-SXM2-16GB", "NVIDIA Corporation", NVIDIA, NVIDIA, false},
        {amd, GPU, "gfx1031", "Advanced Micro Devices, Inc.", AMD, AMD, false},
        {amd, GPU, "gfx1100", "Advanced Micro Devices, Inc.", AMD, AMD, false},
        {amd, GPU, "Ellesmere", "Advanced Micro Devices, Inc.", AMD, AMD, false},
        {amd, CPU, "AMD Ryzen 5 3600X 6-Core Processor", "AuthenticAMD", AMD, OTHER, false},
        {"Clover", GPU, "Radeon RX 570 Series (POLARIS10, DRM 3.33.0, 5.3.6, LLVM 9.0.0)", "AMD", AMD, AMD, false},
        {"Clover", GPU, "NV118", "NVIDIA", NVIDIA, NVIDIA, false},
        {"Intel(R) OpenCL HD Graphics", GPU, "Intel(R) Graphics [0x56a1]", "Intel(R) Corporation", INTEL, INTEL, false},
        {"Intel(R) OpenCL", CPU, "AMD Ryzen 5 5600 6-Core Processor", "Intel(R) Corporation", INTEL, OTHER, false},
        {"Apple", GPU, "Apple M1", "Apple", APPLE, APPLE, false},
        {"Apple", GPU, "AMD Radeon Pro 560X Compute Engine", "AMD", AMD, AMD, false},
        {"Apple", GPU, "Intel(R) UHD Graphics 630", "Intel Inc.", INTEL, INTEL, false},
        {pocl, CPU, "pthread-haswell-AMD EPYC", "AuthenticAMD", AMD, OTHER, false},
        {"ARM Platform", GPU, "Mali-LODX r0p0", "ARM", OTHER, OTHER, false},
        {"QUALCOMM Snapdragon(TM)", GPU, "QUALCOMM Adreno(TM) 750", "QUALCOMM", OTHER, OTHER, false},
    };
    static const char *const macros[] = {"ISOTHER", "ISNVIDIA", "ISAMD", "ISINTEL", "ISAPPLE"};
    for (size_t i = 0; i < COUNT(rows); i++) {
        check_context("%s", rows[i].name);
        mock.devices[0] = device_of(rows[i].platform, rows[i].type, rows[i].name, rows[i].vendor_name);
        tocl_context *context = open_with(test_options());
        const tocl_device *device = &tocl_get_info(context)->device;
        CHECK(tocl_detect_vendor(rows[i].name, rows[i].vendor_name) == rows[i].vendor);
        CHECK(device->vendor == rows[i].vendor && device->defines_for == rows[i].defines_for);
        CHECK(device->inline_ptx == rows[i].ptx);

        tocl_free_program(build_program(context, source_of("")));
        const bool vload = rows[i].defines_for == NVIDIA || rows[i].defines_for == AMD;
        for (size_t vendor = 0; vendor < COUNT(macros); vendor++)
            CHECK(mock_define(mock.last_source, macros[vendor]) == (vendor == (size_t)rows[i].defines_for ? 1 : -1));
        CHECK(mock_define(mock.last_source, "USE_VLOAD_VSTORE") == vload);
        CHECK(mock_define(mock.last_source, "SIMD_AABBTEST") == !vload);
        CHECK(mock_define(mock.last_source, "TBVH_USE_PTX") == rows[i].ptx);
        close_mock(context);
    }
}

static void names_decide_without_a_known_vendor(void) {
    static const struct {
        const char *name;
        tocl_vendor vendor;
    } rows[] = {{"gfx90a:sramecc+", AMD}, {"Radeon HD Graphics", AMD}, {"GEFORCE RTX 4090", NVIDIA},
                {"Quadro P400", NVIDIA},  {"Tesla T4", NVIDIA},        {"Arc(TM) A770", INTEL},
                {"Iris Pro", INTEL},      {"Apple M3 Max", APPLE},     {"cpu-aarch64-architecture", OTHER},
                {"gfx", OTHER},           {"Pineapple", OTHER},        {"", OTHER}};
    for (size_t i = 0; i < COUNT(rows); i++) {
        check_context("%s", rows[i].name);
        CHECK(tocl_detect_vendor(rows[i].name, NULL) == rows[i].vendor);
        CHECK(tocl_detect_vendor(rows[i].name, "Microsoft Corporation") == rows[i].vendor);
    }
    CHECK(tocl_detect_vendor(NULL, NULL) == OTHER && tocl_detect_vendor(NULL, "GenuineIntel") == INTEL);
    CHECK(strcmp(tocl_vendor_text(AMD), "AMD") == 0);
}

static void install_mixed_devices(void) {
    mock.devices[0] = device_of("Portable Computing Language", CPU, "  Xeon\tGold  ", "GenuineIntel");
    mock.devices[1] = device_of("Empty", GPU, NULL, NULL);
    mock.devices[2] = device_of("Intel(R) OpenCL", GPU, "Iris Xe", "Intel");
    mock.devices[2].shared_memory = CL_TRUE;
    mock.devices[3] = device_of("Old", GPU, "Radeon HD 5450", "AMD");
    mock.devices[3].version = "OpenCL 1.1 Mesa";
    mock.devices[4] = device_of("rusticl", GPU, "RTX 4090 on Mesa", "NVIDIA");
    mock.devices[5] = device_of("NVIDIA CUDA", GPU, "RTX 4090", "NVIDIA");
    mock.device_count = 6;
}

static void devices_are_listed_best_first(void) {
    static const char *const names[] = {"RTX 4090", "RTX 4090 on Mesa", "Iris Xe", "Xeon Gold"};
    tocl_device devices[5];
    size_t count = 0;
    install_mixed_devices();
    CHECK(tocl_list_devices(NULL, 0, &count) == TOCL_OK && count == 4);
    REQUIRE(tocl_list_devices(devices, 5, &count) == TOCL_OK && count == 4);
    for (size_t i = 0; i < COUNT(names); i++) CHECKF(strcmp(devices[i].name, names[i]) == 0, "%s", devices[i].name);
    CHECK(tocl_list_devices(devices + 4, 1, &count) == TOCL_OK && count == 4);
    mock_restart();
}

/* Best first, with the units and the clock as each driver counts them. Every pair is listed in both orders. */
static void real_devices_rank_across_vendors(void) {
    static const char cuda[] = "NVIDIA CUDA", rocm[] = "AMD Accelerated Parallel Processing";
    static const char intel[] = "Intel(R) OpenCL Graphics", pocl[] = "Portable Computing Language";
    enum { DISCRETE, INTEGRATED, PROCESSOR };
    static const struct {
        int kind;
        const char *platform, *name, *vendor;
        cl_uint units, megahertz, capability, least_sub_group;
    } rows[] = {
        {DISCRETE, cuda, "GeForce RTX 4090", "NVIDIA", 128, 2520, 89, 0},
        {DISCRETE, cuda, "H100 80GB HBM3", "NVIDIA", 132, 1980, 90, 0},
        {DISCRETE, rocm, "gfx1100", "AMD", 48, 2482, 0, 0},                 /* Radeon RX 7900 XTX */
        {DISCRETE, rocm, "gfx90a:sramecc+:xnack-", "AMD", 104, 1700, 0, 0}, /* Instinct MI210 */
        {DISCRETE, cuda, "GeForce RTX 3070", "NVIDIA", 46, 1725, 86, 0},
        {DISCRETE, intel, "Arc(TM) A770", "Intel", 512, 2400, 0, 8},
        {DISCRETE, cuda, "Tesla V100", "NVIDIA", 80, 1530, 70, 0},
        {DISCRETE, pocl, "Tesla V100", "NVIDIA", 80, 1530, 0, 0},
        {DISCRETE, "rusticl", "AMD Radeon RX 7900 XTX (gfx1100, LLVM 15.0.7)", "AMD", 96, 2482, 0, 0},
        {DISCRETE, intel, "Arc(TM) B580", "Intel", 160, 2850, 0, 16},
        {DISCRETE, rocm, "gfx1031", "AMD", 20, 2725, 0, 0}, /* Radeon RX 6700 XT */
        {DISCRETE, cuda, "GeForce GTX 1070", "NVIDIA", 15, 1683, 61, 0},
        {DISCRETE, rocm, "Ellesmere", "AMD", 36, 1340, 0, 0}, /* Radeon RX 580 */
        {DISCRETE, intel, "Arc(TM) A380", "Intel", 128, 2450, 0, 8},
        {DISCRETE, cuda, "GeForce GTX 1650", "NVIDIA", 14, 1665, 75, 0},
        {DISCRETE, "Clover", "Radeon RX 570 Series (POLARIS10)", "AMD", 32, 1244, 0, 0},
        {DISCRETE, cuda, "GeForce GT 1030", "NVIDIA", 3, 1468, 61, 0},
        {INTEGRATED, "Apple", "Apple M1 Max", "Apple", 32, 1000, 0, 0},
        {INTEGRATED, rocm, "gfx1103", "AMD", 6, 2700, 0, 0}, /* Radeon 780M */
        {INTEGRATED, intel, "Iris(R) Xe Graphics", "Intel", 96, 1300, 0, 8},
        {INTEGRATED, "rusticl", "Mesa Intel(R) Xe Graphics (TGL GT2)", "Intel", 6, 1300, 0, 0},
        {INTEGRATED, "QUALCOMM Snapdragon(TM)", "Adreno(TM) 750", "QUALCOMM", 6, 1, 0, 0},
        {INTEGRATED, "Apple", "HD Graphics 4000", "Intel", 16, 1150, 0, 0},
        {PROCESSOR, pocl, "EPYC 7763", "AuthenticAMD", 128, 2450, 0, 0},
        {PROCESSOR, pocl, "Core i3-7100U", "GenuineIntel", 4, 2400, 0, 0},
        {PROCESSOR, "rusticl", "llvmpipe", "Mesa/X.org", 8, 300, 0, 0},
    };
    mock_device devices[COUNT(rows)];
    for (size_t i = 0; i < COUNT(rows); i++) {
        devices[i] = device_of(rows[i].platform, rows[i].kind == PROCESSOR ? CPU : GPU, rows[i].name, rows[i].vendor);
        devices[i].shared_memory = rows[i].kind != DISCRETE;
        devices[i].units = rows[i].units;
        devices[i].megahertz = rows[i].megahertz;
        devices[i].capability = rows[i].capability;
        devices[i].least_sub_group = rows[i].least_sub_group;
    }
    mock.device_count = 2;
    for (size_t first = 0; first < COUNT(rows); first++)
        for (size_t second = 0; second < COUNT(rows); second++) {
            tocl_device best;
            size_t count = 0;
            mock.devices[0] = devices[first];
            mock.devices[1] = devices[second];
            REQUIRE(tocl_list_devices(&best, 1, &count) == TOCL_OK);
            CHECKF(best.id == (cl_device_id)&mock.devices[second < first], "%s against %s", rows[first].name,
                   rows[second].name);
        }
    mock_restart();
}

/* With a NULL name, checks that nothing matches. */
static void check_choice(const char *wanted, const char *name) {
    tocl_options options = test_options();
    tocl_context *context = NULL;
    options.device = wanted;
    check_context("%s", wanted ? wanted : "no choice");
    CHECK(tocl_open(&options, &context) == (name ? TOCL_OK : TOCL_ERROR_NO_MATCH));
    CHECK(name ? context && strcmp(tocl_get_info(context)->device.name, name) == 0 : !context);
    tocl_close(context);
}

static void option_or_environment_picks_a_device(void) {
    install_mixed_devices();
    check_choice(NULL, "RTX 4090");
    check_choice("2", "Iris Xe");
    check_choice("4", NULL);
    check_choice("4090", "RTX 4090");
    check_choice("CPU", "Xeon Gold");
    check_choice("gpu", "RTX 4090");
    check_choice("RustiCL", "RTX 4090 on Mesa");
    check_choice("radeon", NULL);
    setenv("TINY_OCL_DEVICE", "iris", 1);
    check_choice(NULL, "Iris Xe");
    check_choice("0", "RTX 4090");
    unsetenv("TINY_OCL_DEVICE");
    mock_restart();
}

static void missing_drivers_say_what_to_install(void) {
    tocl_context *context = NULL;
    size_t count = 1;
    mock.devices[0].name = NULL;
    CHECK(tocl_open(NULL, &context) == TOCL_ERROR_NO_DEVICE && !context);
    mock.device_count = 0;
    CHECK(tocl_open(NULL, &context) == TOCL_ERROR_NO_PLATFORM && !context);
    CHECK(tocl_list_devices(NULL, 0, &count) == TOCL_ERROR_NO_PLATFORM && count == 0);
    CHECK(strstr(tocl_status_text(TOCL_ERROR_NO_PLATFORM), "install"));
    CHECK(strstr(tocl_status_text(TOCL_ERROR_NO_DEVICE), "install"));
    CHECK(strcmp(tocl_last_error(NULL), "") == 0);
    mock_restart();
}

static void a_failure_to_open_has_a_message(void) {
    tocl_options options = test_options();
    tocl_context *context = NULL;
    char message[256] = "stale", cut[9];
    CHECK(tocl_open_with_message(&options, &context, message, sizeof message) == TOCL_OK && !*message);
    const size_t calls = mock.calls;
    close_mock(context);

    bool names_the_call = false;
    for (size_t call = 1; call <= calls; call++) {
        mock.failing_call = call;
        const tocl_status status = tocl_open_with_message(&options, &context, message, sizeof message);
        CHECK((status == TOCL_OK) == !*message);
        names_the_call |= strstr(message, "clCreateContext gave CL_OUT_OF_RESOURCES (-5)") != NULL;
        close_mock(context);
    }
    CHECK(names_the_call);

    options.device = "voodoo";
    CHECK(tocl_open_with_message(&options, &context, cut, sizeof cut) == TOCL_ERROR_NO_MATCH && !context);
    CHECK(tocl_open_with_message(&options, &context, cut, 0) == TOCL_ERROR_NO_MATCH && strcmp(cut, "\"voodoo\"") == 0);
    CHECK(tocl_open_with_message(NULL, NULL, message, sizeof message) == TOCL_ERROR_ARGUMENT &&
          strstr(message, "NULL"));
    mock_restart();
}

static void adopts_a_context_or_a_queue(void) {
    install_mixed_devices();
    tocl_options options = test_options();
    tocl_context *best = open_with(options), *refused = NULL;
    options.device = "iris";
    tocl_context *owner = open_with(options);
    const tocl_info lent = *tocl_get_info(owner);

    options = test_options();
    options.context = lent.context;
    tocl_context *by_context = open_with(options);
    CHECK(tocl_get_info(by_context)->device.id == lent.device.id && tocl_get_info(by_context)->queue != lent.queue);
    options.queue = tocl_get_info(best)->queue;
    CHECK(tocl_open(&options, &refused) == TOCL_ERROR_ARGUMENT);
    options.context = NULL;
    options.queue = lent.queue;
    tocl_context *by_queue = open_with(options);
    CHECK(tocl_get_info(by_queue)->context == lent.context && tocl_get_info(by_queue)->queue == lent.queue);

    tocl_close(owner);
    tocl_close(by_context);
    tocl_free_scene(upload(by_queue, fixture.tree));
    tocl_close(by_queue);
    close_mock(best);
}

static void overrides_are_checked_and_reach_the_compiler(void) {
    mock.devices[0].max_group = 128;
    tocl_context *context = open_with(test_options());
    CHECK_REFUSED(context, tocl_override(context, "SIMD_AABB", 1), "SIMD_AABBTEST");
    CHECK_REFUSED(context, tocl_override(context, "SIMD_AABBTEST", 2), "are 0 1");
    CHECK_REFUSED(context, tocl_override(context, "TBVH_GROUP_SIZE", 256), "are 32 64 128");
    CHECK_REFUSED(context, tocl_override(context, "ISAMD", 2), "ISAMD");

    CHECK(tocl_override(context, "USE_VLOAD_VSTORE", 1) == TOCL_OK && tocl_override(context, "ISINTEL", 1) == TOCL_OK);
    CHECK(setting_is(context, "ISINTEL", 1, TOCL_ORIGIN_OVERRIDE));
    CHECK(setting_is(context, "USE_VLOAD_VSTORE", 1, TOCL_ORIGIN_OVERRIDE));
    CHECK(setting_is(context, "SIMD_AABBTEST", 1, TOCL_ORIGIN_DEFAULT));
    tocl_free_program(build_program(context, source_of("")));
    CHECK(mock_define(mock.last_source, "ISINTEL") == 1 && mock_define(mock.last_source, "USE_VLOAD_VSTORE") == 1);

    CHECK(tocl_override(context, "USE_VLOAD_VSTORE", TOCL_NO_OVERRIDE) == TOCL_OK);
    CHECK(setting_is(context, "USE_VLOAD_VSTORE", 0, TOCL_ORIGIN_DEFAULT));
    CHECK(tocl_override(context, "ISINTEL", TOCL_NO_OVERRIDE) == TOCL_OK);
    CHECK(setting_is(context, "ISNVIDIA", 1, TOCL_ORIGIN_DEFAULT));
    CHECK(tocl_override(context, "ISNVIDIA", 0) == TOCL_OK && setting_is(context, "ISOTHER", 1, TOCL_ORIGIN_OVERRIDE));
    close_mock(context);
}

static void ptx_needs_its_platform(void) {
    mock.devices[0].platform = "OpenCLOn12";
    tocl_context *context = open_with(test_options());
    CHECK_REFUSED(context, tocl_override(context, "TBVH_USE_PTX", 1), "on this device");
    CHECK(tocl_override(context, "TBVH_USE_PTX", 0) == TOCL_OK);
    close_mock(context);
}

static void ptx_needs_compute_capability_6_1(void) {
    static const cl_uint capabilities[] = {35, 52, 60, 61, 70, 90, 120};
    for (size_t i = 0; i < COUNT(capabilities); i++) {
        mock.devices[0].capability = capabilities[i];
        tocl_context *context = open_with(test_options());
        CHECK(setting_is(context, "TBVH_USE_PTX", capabilities[i] >= 61, TOCL_ORIGIN_DEFAULT));
        close_mock(context);
    }
}

/* Checks the macro in each query's kernel and in a program of the user's. */
static void check_fma(tocl_context *context, int value, tocl_origin origin) {
    CHECK(setting_is(context, "TBVH_USE_FMA", value, origin));
    tocl_scene *scene = upload(context, fixture.tree);
    for (int kind = TOCL_QUERY_INTERSECT; kind <= TOCL_QUERY_CLOSEST_POINT; kind++) {
        cl_kernel kernel = NULL;
        CHECK_OK(context, tocl_prepare(scene, (tocl_query_kind)kind, NULL, &kernel));
        CHECK(mock_define(mock_live(kernel)->parent->bytes, "TBVH_USE_FMA") == value);
    }
    tocl_free_scene(scene);
    tocl_free_program(build_program(context, source_of("")));
    CHECK(mock_define(mock.last_source, "TBVH_USE_FMA") == value);
}

static void queries_avoid_an_emulated_fma(void) {
    for (int has_fma = 0; has_fma < 2; has_fma++) {
        mock.devices[0].emulates_fma = !has_fma;
        tocl_context *context = open_with(test_options());
        check_fma(context, has_fma, TOCL_ORIGIN_DEFAULT);
        CHECK_OK(context, tocl_override(context, "TBVH_USE_FMA", !has_fma));
        check_fma(context, !has_fma, TOCL_ORIGIN_OVERRIDE);

        CHECK_OK(context, tocl_override(context, "TBVH_USE_FMA", has_fma ? 0 : TOCL_NO_OVERRIDE));
        tocl_scene *scene = new_scene(context, TBVH_LAYOUT_BVH2, false);
        cl_mem input = new_input(context);
        CHECK_OK(context, build_triangles(scene, input, 0, 10));
        CHECK(strstr(mock.last_source, "\"build.cl\"") && mock_define(mock.last_source, "TBVH_USE_FMA") == 1);
        clReleaseMemObject(input);
        tocl_free_scene(scene);
        close_mock(context);
    }
}

static void devices_with_other_numbers_are_left_out(void) {
    tocl_device device;
    size_t count = 0;
    mock.devices[1] = mock.devices[2] = mock.devices[0];
    mock.devices[0].rounds_to_zero = mock.devices[1].big_endian = true;
    mock.device_count = 3;
    CHECK(tocl_list_devices(&device, 1, &count) == TOCL_OK && count == 1 &&
          device.id == (cl_device_id)&mock.devices[2]);
    mock_restart();
}

int main(void) {
    start_mock();
    RUN(listed_devices_get_their_defines);
    RUN(names_decide_without_a_known_vendor);
    RUN(devices_are_listed_best_first);
    RUN(real_devices_rank_across_vendors);
    RUN(option_or_environment_picks_a_device);
    RUN(missing_drivers_say_what_to_install);
    RUN(a_failure_to_open_has_a_message);
    RUN(adopts_a_context_or_a_queue);
    RUN(overrides_are_checked_and_reach_the_compiler);
    RUN(ptx_needs_its_platform);
    RUN(ptx_needs_compute_capability_6_1);
    RUN(queries_avoid_an_emulated_fma);
    RUN(devices_with_other_numbers_are_left_out);
    return finish_fixture();
}
