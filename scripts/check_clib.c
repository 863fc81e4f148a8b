/* For check_clib.py. It is built beside an export's files, with CONF and LAST_FORMAT defined.
 *
 *     check PICTURE.ppm...   runs the example on each, with a line "-" after it. One process spares an emulator much.
 *     check                  gives the library pictures and masks that lie hard against pages which it may not touch.
 */
#define _DEFAULT_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "npyolo.h"

/* With its own `conf`, the example would find few objects in inputs this small. */
#define npyolo_detect(model, picture, conf, ...) npyolo_detect(model, picture, CONF, __VA_ARGS__)
#define main example
#include "example.c"
#undef main
#undef npyolo_detect

/* So many bytes, with a forbidden page right after them or right before them. */
static unsigned char *guarded(size_t size, int at_end) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (size + page - 1) / page * page;
    unsigned char *start = (unsigned char *)mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + page, room, PROT_READ | PROT_WRITE)) abort();
    return start + page + (at_end ? room - size : 0);
}

static void must(npyolo_status status) {
    if (status == NPYOLO_OK) return;
    fprintf(stderr, "%s\n", npyolo_message(status));
    exit(1);
}

int main(int argc, char **argv) {
    static const int sizes[][2] = {{2, 2}, {202, 50}, {38, 302}, {32, 32}}, bytes[] = {0, 3, 3, 4, 4, 1, 1, 1};
    for (int i = 1; i < argc; i++) {
        char threads[] = "2", *words[] = {argv[0], argv[i], threads};
        if (example(3, words)) return 1;
        puts("-");
    }
    if (argc > 1) return 0;

    npyolo_model *model;
    int masks = 0, rescued = 0;
    must(npyolo_open(2, &model));
    for (int format = NPYOLO_BGR; format <= LAST_FORMAT; format++)
        for (int n = 0; n < 4; n++) {
            int width = sizes[n][0], height = sizes[n][1], at_end = n < 3, stride = width * bytes[format];
            size_t size = (size_t)stride * height * (format >= NPYOLO_NV12 ? 3 : 2) / 2;
            unsigned char *pixels = guarded(size, at_end);
            for (size_t i = 0; i < size; i++) pixels[i] = n == 3 ? 255 * (int)(i / stride % 2) : 100 + rand() % 50;
            npyolo_picture picture = {pixels, width, height, stride, format, NULL, NULL, 0};
            npyolo_result result;
            must(npyolo_detect(model, &picture, 0, 0.7, 5, &result));
            rescued += result.ran_twice;
            for (int i = 0; i < result.count && *npyolo_describe()->task == 's'; i++, masks++)
                must(npyolo_mask(model, i, guarded((size_t)width * height, at_end), width));
        }
    npyolo_close(model);
    printf("%d masks, %d pictures run twice\n", masks, rescued);
    return 0;
}
