// Each mode makes a known number of calls, allocations or waits. With a second argument, it starts once that file exists.
package main

import (
	"os"
	"runtime"
	"sync"
	"time"
)

type node struct {
	next    *node
	payload [5]int
}

var (
	lastNode  *node
	lastBytes []byte
	lastByte  *byte
	total     int
)

// The three sizes of frame have three forms of stack check.
//
//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return medium(depth)
	}
	return descend(depth-1) + 1
}

//go:noinline
func medium(index int) int {
	var room [200]int
	room[index] = huge(index)
	return room[total&1]
}

//go:noinline
func huge(index int) int {
	var room [4000]int
	room[index] = leaf(index)
	return room[total&1]
}

// It has no stack check.
//
//go:noinline
func leaf(value int) int { return value + 1 }

// Each goroutine starts with a small stack, which it must grow several times. Collections preempt it meanwhile.
func calls() {
	var group sync.WaitGroup
	for round := 0; round < 100; round++ {
		group.Add(1)
		go func() {
			defer group.Done()
			descend(199)
		}()
		if round%10 == 0 {
			runtime.GC()
		}
	}
	group.Wait()
}

// Many samples fall on the first instruction of leaf, on a thread that has met the probe in medium.
func spinning() {
	runtime.LockOSThread()
	for value := medium(0); value < 100_000_000; {
		value = leaf(value)
	}
}

//go:noinline
func makeNode() { lastNode = new(node) }

//go:noinline
func makeTiny() { lastByte = new(byte) }

//go:noinline
func makeBytes(size int) { lastBytes = make([]byte, size) }

func heap() {
	for round := 0; round < 1000; round++ {
		done := make(chan bool)
		go func() {
			makeNode()
			makeTiny()
			for _, size := range [...]int{0, 3, 512, 513, 40000} {
				makeBytes(size)
			}
			close(done)
		}()
		<-done
	}
}

//go:noinline
func receive(channel chan int) { <-channel }

//go:noinline
func receiveForEver(channel chan int) { <-channel }

//go:noinline
func lock(mutex *sync.Mutex) { mutex.Lock() }

//go:noinline
func nap() { time.Sleep(10 * time.Millisecond) }

// Returns once all other goroutines wait. With one processor, they run until they do.
func settle() {
	for round := 0; round < 100; round++ {
		runtime.Gosched()
	}
}

func waits() {
	runtime.GOMAXPROCS(1)
	go receiveForEver(make(chan int))
	for round := 0; round < 5; round++ {
		var mutex sync.Mutex
		mutex.Lock()
		channel := make(chan int)
		go receive(channel)
		go receive(channel)
		go lock(&mutex)
		settle()
		nap()
		close(channel)
		mutex.Unlock()
		settle()
	}
	runtime.GC()
	nap()
}

func main() {
	for len(os.Args) > 2 {
		if _, err := os.Stat(os.Args[2]); err == nil {
			break
		}
		os.WriteFile("ready", nil, 0o644)
		time.Sleep(time.Millisecond)
	}
	switch os.Args[1] {
	case "calls":
		calls()
	case "spinning":
		spinning()
	case "heap":
		heap()
	case "waits":
		waits()
	}
}
