/* The part of NVML that discovery calls, for a host with two unlike GPUs and a lost one. */
#include <stdio.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, GPU_IS_LOST = 15 };

typedef struct {
    const char *uuid, *name;
    int major, minor, has_ecc;
    unsigned long long mebibytes;
} Gpu;

static Gpu gpus[] = {
    {"GPU-aaaa1111-0000-4000-8000-000000000001", "Big Card", 8, 0, 1, 40960},
    {"GPU-bbbb2222-0000-4000-8000-000000000002", "Small Card", 7, 5, 0, 8192},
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
