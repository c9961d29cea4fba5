/* libFuzzer target: tbvh_load, on the data as it is and with its checksum mended, and tbvh_load_device_buffer. */
#include "tests/kit/files.h"
#include "tests/kit/untrusted.h"
#include "tiny_bvh.h"

#include <stdlib.h>
#include <string.h>

enum { CHANGE_BYTES = 4, MOST_CHANGES = 2 };

/* The seeds are saved files, and chance would never turn a scene's file into a device's buffer. So this loads the file,
 * and changes the buffer of the result. Each change is a place of two bytes, and two to add there by exclusive or. They
 * come from the file's checksum, which is otherwise wasted on a fuzzer. */
static void load_changed_buffer(bytes file, const uint8_t *changes) {
    const tbvh_options options = untrusting_options(0);
    tbvh_bvh *bvh;
    if (tbvh_load(file.data, file.size, &options, &bvh) != TBVH_OK) abort();
    const bytes buffer = device_image(bvh);
    for (size_t i = 0; i < MOST_CHANGES && buffer.size > 0; i++) {
        const uint8_t *change = changes + i * CHANGE_BYTES;
        const size_t at = (change[0] + 256u * change[1]) % (buffer.size - 1);
        buffer.data[at] ^= change[2];
        buffer.data[at + 1] ^= change[3];
    }
    load_buffer_and_use(buffer);
    free(buffer.data);
    tbvh_free(bvh);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const bytes file = {(unsigned char *)malloc(size), size};
    if (!file.data) return 0;
    memcpy(file.data, data, size);
    load_buffer_and_use(file);
    if (load_and_use(file) != TBVH_OK) {
        seal(file);
        if (load_and_use(file) == TBVH_OK) load_changed_buffer(file, data + FILE_CHECKSUM_AT);
    }
    free(file.data);
    return 0;
}
