/* Each step waits for its gate. Then four threads stir 1 GB, which no compression makes smaller. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREADS = 4, WORDS = (1 << 30) / 8 / THREADS };
static pthread_barrier_t barrier;
static uint64_t sums[THREADS];

static void *stir(void *sum) {
    uint64_t *words = calloc(WORDS, 8), state = (uint64_t *)sum - sums + 1;
    for (;;) {
        pthread_barrier_wait(&barrier);
        for (size_t i = 0; i < WORDS; i++) {
            state = (state ^ state >> 29) * 0x9e3779b97f4a7c15 + words[i];
            words[i] = state;
        }
        *(uint64_t *)sum = state;
        pthread_barrier_wait(&barrier);
    }
}

int main(int count, char **arguments) {
    char path[4096];
    pthread_t thread;
    snprintf(path, sizeof path, "%s/starts", arguments[1]);
    FILE *starts = fopen(path, "a"), *kept = fopen("kept.txt", "w");
    fputs("started\n", starts);
    fclose(starts);
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++) pthread_create(&thread, NULL, stir, &sums[i]);
    for (int step; scanf("%d", &step) == 1;) {
        snprintf(path, sizeof path, "%s/gate.%d", arguments[1], step);
        while (access(path, F_OK)) usleep(50000);
        pthread_barrier_wait(&barrier);
        pthread_barrier_wait(&barrier);
        printf("step %d: %lx\n", step, sums[0] ^ sums[1] ^ sums[2] ^ sums[3]);
        fflush(stdout);
        fprintf(stderr, "note %d\n", step);
        fprintf(kept, "%lx\n", sums[0]);
    }
}
