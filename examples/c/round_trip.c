/* Compresses a field with libgpuzarr, restores all of it and a region, and saves the stream.
 *
 *     cc round_trip.c $(pkg-config --cflags --libs gpuzarr) -o round_trip
 *     ./round_trip field.gpz
 *
 * In Python, gpuzarr.decompress(open("field.gpz", "rb").read()) reads the result.
 */
#include <gpuzarr.h>
#include <stdio.h>
#include <stdlib.h>

enum { SLICES = 64, ROWS = 96, COLUMNS = 128 };

static float field[SLICES][ROWS][COLUMNS], restored[SLICES][ROWS][COLUMNS];

static void check(int status) {
  if (status == GPUZARR_OK) return;
  fprintf(stderr, "gpuzarr failed with code %d: %s\n", status, gpuzarr_last_error());
  exit(EXIT_FAILURE);
}

static void make_field(void) {
  for (int z = 0; z < SLICES; ++z)
    for (int y = 0; y < ROWS; ++y)
      for (int x = 0; x < COLUMNS; ++x) field[z][y][x] = (float)(z * z + y * x - 3 * x * z) / 64;
}

static double largest_error(void) {
  double largest = 0;
  for (int z = 0; z < SLICES; ++z)
    for (int y = 0; y < ROWS; ++y)
      for (int x = 0; x < COLUMNS; ++x) {
        const double error = (double)restored[z][y][x] - field[z][y][x];
        const double size = error < 0 ? -error : error;
        if (size > largest) largest = size;
      }
  return largest;
}

static void save(const char* path, const void* stream, size_t stream_bytes) {
  FILE* file = fopen(path, "wb");
  if (file && fwrite(stream, 1, stream_bytes, file) == stream_bytes && fclose(file) == 0) return;
  perror(path);
  exit(EXIT_FAILURE);
}

int main(int argc, char** argv) {
  const int threads = 0; /* as many as the array is worth */
  make_field();

  const size_t shape[] = {SLICES, ROWS, COLUMNS};
  gpuzarr_settings settings = {0};
  settings.abs_error = 0.01;
  settings.mode = GPUZARR_DENSE;
  void* stream;
  size_t stream_bytes;
  check(gpuzarr_compress(field, GPUZARR_FLOAT32, 3, shape, &settings, threads, &stream,
                         &stream_bytes));

  gpuzarr_info info;
  check(gpuzarr_inspect(stream, stream_bytes, &info));
  printf("gpuzarr %s: %zu bytes became %zu\n", gpuzarr_version(), info.array_bytes, stream_bytes);

  check(gpuzarr_decompress(stream, stream_bytes, threads, GPUZARR_FLOAT32, restored,
                           sizeof restored));
  printf("largest error %g, with a bound of %g\n", largest_error(), info.abs_error);

  const size_t start[] = {10, 20, 30}, count[] = {1, 2, 3};
  float box[2][3];
  check(gpuzarr_decompress_region(stream, stream_bytes, 3, start, count, threads, GPUZARR_FLOAT32,
                                  box, sizeof box));
  printf("the value at (10, 21, 32) was %g, and is %g\n", field[10][21][32], box[1][2]);

  if (argc > 1) save(argv[1], stream, stream_bytes);
  gpuzarr_free(stream);
  return EXIT_SUCCESS;
}
