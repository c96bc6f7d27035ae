package demo;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.function.LongUnaryOperator;

/**
 * Ladder SECONDS: each rung calls only the next, in a way of its own, for that much CPU time. The rungs do next to
 * nothing, so most samples fall where frames are built and removed. It makes the file `ready` once it runs.
 */
public final class Ladder {
    interface Face { long rung3(long x); }
    static final class FaceA implements Face { public long rung3(long x) { return rung4(x, 1, 2, 3, 4, 5, 6, 7, 8) + 1; } }
    static final class FaceB implements Face { public long rung3(long x) { return rung4(x, 2, 2, 3, 4, 5, 6, 7, 8) + 2; } }
    static final class FaceC implements Face { public long rung3(long x) { return rung4(x, 3, 2, 3, 4, 5, 6, 7, 8) + 3; } }

    abstract static class Base { abstract long rung2(long x); }
    static final class BaseA extends Base { long rung2(long x) { return FACES[turn % 3].rung3(x) + 1; } }
    static final class BaseB extends Base { long rung2(long x) { return FACES[turn / 3 % 3].rung3(x) + 2; } }
    static final class BaseC extends Base { long rung2(long x) { return FACES[turn / 9 % 3].rung3(x) + 3; } }

    static final Face[] FACES = {new FaceA(), new FaceB(), new FaceC()};
    static final Base[] BASES = {new BaseA(), new BaseB(), new BaseC()};
    static final RuntimeException FALL = new RuntimeException();
    static final long[] FROM = new long[200], TO = new long[200];
    static LongUnaryOperator lambda = Ladder::rung6;
    static MethodHandle handle;
    static int turn;
    static long sink;

    static void rung0() {
        for (turn = 0; turn < 20_000; turn++) {
            sink += rung1(sink);
        }
    }

    static long rung1(long x) {
        return BASES[turn / 2 % 3].rung2(x) + 1;
    }

    static long rung4(long x, long a, long b, long c, long d, long e, long f, long g, long h) {
        return rung5(x + a + b + c + d + e + f + g + h) + 1;
    }

    static synchronized long rung5(long x) {
        return lambda.applyAsLong(x) + 1;
    }

    static long rung6(long x) {
        try {
            return (long) handle.invokeExact(x) + 1;
        } catch (Throwable fall) {
            return 0;
        }
    }

    static long rung7(long x) {
        return rung8(x) + 1;
    }

    static long rung8(long x) {
        switch (turn % 128) {
            case 0: throw FALL;
            case 1: case 2: case 3: case 4: return System.nanoTime();
            case 5: case 6: case 7: case 8: return (long) Math.pow(turn, 1.1);
            case 9: case 10: case 11: case 12: System.arraycopy(FROM, 0, TO, 0, 100 + turn % 100); return x;
            default: return x + 1;
        }
    }

    public static void main(String[] arguments) throws Exception {
        handle = MethodHandles.lookup().findStatic(Ladder.class, "rung7", MethodType.methodType(long.class, long.class));
        var threads = ManagementFactory.getThreadMXBean();
        long end = threads.getCurrentThreadCpuTime() + (long) (Double.parseDouble(arguments[0]) * 1e9);
        Files.writeString(Path.of("ready"), "");
        while (threads.getCurrentThreadCpuTime() < end) {
            rung0();
        }
        // Names are read from the live process.
        Thread.sleep(100);
    }
}
