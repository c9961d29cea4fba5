/* ---- Vendors. Their numeric IDs mislead, so the strings decide. ---- */

/* Whether `word` stands in the string with no letter beside it, so that "arc" is not found in "aarch64". */
static bool tocli_has_word(const char *string, const char *word, bool digit_follows) {
    for (const char *at = string; *at; at++) {
        if ((at > string && tocli_is_letter(at[-1])) || !tocli_starts_any_case(at, word)) continue;
        const char next = at[strlen(word)];
        if (digit_follows ? tocli_is_digit(next) : !tocli_is_letter(next)) return true;
    }
    return false;
}

static tocl_vendor tocli_vendor_in(const char *string) {
    static const struct {
        tocl_vendor vendor;
        const char *words[10];
    } makers[] = {
        {TOCL_VENDOR_NVIDIA, {"nvidia", "geforce", "quadro", "tesla", "titan", "rtx", "gtx"}},
        {TOCL_VENDOR_AMD,
         {"amd", "advanced micro devices", "authenticamd", "ati", "radeon", "firepro", "instinct", "ryzen", "epyc"}},
        {TOCL_VENDOR_INTEL, {"intel", "genuineintel", "arc", "iris", "hd graphics", "uhd graphics", "xeon"}},
        {TOCL_VENDOR_APPLE, {"apple"}},
    };
    if (!string) return TOCL_VENDOR_OTHER;
    for (size_t i = 0; i < TOCLI_COUNT(makers); i++)
        for (const char *const *word = makers[i].words; *word; word++)
            if (tocli_has_word(string, *word, false)) return makers[i].vendor;
    return tocli_has_word(string, "gfx", true) ? TOCL_VENDOR_AMD : TOCL_VENDOR_OTHER;
}

TOCL_API tocl_vendor tocl_detect_vendor(const char *device_name, const char *device_vendor) {
    const tocl_vendor vendor = tocli_vendor_in(device_vendor);
    return vendor != TOCL_VENDOR_OTHER ? vendor : tocli_vendor_in(device_name);
}

TOCL_API const char *tocl_vendor_text(tocl_vendor vendor) {
    static const char *const names[TOCLI_VENDORS] = {"other", "NVIDIA", "AMD", "Intel", "Apple"};
    return names[(unsigned)vendor < TOCLI_VENDORS ? vendor : TOCL_VENDOR_OTHER];
}

/* Simulators claim every type at once. */
static bool tocli_is_gpu(const tocl_device *device) {
    return (device->type & CL_DEVICE_TYPE_GPU) && !(device->type & CL_DEVICE_TYPE_CPU);
}

static void tocli_classify(tocl_device *device) {
    device->vendor = tocl_detect_vendor(device->name, device->vendor_name);
    device->defines_for = tocli_is_gpu(device) ? device->vendor : TOCL_VENDOR_OTHER;
    /* The platform decides the compiler: PoCL, Mesa and OpenCLOn12 drive NVIDIA's cards too. */
    device->inline_ptx = tocli_is_gpu(device) && strcmp(device->platform, "NVIDIA CUDA") == 0;
}
