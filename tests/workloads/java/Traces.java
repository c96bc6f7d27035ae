package demo;

import java.io.File;
import java.util.concurrent.locks.LockSupport;

/**
 * Traces LIBRARY: prints Java's own view of its stack before each `mkdir`, while its methods are interpreted, compiled,
 * replaced on the stack and deoptimised, and while native code calls them. LIBRARY is built from traces.c.
 */
public final class Traces {
    static final File NOWHERE = new File("/proc/none");
    static final StringBuilder SEEN = new StringBuilder();
    static Shape shape = new Shape();
    static long sink;

    static class Shape {
        void draw(boolean asks) {
            if (asks) {
                ask();
            }
        }
    }

    /** Loading it makes the compiled callers of `draw` wrong. */
    static final class Late extends Shape {
        @Override
        void draw(boolean asks) {
            super.draw(asks);
        }
    }

    static void ask() {
        for (StackTraceElement frame : new Throwable().getStackTrace()) {
            if (frame.getClassName().startsWith("demo.") && !frame.getMethodName().equals("ask")) {
                SEEN.append(frame.getClassName()).append('.').append(frame.getMethodName());
                SEEN.append(':').append(Math.max(frame.getLineNumber(), 0)).append(' ');
            }
        }
        SEEN.append('\n');
        NOWHERE.mkdir();
    }

    static void inner(int round) {
        if (round % 2 == 0) {
            shape.draw(round % 400 == 0);
        } else {
            shape
                .draw(round % 401 == 0);
        }
        if (round % 1000 == 999) {
            rare(round);
        }
    }

    static void rare(int round) {
        try {
            shape = (Shape) Class.forName(round < 30_000 ? "demo.Traces$Shape" : "demo.Traces$Late").getDeclaredConstructor().newInstance();
        } catch (ReflectiveOperationException error) {
            throw new AssertionError(error);
        }
        ask();
    }

    static void outer(int round) {
        for (int i = 0; i < 2; i++) {
            inner(round);
        }
    }

    static native void throughC(int round);

    static void calledBack(int round) {
        outer(round);
    }

    static void onVirtualThread() {
        ask();
        LockSupport.parkNanos(1_000_000);
        ask();
    }

    public static void main(String[] arguments) throws Exception {
        System.load(new File(arguments[0]).getAbsolutePath());
        for (int round = 0; round < 40_000; round++) {
            outer(round);
        }
        Runnable viaLambda = () -> {
            for (int round = 0; round < 4000; round++) {
                throughC(round);
            }
        };
        Thread thread = new Thread(viaLambda);
        thread.start();
        thread.join();
        if (Runtime.version().feature() >= 21) {
            Runnable task = Traces::onVirtualThread;
            ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task)).join();
        }
        System.out.print(SEEN);
        // Names are read from the live process.
        Thread.sleep(200);
    }
}
