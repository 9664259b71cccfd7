/* Integrates 4 / (1 + x^2) from 0 to 1. Each rank sums its share of the strips. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { STRIPS = 10000000, LINE = 200 };

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    double share = 0, pi = 0;
    for (int strip = rank; strip < STRIPS; strip += size) {
        double x = (strip + 0.5) / STRIPS;
        share += 4 / (1 + x * x) / STRIPS;
    }
    MPI_Reduce(&share, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);

    char line[LINE], *lines = calloc(size, LINE);
    const char *scratch = getenv("_CONDOR_SCRATCH_DIR");
    snprintf(line, LINE, "rank %d of %d ran in %s", rank, size, scratch ? scratch : "no job");
    MPI_Gather(line, LINE, MPI_CHAR, lines, LINE, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        for (int each = 0; each < size; each++)
            puts(lines + each * LINE);
        printf("pi is %.8f\n", pi);
    }
    free(lines);
    MPI_Finalize();
    return 0;
}
