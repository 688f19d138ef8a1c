/* A user's program: it runs the C driver on the core in Verilator, behind the worst of caches.
 *
 *   drive IMAGE SAMPLES FORMAT COUNT BEAT_CYCLES LATENCY
 *
 * It prints the cycles and the saturations, and then each output exactly. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ftrain_driver.h"

/* From ftrain/backends/rtl/harness.cpp. */
struct memory {
    uint8_t *bytes;
    uint64_t base, size;
    uint32_t beat_cycles, latency, stall_percent;
};
void *open_core(const struct memory *, const char *waveform);
void run_core(void *, uint32_t cycles);
int64_t read_register(void *, uint32_t offset);
int64_t write_register(void *, uint32_t offset, uint32_t value);

static struct memory dram;
static uint8_t *cache;

static uint32_t get(void *core, uint32_t offset) { return (uint32_t)read_register(core, offset); }
static void set(void *core, uint32_t offset, uint32_t value) { write_register(core, offset, value); }
static void wait_for(void *core) { run_core(core, 100000); }

static void flush(void *core, uint32_t at, uint32_t bytes) {
    (void)core;
    memcpy(dram.bytes + at, cache + at, bytes);
}

static void invalidate(void *core, uint32_t at, uint32_t bytes) {
    (void)core;
    memcpy(cache + at, dram.bytes + at, bytes);
}

static void *contents(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    fseek(file, 0, SEEK_END);
    *size = (size_t)ftell(file);
    rewind(file);
    void *bytes = malloc(*size);
    if (fread(bytes, 1, *size, file) != *size) exit(3);
    fclose(file);
    return bytes;
}

static void check(ftrain_error error) {
    if (error) fputs(ftrain_error_text(error), stderr), exit(1);
}

int main(int given, char **arguments) {
    if (given != 7) return 3;
    size_t image_size, samples_size, count = (size_t)atol(arguments[4]);
    const void *image = contents(arguments[1], &image_size);
    const void *samples = contents(arguments[2], &samples_size);
    const uint32_t size = ftrain_memory_bytes(image, image_size), base = 0x80003000;
    dram = (struct memory){malloc(size), base, size, atoi(arguments[5]), atoi(arguments[6]), 0};
    cache = malloc(size);
    memset(dram.bytes, 0xA5, size);
    memset(cache, 0x5A, size);

    const ftrain_bus bus = {
        open_core(&dram, NULL), get, set, cache, base, size, flush, invalidate, wait_for,
    };
    ftrain_network network;
    check(ftrain_load(&network, &bus, image, image_size));
    int16_t *words = malloc(count * network.outputs * sizeof *words);
    check(ftrain_run(&network, samples, atoi(arguments[3]), count, words));
    printf("%llu %llu\n", (unsigned long long)network.cycles, (unsigned long long)network.saturations);
    for (size_t n = 0; n < count * network.outputs; n++)
        printf("%a\n", ftrain_value(&network, (uint32_t)(n % network.outputs), words[n]));
    return 0;
}
