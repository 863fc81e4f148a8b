/* Written by `npyolo export --format c`. Exporting again replaces this file.
 *
 * The library holds one model. It prints nothing, has no global state, and allocates only when a handle is opened.
 * A handle serves one call at a time. Different handles may work at once, on different threads.
 */
#ifndef NPYOLO_H_INCLUDED
#define NPYOLO_H_INCLUDED

#ifdef __cplusplus
extern "C" {
#endif

typedef enum npyolo_status {
    NPYOLO_OK,
    NPYOLO_WRONG_CPU,
    NPYOLO_NO_MEMORY,
    NPYOLO_NULL_POINTER,
    NPYOLO_BAD_THREADS,
    NPYOLO_BAD_FORMAT,
    NPYOLO_BAD_SIZE,
    NPYOLO_BAD_STRIDE,
    NPYOLO_BAD_SETTING,
    NPYOLO_NO_MASK,
    NPYOLO_BUSY
} npyolo_status;

/* The order of a pixel's bytes. A fourth byte is ignored. NV12 and I420 are BT.601, with luma from 16 to 235. */
enum { NPYOLO_BGR = 1, NPYOLO_RGB, NPYOLO_BGRA, NPYOLO_RGBA, NPYOLO_GREY, NPYOLO_NV12, NPYOLO_I420 };

typedef struct npyolo_picture {
    const unsigned char *pixels; /* The top row first. For NV12 and I420, the luma. */
    int width, height;           /* In pixels. For NV12 and I420 they must be even. */
    int stride;                  /* Bytes from the start of one row to the start of the next. */
    int format;
    /* Leave these zero unless chroma does not directly follow `height` rows of luma. For NV12, u is the UV plane. */
    const unsigned char *u, *v;
    int chroma_stride; /* 0 means `stride` for NV12, and half of it for I420. */
} npyolo_picture;

/* All lengths are in the picture's own pixels. */
typedef struct npyolo_object {
    float x1, y1, x2, y2; /* Clipped to the picture. For a rotated box, the upright one around it, unclipped. */
    float score;
    int class_id;
    float cx, cy, width, height, angle; /* The box itself. The angle is in radians, clockwise, or 0 if upright. */
    const float *keypoints;             /* For each keypoint x, y and maybe its visibility. NULL unless a pose model. */
} npyolo_object;

/* What it points to is the handle's, and lasts until the handle's next picture. */
typedef struct npyolo_result {
    int count;
    const npyolo_object *objects; /* Best first. A classifier has none. */
    const float *probabilities;   /* One for each class. NULL unless a classifier. */
    int ran_twice;                /* 1 if the picture did not fit int8's ranges, and was run again in float32. */
} npyolo_result;

typedef struct npyolo_info {
    const char *task;   /* "detect", "segment", "pose", "obb" or "classify" */
    const char *target; /* The instruction set that it was exported for. */
    int width, height;  /* Of the network's input. A picture may have any other size. */
    int class_count;
    const char *const *class_names; /* In UTF-8. */
    int keypoint_count, keypoint_values;
} npyolo_info;

typedef struct npyolo_model npyolo_model;

/* Facts about the model. Never NULL. */
const npyolo_info *npyolo_describe(void);

/* Makes a handle that works on `threads` threads, the caller's among them: 1 to 256, or 0 for one on each CPU, up to 8.
 * On an error, *model is NULL. */
npyolo_status npyolo_open(int threads, npyolo_model **model);

/* Finds the objects whose score exceeds `conf`, up to `max_det`. Of two of one class that overlap by more than `iou`,
 * the weaker goes. Python's defaults are 0.25, 0.7 and 300. The picture is only read, and only during the call.
 * On an error, the result is empty. */
npyolo_status npyolo_detect(npyolo_model *model, const npyolo_picture *picture, double conf, double iou, int max_det,
                            npyolo_result *result);

/* For a segmenter: fills `mask`, a byte for each pixel of the last picture, with 1 inside object number `index` and 0
 * elsewhere. Its rows start `stride` bytes apart. */
npyolo_status npyolo_mask(npyolo_model *model, int index, unsigned char *mask, int stride);

/* Ends the handle's threads and frees its memory. NULL is allowed. No other call may be using the handle. */
void npyolo_close(npyolo_model *model);

/* What a status means, in English. Never NULL. */
const char *npyolo_message(int status);

#ifdef __cplusplus
}
#endif
#endif
