/* What the kernels cannot do for themselves: check the CPU and the arguments, take memory, and run threads.
 *
 * It includes no system header, so that it compiles on any system for any target. What it declares of the C library
 * is the same in glibc and musl, on 64-bit x86 and Arm.
 */
#include "npyolo.h"

typedef long int64;
typedef unsigned long size;
typedef struct { int64 opaque[16]; } semaphore, signal_set;

void *calloc(size, size), free(void *), *memset(void *, int, size);
int pthread_create(size *, const void *, void *(*)(void *), void *), pthread_join(size, void **);
int pthread_sigmask(int, const signal_set *, signal_set *), sigfillset(signal_set *), getpid(void);
int sem_init(semaphore *, int, unsigned), sem_post(semaphore *), sem_wait(semaphore *), sem_destroy(semaphore *);
int sched_yield(void), sched_getaffinity(int, size, void *), usleep(unsigned), madvise(void *, size, int);
size getauxval(size);
enum { SIG_SETMASK = 2, AT_HWCAP = 16, MADV_HUGEPAGE = 14, HUGE_PAGE = 2 << 20 };

/* One function for each target and each feature: whether this CPU, and the system, run its instructions. */
#ifdef __x86_64__
enum { EAX, EBX, ECX };
static int cpuid_has(unsigned leaf, unsigned subleaf, int word, unsigned bits) {
    unsigned r[4];
    __asm__("cpuid" : "=a"(r[0]), "=b"(r[1]), "=c"(r[2]), "=d"(r[3]) : "a"(leaf & 0x80000000), "c"(0));
    if (r[0] < leaf) return 0;
    __asm__("cpuid" : "=a"(r[0]), "=b"(r[1]), "=c"(r[2]), "=d"(r[3]) : "a"(leaf), "c"(subleaf));
    return (r[word] & bits) == bits;
}
static int system_saves(unsigned registers) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (low & registers) == registers;
}
static inline int has_x86_64(void) { return 1; }
static inline int has_x86_64_v3(void) { /* SSE3 to 4.2, FMA, MOVBE, POPCNT, XSAVE, AVX, F16C; BMI, AVX2; LZCNT */
    return cpuid_has(1, 0, ECX, 0x38D81201) && cpuid_has(7, 0, EBX, 0x128) && cpuid_has(0x80000001, 0, ECX, 0x20) &&
           system_saves(0x06);
}
static inline int has_x86_64_v4(void) { /* AVX-512 F, DQ, CD, BW and VL */
    return has_x86_64_v3() && cpuid_has(7, 0, EBX, 0xD0030000) && system_saves(0xE6);
}
static inline int has_vnni(void) { return has_x86_64_v4() && cpuid_has(7, 0, ECX, 1 << 11); }
static inline int has_avxvnni(void) { return has_x86_64_v3() && cpuid_has(7, 1, EAX, 1 << 4); }
#else
static inline int has_aarch64(void) { return 1; }
static inline int has_dotprod(void) { return getauxval(AT_HWCAP) >> 20 & 1; }
#endif

struct table {
    const int64 *integers;
    int64 steps;
};
struct plan {
    int (*runs_here)(void);
    struct table prepare, detect;
};

typedef npyolo_info facts;

/* The constants, `info`, the tables and `plans` with the best first, and the numbers that the kernels agree on. */
#include "model.inc"

_Static_assert(sizeof(npyolo_object) == OBJECT_BYTES, "the kernels write these");

struct worker {
    npyolo_model *model;
    size id;
};

struct npyolo_model {
    int64 given[GIVEN], clips[1 + CLIPS], regions[REGIONS], *counters; /* clips[0] is int8's alarm. */
    double limits[2];
    char *scratch;
    const struct plan *plan;
    const struct table *running; /* NULL between tables. */
    int threads, started, process, is_busy, is_closing, can_rescue;
    int inside; /* How many workers may have seen `running`. */
    semaphore wake;
    struct worker workers[];
};

#define LOAD(x) __atomic_load_n(&(x), __ATOMIC_SEQ_CST)
#define SWAP(x, value) __atomic_exchange_n(&(x), value, __ATOMIC_SEQ_CST)
#define ADD(x, value) __atomic_fetch_add(&(x), value, __ATOMIC_SEQ_CST)

/* One thread's part of a table, as `Batch.walk` does it in Python. */
static void walk(npyolo_model *m, const struct table *table, int thread) {
    int64 regions[REGIONS], give_way = m->threads > 1 ? (int64)sched_yield : 0;
    for (int i = 0; i < REGIONS; i++) regions[i] = m->regions[i];
    regions[SCRATCH] = (int64)(m->scratch + thread * SCRATCH_BYTES);
    const int64 *integers = table->integers;
    int64 patience = PATIENCE;
    while (!DRIVE(integers, table->steps, regions, 0, m->clips, m->counters, thread, m->threads, patience, give_way)) {
        usleep(NAP_MICROSECONDS);
        patience = PATIENCE / 100;
    }
}

