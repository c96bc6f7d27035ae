package demo;

import java.io.File;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.locks.LockSupport;

/**
 * Unloading COUNT: loads, runs and unloads that many classes that differ only in their number, so that each may get
 * the addresses of one before it. Each calls `mkdir` three times, first interpreted and then compiled.
 */
public final class Unloading extends ClassLoader {
    public static final class Job0000 implements Runnable {
        static void work(boolean asks) {
            if (asks) {
                new File("/proc/none").mkdir();
            }
        }

        @Override
        public void run() {
            for (int round = 0; round <= 1000; round++) {
                work(round % 500 == 0);
                if (round % 500 == 0) {
                    // Names are read from the live process, some milliseconds after each event.
                    LockSupport.parkNanos(15_000_000);
                }
            }
        }
    }

    static void runOnce(String template, int number) throws Exception {
        String name = "Job" + (1000 + number);
        byte[] bytes = template.replace("Job0000", name).getBytes(StandardCharsets.ISO_8859_1);
        ((Runnable) new Unloading().defineClass(null, bytes, 0, bytes.length).getConstructor().newInstance()).run();
    }

    public static void main(String[] arguments) throws Exception {
        byte[] bytes = Unloading.class.getResourceAsStream("Unloading$Job0000.class").readAllBytes();
        for (int number = 0; number < Integer.parseInt(arguments[0]); number++) {
            runOnce(new String(bytes, StandardCharsets.ISO_8859_1), number);
            System.gc();
        }
    }
}
