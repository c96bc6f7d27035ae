/* The native methods of Traces.java and Damage.java. */
#include <jni.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

JNIEXPORT void Java_demo_Traces_throughC(JNIEnv *env, jclass class, jint round) {
    (*env)->CallStaticVoidMethod(env, class, (*env)->GetStaticMethodID(env, class, "calledBack", "(I)V"), round);
}

/* Makes a system call with each word of its callers' frames damaged in turn, and in several ways. */
JNIEXPORT void Java_demo_Damage_scribble(JNIEnv *env, jclass class) {
    volatile uintptr_t *words = __builtin_dwarf_cfa();
    for (int i = 0; i < 80; i++) {
        uintptr_t kept = words[i];
        uintptr_t wrong[] = {0, -1, -8, kept + 1, kept + 8, kept - 16, (uintptr_t)&words[i], (uintptr_t)*env};
        for (unsigned way = 0; way < sizeof wrong / sizeof *wrong; way++) {
            words[i] = wrong[way];
            syscall(SYS_getppid);
            words[i] = kept;
        }
    }
}
