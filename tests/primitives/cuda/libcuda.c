// A stand-in for NVIDIA's driver, which prints what it is asked to do.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static intptr_t context;

static int init(unsigned flags) { return flags; }
static int device_get(int* device, int ordinal) { return *device = ordinal, 0; }
static int attribute(int* value, int which, int device) { return *value = 64, which != 87; }
static int retain(intptr_t* primary, int device) { return *primary = 100 + device, 0; }
static int push(intptr_t next) { return context ? 1 : (context = next, 0); }
static int pop(intptr_t* last) { return *last = context, context = 0, 0; }

static int load(intptr_t* module, const char* image) {
  printf("load %.3s in %ld\n", image + 1, context);
  return *module = 7, 0;
}

static int get_function(intptr_t* function, intptr_t module, const char* name) {
  return *function = module + 1, strcmp(name, "one") ? 500 : 0;
}

static int launch(intptr_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                  unsigned by, unsigned bz, unsigned shared, intptr_t stream, int64_t** parameters,
                  void** extra) {
  static int tries;
  if (gx == 1 || (gx == 6 && !tries++)) return 2;  // out of memory: for good, or once
  printf("launch %ld in %ld on %ld: %u %u %u, %u %u %u, %u, %ld %ld, %d\n", function, context,
         stream, gx, gy, gz, bx, by, bz, shared, parameters[0][0], parameters[0][1], !!extra);
  return 0;
}

int cuGetProcAddress_v2(const char* name, void** address, int version, uint64_t flags, int* found) {
#define ENTRY(symbol, function) !strcmp(name, symbol) ? (void*)function:
  *address = ENTRY("cuInit", init) ENTRY("cuDeviceGet", device_get)
      ENTRY("cuDeviceGetAttribute", attribute)
      ENTRY("cuDevicePrimaryCtxRetain", retain) ENTRY("cuCtxPushCurrent", push)
          ENTRY("cuCtxPopCurrent", pop) ENTRY("cuModuleLoadData", load)
              ENTRY("cuModuleGetFunction", get_function) ENTRY("cuLaunchKernel", launch) NULL;
  setvbuf(stdout, NULL, _IONBF, 0);
  return 0;
}
