/* NVIDIA's driver for a GPU that is not there: its memory is the heap, and $GPU describes it as "PROCESSORS NAME". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned long long Address;
static int current;

int cuInit(unsigned flags) { return getenv("GPU") ? 0 : 100; }
int cuGetErrorString(int status, const char **text) { return !(*text = status == 100 ? "no device" : "no context"); }
int cuDriverGetVersion(int *version) { return !(*version = 12060); }
int cuDeviceGet(int *device, int index) { return *device = 0; }
int cuDeviceGetName(char *name, int size, int device) { return !snprintf(name, size, "%s", strchr(getenv("GPU"), ' ') + 1); }
int cuDeviceGetAttribute(int *value, int trait, int device) { return !(*value = trait == 16 ? atoi(getenv("GPU")) : 8); }
int cuDevicePrimaryCtxRetain(void **context, int device) { return !(*context = &current); }
int cuCtxSetCurrent(void *context) { return !(current = context == &current); }
int cuStreamCreate(void **stream, unsigned flags) { return !(*stream = &current); }
int cuStreamSynchronize(void *stream) { return stream != &current; }
int cuMemAlloc_v2(Address *address, size_t size) { return !current || !size || !(*address = (Address)malloc(size)); }
int cuMemFree_v2(Address address) { return free((void *)address), 0; }
int cuMemcpyHtoD_v2(Address to, const void *from, size_t size) { return !memcpy((void *)to, from, size); }
int cuMemcpyDtoH_v2(void *to, Address from, size_t size) { return !memcpy(to, (void *)from, size); }
