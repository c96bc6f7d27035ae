package demo;

import java.io.File;

/** Damage LIBRARY: native code damages the frames of these methods for a moment. LIBRARY is built from traces.c. */
public final class Damage {
    static native void scribble();

    static void inner() {
        scribble();
    }

    static void outer() {
        inner();
    }

    public static void main(String[] arguments) throws Exception {
        System.load(new File(arguments[0]).getAbsolutePath());
        outer();
        // Names are read from the live process.
        Thread.sleep(200);
    }
}
