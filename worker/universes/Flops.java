/** Prints the millions of floating-point operations a second of its least disturbed round. */
public class Flops {
    private static final int LENGTH = 1024;
    private static final int PASSES = 200;
    private static final long NANOSECONDS = 300_000_000L;

    static volatile double sink; // so that the work cannot be optimised away

    public static void main(String[] arguments) {
        double[] values = new double[LENGTH];
        long best = Long.MAX_VALUE;
        long deadline = System.nanoTime() + NANOSECONDS;
        do {
            long began = System.nanoTime();
            for (int pass = 0; pass < PASSES; pass++) {
                sink = relax(values);
            }
            best = Math.min(best, System.nanoTime() - began);
        } while (System.nanoTime() < deadline);
        System.out.println("MFlops " + 3L * LENGTH * PASSES * 1000 / Math.max(best, 1));
    }

    /** Three operations for each value. */
    private static double relax(double[] values) {
        double sum = 0;
        for (int index = 0; index < values.length; index++) {
            values[index] = values[index] * 0.5 + 1.0;
            sum += values[index];
        }
        return sum;
    }
}
