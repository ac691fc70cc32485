// hipBLASLt, as far as asking for its version goes.
int hipblasLtCreate(void** handle) { *handle = handle; return 0; }
int hipblasLtGetVersion(void* handle, int* version) { *version = 100200; return !handle; }
int hipblasLtDestroy(void* handle) { return 0; }
