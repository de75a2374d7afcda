/* A qemu plugin that counts how often each block of the guest's code runs, and what it misses in the caches.
 *
 * The guest's getppid() starts the count, and its next one ends it. Each reading of the clock in between
 * starts a new span, which is how a runtime's own profiler comes to divide the count among the ops.
 *
 * There are caches if $EDGEPROOF_CACHES gives the lines of the first and of the last. They see only what is
 * counted, and the guest's getpgrp() empties them. Each drops its oldest line, wherever that lies in memory,
 * so that a count does not depend on where the allocator put a tensor.
 *
 * The file $EDGEPROOF_COUNTS gets a line "ADDRESS RUNS JUMPS READS WRITES HEX_OF_THE_CODE" for each block,
 * and a line "span" after each span.
 *
 * This is compiled without any headers, so it declares the little that it uses of libc and of qemu.
 */

typedef __UINT64_TYPE__ u64;
typedef __SIZE_TYPE__ size_t;
typedef struct FILE FILE;

void *calloc(size_t count, size_t size);
char *getenv(const char *name);
FILE *fopen(const char *path, const char *mode);
int fprintf(FILE *file, const char *format, ...);
int sscanf(const char *text, const char *format, ...);
int fclose(FILE *file);
_Noreturn void abort(void);

struct translation;
struct instruction;
typedef void on_translation(u64 plugin, struct translation *);
typedef void on_execution(unsigned thread, void *data);
typedef void on_access(unsigned thread, unsigned details, u64 address, void *data);
typedef void on_system_call(u64 plugin, unsigned thread, long number, u64, u64, u64, u64, u64, u64, u64, u64);

void qemu_plugin_register_vcpu_tb_trans_cb(u64 plugin, on_translation *);
void qemu_plugin_register_vcpu_tb_exec_cb(struct translation *, on_execution *, int registers, void *data);
void qemu_plugin_register_vcpu_mem_cb(struct instruction *, on_access *, int registers, int kind, void *);
void qemu_plugin_register_vcpu_syscall_cb(u64 plugin, on_system_call *);
u64 qemu_plugin_tb_vaddr(const struct translation *);
size_t qemu_plugin_tb_n_insns(const struct translation *);
struct instruction *qemu_plugin_tb_get_insn(const struct translation *, size_t index);
size_t qemu_plugin_insn_data(const struct instruction *, void *destination, size_t size);
u64 qemu_plugin_start_code(void);
u64 qemu_plugin_end_code(void);

int qemu_plugin_version = 5;

enum { CLOCK_GETTIME = 113, GETPGID = 155, GETPPID = 173 }; /* as aarch64 Linux numbers them */
enum { INSTRUCTION_BYTES = 4, MAIN_THREAD = 0, READS_NO_REGISTERS = 0, LOADS = 1, STORES = 2 };
enum { LINE_BYTES = 64 };
enum { KNOWN_LINES = 1 << 27 }; /* 8 GB of addresses, of which only those in use take any memory here */
enum { MOST_LINES = 1 << 20 };  /* of a cache */

struct block {
    u64 address;
    struct tally {
        u64 runs;
        u64 jumps;         /* misses of the first cache without the line before, which no prefetch covers */
        u64 reads, writes; /* lines from and to memory */
    } tally;               /* of this span */
    struct block *next;    /* among those that ran in this span */
    size_t size;
    unsigned char code[];
};

/* A cache numbers the lines as they enter it, and holds those of its last `size` entries. */
struct cache {
    u64 size, entries;
};

struct line {
    u64 in_first, in_last; /* its latest entry into each */
};

static struct block *ran;
static FILE *counts; /* open while counting */
static struct cache first, last;
static struct line *lines;
static bool dirty[MOST_LINES]; /* by entry into the last cache */

static bool holds(const struct cache *cache, u64 entry) {
    return cache->entries - entry < cache->size;
}

static void empty_caches(void) {
    first.entries += first.size;
    for (u64 index = 0; index < last.size; index++)
        dirty[++last.entries % MOST_LINES] = false;
}

