//go:build !unix

package main

import "time"

// onResize calls resized whenever the terminal changes size. There is no signal for that here.
func onResize(resized func()) {
	last := terminalSize()
	for range time.Tick(250 * time.Millisecond) {
		if size := terminalSize(); size != last {
			last = size
			resized()
		}
	}
}
