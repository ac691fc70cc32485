// HIP's events, on the host's clock. It makes only those without the system fence, and none is ever ready.
#include <stdlib.h>
#include <time.h>

int events, last_error;

int hipEventCreateWithFlags(double** event, unsigned flags) {
  *event = malloc(sizeof(double));
  ++events;
  return flags != 0x20000000;
}

int hipEventRecord(double* event, void* stream) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  *event = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
  return stream == (void*)0x7f0012345678 ? last_error : 400;
}

int hipEventElapsedTime(float* ms, double* start, double* end) { *ms = *end - *start; return 0; }
int hipEventSynchronize(double* event) { return 0; }
int hipEventQuery(double* event) { return last_error = 600; }
int hipGetLastError(void) { return last_error = 0; }
