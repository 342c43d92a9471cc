/* libgpuzarr: error-bounded compression of arrays on the CPU. docs/c-library.md is the manual.
 *
 * Its streams are those of the Python package, byte for byte. Arrays are in C order and in the
 * machine's byte order. Any number of threads may call any function at once.
 *
 * Later versions keep these functions, the numbers of these constants, and the sizes of these
 * structs.
 */
#ifndef GPUZARR_H
#define GPUZARR_H

#include <stddef.h>
#include <stdint.h>

#define GPUZARR_API __attribute__((visibility("default")))

#define GPUZARR_MAX_RANK 64
#define GPUZARR_MAX_KEEP 32

#ifdef __cplusplus
extern "C" {
#endif

/* What a function returns. After a failure, gpuzarr_last_error says more. */
enum {
  GPUZARR_OK = 0,
  GPUZARR_BAD_ARGUMENT = 1,
  GPUZARR_CORRUPT_STREAM = 2, /* it is truncated or damaged, or is no gpuzarr stream */
  GPUZARR_NEEDS_UPGRADE = 3,  /* a later version wrote the stream */
  GPUZARR_OUT_OF_MEMORY = 4,
  GPUZARR_INTERNAL_ERROR = 5
};

/* The types of array. Booleans take a byte each, and a complex number is a pair of floats. */
enum {
  GPUZARR_BOOL = 1,
  GPUZARR_INT8 = 2,
  GPUZARR_UINT8 = 3,
  GPUZARR_INT16 = 4,
  GPUZARR_UINT16 = 5,
  GPUZARR_INT32 = 6,
  GPUZARR_UINT32 = 7,
  GPUZARR_INT64 = 8,
  GPUZARR_UINT64 = 9,
  GPUZARR_FLOAT16 = 10,
  GPUZARR_FLOAT32 = 11,
  GPUZARR_FLOAT64 = 12,
  GPUZARR_BFLOAT16 = 13,
  GPUZARR_COMPLEX64 = 14,
  GPUZARR_COMPLEX128 = 15
};

/* The modes. The dense mode decodes to the values of the fast mode, and is smaller and slower. The
 * archive mode is smallest, but its values move again if they are compressed again. */
enum { GPUZARR_FAST = 0, GPUZARR_DENSE = 1, GPUZARR_ARCHIVE = 2 };

/* How to compress. Start from all zeros, and set what you need.
 *
 * Floats need one of abs_error, range_error, pointwise_error and lossless, or else pointwise_error
 * with abs_error as its floor. Integers and booleans need none, and are always exact. */
typedef struct gpuzarr_settings {
  double abs_error;       /* the most that any value may change */
  double range_error;     /* the same, as a share of the range of the finite values not kept */
  double pointwise_error; /* the same, as a share of each value */
  int32_t lossless;       /* not 0 to keep every bit */
  int32_t mode;
  const double* keep; /* values that come back exactly, and that nothing else becomes */
  size_t keep_count;
  const double* limits; /* NULL, or low and high: what lies in [low, high) stays there */
  uint64_t reserved[8]; /* must be zero */
} gpuzarr_settings;

/* What a stream's header says. */
typedef struct gpuzarr_info {
  int32_t type;
  int32_t mode;
  int32_t format_version;
  int32_t has_limits;
  size_t rank;
  size_t shape[GPUZARR_MAX_RANK];
  size_t value_bytes;     /* the size of one value */
  size_t array_bytes;     /* the size of the decoded array */
  double abs_error;       /* beside a pointwise_error, it is that bound's floor */
  double pointwise_error; /* both are 0 if every value is exact */
  size_t keep_count;
  double keep[GPUZARR_MAX_KEEP];
  double limits[2];
  uint64_t reserved[8];
} gpuzarr_info;

/* In each function, `threads` may be 0, for all cores if the array is large and one otherwise. The
 * result does not depend on it. */

/* Compresses an array of `rank` axes. On success, *stream has *stream_bytes, and is the caller's to
 * pass to gpuzarr_free. On failure it is NULL. */
GPUZARR_API int gpuzarr_compress(const void* values, int type, size_t rank, const size_t* shape,
                                 const gpuzarr_settings* settings, int threads, void** stream,
                                 size_t* stream_bytes);

/* Frees a stream that gpuzarr_compress returned. NULL is allowed. */
GPUZARR_API void gpuzarr_free(void* stream);

/* Describes a stream from its header and its length. Only decoding checks the rest. On success,
 * `array_bytes` is at most about 16,400 times `stream_bytes`. */
GPUZARR_API int gpuzarr_inspect(const void* stream, size_t stream_bytes, gpuzarr_info* info);

/* Restores a stream's array into `values`, which must not overlap the stream. `type` and
 * `values_bytes` must be exactly the array's. A damaged stream may leave it partly filled. */
GPUZARR_API int gpuzarr_decompress(const void* stream, size_t stream_bytes, int threads, int type,
                                   void* values, size_t values_bytes);

/* The same for the box that has `count[i]` positions from `start[i]` along each of the array's
 * `rank` axes. Only the tiles that it touches are checked and decoded. */
GPUZARR_API int gpuzarr_decompress_region(const void* stream, size_t stream_bytes, size_t rank,
                                          const size_t* start, const size_t* count, int threads,
                                          int type, void* values, size_t values_bytes);

/* The message of the calling thread's latest failure, which lasts until its next one. */
GPUZARR_API const char* gpuzarr_last_error(void);

/* The library's release, such as "0.2.0". */
GPUZARR_API const char* gpuzarr_version(void);

#ifdef __cplusplus
}
#endif

#endif