static void *serve(void *argument) {
    struct worker *self = argument;
    npyolo_model *m = self->model;
    while (!LOAD(m->is_closing)) {
        sem_wait(&m->wake);
        ADD(m->inside, 1);
        const struct table *table = LOAD(m->running);
        if (table) walk(m, table, 1 + (int)(self - m->workers));
        ADD(m->inside, -1);
    }
    return 0;
}

/* Returns whether int8 raised its alarm. It waits for no worker to arrive, so it also works after a fork. */
static int run(npyolo_model *m, const struct table *table) {
    memset(m->counters, 0, (1 + m->threads) * COUNTER * sizeof(int64));
    memset(m->clips, 0, sizeof m->clips);
    (void)SWAP(m->running, table);
    for (int i = 0; i < m->started; i++) sem_post(&m->wake);
    walk(m, table, 0);
    (void)SWAP(m->running, (const struct table *)0);
    while (LOAD(m->inside)) sched_yield();
    return m->clips[0] != 0;
}

static int default_threads(void) {
    size cpus[64] = {0};
    int count = 0;
    sched_getaffinity(0, sizeof cpus, cpus);
    for (size i = 0; i < 8 * sizeof cpus; i++) count += cpus[i / 64] >> i % 64 & 1;
    return count < 1 ? 1 : count > 8 ? 8 : count;
}

/* Workers block every signal, so that the program's own threads get them all. */
static void start_workers(npyolo_model *m) {
    signal_set all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; m->started < m->threads - 1; m->started++) {
        m->workers[m->started].model = m;
        if (pthread_create(&m->workers[m->started].id, 0, serve, &m->workers[m->started])) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, 0);
}

const npyolo_info *npyolo_describe(void) { return &info; }

npyolo_status npyolo_open(int threads, npyolo_model **model) {
    if (!model) return NPYOLO_NULL_POINTER;
    *model = 0;
    if (threads < 0 || threads > 256) return NPYOLO_BAD_THREADS;
    const struct plan *plan = plans;
    while (!plan->runs_here())
        if (++plan == plans + sizeof plans / sizeof *plans) return NPYOLO_WRONG_CPU;
    if (!threads) threads = default_threads();

    /* One allocation holds everything. Pages that no picture needs are never touched, and so take no memory. */
    size head = sizeof(npyolo_model) + threads * sizeof(struct worker);
    npyolo_model *m = calloc(1, head + LINE + BLOCK_BYTES + threads * SCRATCH_BYTES + (1 + threads) * COUNTER * 8);
    if (!m) return NPYOLO_NO_MEMORY;
    char *block = (char *)m + head + (-((size)m + head) & (LINE - 1));
    /* Huge pages make float32 2% quicker. int8 gains nothing, and would touch more memory. */
    int64 skipped = -(size)block & (HUGE_PAGE - 1), pages = (BLOCK_BYTES - skipped) / HUGE_PAGE;
    if (!CLIPS && pages > 0) madvise(block + skipped, pages * HUGE_PAGE, MADV_HUGEPAGE);
    m->scratch = block + BLOCK_BYTES;
    m->counters = (int64 *)(m->scratch + threads * SCRATCH_BYTES);
    m->regions[CONSTANTS] = (int64)constants;
    m->regions[BLOCK] = (int64)block;
    m->regions[GIVEN_AT] = (int64)m->given;
    m->regions[LIMITS_AT] = (int64)m->limits;
    m->regions[CLIPS_AT] = (int64)m->clips;
    m->plan = plan;
    m->threads = threads;
    m->process = getpid();
    sem_init(&m->wake, 0, 0);
    start_workers(m);
    if (m->started < threads - 1) {
        npyolo_close(m);
        return NPYOLO_NO_MEMORY;
    }
    run(m, &plan->prepare);
    *model = m;
    return NPYOLO_OK;
}

/* Whether rows of so many bytes can lie `stride` apart. */
static int fits(int64 stride, int64 bytes, int64 rows) { return stride >= bytes && stride * rows <= MOST_BYTES; }

