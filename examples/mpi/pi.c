/* Each process integrates a part of 4 / (1 + x^2), and an all-reduce gives each the whole. */
#include <mpi.h>
#include <stdio.h>

#define STEPS 1000000

int main(int argc, char **argv) {
    int rank, size;
    double part = 0, pi;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = rank; step < STEPS; step += size) {
        double x = (step + 0.5) / STEPS;
        part += 4 / (1 + x * x) / STEPS;
    }
    MPI_Allreduce(&part, &pi, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    printf("rank %d of %d: pi is %.6f\n", rank, size, pi);
    return MPI_Finalize();
}
