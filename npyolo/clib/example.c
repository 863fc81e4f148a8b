/* Prints "x1 y1 x2 y2 score class" for each object in a binary PPM. For a classifier, that is the whole picture.
 *
 *     cc example.c -L. -lnpyolo -o example
 *     LD_LIBRARY_PATH=. ./example photo.ppm [THREADS]
 */
#include <stdio.h>
#include <stdlib.h>

#include "npyolo.h"

/* The next number of a PPM's header, or 0. Comments may stand before it, and one blank follows it. */
static int read_number(FILE *file) {
    int number = 0, c = fgetc(file), in_comment = 0;
    for (; c != EOF && (in_comment || c == '#' || c <= ' '); c = fgetc(file))
        in_comment = c == '#' || (in_comment && c != '\n');
    for (; c >= '0' && c <= '9' && number < 1000000; c = fgetc(file))
        number = 10 * number + (c - '0');
    return c <= ' ' ? number : 0;
}

/* The RGB bytes, for the caller to free, or NULL. */
static unsigned char *read_ppm(const char *path, int *width, int *height) {
    unsigned char *pixels = NULL;
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    if (fgetc(file) == 'P' && fgetc(file) == '6' && (*width = read_number(file)) && (*height = read_number(file)) &&
        read_number(file) == 255) {
        size_t size = (size_t)*width * (size_t)*height * 3;
        pixels = (unsigned char *)malloc(size);
        if (pixels && fread(pixels, 1, size, file) != size) {
            free(pixels);
            pixels = NULL;
        }
    }
    fclose(file);
    return pixels;
}

static void print(const npyolo_result *result, const npyolo_picture *picture) {
    for (int i = 0; i < result->count; i++) {
        const npyolo_object *o = &result->objects[i]; /* Its name is npyolo_describe()->class_names[o->class_id]. */
        printf("%.3f %.3f %.3f %.3f %.6f %d\n", o->x1, o->y1, o->x2, o->y2, o->score, o->class_id);
    }
    if (result->probabilities) {
        int best = 0;
        for (int i = 1; i < npyolo_describe()->class_count; i++)
            if (result->probabilities[i] > result->probabilities[best]) best = i;
        printf("0 0 %d %d %.6f %d\n", picture->width, picture->height, result->probabilities[best], best);
    }
}

int main(int argc, char **argv) {
    int width = 0, height = 0;
    if (argc < 2 || argc > 3) {
        fprintf(stderr, "usage: %s PICTURE.ppm [THREADS]\n", argv[0]);
        return 2;
    }
    unsigned char *pixels = read_ppm(argv[1], &width, &height);
    if (!pixels) {
        fprintf(stderr, "cannot read %s as a binary PPM (P6) of 8 bits\n", argv[1]);
        return 1;
    }

    npyolo_picture picture = {pixels, width, height, 3 * width, NPYOLO_RGB, NULL, NULL, 0};
    npyolo_model *model;
    npyolo_result result;
    npyolo_status status = npyolo_open(argc > 2 ? atoi(argv[2]) : 0, &model);
    if (status == NPYOLO_OK) status = npyolo_detect(model, &picture, 0.25, 0.7, 300, &result);
    if (status == NPYOLO_OK)
        print(&result, &picture);
    else
        fprintf(stderr, "%s\n", npyolo_message(status));

    npyolo_close(model);
    free(pixels);
    return status != NPYOLO_OK;
}
