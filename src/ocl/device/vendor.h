/* ---- Vendors ----
 * A device's names decide its vendor, because drivers do not agree on the numeric vendor IDs. */
#ifndef TOCLI_DEVICE_VENDOR_H
#define TOCLI_DEVICE_VENDOR_H

#include "../api.h"
#include "../base/ascii.h"
#include "../base/basics.h"

#define TOCLI_MAX_KEYWORDS 9

typedef struct tocli_vendor_spec {
    const char *name;
    const char *macro;                            /* what traverse.cl tests */
    const char *keywords[TOCLI_MAX_KEYWORDS + 1]; /* up to the first NULL */
} tocli_vendor_spec;

/* In the order of tocl_vendor. */
static const tocli_vendor_spec tocli_vendors[] = {
    {"other", "ISOTHER", {NULL}},
    {"NVIDIA", "ISNVIDIA", {"nvidia", "geforce", "quadro", "tesla", "titan", "rtx", "gtx"}},
    {"AMD",
     "ISAMD",
     {"amd", "advanced micro devices", "authenticamd", "ati", "radeon", "firepro", "instinct", "ryzen", "epyc"}},
    {"Intel", "ISINTEL", {"intel", "genuineintel", "arc", "iris", "hd graphics", "uhd graphics", "xeon"}},
    {"Apple", "ISAPPLE", {"apple"}},
};

#define TOCLI_VENDORS TOCLI_COUNT(tocli_vendors)
TOCLI_STATIC_ASSERT(every_vendor_has_a_row, TOCLI_VENDORS == TOCL_VENDOR_APPLE + 1);

/* Whether the string has the keyword with no letter on either side, so that "arc" is not found in "aarch64". */
static bool tocli_has_keyword(const char *string, const char *keyword, bool digit_must_follow) {
    for (const char *at = string; *at; at++) {
        if ((at > string && tocli_is_letter(at[-1])) || !tocli_starts_any_case(at, keyword)) continue;
        const char next = at[strlen(keyword)];
        if (digit_must_follow ? tocli_is_digit(next) : !tocli_is_letter(next)) return true;
    }
    return false;
}

static tocl_vendor tocli_vendor_in(const char *string) {
    if (!string) return TOCL_VENDOR_OTHER;
    for (size_t vendor = 0; vendor < TOCLI_VENDORS; vendor++)
        for (const char *const *keyword = tocli_vendors[vendor].keywords; *keyword; keyword++)
            if (tocli_has_keyword(string, *keyword, false)) return (tocl_vendor)vendor;
    /* AMD's drivers name a GPU by its instruction set, such as "gfx1100". */
    return tocli_has_keyword(string, "gfx", true) ? TOCL_VENDOR_AMD : TOCL_VENDOR_OTHER;
}

TOCL_API tocl_vendor tocl_detect_vendor(const char *device_name, const char *device_vendor) {
    const tocl_vendor vendor = tocli_vendor_in(device_vendor);
    return vendor != TOCL_VENDOR_OTHER ? vendor : tocli_vendor_in(device_name);
}

TOCL_API const char *tocl_vendor_text(tocl_vendor vendor) {
    return tocli_vendors[(unsigned)vendor < TOCLI_VENDORS ? vendor : TOCL_VENDOR_OTHER].name;
}

#endif