static inline void touch(struct tally *tally, u64 address, bool stores) {
    u64 number = address / LINE_BYTES;
    struct line *line = &lines[number % KNOWN_LINES];
    if (!holds(&first, line->in_first)) {
        tally->jumps += !holds(&first, lines[(number - 1) % KNOWN_LINES].in_first);
        line->in_first = ++first.entries;
        if (!holds(&last, line->in_last)) {
            line->in_last = ++last.entries;
            tally->reads += !stores; /* the cores do not fetch a line only to overwrite it */
            tally->writes += dirty[(last.entries - last.size) % MOST_LINES];
            dirty[last.entries % MOST_LINES] = false;
        }
    }
    if (stores)
        dirty[line->in_last % MOST_LINES] = true;
}

static void count_load(unsigned thread, unsigned, u64 address, void *tally) {
    if (thread == MAIN_THREAD && counts)
        touch(tally, address, false);
}

static void count_store(unsigned thread, unsigned, u64 address, void *tally) {
    if (thread == MAIN_THREAD && counts)
        touch(tally, address, true);
}

static void count_block(unsigned thread, void *data) {
    struct block *block = data;
    if (thread == MAIN_THREAD && counts && block->tally.runs++ == 0) {
        block->next = ran;
        ran = block;
    }
}

static void watch_block(u64 plugin, struct translation *translation) {
    u64 address = qemu_plugin_tb_vaddr(translation);
    if (qemu_plugin_start_code() <= address && address < qemu_plugin_end_code())
        return; /* Python's own code, which an app does not run */

    size_t length = qemu_plugin_tb_n_insns(translation);
    struct block *block = calloc(1, sizeof *block + length * INSTRUCTION_BYTES);
    struct tally *tally = &block->tally;
    block->address = address;
    for (size_t index = 0; index < length; index++) {
        struct instruction *instruction = qemu_plugin_tb_get_insn(translation, index);
        block->size += qemu_plugin_insn_data(instruction, block->code + block->size, INSTRUCTION_BYTES);
        if (lines) {
            qemu_plugin_register_vcpu_mem_cb(instruction, count_load, READS_NO_REGISTERS, LOADS, tally);
            qemu_plugin_register_vcpu_mem_cb(instruction, count_store, READS_NO_REGISTERS, STORES, tally);
        }
    }
    qemu_plugin_register_vcpu_tb_exec_cb(translation, count_block, READS_NO_REGISTERS, block);
}

static void end_span(void) {
    for (; ran; ran = ran->next) {
        struct tally *tally = &ran->tally;
        fprintf(counts, "%lu %lu ", ran->address, tally->runs);
        fprintf(counts, "%lu %lu %lu ", tally->jumps, tally->reads, tally->writes);
        for (size_t index = 0; index < ran->size; index++)
            fprintf(counts, "%02x", ran->code[index]);
        fprintf(counts, "\n");
        *tally = (struct tally){};
    }
    fprintf(counts, "span\n");
}

static void watch_call(u64 plugin, unsigned thread, long number, u64, u64, u64, u64, u64, u64, u64, u64) {
    if (thread != MAIN_THREAD)
        return;
    if (number == CLOCK_GETTIME && counts) {
        end_span();
    } else if (number == GETPGID) {
        empty_caches();
    } else if (number == GETPPID && counts) {
        end_span();
        if (fclose(counts))
            abort(); /* part of a count must not pass for the whole */
        counts = nullptr;
    } else if (number == GETPPID) {
        if (!(counts = fopen(getenv("EDGEPROOF_COUNTS"), "w")))
            abort();
    }
}

int qemu_plugin_install(u64 plugin, const void *qemu, int argc, char **argv) {
    const char *sizes = getenv("EDGEPROOF_CACHES");
    if (sizes && (sscanf(sizes, "%lu %lu", &first.size, &last.size) != 2 || last.size >= MOST_LINES))
        return 1;
    if (sizes && !(lines = calloc(KNOWN_LINES, sizeof *lines)))
        return 1;
    empty_caches();
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, watch_block);
    qemu_plugin_register_vcpu_syscall_cb(plugin, watch_call);
    return 0;
}
