import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

/** Waits in the ways that Java has. The argument picks some. */
public final class Waits {
    static final Object MONITOR = new Object();
    static final Object SIGNAL = new Object();
    static final ReentrantLock LOCK = new ReentrantLock();
    static final ReentrantLock GUARD = new ReentrantLock();
    static final Condition READY = GUARD.newCondition();
    static final BlockingQueue<Object> QUEUE = new ArrayBlockingQueue<>(1);
    static final long HELD_MS = 1000;

    static volatile boolean isDone;
    static volatile long turns;
    /** In rows, since the ZGC of JDK 11 has no room for a larger array in a small heap. */
    static final Object[][] LIVE = new Object[4][25_000];

    interface Task {
        void run() throws Exception;
    }

    static Thread start(String name, Task task) {
        Thread thread = new Thread(() -> {
            try {
                task.run();
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
        }, name);
        thread.start();
        return thread;
    }

    /** Returns once each of the threads is blocked. */
    static void awaitBlocked(List<Thread> threads) throws Exception {
        while (threads.stream().anyMatch(thread -> thread.getState() == Thread.State.RUNNABLE)) {
            Thread.sleep(1);
        }
    }

    static void enterMonitor() {
        synchronized (MONITOR) {
            turns++;
        }
    }

    static void takeLock() {
        LOCK.lock();
        turns++;
        LOCK.unlock();
    }

    static void holdMonitor(List<Thread> threads, Task meanwhile) throws Exception {
        synchronized (MONITOR) {
            threads.add(start("entering-1", Waits::enterMonitor));
            awaitBlocked(threads);
            holdLock(threads, meanwhile);
        }
    }

    static void holdLock(List<Thread> threads, Task meanwhile) throws Exception {
        LOCK.lock();
        threads.add(start("taking-1", Waits::takeLock));
        threads.add(start("taking-2", Waits::takeLock));
        awaitBlocked(threads);
        meanwhile.run();
        LOCK.unlock();
    }

    static void awaitSignal() throws Exception {
        synchronized (SIGNAL) {
            while (!isDone) {
                SIGNAL.wait();
            }
        }
    }

    static void awaitCondition() throws Exception {
        GUARD.lock();
        while (!isDone) {
            READY.await();
        }
        GUARD.unlock();
    }

    static void locks(Task meanwhile) throws Exception {
        ExecutorService readers = Executors.newFixedThreadPool(2), writers = Executors.newFixedThreadPool(3);
        for (int i = 0; i < 3; i++) {
            readers.submit(() -> turns++).get();
            writers.submit(() -> turns++).get();
        }
        List<Thread> threads = new ArrayList<>();
        threads.add(start("signalled", Waits::awaitSignal));
        threads.add(start("conditioned", Waits::awaitCondition));
        threads.add(start("consumer", QUEUE::take));
        threads.add(start("joiner", threads.get(0)::join));
        holdMonitor(threads, meanwhile);
        isDone = true;
        synchronized (SIGNAL) {
            SIGNAL.notifyAll();
        }
        GUARD.lock();
        READY.signalAll();
        GUARD.unlock();
        QUEUE.put(SIGNAL);
        for (Thread thread : threads) {
            thread.join();
        }
        readers.shutdown();
        writers.shutdown();
    }

    static void nap() throws Exception {
        Thread.sleep(HELD_MS);
    }

    static void sayReadyAndRead() throws Exception {
        System.out.println("ready");
        System.in.read();
    }

    static void borrow(BlockingQueue<Object> connections) throws Exception {
        Object connection = connections.take();
        Thread.sleep(5);
        connections.put(connection);
    }

    static void dispatch(BlockingQueue<Runnable> jobs) throws Exception {
        for (int i = 0; i < 10; i++) {
            jobs.take().run();
        }
    }

    static void pause() {
        LockSupport.parkNanos(1_000_000);
    }

    /** One pool never runs out of tasks, which share a connection. The other has a loop of its own as a task. */
    static void pools() throws Exception {
        ExecutorService busy = Executors.newFixedThreadPool(3), looping = Executors.newFixedThreadPool(1);
        BlockingQueue<Object> connections = new ArrayBlockingQueue<>(1, true, List.of(SIGNAL));
        BlockingQueue<Runnable> jobs = new ArrayBlockingQueue<>(10);
        for (int i = 0; i < 60; i++) {
            busy.submit(() -> {
                borrow(connections);
                return null;
            });
        }
        busy.shutdown();
        for (int i = 0; i < 20; i++) {
            looping.submit(Waits::pause).get();
            Thread.sleep(2);
        }
        looping.submit(() -> {
            dispatch(jobs);
            return null;
        });
        for (int i = 0; i < 10; i++) {
            Thread.sleep(30);
            jobs.put(Waits::pause);
        }
        looping.shutdown();
    }

    static void spin() {
        while (!isDone) {
            turns++;
        }
    }

    static void allocate() {
        for (int i = 0; i < 1_500_000; i++) {
            LIVE[i % 4][(int) (i / 4 * 7919L % 25_000)] = new byte[48];
        }
    }

    static void collect() throws Exception {
        for (int i = 0; i < 3; i++) {
            System.gc();
            Thread.sleep(20);
        }
    }

    /** Deep stacks make each dump take some milliseconds. */
    static void descend(int depth, CountDownLatch end) throws Exception {
        if (depth == 0) {
            end.await();
        } else {
            descend(depth - 1, end);
        }
    }

    static void dump() throws Exception {
        for (int i = 0; i < 20; i++) {
            Thread.getAllStackTraces();
            Thread.sleep(5);
        }
    }

    /** One thread is stopped by every safepoint, and one sleeps through them all. */
    static void beside(Task task) throws Exception {
        CountDownLatch end = new CountDownLatch(1);
        awaitBlocked(List.of(start("sleeper", () -> descend(500, end))));
        Thread spinner = start("spinner", Waits::spin);
        while (turns == 0) {
            Thread.sleep(1);
        }
        task.run();
        isDone = true;
        spinner.join();
        end.countDown();
    }

    public static void main(String[] arguments) throws Exception {
        switch (arguments[0]) {
            case "locks":
                locks(Waits::nap);
                break;
            case "pools":
                pools();
                break;
            case "stuck":
                locks(Waits::sayReadyAndRead);
                break;
            case "collections":
                beside(() -> {
                    allocate();
                    collect();
                });
                break;
            default:
                beside(Waits::dump);
        }
    }
}
