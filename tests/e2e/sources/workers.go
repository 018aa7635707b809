// Goroutines, garbage collection, pre-emption by signal, a recovered fault and a child process.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
)

func dereference(pointer *int) (result any) {
	defer func() { result = recover() }()
	return *pointer
}

func main() {
	go func() {
		for {
		}
	}()
	sums := make(chan int)
	for worker := 0; worker < 50; worker++ {
		go func(size int) { sums <- len(make([]byte, size<<14)) }(worker)
	}
	total := 0
	for worker := 0; worker < 50; worker++ {
		total += <-sums
	}
	runtime.GC()
	fmt.Println(total, dereference(nil))
	output, err := exec.Command("echo", "child").Output()
	fmt.Println(string(output), err)
	os.Exit(3)
}
