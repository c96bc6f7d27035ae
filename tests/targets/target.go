// As target.c, without the leak.
package main

import (
	"fmt"
	"os"
	"syscall"
)

var held []byte

func main() {
	for i := 0; i < 200; i++ {
		syscall.Getppid()
	}
	for i := 0; i < 120000; i++ {
		held = make([]byte, 64)
	}
	fmt.Println("done")
	os.Exit(3)
}
