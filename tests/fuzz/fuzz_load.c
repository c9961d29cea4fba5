/* libFuzzer target: tbvh_load, on the data as it is and with its checksum mended. */
#include "tests/kit/files.h"
#include "tests/kit/untrusted.h"
#include "tiny_bvh.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const bytes file = {(unsigned char *)malloc(size), size};
    if (!file.data) return 0;
    memcpy(file.data, data, size);
    if (load_and_use(file) != TBVH_OK) {
        seal(file);
        load_and_use(file);
    }
    free(file.data);
    return 0;
}
