//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
)

// onResize calls resized whenever the terminal changes size.
func onResize(resized func()) {
	changes := make(chan os.Signal, 1)
	signal.Notify(changes, syscall.SIGWINCH)
	for range changes {
		resized()
	}
}
