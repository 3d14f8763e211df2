/* The parts of NVML and CUDA that discovery calls, for a host with two unlike GPUs and a lost one.
 * The faster card is the first on the bus, or the second if FASTER_CARD is set. With MIG_INSTANCES
 * set, the big card is in MIG mode and has that many instances. */
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, GPU_IS_LOST = 15 };

typedef struct {
    const char *uuid, *name;
    int major, minor, has_ecc;
    unsigned long long mebibytes;
} Gpu;

static Gpu gpus[] = {
    {"GPU-aaaa1111-0000-4000-8000-000000000001", "Big Card", 8, 0, 1, 40960},
    {"GPU-bbbb2222-0000-4000-8000-000000000002", "Small Card", 7, 5, 0, 8192},
};

static Gpu instances[] = {
    {"MIG-cccc3333-0000-5000-8000-000000000003", "Big Card MIG 3g.20gb", 0, 0, 0, 20096},
    {"MIG-dddd4444-0000-5000-8000-000000000004", "Big Card MIG 1g.5gb", 0, 0, 0, 4864},
};

static int copy(char *to, unsigned size, const char *from) {
    snprintf(to, size, "%s", from);
    return SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int error) { return "an error"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return copy(text, size, "550.54"); }
int nvmlDeviceGetUUID(Gpu *gpu, char *text, unsigned size) { return copy(text, size, gpu->uuid); }
int nvmlDeviceGetName(Gpu *gpu, char *text, unsigned size) { return copy(text, size, gpu->name); }

int nvmlSystemGetCudaDriverVersion(int *version) {
    *version = 12040;
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 3;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **gpu) {
    if (index > 1) return GPU_IS_LOST;
    *gpu = &gpus[index];
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(Gpu *gpu, int *major, int *minor) {
    *major = gpu->major;
    *minor = gpu->minor;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(Gpu *gpu, unsigned long long total_free_used[3]) {
    total_free_used[0] = total_free_used[1] = gpu->mebibytes << 20;
    return SUCCESS;
}

int nvmlDeviceGetEccMode(Gpu *gpu, int *current, int *pending) {
    *current = *pending = 1;
    return gpu->has_ecc ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMigMode(Gpu *gpu, unsigned *current, unsigned *pending) {
    *current = *pending = getenv("MIG_INSTANCES") != NULL;
    return gpu == gpus ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(Gpu *gpu, unsigned *count) {
    *count = 7;
    return SUCCESS;
}

/* As on a real card, the indexes in use need not be consecutive. */
int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *gpu, unsigned index, Gpu **instance) {
    if (index % 2 || index / 2 >= atoi(getenv("MIG_INSTANCES"))) return NOT_FOUND;
    *instance = &instances[index / 2];
    return SUCCESS;
}

int cuInit(unsigned flags) { return getenv("CUDA_VISIBLE_DEVICES") != NULL; }

int cuDeviceGetCount(int *count) {
    *count = 2;
    return SUCCESS;
}

int cuDeviceGet(int *device, int index) {
    *device = getenv("FASTER_CARD") ? 1 - index : index;
    return SUCCESS;
}

int cuDeviceGetUuid(unsigned char *uuid, int device) {
    for (const char *digits = gpus[device].uuid + 4; *digits; digits += 2) {
        if (*digits == '-') digits++;
        sscanf(digits, "%2hhx", uuid++);
    }
    return SUCCESS;
}