/* Checks the picture, and tells the kernels where it lies. */
static npyolo_status take_in(npyolo_model *m, const npyolo_picture *p) {
    static const int pixel_bytes[] = {0, 3, 3, 4, 4, 1, 1, 1};
    if (!p || !p->pixels) return NPYOLO_NULL_POINTER;
    if (p->format < NPYOLO_BGR || p->format > NPYOLO_I420) return NPYOLO_BAD_FORMAT;
    int64 width = p->width, height = p->height, stride = p->stride, planes = p->format == NPYOLO_I420 ? 2 : 1;
    if (width < 1 || height < 1 || width > MOST_SIDE || height > MOST_SIDE || width * height > MOST_PIXELS)
        return NPYOLO_BAD_SIZE;
    if (!fits(stride, width * pixel_bytes[p->format], height)) return NPYOLO_BAD_STRIDE;
    if (p->format >= NPYOLO_NV12) {
        int64 chroma = p->chroma_stride ? p->chroma_stride : stride / planes;
        if ((width | height) & 1) return NPYOLO_BAD_SIZE;
        if (!fits(chroma, width / planes, height / 2) || (!p->chroma_stride && stride % planes))
            return NPYOLO_BAD_STRIDE;
        m->regions[U_AT] = p->u ? (int64)p->u : (int64)p->pixels + stride * height;
        m->regions[V_AT] = p->v ? (int64)p->v : m->regions[U_AT] + chroma * (height / 2);
        m->given[CHROMA_STRIDE] = chroma;
    }
    m->regions[PIXELS_AT] = (int64)p->pixels;
    m->given[FORMAT] = p->format;
    m->given[WIDTH] = width;
    m->given[HEIGHT] = height;
    m->given[STRIDE] = stride;
    return NPYOLO_OK;
}

npyolo_status npyolo_detect(npyolo_model *m, const npyolo_picture *picture, double conf, double iou, int max_det,
                            npyolo_result *result) {
    if (result) memset(result, 0, sizeof *result);
    if (!m || !result) return NPYOLO_NULL_POINTER;
    if (SWAP(m->is_busy, 1)) return NPYOLO_BUSY;
    m->given[COUNT] = 0;
    int is_sane = conf >= 0 && conf <= 1 && iou >= 0 && iou <= 1 && max_det >= 1;
    npyolo_status status = is_sane ? take_in(m, picture) : NPYOLO_BAD_SETTING;
    if (status == NPYOLO_OK) {
        m->limits[0] = conf;
        m->limits[1] = iou;
        m->given[MAX_DET] = max_det;
        if ((result->ran_twice = run(m, &m->plan->detect))) {
            if (!m->can_rescue) run(m, &prepare_rescue);
            m->can_rescue = 1;
            run(m, &rescue);
        }
        const void *answer = (const void *)(m->regions[BLOCK] + ANSWER_OFFSET);
        result->count = (int)m->given[COUNT];
        result->objects = IS_CLASSIFIER ? 0 : answer;
        result->probabilities = IS_CLASSIFIER ? answer : 0;
    }
    (void)SWAP(m->is_busy, 0);
    return status;
}

npyolo_status npyolo_mask(npyolo_model *m, int index, unsigned char *mask, int stride) {
    if (!m || !mask) return NPYOLO_NULL_POINTER;
    if (SWAP(m->is_busy, 1)) return NPYOLO_BUSY;
    npyolo_status status = NPYOLO_OK;
    if (!masking.steps || index < 0 || index >= m->given[COUNT])
        status = NPYOLO_NO_MASK;
    else if (!fits(stride, m->given[WIDTH], m->given[HEIGHT]))
        status = NPYOLO_BAD_STRIDE;
    else {
        m->regions[PIXELS_AT] = (int64)mask;
        m->given[STRIDE] = stride;
        m->given[INDEX] = index;
        run(m, &masking);
    }
    (void)SWAP(m->is_busy, 0);
    return status;
}

void npyolo_close(npyolo_model *m) {
    if (!m) return;
    (void)SWAP(m->is_closing, 1);
    if (m->process == getpid()) { /* A forked child has no workers. */
        for (int i = 0; i < m->started; i++) sem_post(&m->wake);
        for (int i = 0; i < m->started; i++) pthread_join(m->workers[i].id, 0);
        sem_destroy(&m->wake);
    }
    free(m);
}

const char *npyolo_message(int status) {
    switch (status) {
    case NPYOLO_OK: return "no error";
    case NPYOLO_WRONG_CPU: return "this CPU cannot run " TARGET ": export the model again with another --target";
    case NPYOLO_NO_MEMORY: return "there is too little memory for the model, or for its threads";
    case NPYOLO_NULL_POINTER: return "a pointer is NULL";
    case NPYOLO_BAD_THREADS: return "threads must be from 0 to 256";
    case NPYOLO_BAD_FORMAT: return "the picture's format is not one of those in npyolo.h";
    case NPYOLO_BAD_SIZE:
        return "a picture's sides must be from 1 to 2^18, even for NV12 and I420, with up to 2^28 pixels";
    case NPYOLO_BAD_STRIDE:
        return "a stride is less than its row's bytes, cannot be halved for I420, or spans over 4 GiB";
    case NPYOLO_BAD_SETTING: return "conf and iou must be from 0 to 1, and max_det at least 1";
    case NPYOLO_NO_MASK:
        return "there is no such mask: the model is no segmenter, or its last picture had no such object";
    case NPYOLO_BUSY: return "another thread is using this handle: open one for each";
    default: return "unknown status";
    }
}
