package main

// void bounce(int depth);
// void bounce_on_new_thread(int depth);
import "C"

import "syscall"

var sink byte

// The frame is so large that each call back moves the goroutine's stack, while C's frames stay.
//
//go:noinline
func widen(depth C.int) {
	var pad [8192]byte
	pad[sink] = byte(depth)
	if depth > 0 {
		C.bounce(depth - 1)
	} else {
		syscall.Getppid()
	}
	sink &= pad[sink+1]
}

//export back
func back(depth C.int) { widen(depth) }

//go:noinline
func start(done chan bool) {
	C.bounce(2)
	done <- true
}

func main() {
	done := make(chan bool)
	for i := 0; i < 50; i++ {
		// Other threads go to sleep meanwhile, so that the new goroutine has to wake one.
		syscall.Nanosleep(&syscall.Timespec{Nsec: 2000000}, nil)
		go start(done)
		<-done
		C.bounce_on_new_thread(1)
	}
}
