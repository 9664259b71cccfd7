/* A stand-in for libnvidia-ml.so.1, with the errors that NVIDIA's nvml.h documents.
 *
 * Each call reads the file named by STAND_IN_GPUS, whose lines are
 *     device UUID KIND PLACE TOTAL_MB USED_MB BUSY_PERCENT
 *     process UUID PID USED_MB BUSY_PERCENT
 * A device of the kind "mig" belongs to the last "partitioned" one before it, and has the index PLACE there.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

enum { OK, INVALID = 2, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6, TOO_SMALL, NO_DRIVER = 9, LOST = 15 };
typedef unsigned long long u64;
typedef struct { char uuid[96], kind[16]; unsigned place, busy; u64 total, used; long parent; } Device;
typedef struct { char uuid[96]; unsigned pid, busy; u64 used; } Process;
typedef struct { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; } ProcessInfo;
typedef struct { unsigned pid; u64 at; unsigned sm, memory, encoder, decoder; } ProcessSample;

/* A handle is an index into this, from 1. */
static __thread Device devices[64];
static __thread Process processes[64];
static __thread long device_count, process_count;

static int load(void) {
    FILE *file = getenv("STAND_IN_GPUS") ? fopen(getenv("STAND_IN_GPUS"), "r") : NULL;
    char line[256];
    long parent = 0;
    device_count = process_count = 0;
    if (!file) return NO_DRIVER;
    while (fgets(line, sizeof line, file)) {
        Device *d = &devices[device_count + 1];
        Process *p = &processes[process_count];
        if (sscanf(line, "device %95s %15s %u %llu %llu %u", d->uuid, d->kind, &d->place, &d->total, &d->used, &d->busy) == 6) {
            d->parent = strcmp(d->kind, "mig") ? 0 : parent;
            device_count++;
            if (!d->parent) parent = device_count;
        } else if (sscanf(line, "process %95s %u %llu %u", p->uuid, &p->pid, &p->used, &p->busy) == 4) {
            process_count++;
        }
    }
    fclose(file);
    return OK;
}

static int is(long device, const char *kind) { load(); return !strcmp(devices[device].kind, kind); }

int nvmlInitWithFlags(unsigned flags) { return load(); }
int nvmlShutdown(void) { return OK; }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 12040; return OK; }
int nvmlDeviceGetUUID(long device, char *to, unsigned size) { load(); snprintf(to, size, "%s", devices[device].uuid); return OK; }
int nvmlDeviceGetName(long device, char *to, unsigned size) { snprintf(to, size, is(device, "mig") ? "A100 MIG 1g.5gb" : "A100"); return OK; }
int nvmlDeviceGetMaxMigDeviceCount(long device, unsigned *count) { *count = is(device, "partitioned") ? 7 : 0; return OK; }
int nvmlDeviceGetComputeMode(long device, int *mode) { *mode = is(device, "exclusive") ? 3 : 0; return OK; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    load();
    *count = 0;
    for (long each = 1; each <= device_count; each++) *count += !devices[each].parent;
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) {
    load();
    for (*device = 1; *device <= device_count; ++*device)
        if (!devices[*device].parent && index-- == 0)
            return is(*device, "lost") ? LOST : is(*device, "hidden") ? NO_PERMISSION : OK;
    return INVALID;
}

int nvmlDeviceGetMigMode(long device, unsigned *current, unsigned *pending) {
    *current = *pending = is(device, "partitioned");
    return is(device, "unified") ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(long device, unsigned index, long *part) {
    load();
    for (long each = 1; each <= device_count; each++)
        if (devices[each].parent == device && devices[each].place == index) { *part = each; return OK; }
    return NOT_FOUND;
}

int nvmlDeviceGetCudaComputeCapability(long device, int *major, int *minor) {
    *major = 8, *minor = 6;
    return is(device, "mig") ? INVALID : OK;
}

int nvmlDeviceGetMemoryInfo(long device, u64 total_free_used[3]) {
    if (is(device, "unified")) return NOT_SUPPORTED;
    if (is(device, "partitioned")) return NO_PERMISSION;
    total_free_used[0] = devices[device].total << 20;
    total_free_used[2] = devices[device].used << 20;
    total_free_used[1] = total_free_used[0] - total_free_used[2];
    return OK;
}

int nvmlDeviceGetUtilizationRates(long device, unsigned gpu_and_memory[2]) {
    if (is(device, "mig") || is(device, "partitioned")) return NOT_SUPPORTED;
    gpu_and_memory[0] = devices[device].busy;
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long device, unsigned *count, ProcessInfo *to) {
    unsigned room = *count;
    load();
    *count = 0;
    for (Process *p = processes; p < processes + process_count; p++)
        if (!strcmp(p->uuid, devices[device].uuid) && ++*count <= room)
            to[*count - 1] = (ProcessInfo){p->pid, p->used << 20};
    return *count > room ? TOO_SMALL : OK;
}

int nvmlDeviceGetProcessUtilization(long device, ProcessSample *to, unsigned *count, u64 since) {
    unsigned room = *count;
    struct timeval now;
    if (is(device, "mig")) return NOT_SUPPORTED;
    gettimeofday(&now, NULL);
    u64 at = now.tv_sec * 1000000ULL + now.tv_usec;
    *count = 0;
    for (Process *p = processes; p < processes + process_count; p++)
        if (!strcmp(p->uuid, devices[device].uuid) && p->busy && at > since && ++*count <= room)
            to[*count - 1] = (ProcessSample){p->pid, at, p->busy};
    return !*count ? NOT_FOUND : *count > room ? TOO_SMALL : OK;
}
