package main

import (
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
)

var kept []byte

//go:noinline
func raise(arrived chan os.Signal) {
	syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGUSR1)
	<-arrived
}

// The fault is at this function's first instruction.
//
//go:noinline
func load(pointer *int) int { return *pointer }

//go:noinline
func rescue() {
	recover()
	syscall.Getppid()
}

//go:noinline
func fault() {
	defer rescue()
	load(nil)
}

//go:noinline
func allocate() { kept = make([]byte, 256<<20) }

//go:noinline
func spawn() { exec.Command("/bin/true").Run() }

type asker interface{ ask() }

type pair struct{ left, right int }

// A call through the interface goes by way of a generated method of *pair.
//
//go:noinline
func (pair) ask() { syscall.Getppid() }

//go:noinline
func askAll[T asker](askers []T, done chan bool) {
	for _, each := range askers {
		each.ask()
	}
	done <- true
}

func main() {
	runtime.LockOSThread()
	arrived, done := make(chan os.Signal, 1), make(chan bool)
	signal.Notify(arrived, syscall.SIGUSR1)
	for i := 0; i < 200; i++ {
		raise(arrived)
		fault()
		go askAll([]asker{pair{i, i}}, done)
		<-done
	}
	allocate()
	spawn()
}
